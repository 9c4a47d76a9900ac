"""Rows as Python's `csv` module reads them. Slower than Arrow, but it says where each row is."""

import csv
import io
from collections.abc import Iterator
from typing import NamedTuple

MAX_ROW_BYTES = 1 << 26


class Dialect(NamedTuple):
    delimiter: str
    quotes: bool


class Record(NamedTuple):
    """One row with trimmed cells, and the bytes that it spans."""

    start: int
    end: int
    cells: list[str]

    @property
    def first(self) -> tuple[int, str]:
        """The place and the text of the first cell that is filled."""
        return next((place, cell) for place, cell in enumerate(self.cells) if cell)

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")


def records(data: bytes, dialect: Dialect, start: int = 0) -> Iterator[Record]:
    """The rows from byte `start` on, blank ones included."""
    end, stream = start, io.BytesIO(data)
    stream.seek(start)

    def lines() -> Iterator[str]:
        nonlocal end
        for line in io.TextIOWrapper(stream, "utf-8", "surrogateescape", newline=""):
            end += len(line.encode(errors="surrogateescape"))
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), len(data)))
    for cells in csv.reader(
        lines(),
        delimiter=dialect.delimiter,
        quoting=csv.QUOTE_MINIMAL if dialect.quotes else csv.QUOTE_NONE,
        skipinitialspace=dialect.delimiter != " ",
    ):
        yield Record(start, end, [cell.strip() for cell in cells])
        start = end
