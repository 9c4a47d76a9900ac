"""Sentences as token ids."""

import functools
import os
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.errors import BadValue, check_choice, check_count
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.lookup import Codes, not_utf8, to_codes, total_counts
from keras_dataio.fields.vocabulary import BOS, EOS, SPECIAL_TOKENS, UNK, Vocabulary
from keras_dataio.fields.whitespace import split_words


class Tokens(NamedTuple):
    """All rows' tokens end to end, and how many each row has."""

    codes: Codes
    lengths: np.ndarray


@dataclass
class Text(Field):
    """Text split at whitespace, as int32 ids between `<BOS>` and `<EOS>`, padded with 0.

    As the label it gives teacher forcing: the input lacks `<EOS>`, the target lacks `<BOS>`, and
    the weights mask the padding. A column of string lists is taken as already split.

    Args:
        vocabulary: A `Vocabulary`, or what it is made from. By default it is learned from the
            training rows, most frequent word first.
        max_length: The most tokens in a row, not counting `<BOS>` and `<EOS>`.
        overflow: `"truncate"` keeps the start of a longer row. `"discard"` drops the row from
            the adapter that is given this field.
        max_words: The most words to learn.
        min_count: How often a word must occur to be learned.
        lowercase: Whether to lowercase the text first.
    """

    vocabulary: Vocabulary | Iterable[str] | str | os.PathLike[str] | None = None
    _: KW_ONLY
    max_length: int | None = None
    overflow: str = "truncate"
    max_words: int | None = None
    min_count: int = 1
    lowercase: bool = False

    def __post_init__(self) -> None:
        check_choice("overflow", self.overflow, ["truncate", "discard"])
        for name in ("max_length", "max_words", "min_count"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name))
        if self.overflow == "discard" and self.max_length is None:
            raise ValueError("`overflow='discard'` needs a `max_length`.")
        if self.vocabulary is not None:
            if self.max_words is not None or self.min_count != 1:
                raise ValueError(
                    "`max_words` and `min_count` do not apply to a given `vocabulary`."
                )
            self.vocabulary = Vocabulary(self.vocabulary)

    def split(self, column: pa.Array) -> pa.Array:
        """Each row's list of tokens, before any truncation."""
        if arrays.is_list(column.type):
            tokens = self._fold(as_text(column.flatten()))
            return pa.LargeListArray.from_arrays(
                np.append(0, arrays.list_lengths(column).cumsum()), tokens
            )
        return split_words(self._fold(as_text(column)))

    def _fold(self, text: pa.Array) -> pa.Array:
        return pc.utf8_lower(text) if self.lowercase else text

    def prepare(self, column: pa.Array) -> Tokens:
        rows = self.split(column)
        if self.max_length is not None:
            rows = pc.list_slice(rows, 0, self.max_length, return_fixed_size_list=False)
        return Tokens(to_codes(rows.flatten()), arrays.list_lengths(rows))

    def summarise(self, prepared: Tokens) -> pa.Table | None:
        return prepared.codes.counts() if self.vocabulary is None else None

    def fold(self, summaries: list[pa.Table]) -> list[pa.Table]:
        return [total_counts(summaries)] if self.vocabulary is None else summaries[:1]

    def merge(self, summaries: list[pa.Table]) -> dict[str, Any]:
        if self.vocabulary is not None:
            return {"words": None}
        counts = total_counts(summaries, self.min_count)
        special = pc.is_in(counts["value"], pa.array(SPECIAL_TOKENS, arrays.TEXT))
        counts = counts.filter(pc.invert(special))
        words = counts.sort_by([("count", "descending"), ("value", "ascending")])["value"]
        return {"words": words[: self.max_words].to_pylist()}

    @functools.cached_property
    def tokens(self) -> Vocabulary:
        """The given or learned vocabulary."""
        given = self.vocabulary
        return given if isinstance(given, Vocabulary) else Vocabulary(self.learned["words"])

    def encode(self, prepared: Tokens) -> dict[str, Encoded]:
        words = prepared.codes.ids(
            self.tokens.words, first=len(SPECIAL_TOKENS), unknown=UNK, gap=UNK
        )
        ids = np.empty(len(words) + 2 * len(prepared.lengths), np.int32)
        rows = arrays.Ragged.from_lengths(ids, prepared.lengths + 2)
        is_word = np.ones(len(ids), bool)
        for places, special in ((rows.starts, BOS), (rows.starts + rows.lengths - 1, EOS)):
            ids[places], is_word[places] = special, False
        ids[is_word] = words
        return {MAIN: rows}

    def options(self) -> dict[str, Any]:
        given = self.vocabulary
        return {
            **super().options(),
            "vocabulary": list(given) if isinstance(given, Vocabulary) else None,
        }

    def accepts(self, declared: Field) -> bool:
        if isinstance(declared, Text) and declared.vocabulary == self.tokens:
            declared = replace(declared, vocabulary=None)
        return super().accepts(declared)

    @property
    def specs(self) -> dict[str, Spec]:
        return {MAIN: Spec((None,), "int32")}

    @property
    def depends_on_training_rows(self) -> bool:
        return self.vocabulary is None


def as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(arrays.TEXT)
    except pa.ArrowInvalid:
        raise not_utf8(column) from None
    except pa.ArrowNotImplementedError:
        raise BadValue(0, f"expected text, but the column holds {column.type}.") from None
