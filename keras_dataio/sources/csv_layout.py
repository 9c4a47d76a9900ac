"""Finds the delimiter, the title rows and the header of a CSV file from its first lines."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from keras_dataio.errors import DataError
from keras_dataio.spelling import ANY_NUMBER, GAP_MARKERS

_DELIMITERS = ("\t", ";", "|", ",")  # A tie goes to the one that is rarer inside cells.
_SAMPLE_ROWS = 100
_MAX_CELL = 2**31 - 1


@dataclass(frozen=True)
class Record:
    """One row as Python's `csv` module reads it, with trimmed cells."""

    line: int
    end: int  # The byte offset just past the row.
    cells: list[str]


@dataclass(frozen=True)
class Layout:
    """How to read a file. `names` is `None` without a header; the rows start at byte `start`."""

    delimiter: str
    width: int
    names: list[str] | None
    start: int


class QuoteError(Exception):
    """A row, starting at `line`, whose quotes do not pair up."""

    def __init__(self, line: int) -> None:
        self.line = line


def records(data: bytes, delimiter: str, start: int = 0, strict: bool = False) -> Iterator[Record]:
    """The rows from byte `start` on. Slower than Arrow, but it counts lines and checks quotes."""
    end, stream = start, io.BytesIO(data)
    first_line = 1 + len(stream.read(start).splitlines())

    def lines() -> Iterator[str]:
        nonlocal end
        for line in io.TextIOWrapper(stream, "utf-8", newline=""):
            end += len(line.encode())
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), min(len(data), _MAX_CELL)))
    reader = csv.reader(lines(), delimiter=delimiter, strict=strict, skipinitialspace=True)
    line = first_line
    try:
        for cells in reader:
            yield Record(line, end, [cell.strip() for cell in cells])
            line = first_line + reader.line_num
    except csv.Error:
        raise QuoteError(line) from None


def find_layout(
    data: bytes,
    *,
    where: str,
    delimiter: str | None,
    header: bool | None,
    known_names: Collection[str],
) -> Layout:
    """Infers whatever is `None`. `known_names` are columns that the caller expects."""
    samples = {mark: _sample(data, mark) for mark in ([delimiter] if delimiter else _DELIMITERS)}
    best = max(samples, key=lambda mark: _agreement(samples[mark]))
    if not delimiter and not _agreement(samples[best]):
        best = ","
    rows = samples[best]
    if not rows:
        raise DataError(f"{where} is empty.")
    width = _usual_width(rows) if _agreement(rows) else len(rows[0].cells)
    start = 0
    titles = len(list(itertools.takewhile(lambda row: _is_title(row, width), rows[:-1])))
    if titles and (header or (header is None and _has_header(rows[titles:], known_names))):
        start, rows = rows[titles - 1].end, rows[titles:]
    if header is None:
        header = _has_header(rows, known_names)
    if header:
        return Layout(best, len(rows[0].cells), rows[0].cells, rows[0].end)
    return Layout(best, width, None, start)


def _sample(data: bytes, delimiter: str) -> list[Record]:
    filled = (row for row in records(data, delimiter) if any(row.cells))
    return list(itertools.islice(filled, _SAMPLE_ROWS))


def _usual_width(rows: list[Record]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 0


def _agreement(rows: list[Record]) -> int:
    """How many rows split into the same number of cells; 0 if most do not split at all."""
    width = _usual_width(rows)
    agreeing = sum(len(row.cells) == width for row in rows)
    return agreeing if 2 * agreeing >= sum(len(row.cells) == 1 for row in rows) else 0


def _is_title(row: Record, width: int) -> bool:
    """One piece of text alone on its row, padded with separators or not."""
    padded_like_a_header = len(row.cells) == width and width < 3
    return bool(row.cells[0]) and not any(row.cells[1:]) and width > 1 and not padded_like_a_header


def _has_header(rows: list[Record], known_names: Collection[str]) -> bool:
    first = rows[0].cells
    body = [row.cells for row in rows[1:] if len(row.cells) == len(first)]
    columns = [[cells[i] for cells in body if not _is_gap(cells[i])] for i in range(len(first))]
    if any(name in first and not name.isdigit() for name in known_names):
        return True
    above_numbers = [
        name
        for name, column in zip(first, columns, strict=True)
        if column and 2 * sum(map(_is_number, column[:10])) > len(column[:10])
    ]
    if any(not _is_gap(name) and not _is_number(name) for name in above_numbers):
        return True
    if _counts_up(first, columns):
        return True
    if any(map(_is_number, above_numbers if body else first)):
        return False
    # All text: a name does not come back as a value of its own column.
    repeats = any(name in column for name, column in zip(first, columns, strict=True))
    positional = any(name.isdigit() and name not in first for name in known_names)
    return not (repeats or positional)


def _counts_up(first: list[str], columns: list[list[str]]) -> bool:
    """Names such as `0,1,2` or `2019,2020,2021`, above columns that hold other kinds of value."""
    named = [
        (int(name), cells) for name, cells in zip(first, columns, strict=True) if name.isdecimal()
    ]
    if len(named) < 2 or any(b[0] - a[0] != 1 for a, b in itertools.pairwise(named)):
        return False
    return any(
        cells and not any(cell.isdecimal() and len(cell) == len(str(name)) for cell in cells)
        for name, cells in named
    )


def _is_gap(cell: str) -> bool:
    return not cell or cell.lower() in GAP_MARKERS


def _is_number(cell: str) -> bool:
    return re.match(ANY_NUMBER, cell) is not None
