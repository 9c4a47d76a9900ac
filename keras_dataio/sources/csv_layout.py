"""Finds the delimiter, the title rows and the header of a CSV file from its first lines."""

import itertools
import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from keras_dataio.errors import DataError
from keras_dataio.sources.csv_notes import Body, is_gap, kind_of, usual_kind
from keras_dataio.sources.csv_options import CsvOptions
from keras_dataio.sources.csv_records import Dialect, Record, records

SAMPLE_ROWS = 100
_DELIMITERS = ("\t", ";", "|", ",")  # A tie goes to the one that is rarer inside cells.
_EXCEL_HINT = re.compile(rb'"?sep=([^"\r\n])"?[,;\t]*(\r\n?|\n)')

Known = Collection[str | int]


@dataclass(frozen=True)
class Layout:
    """How to read a file. `names` is `None` without a header; the rows start at byte `start`."""

    dialect: Dialect
    names: list[str] | None
    start: int
    body: Body

    @property
    def width(self) -> int:
        return self.body.width


def find_layout(head: bytes, where: str, options: CsvOptions, known: Known) -> Layout:
    """Infers whatever is `None`. `known` are columns that the caller expects."""
    start, delimiter = 0, options.delimiter
    if options.title_rows:
        start = sum(map(len, head.splitlines(keepends=True)[: options.title_rows]))
    elif hint := _EXCEL_HINT.match(head):
        start, delimiter = hint.end(), delimiter or hint[1].decode()
    dialects = [Dialect(mark, options.quotes is not False) for mark in delimiter or _DELIMITERS]
    samples = {dialect: _sample(head, dialect, start) for dialect in dialects}
    dialect = max(samples, key=lambda dialect: _agreement(samples[dialect]))
    if not _agreement(samples[dialect]):
        dialect = dialects[-1]
    rows = samples[dialect]
    if not rows:
        raise DataError(f"{where} is empty.")
    width = _usual_width(rows) if _agreement(rows) else len(rows[0].cells)
    if options.title_rows is None and (titles := _count_titles(rows, width, options.header, known)):
        start, rows = rows[titles - 1].end, rows[titles:]

    names = _names(head, rows, width)
    if options.header is None and len(names) == len(rows[0].cells):
        has_header = _find_header(rows, known) is not None
    else:
        has_header = options.header is not False
    if not has_header:
        return Layout(dialect, None, start, _body(rows, width))
    return Layout(dialect, names, rows[0].end, _body(rows[1:], len(names)))


def _sample(head: bytes, dialect: Dialect, start: int) -> list[Record]:
    filled = (row for row in records(head, dialect, start) if row.filled)
    return list(itertools.islice(filled, SAMPLE_ROWS))


def _usual_width(rows: list[Record]) -> int:
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return widths.most_common(1)[0][0] if widths else 0


def _agreement(rows: list[Record]) -> int:
    """How many rows split into the same number of cells; 0 if most do not split at all."""
    width = _usual_width(rows)
    agreeing = sum(len(row.cells) == width for row in rows)
    return agreeing if 2 * agreeing >= sum(len(row.cells) == 1 for row in rows) else 0


def _body(rows: list[Record], width: int) -> Body:
    full = [row for row in rows if len(row.cells) == width]
    blanks = sum(a.end < b.start for a, b in itertools.pairwise(full))
    return Body(width, [row.cells for row in full], spaced=blanks > 1)


def _names(head: bytes, rows: list[Record], width: int) -> list[str]:
    """The first row as names, one for each cell of the rows below where it plainly lacks some."""
    names = [unicodedata.normalize("NFC", cell) for cell in rows[0].cells]
    below = [row for row in rows[1:] if row.filled > 1]
    if len(rows) == 2:
        width = len(rows[1].cells)
    if not below or len(names) == width or not _are_words(names):
        return names
    if not any(names[width:]) and not any(any(row.cells[len(names) :]) for row in below):
        return (names + [""] * width)[:width]  # One of the two has trailing separators.
    # R's `write.table` quotes the row names, and gives their column no cell in the header.
    is_from_r = all(head.startswith(b'"', row.start) for row in (rows[0], *below))
    has_row_names = len({row.cells[0] for row in below}) == len(below) > 1
    return ["", *names] if len(names) == width - 1 and is_from_r and has_row_names else names


def _count_titles(rows: list[Record], width: int, header: bool | None, known: Known) -> int:
    body = _body(rows, width)
    used = sum(map(any, zip(*body.rows, strict=True)))

    def is_sparse(number: int) -> bool:
        row = rows[number]
        if width == len(row.cells) == 2:  # `name,` may be a header.
            return row.filled == 1 and row.end < rows[number + 1].start and not body.spaced
        return width > 1 and row.filled <= max(used // 2, 1) and row.filled < used

    def is_odd(number: int) -> bool:
        row = rows[number]
        return (
            is_sparse(number)
            or len(row.cells) != width
            or (row.filled < used and any(row.cells[:1]))
        )

    def is_note(number: int) -> bool:
        row = rows[number]
        # A header with a cell too few, or without its last name, is no note.
        is_plain = is_sparse(number) or len(row.cells) == 1 or header is False
        return is_plain and body.is_note(row, set_apart=row.end < rows[number + 1].start)

    odd, sparse, notes = (
        len(list(itertools.takewhile(test, range(len(rows) - 1))))
        for test in (is_odd, is_sparse, is_note)
    )
    if header is not False and width > 1:
        # The less a row looks like a title, the surer the header below it must be.
        for count in range(odd, 0, -1):
            names = rows[count].cells
            if (
                len(names) == width
                and _are_words(names)
                and _find_header(rows[count:], known) == "sure"
            ):
                return count
        if sparse and (header or _find_header(rows[sparse:], known)):
            return sparse
    return notes


def _find_header(rows: list[Record], known: Known) -> str | None:
    """Whether the first row holds names: `"sure"`, `"likely"` or `None`."""
    first = rows[0].cells
    if any(name in first for name in known if isinstance(name, str) and not name.isdigit()):
        return "sure"
    body = [row.cells for row in rows[1:] if len(row.cells) == len(first)]
    columns = [[cells[i] for cells in body if not is_gap(cells[i])] for i in range(len(first))]
    fits_below = False
    for place, (name, column) in enumerate(zip(first, columns, strict=True)):
        if (kind := usual_kind(column)) != "text":
            if not is_gap(name) and kind_of(name) != kind:
                return "sure"
            fits_below |= bool(name or place)  # An index has no name.
    if _counts_up(first, columns):
        return "sure"
    if fits_below or not (body or _are_words(first)):
        return None
    # All text: a name does not come back as a value of its own column.
    if any(name in column for name, column in zip(first, columns, strict=True)):
        return None
    if any(isinstance(name, str) and name.isdigit() and name not in first for name in known):
        return None
    has_categories = any(2 * len(set(column)) <= len(column) > 0 for column in columns)
    by_position = any(not isinstance(name, str) for name in known)
    return None if by_position and not has_categories else "likely"


def _are_words(cells: list[str]) -> bool:
    return all(kind_of(cell) == "text" for cell in cells)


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
