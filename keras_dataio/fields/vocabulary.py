"""Tokens and their ids."""

import functools
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from keras_dataio.arrays import TEXT
from keras_dataio.errors import DataError, listed
from keras_dataio.files import read_lines

SPECIAL_TOKENS = ("<PAD>", "<BOS>", "<EOS>", "<UNK>")
PAD, BOS, EOS, UNK = range(len(SPECIAL_TOKENS))


class Vocabulary(Sequence[str]):
    """A list of tokens by id: `<PAD>` 0, `<BOS>` 1, `<EOS>` 2, `<UNK>` 3, then the words.

    Args:
        words: The words in the order of their ids, or a UTF-8 file with one on each line.
    """

    def __init__(self, words: Iterable[str] | str | os.PathLike[str]) -> None:
        where = "The vocabulary"
        if isinstance(words, str | os.PathLike):
            where = str(words)
            lines = read_lines(Path(words), None).to_pylist()
            words = [line.strip() for line in lines if line.strip()]
            if not words:
                raise DataError(f"{where} is empty. List one word on each line.")
        tokens = list(words)
        if tuple(tokens[: len(SPECIAL_TOKENS)]) != SPECIAL_TOKENS:
            tokens = [*SPECIAL_TOKENS, *tokens]
        self._tokens = tokens
        if len(set(tokens)) != len(tokens):
            repeated = [token for token, count in Counter(tokens).items() if count > 1]
            raise DataError(
                f"{where} repeats {listed(repeated)}. List each word once, and no special token."
            )

    @functools.cached_property
    def _ids(self) -> dict[str, int]:
        return {token: position for position, token in enumerate(self._tokens)}

    @functools.cached_property
    def words(self) -> pa.Array:
        """The tokens after the special ones."""
        return pa.array(self._tokens[len(SPECIAL_TOKENS) :], TEXT)

    def __len__(self) -> int:
        return len(self._tokens)

    def __getitem__(self, index: Any) -> Any:
        return self._tokens[index]

    def __contains__(self, token: object) -> bool:
        return token in self._ids

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self._tokens == other._tokens

    def __repr__(self) -> str:
        return f"<Vocabulary of {len(self)} tokens>"

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """The id of each token, `<UNK>` for an unknown one."""
        return [self._ids.get(token, UNK) for token in tokens]

    def decode(self, ids: Iterable[int]) -> str:
        """One row of ids as text, up to its `<EOS>`, without `<PAD>` and `<BOS>`."""
        tokens = []
        for position in map(int, ids):
            if position == EOS:
                break
            if position not in (PAD, BOS):
                tokens.append(self._tokens[position if 0 <= position < len(self) else UNK])
        return " ".join(tokens)
