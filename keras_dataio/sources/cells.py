"""From cells of text to typed columns. A column's type is decided by all of its rows."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio.arrays import TEXT, text_bytes
from keras_dataio.errors import DataError, shown
from keras_dataio.sources.amounts import plain_spelling
from keras_dataio.spelling import GAP_MARKERS, GROUPING, LONG_INTEGER, MAX_DIGITS, NUMBER
from keras_dataio.threads import parallel_map

# Most columns that fail a test fail it here, which spares a pass over all rows.
_HEAD = 256


@dataclass
class Typed:
    """Typed columns, and what was decided on the way.

    Attributes:
        gaps: For each text column, the spellings other than an empty cell that were read as gaps.
        decimal: The decimal mark, if the cells showed one.
    """

    columns: dict[str, pa.Array]
    gaps: dict[str, list[str]]
    decimal: str | None


def type_columns(
    cells: Mapping[str, pa.ChunkedArray],
    *,
    where: str,
    text: Mapping[str, Sequence[str]],
    missing: Sequence[str] | None = None,
    decimal: str | None = None,
    decimal_hint: str | None = None,
    doubt_points: bool = False,
) -> Typed:
    """Makes each column integers, floats, booleans or trimmed text.

    Args:
        where: The file, for messages.
        text: Columns that must stay text, each with its spellings of a gap.
        missing: The spellings of a gap in all columns, in place of the usual ones.
        decimal: The decimal mark, whatever the cells suggest.
        decimal_hint: The decimal mark, if the cells leave it open.
        doubt_points: Whether `1.234` may be a thousand and more, as in a semicolon file.
    """

    def convert(name: str) -> tuple[pa.Array, list[str]]:
        if name in text:
            gaps = list(text[name] if missing is None else missing)
            return _without(_trim(cells[name]), gaps).cast(TEXT).combine_chunks(), gaps
        return _convert(cells[name], missing)

    converted = dict(zip(cells, parallel_map(convert, cells), strict=True))
    columns = {name: column for name, (column, _) in converted.items()}
    gaps = {name: found for name, (_, found) in converted.items()}

    # Commas, and points that group thousands, need the evidence of the whole table.
    open_cells, marks = {}, {}
    for name, column in columns.items():
        if name not in text and column.type in (TEXT, pa.float64()):
            head = plain_spelling(clean(cells[name][:_HEAD], missing))
            plain = {"."} if column.type != TEXT else set()
            possible = {mark for mark in NUMBER if _all_match(head, NUMBER[mark])} - plain
            if possible:
                open_cells[name] = plain_spelling(clean(cells[name], missing))
                possible = {m for m in possible if _all_match(open_cells[name], NUMBER[m])}
            marks[name] = possible | plain
    shown_marks = {mark for found in marks.values() if len(found) == 1 for mark in found}
    mark = decimal or (shown_marks.pop() if len(shown_marks) == 1 else decimal_hint)

    for name, column in open_cells.items():
        if mark is not None and mark in marks[name]:
            own_mark = mark
        elif len(marks[name]) == 2:
            own_mark = _settle(column, "[,.]" if doubt_points else ",", f"{where}, column {name!r}")
        elif marks[name] and doubt_points:
            (own_mark,) = marks[name]
        else:
            continue
        digits = pc.replace_substring_regex(column, f"[{GROUPING[own_mark]}]", "")
        numbers = to_numbers(pc.replace_substring(digits, ",", "."))
        if numbers is not None:
            columns[name] = numbers
    if missing:
        columns = {name: _without_numbers(column, missing) for name, column in columns.items()}
    return Typed(columns, {n: gaps[n] for n, c in columns.items() if c.type == TEXT}, mark)


def _settle(column: pa.ChunkedArray, doubted: str, where: str) -> str:
    """The decimal mark of a column that can be read both ways, if the two readings agree."""
    doubtful = column.filter(pc.match_substring_regex(column, doubted))
    if len(doubtful):
        raise DataError(
            f"{where}: the mark in {shown(doubtful[0].as_py())} may be a decimal mark or may group "
            "thousands. Pass `decimal='.'` or `decimal=','`."
        )
    return "."


def _convert(cells: pa.ChunkedArray, missing: Sequence[str] | None) -> tuple[pa.Array, list[str]]:
    if missing is None and (numbers := to_numbers(cells)) is not None:
        return numbers, []
    trimmed = _trim(cells)
    distinct = pc.unique(trimmed).drop_null()
    markers = _markers(distinct, missing)
    values = _without(trimmed, markers)
    words = distinct.filter(pc.invert(pc.is_in(distinct, pa.array(markers, distinct.type))))
    if (numbers := to_numbers(values)) is not None:
        return numbers, []
    if _all_match(pa.chunked_array([words]), "(?i)^(true|false)$"):
        return pc.equal(pc.ascii_lower(values), "true").combine_chunks(), []
    gaps = [marker for marker in markers if marker]
    if missing is None and gaps and _may_be_categories(markers, trimmed.null_count, words):
        values, gaps = _without(trimmed, [""]), []
    return values.cast(TEXT).combine_chunks(), gaps


def _may_be_categories(markers: list[str], empty_cells: int, words: pa.Array) -> bool:
    """Two spellings of a gap may mean two things, and `NA` beside `US` is Namibia."""
    if len(markers) + bool(empty_cells) > 1:
        return True
    code = {"NA": "^[A-Z]{2}$", "na": "^[a-z]{2}$", "Na": "^[A-Z][a-z]$"}.get(markers[0])
    return code is not None and pc.any(pc.match_substring_regex(words, code)).as_py()


def _trim(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_trim_whitespace(cells)


def _markers(distinct: pa.Array, missing: Sequence[str] | None) -> list[str]:
    """Those of the values that spell a gap."""
    spellings = pa.array(["", *(GAP_MARKERS if missing is None else missing)], distinct.type)
    comparable = pc.ascii_lower(distinct) if missing is None else distinct
    return distinct.filter(pc.is_in(comparable, spellings)).to_pylist()


def clean(cells: pa.ChunkedArray, missing: Sequence[str] | None) -> pa.ChunkedArray:
    """Trimmed cells, with every spelling of a gap null."""
    trimmed = _trim(cells)
    return _without(trimmed, _markers(pc.unique(trimmed), missing))


def _without(cells: pa.ChunkedArray, spellings: Sequence[str]) -> pa.ChunkedArray:
    if not spellings and pc.min(pc.binary_length(cells)).as_py() != 0:
        return cells
    is_gap = pc.is_in(cells, pa.array(["", *spellings], cells.type))
    return pc.if_else(is_gap, pa.scalar(None, cells.type), cells)


def _without_numbers(column: pa.Array, missing: Sequence[str]) -> pa.Array:
    """A gap that is a number, such as -999, is one however it is spelled."""
    numbers = [float(gap) for gap in missing if re.fullmatch(r"[+-]?\d+(\.\d*)?", gap)]
    if not numbers or column.type not in (pa.int64(), pa.float64()):
        return column
    return pc.if_else(np.isin(column.to_numpy(zero_copy_only=False), numbers), None, column)


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in (cells[:_HEAD], cells[_HEAD:])
    )


def to_numbers(cells: pa.ChunkedArray) -> pa.Array | None:
    """The cells as integers or floats, or `None` if that would fail or change any of them."""
    if cells.null_count == len(cells):
        return pa.nulls(len(cells))
    for kind in (pa.int64(), pa.float64()):
        try:
            cells[:_HEAD].cast(kind)
            numbers = pa.concat_arrays([chunk.cast(kind) for chunk in cells.chunks])
            break
        except pa.ArrowInvalid:
            continue
    else:
        return None
    if any(map(_has_leading_zero, cells.chunks)):
        return None
    values = numbers.to_numpy(zero_copy_only=False)
    if max(np.fmax.reduce(values), -np.fmin.reduce(values)) >= 10**MAX_DIGITS:
        too_long = pc.match_substring_regex(cells, LONG_INTEGER)
        if pc.any(too_long).as_py():
            return None
    if kind == pa.float64() and np.count_nonzero(np.isnan(values)) > numbers.null_count:
        return pa.array(values, from_pandas=True)
    return numbers


def _has_leading_zero(cells: pa.Array) -> bool:
    """Finds `007` and `0x1F`, which Arrow's cast accepts. A regex here doubles the time to open."""
    characters, bounds = text_bytes(cells)
    starts = bounds[:-1][np.diff(bounds) > 1]
    if not len(starts):
        return False
    second = characters.take(starts[characters.take(starts) == ord("0")] + 1)
    return bool(((second != ord(".")) & (second | 0x20 != ord("e"))).any())
