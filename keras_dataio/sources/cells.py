"""One block of one column's cells: each way to read them, and the evidence that they give.

A *reading* is one way to read a cell: as a number with a decimal point, say, or as a date with the
day first. Evidence adds up over blocks, so that all rows decide, however many they are.
"""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import dates
from keras_dataio.arrays import TEXT, text_bytes, to_mask
from keras_dataio.dates import DateOptions
from keras_dataio.sources.amounts import looks_like_number, plain_numbers, read_amounts
from keras_dataio.spelling import (
    ANSWER_WORDS,
    BOOLEAN_WORDS,
    GAP_MARKERS,
    NUMBER,
    WEAK_GAP_MARKERS,
    read_booleans,
)

# The kinds of column, and the readings of each.
READINGS = {
    "number": tuple(NUMBER),
    "boolean": ("boolean",),
    "date": dates.ORDERS,
    "time": ("time",),
    "text": ("text",),
}
# What a block without values serves: it is all null under any reading but text.
GAPS = "gaps"

MAX_OTHERS = 3

_SAMPLE_CELLS = 12
_MIN_VARIED = 20
_LOOKS_LIKE = {
    "number": looks_like_number,
    "boolean": lambda cell: cell.lower() in BOOLEAN_WORDS + ANSWER_WORDS,
    "date": dates.looks_like_date,
    "time": lambda cell: re.match(r"\d\d?:\d\d", cell) is not None,
}


@dataclass(frozen=True)
class Spelling:
    """What the user says of one column. With `dates`, it is known to hold dates or times."""

    missing: tuple[str, ...] | None = None
    dates: DateOptions | None = None

    @property
    def usual(self) -> tuple[str, ...]:
        """The spellings, in lower case, that are gaps unless the column turns out to be text."""
        return () if self.missing == () else GAP_MARKERS + WEAK_GAP_MARKERS


@dataclass
class Evidence:
    """What some cells show.

    Attributes:
        counts: Of the cells that are `"blank"`, that are `"values"` and not gaps, that are
            `"zoned"`, and that each kind and each reading can read.
        flags: `"codes"`, `"varied"` and `"unmarked"` (no point or comma) for numbers; `"clock"` and
            `"short years"` for dates; `"floats"` and `"fractions"`, each with the decimal mark that
            gives them; a kind whose first two readings disagree; and the letter case, such as
            `"AA"`, of values of two letters.
        markers: The spellings of a gap that occur, but for an empty cell.
        words: How often each spelling of a boolean occurs.
        others: A few of the distinct values that are no numbers.
        spans: For each order of a date, the earliest and the latest.
    """

    counts: Counter[str] = field(default_factory=Counter)
    flags: set[str] = field(default_factory=set)
    markers: set[str] = field(default_factory=set)
    units: set[str] = field(default_factory=set)
    others: set[str] = field(default_factory=set)
    words: Counter[str] = field(default_factory=Counter)
    spans: dict[str, list[int]] = field(default_factory=dict)

    @property
    def has_cells(self) -> bool:
        return bool(self.counts["values"] or self.markers)

    def add(self, other: "Evidence") -> None:
        self.counts.update(other.counts)
        self.words.update(other.words)
        self.flags |= other.flags
        self.markers |= other.markers
        self.units |= other.units
        self.others = set(sorted(self.others | other.others)[:MAX_OTHERS])
        for order, span in other.spans.items():
            both = [*self.spans.get(order, ()), *span]
            self.spans[order] = [min(both), max(both)]

    @classmethod
    def total(cls, parts: Iterable["Evidence"]) -> "Evidence":
        total = cls()
        for part in parts:
            total.add(part)
        return total

    def to_json(self) -> list[Any]:
        return [sorted(part) if isinstance(part, set) else part for part in vars(self).values()]

    @classmethod
    def from_json(cls, stored: list[Any]) -> "Evidence":
        counts, flags, markers, units, others, words, spans = stored
        return cls(
            Counter(counts),
            set(flags),
            set(markers),
            set(units),
            set(others),
            Counter(words),
            spans,
        )


class Piece(NamedTuple):
    """The cells under their likeliest reading, and all readings that would give the same."""

    array: pa.Array
    serves: tuple[str, ...]
    evidence: Evidence


def examine(cells: pa.Array, spelling: Spelling) -> Piece:
    blank = cells.null_count
    if blank == len(cells):
        return Piece(pa.nulls(blank), (GAPS, "text"), Evidence(Counter(blank=blank)))
    sample = _sample(cells, spelling)
    if spelling.dates is None and sample and (piece := _as_plain_numbers(cells, sample, spelling)):
        return piece

    coded = cells.dictionary_encode()
    text = _trim(coded.dictionary)
    values, markers = _without_gaps(text, spelling)
    weights = np.bincount(coded.indices.drop_null(), minlength=len(text))

    def count(*columns: pa.Array) -> int:
        return int(weights[np.any([to_mask(column.is_valid()) for column in columns], 0)].sum())

    counts = Counter(blank=len(cells) - count(text), values=count(values))
    evidence = Evidence(counts, _letter_pairs(values), markers)
    piece = Piece(pa.DictionaryArray.from_arrays(coded.indices, text), ("text",), evidence)
    if not counts["values"]:
        return piece._replace(serves=(GAPS, "text"))
    evidence.others = set(values.drop_null()[:MAX_OTHERS].to_pylist())
    # Among the cells, gaps or one stray word may crowd out the values.
    for kind in _likely_kinds([sample, _sample(values.drop_null(), spelling)], spelling):
        found = _read(values, kind, spelling, evidence, weights)
        counts[kind] = count(*found.values())
        for reading, column in found.items():
            counts[reading] = count(column)
        best = found[max(found, key=counts.__getitem__)]
        if len(found) > 1 and pc.any(pc.not_equal(*list(found.values())[:2])).as_py():
            evidence.flags.add(kind)
        if count(best) == counts["values"] and "codes" not in evidence.flags:
            serves = tuple(reading for reading, column in found.items() if column.equals(best))
            return Piece(best.take(coded.indices), serves, evidence)
    return piece


def convert(cells: pa.Array, reading: str, spelling: Spelling) -> tuple[pa.Array, np.ndarray]:
    """The cells under one reading, and which of them it cannot read. Those are null."""
    coded = cells.dictionary_encode()
    text = _trim(coded.dictionary)
    if reading == "text":
        return pa.DictionaryArray.from_arrays(coded.indices, text), np.zeros(len(cells), bool)
    values, _ = _without_gaps(text, spelling)
    kind = next(kind for kind, readings in READINGS.items() if reading in readings)
    column = _read(values, kind, spelling, Evidence(), np.zeros(len(text), int))[reading]
    strays = pc.and_(values.is_valid(), column.is_null())
    return column.take(coded.indices), to_mask(strays.take(coded.indices))


def to_numbers(cells: pa.Array) -> pa.Array | None:
    """Plain numbers, with spaces round them and gaps between, or `None` for anything else."""
    return plain_numbers(_without_gaps(_trim(cells), Spelling())[0])


def _sample(cells: pa.Array, spelling: Spelling) -> list[str]:
    """A few values, spread over the block."""
    picked = cells.take(np.arange(0, len(cells), max(len(cells) // _SAMPLE_CELLS, 1) | 1))
    trimmed = (cell.strip() for cell in picked.to_pylist() if cell)
    given = ("", *(spelling.missing or ()))
    return [cell for cell in trimmed if cell not in given and cell.lower() not in spelling.usual]


def _likely_kinds(samples: list[list[str]], spelling: Spelling) -> list[str]:
    if spelling.dates is not None:
        return ["date", "time"]
    return [
        kind
        for kind, test in _LOOKS_LIKE.items()
        if any(4 * sum(map(test, sample)) >= len(sample) > 0 for sample in samples)
    ]


def _as_plain_numbers(cells: pa.Array, sample: list[str], spelling: Spelling) -> Piece | None:
    """The usual case, without a regex or a hash table."""
    joined = "".join(sample)
    if joined.strip("0123456789.,+-eE"):
        return None
    mark, other = (",", ".") if "," in joined else (".", ",")
    if mark == "," and (text_bytes(cells)[0] == ord(".")).any():
        return None

    def cast(text: pa.Array) -> pa.Array | None:
        pointed = _with_points(text) if mark == "," else text
        return plain_numbers(pointed, has_fractions=mark in joined)

    text, markers, blank = cells, set[str](), cells.null_count
    if (numbers := cast(cells)) is None:
        trimmed = _trim(cells)
        (text, markers), blank = _without_gaps(trimmed, spelling), trimmed.null_count
        if (numbers := cast(text)) is None:
            return None
    values = len(numbers) - numbers.null_count
    evidence = Evidence(Counter({"blank": blank, "values": values, "number": values, mark: values}))
    evidence.markers = markers
    evidence.flags |= (
        {"varied"} if len(set(sample)) > _SAMPLE_CELLS / 2 and values >= _MIN_VARIED else set()
    )
    if numbers.type == pa.int64():
        evidence.counts[other] = values
        evidence.flags |= {"unmarked"} if values else set()
        return Piece(numbers, READINGS["number"], evidence)
    sample_fits_both = all(re.match(NUMBER[other], cell) for cell in sample)
    if sample_fits_both and pc.all(pc.match_substring_regex(text, NUMBER[other])).as_py():
        # Only a mark before three digits fits both, and there the two disagree.
        evidence.counts[other] = values
        marked = pc.match_substring(text, mark).true_count
        if mark == "," or not marked:
            return None  # The point is the likelier mark.
        evidence.flags |= {"number", "unmarked"} if marked < values else {"number"}
    _note_floats(numbers, mark, evidence)
    return Piece(numbers, (mark,), evidence)


def _with_points(text: pa.Array) -> pa.Array:
    """Points for commas, many times faster than Arrow's `replace_substring`."""
    characters = text_bytes(text)[0]
    pointed = characters + (characters == ord(",")) * np.uint8(ord(".") - ord(","))
    buffers = [*text.buffers()[:2], pa.py_buffer(pointed)]
    return pa.Array.from_buffers(text.type, len(text), buffers, text.null_count, text.offset)


def _note_floats(numbers: pa.Array, mark: str, evidence: Evidence) -> None:
    if numbers.type == pa.float64():
        evidence.flags.add(f"floats{mark}")
        parts = (part.to_numpy(zero_copy_only=False) for part in (numbers[:64], numbers))
        if any((np.floor(part) < part).any() for part in parts):
            evidence.flags.add(f"fractions{mark}")


def _read(
    values: pa.Array, kind: str, spelling: Spelling, evidence: Evidence, weights: np.ndarray
) -> dict[str, pa.Array]:
    """Distinct values under each reading of a kind. What else they show is added to `evidence`."""
    if kind == "number":
        amounts = read_amounts(values)
        evidence.units |= amounts.units
        others = values.filter(pc.and_(*(column.is_null() for column in amounts.numbers.values())))
        evidence.others = set(others.drop_null()[:MAX_OTHERS].to_pylist())
        evidence.flags |= {"varied"} if len(values) - len(others) >= _MIN_VARIED else set()
        evidence.flags |= {"codes"} if amounts.are_codes else set()
        if pc.equal(*amounts.numbers.values()).true_count:
            evidence.flags.add("unmarked")
        for mark, numbers in amounts.numbers.items():
            _note_floats(numbers, mark, evidence)
        return amounts.numbers
    if kind == "boolean":
        truths = read_booleans(values)
        for position in np.flatnonzero(to_mask(truths.is_valid())):
            evidence.words[values[position].as_py()] += int(weights[position])
        return {kind: truths}
    if kind == "time":
        return {kind: dates.read_clock(values)}
    found = dates.read_dates(values, spelling.dates or DateOptions())
    evidence.counts["zoned"] += int(weights[found.zoned].sum())
    evidence.flags |= {"short years"} if found.short_years else set()
    for order, moments in found.moments.items():
        if len(stamps := np.asarray(moments.drop_null().cast(pa.int64()))):
            evidence.spans[order] = [int(stamps.min()), int(stamps.max())]
            evidence.flags |= {"clock"} if (stamps % dates.DAY).any() else set()
    return found.moments


def _trim(cells: pa.Array) -> pa.Array:
    trimmed = pc.utf8_trim_whitespace(cells.cast(TEXT))
    return without(trimmed, [""]) if 0 in np.diff(text_bytes(trimmed)[1]) else trimmed


def without(column: pa.Array, values: Iterable[Any]) -> pa.Array:
    """The column with null in place of some values."""
    return pc.if_else(pc.is_in(column, pa.array(values, column.type)), None, column)


def _without_gaps(text: pa.Array, spelling: Spelling) -> tuple[pa.Array, set[str]]:
    """Trimmed cells with every spelling of a gap null, and the spellings found."""
    short = text.filter(np.diff(text_bytes(text)[1]) <= max(map(len, spelling.usual), default=0))
    found = short.filter(pc.is_in(pc.ascii_lower(short), pa.array(spelling.usual, TEXT)))
    markers = set(pc.unique(found).to_pylist())
    if spelling.missing:
        given = pa.array(spelling.missing, TEXT)
        markers.update(pc.unique(text.filter(pc.is_in(text, given))).to_pylist())
    return without(text, list(markers)) if markers else text, markers


def _letter_pairs(values: pa.Array) -> set[str]:
    pairs = values.filter(np.diff(text_bytes(values)[1]) == 2).drop_null().to_pylist()
    return {letter_case(pair) for pair in pairs if pair.isalpha()}


def letter_case(word: str) -> str:
    return "".join("A" if letter.isupper() else "a" for letter in word)
