"""Tokens and their ids."""

import copy
import functools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

import pyarrow as pa

from keras_dataio import files
from keras_dataio.arrays import TEXT
from keras_dataio.errors import DataError, listed
from keras_dataio.fields.lookup import Index
from keras_dataio.fields.word_lists import read_words

SPECIAL_TOKENS = ("<PAD>", "<BOS>", "<EOS>", "<UNK>")
PAD, BOS, EOS, UNK = range(len(SPECIAL_TOKENS))


class Vocabulary(Sequence[str]):
    """A list of tokens by id: `<PAD>` 0, `<BOS>` 1, `<EOS>` 2, `<UNK>` 3, then the words.

    Args:
        words: The words in the order of their ids, or a UTF-8 file of them. Without any, all the
            `Text` fields that are given this object learn one vocabulary together.

    Attributes:
        pad_id, bos_id, eos_id, unk_id: The ids of the special tokens.
    """

    pad_id, bos_id, eos_id, unk_id = PAD, BOS, EOS, UNK

    def __init__(self, words: Iterable[str] | str | os.PathLike[str] | None = None) -> None:
        self.is_open, self._separator, where = words is None, " ", "The vocabulary"
        if isinstance(words, Vocabulary):
            words = words[len(SPECIAL_TOKENS) :]
        elif isinstance(words, Mapping):
            words = sorted(words, key=words.__getitem__)
        elif isinstance(words, str | os.PathLike):
            file = files.one(words)
            where, words = str(file), read_words(file)
        tokens = [] if words is None else list(words)
        if tuple(tokens[: len(SPECIAL_TOKENS)]) != SPECIAL_TOKENS:
            tokens = [*SPECIAL_TOKENS, *tokens]
        self._tokens = _distinct(tokens, where)

    def _learned(self) -> list[str]:
        if self.is_open:
            raise ValueError(
                "This vocabulary only says what to share. Use `data.vocabulary(name)`."
            )
        return self._tokens

    def spelled(self, bos: str | None, eos: str | None, separator: str) -> Self:
        """A copy with other names for `<BOS>` and `<EOS>`, that decodes with `separator`."""
        own = copy.copy(self)
        vars(own).pop("_ids", None)
        own._separator, own._tokens = separator, list(self._tokens)
        own._tokens[BOS], own._tokens[EOS] = bos or self[BOS], eos or self[EOS]
        _distinct(own._tokens, "With these `bos` and `eos`, the vocabulary")
        return own

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {token: position for position, token in enumerate(self._learned())}

    @functools.cached_property
    def words(self) -> pa.Array:
        """The tokens after the special ones."""
        return pa.array(self._tokens[len(SPECIAL_TOKENS) :], TEXT)

    @functools.cached_property
    def word_index(self) -> Index:
        return Index(self.words)

    def __len__(self) -> int:
        return len(self._learned())

    def __getitem__(self, index: Any) -> Any:
        return self._learned()[index]

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self._tokens == other._tokens

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self._tokens)} tokens>"

    def encode(self, tokens: Any) -> Any:
        """The id of a token, or lists in the shape of `tokens`. Unknown ones are `<UNK>`."""
        return _each(
            lambda own: self._ids.get(own.decode() if isinstance(own, bytes) else own, self.unk_id),
            _plain(tokens),
        )

    def lookup(self, ids: Any) -> Any:
        """The token of an id, or lists of them in the shape of `ids`. Unknown ones are `<UNK>`."""
        return _each(lambda own: self._tokens[self._known(own)], _plain(ids))

    def decode(self, ids: Any) -> Any:
        """A row of ids as text, up to its `<EOS>` and without `<PAD>` and `<BOS>`; or each row."""
        ids = _plain(ids)
        if ids and isinstance(ids[0], list):
            return list(map(self.decode, ids))
        ids = ids[1:] if ids[:1] == [self.bos_id] else ids  # Some tokenizers start with their end.
        ids = ids[: ids.index(self.eos_id)] if self.eos_id in ids else ids
        return self._join([self._known(i) for i in ids if i not in (self.pad_id, self.bos_id)])

    def _join(self, ids: list[int]) -> str:
        return self._separator.join(self._tokens[own] for own in ids)

    def _known(self, position: int) -> int:
        return int(position) if 0 <= position < len(self) else self.unk_id


def _distinct(tokens: list[str], where: str) -> list[str]:
    if len(set(tokens)) != len(tokens):
        repeated = [token for token, count in Counter(tokens).items() if count > 1]
        raise DataError(
            f"{where} repeats {listed(repeated)}. List each word once, and no special token."
        )
    return tokens


def _plain(values: Any) -> Any:
    """Nested lists, from those or from an array or tensor of any backend."""
    if isinstance(values, str | bytes | int):
        return values
    if hasattr(values, "tolist") or hasattr(values, "numpy"):
        values = values if hasattr(values, "tolist") else values.numpy()
        return values.tolist() if hasattr(values, "tolist") else values
    return list(map(_plain, values)) if isinstance(values, Iterable) else values


def _each(function: Callable[[Any], Any], values: Any) -> Any:
    return (
        [_each(function, own) for own in values] if isinstance(values, list) else function(values)
    )
