"""Sentences as token ids."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.errors import BadValue, check_choice, check_count
from keras_dataio.fields import splitting
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.lookup import Codes, as_text, to_codes, total_counts
from keras_dataio.fields.sequence import LENGTH
from keras_dataio.fields.tokenizer import Tokenizer, Unsaved, is_tokenizer, name_of
from keras_dataio.fields.vocabulary import BOS, EOS, SPECIAL_TOKENS, UNK, Vocabulary

# Beside `LENGTH`, the outputs that depend on how a batch is padded, and are made with it.
UTTERANCES, SEGMENTS, POSITIONS = "_utterances", "_segments", "_positions"
# Follows each utterance among a row's ids, until the batch is padded.
END_OF_UTTERANCE = -1


class Tokens(NamedTuple):
    """All tokens end to end, how many each utterance has, and how many utterances each row has."""

    tokens: Codes | np.ndarray
    lengths: np.ndarray
    utterances: np.ndarray | None


@dataclass
class Text(Field):
    """Text as int32 token ids between `<BOS>` and `<EOS>`, padded on the right.

    As the label it gives teacher forcing: the input lacks the last id, the target lacks the first,
    and the weights mask the padding. A column of string lists is taken as already split.

    Args:
        vocabulary: A `Vocabulary`, or what it is made from. By default it is learned from the
            training rows, most frequent word first.
        max_length: The most tokens in a row or utterance, not counting `<BOS>` and `<EOS>`.
        overflow: `"truncate"` keeps the start of a longer row. `"discard"` drops the row from
            the adapter that is given this field.
        max_words: The most words to learn.
        min_count: How often a word must occur to be learned.
        transform: A function from a list of strings to as many, which comes first.
        normalize: A Unicode form, such as `"NFC"` or `"NFKC"`.
        lowercase, casefold: Whether to do so. Folding also makes `ß` and `SS` the same.
        delimiter: What lies between tokens. By default any whitespace.
        characters: Whether each code point is a token.
        tokenizer: What `Tokenizer` takes, with its own ids; or a function from a list of strings
            to a list of lists of tokens.
        bos, eos: The names of the two, or `None` to add none.
        pad_to_max_length: Whether every batch has the width of the limit.
        lengths: Whether `x` also has the number of ids, as `<name>_length`.
        utterances: What lies between the utterances of a row, such as `"|||"`. The ids are then
            (utterances, tokens), and `x` has their count as `<name>_utterances`.
        max_utterances: A row with more keeps its first.
        pack_to: Training packs several rows into this many positions. `x` also has each id's row
            in its pack, `<name>_segments`, from 1, and its place in that row, `<name>_positions`.
    """

    vocabulary: Vocabulary | Iterable[str] | str | os.PathLike[str] | None = None
    _: KW_ONLY
    max_length: int | None = None
    overflow: str = "truncate"
    max_words: int | None = None
    min_count: int = 1
    transform: Callable[[list[str]], Iterable[str]] | None = None
    normalize: str | None = None
    lowercase: bool = False
    casefold: bool = False
    delimiter: str | None = None
    characters: bool = False
    tokenizer: Any = None
    bos: str | None = SPECIAL_TOKENS[BOS]
    eos: str | None = SPECIAL_TOKENS[EOS]
    pad_to_max_length: bool = False
    lengths: bool = False
    utterances: str | None = None
    max_utterances: int | None = None
    pack_to: int | None = None

    def __post_init__(self) -> None:
        self._check_options()
        self.bos, self.eos = self.bos or None, self.eos or None
        if isinstance(self.vocabulary, Tokenizer):
            raise ValueError("Pass a tokenizer as `tokenizer=`.")
        if not isinstance(self.vocabulary, Vocabulary | None):
            words = Vocabulary(self.vocabulary)[len(SPECIAL_TOKENS) :]
            self.vocabulary = Vocabulary(own for own in words if own not in (self.bos, self.eos))
        if isinstance(self.transform, Mapping):
            self.transform = Unsaved(self.transform["function"])
        if isinstance(saved := self.tokenizer, Mapping):
            self.tokenizer = Tokenizer(**saved) if "model" in saved else Unsaved(saved["function"])
        elif not isinstance(saved, Tokenizer | None) and is_tokenizer(saved):
            self.tokenizer = Tokenizer(saved)
        if isinstance(self.tokenizer, Tokenizer) and self.vocabulary is not None:
            raise ValueError("This `tokenizer` has its own ids. Leave `vocabulary` out.")
        if not self.learns and (self.max_words is not None or self.min_count != 1):
            raise ValueError("`max_words` and `min_count` do not apply to a given `vocabulary`.")

    def _check_options(self) -> None:
        check_choice("overflow", self.overflow, ["truncate", "discard"])
        check_choice("normalize", self.normalize, [None, "NFC", "NFD", "NFKC", "NFKD"])
        for name in ("max_length", "max_words", "min_count", "max_utterances", "pack_to"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        for name in ("bos", "eos", "delimiter", "utterances"):
            if not isinstance(getattr(self, name), str | None):
                raise TypeError(f"`{name}` is a string or None. Received: {getattr(self, name)!r}")
        if "" in (self.delimiter, self.utterances):
            raise ValueError(
                "A delimiter must not be empty. For characters, pass `characters=True`."
            )
        if (self.overflow == "discard" or self.pad_to_max_length) and self.max_length is None:
            raise ValueError("`overflow='discard'` and `pad_to_max_length` need a `max_length`.")
        if (self.delimiter is not None) + self.characters + (self.tokenizer is not None) > 1:
            raise ValueError("Pass only one of `delimiter`, `characters` and `tokenizer`.")
        if self.max_utterances and not self.utterances:
            raise ValueError("`max_utterances` needs `utterances`, what lies between them.")
        if self.pack_to and (self.utterances or self.pad_to_max_length):
            raise ValueError("`pack_to` cannot go with `utterances` or `pad_to_max_length`.")

    @property
    def learns(self) -> bool:
        """Whether the vocabulary comes from the training rows."""
        is_open = self.vocabulary is None or getattr(self.vocabulary, "is_open", False)
        return is_open and not isinstance(self.tokenizer, Tokenizer)

    @property
    def marks(self) -> int:
        """How many of `<BOS>` and `<EOS>` it adds."""
        return bool(self.bos) + bool(self.eos)

    def split(self, column: pa.Array) -> tuple[pa.Array, np.ndarray | None]:
        """Each utterance's list of tokens, before any truncation, and how many each row has."""
        if arrays.is_list(column.type):
            lengths = arrays.list_lengths(column)
            with arrays.blaming_rows(lengths):
                text = self._clean(as_text(column.flatten()))
            if not self.utterances:
                if self.tokenizer is not None:
                    raise BadValue(0, "a tokenizer takes text, but the rows are lists.")
                return arrays.as_lists(text, lengths), None
            rows = arrays.as_lists(text, lengths)
        elif self.utterances:  # First, so that cleaning cannot change the delimiter.
            rows = splitting.split_at(as_text(column), self.utterances, keeps_blanks=False)
            rows = arrays.as_lists(self._clean(rows.flatten()), arrays.list_lengths(rows))
        else:
            return self._tokenise(self._clean(as_text(column))), None
        rows = pc.list_slice(rows, 0, self.max_utterances) if self.max_utterances else rows
        text = pc.utf8_trim_whitespace(rows.flatten())
        return self._tokenise(text), arrays.list_lengths(rows)

    def _clean(self, text: pa.Array) -> pa.Array:
        if self.transform is not None:
            text = _called(self.transform, text, arrays.TEXT, "`transform` must return one string")
        text = pc.utf8_normalize(text, self.normalize) if self.normalize else text
        text = pc.utf8_lower(text) if self.lowercase else text
        return splitting.casefold(text) if self.casefold else text

    def _tokenise(self, text: pa.Array) -> pa.Array:
        if isinstance(self.tokenizer, Tokenizer):
            kind, rule = pa.large_list(pa.int32()), "the tokenizer must return one list of ids"
            return _called(self.tokenizer.split, text, kind, rule)
        if self.tokenizer is not None:
            rule = "unless it is in a `kd.Tokenizer`, `tokenizer` must return one list of strings"
            return _called(self.tokenizer, text, pa.large_list(arrays.TEXT), rule)
        if self.characters:
            return splitting.split_characters(text)
        if self.delimiter:
            return splitting.split_at(text, self.delimiter)
        return splitting.split_words(text)

    def fits(self, column: pa.Array) -> np.ndarray:
        """Which rows need no truncation."""
        rows, utterances = self.split(column)
        is_long = arrays.list_lengths(rows) > (self.max_length or 0)
        return ~is_long if utterances is None else arrays.sums(is_long, utterances) == 0

    def prepare(self, column: pa.Array) -> Tokens:
        rows, utterances = self.split(column)
        if self.max_length is not None:
            rows = pc.list_slice(rows, 0, self.max_length, return_fixed_size_list=False)
        flat, lengths = rows.flatten(), arrays.list_lengths(rows)
        if not isinstance(self.tokenizer, Tokenizer):
            return Tokens(to_codes(flat), lengths, utterances)
        ids = np.asarray(flat.fill_null(-1))
        if (bad := (ids < 0) | (ids >= len(self.tokenizer))).any():
            raise BadValue(
                0, f"the tokenizer gave {ids[bad][0]}, here or later, which is no id of its."
            )
        return Tokens(self.tokenizer.as_words(ids), lengths, utterances)

    def summarise(self, prepared: Tokens) -> pa.Table | None:
        return (
            prepared.tokens.counts() if self.learns and isinstance(prepared.tokens, Codes) else None
        )

    def fold(self, summaries: list[pa.Table]) -> list[pa.Table]:
        return [total_counts(summaries)] if self.learns else summaries[:1]

    def merge(
        self, summaries: list[pa.Table], reserved: Iterable[str | None] = ()
    ) -> dict[str, Any]:
        """`reserved` has the names that fields with the same vocabulary give special tokens."""
        if not self.learns:
            return {"words": None}
        counts = total_counts(summaries, self.min_count)
        special = pa.array([*SPECIAL_TOKENS, self.bos, self.eos, *reserved], arrays.TEXT)
        counts = counts.filter(pc.invert(pc.is_in(counts["value"], special)))
        words = counts.sort_by([("count", "descending"), ("value", "ascending")])["value"]
        return {"words": words[: self.max_words].to_pylist()}

    @functools.cached_property
    def tokens(self) -> Vocabulary:
        """The given or learned vocabulary."""
        if isinstance(self.tokenizer, Tokenizer):
            return self.tokenizer
        own: Any = Vocabulary(self.learned["words"]) if self.learns else self.vocabulary
        spelling = (self.bos, self.eos, "" if self.characters else self.delimiter or " ")
        is_usual = spelling == (SPECIAL_TOKENS[BOS], SPECIAL_TOKENS[EOS], " ")
        found: Vocabulary = own if is_usual else own.spelled(*spelling)
        return found

    def encode(self, prepared: Tokens) -> dict[str, Encoded]:
        words, tokens = prepared.tokens, self.tokens
        if isinstance(words, Codes):
            words = words.ids(tokens.word_index, first=len(SPECIAL_TOKENS), unknown=UNK, gap=UNK)
        head = [tokens.bos_id] if self.bos else []
        tail = [tokens.eos_id] * bool(self.eos) + [END_OF_UTTERANCE] * bool(self.utterances)
        lengths = prepared.lengths + len(head) + len(tail)
        ids, ends = np.empty(lengths.sum(), np.int32), lengths.cumsum()
        is_word = np.ones(len(ids), bool)
        places = [ends - lengths] * len(head) + [ends - n for n in range(len(tail), 0, -1)]
        for own, special in zip(places, head + tail, strict=True):
            ids[own], is_word[own] = special, False
        ids[is_word] = words
        if prepared.utterances is not None:
            lengths = arrays.sums(lengths, prepared.utterances)
        return {MAIN: arrays.Ragged.from_lengths(ids, lengths)}

    def options(self) -> dict[str, Any]:
        given, tokenizer = self.vocabulary, self.tokenizer
        words = Vocabulary(given) if isinstance(given, Vocabulary) and not self.learns else None
        return super().options() | {
            "vocabulary": None if words is None else list(words),
            "transform": _named(self.transform),
            "tokenizer": tokenizer.saved()
            if isinstance(tokenizer, Tokenizer)
            else _named(tokenizer),
        }

    def accepts(self, declared: Field) -> bool:
        given = getattr(declared, "vocabulary", None)
        if isinstance(declared, Text) and isinstance(given, Vocabulary) and self.learns:
            declared = (
                replace(declared, vocabulary=None) if given.words == self.tokens.words else declared
            )
        return super().accepts(declared)

    def adopt(self, declared: Field | None) -> Field:
        """Takes the functions, which a saved codebook only names."""
        if not isinstance(declared, Text) or (declared.transform is declared.tokenizer is None):
            return self
        tokenizer = self.tokenizer if declared.tokenizer is None else declared.tokenizer
        own = replace(self, transform=declared.transform or self.transform, tokenizer=tokenizer)
        return own.with_learned(self.learned)

    @property
    def specs(self) -> dict[str, Spec]:
        outer = (None,) if self.utterances else ()
        ids = Spec((*outer, None), "int32")
        specs = {MAIN: ids} | ({LENGTH: Spec(outer, "int32")} if self.lengths else {})
        specs |= {UTTERANCES: Spec((), "int32")} if self.utterances else {}
        return specs | (dict.fromkeys((SEGMENTS, POSITIONS), ids) if self.pack_to else {})

    @property
    def depends_on_training_rows(self) -> bool:
        return self.learns


def _named(function: Any) -> dict[str, str] | None:
    return None if function is None else {"function": name_of(function)}


def _called(function: Any, text: pa.Array, kind: pa.DataType, rule: str) -> pa.Array:
    """A user's function on all rows at once. A gap is an empty text."""
    if getattr(function, "__objclass__", None) is str:  # Such as `str.split`, for one string.
        function = functools.partial(map, function)
    result = function(text.fill_null("").to_pylist()) if len(text) else []
    try:
        rows = list(result)
        if len(rows) == len(text) and not (
            arrays.is_list(kind) and isinstance(rows[:1] and rows[0], str)
        ):
            return pa.array(rows, kind)
    except (TypeError, pa.ArrowException):
        pass
    raise BadValue(0, f"{rule} for each string of the list that it is given.")
