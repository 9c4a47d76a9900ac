"""One CSV file as columns of text. Arrow splits the cells; what it gets wrong is mended here."""

import functools
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from keras_dataio.errors import DataError, check_choice, shown
from keras_dataio.sources import csv_quotes
from keras_dataio.sources.csv_layout import QuoteError, Record, find_layout, records
from keras_dataio.threads import thread_count

# Arrow gives each thread a block, and a row must fit in one. Fewer blocks cost fewer calls later.
_MIN_BLOCK_BYTES, _BLOCK_BYTES, _MAX_BLOCK_BYTES = 1 << 20, 1 << 22, 1 << 30
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|summe|gesamt|totaal|totale|合计|合計):?")


@dataclass(frozen=True)
class CsvOptions:
    """The reading options that the user gave; `None` is inferred."""

    header: bool | None = None
    delimiter: str | None = None
    encoding: str | None = None
    decimal: str | None = None
    missing: list[str] | None = None
    total_row: bool | None = None

    def __post_init__(self) -> None:
        for name in ("header", "total_row"):
            if not isinstance(value := getattr(self, name), bool | None):
                raise ValueError(f"`{name}` must be True or False. Received: {name}={value!r}")
        check_choice("decimal", self.decimal, [None, ".", ","])
        if self.delimiter is not None and len(self.delimiter.encode()) != 1:
            raise ValueError(
                f"`delimiter` must be one ASCII character. Received: delimiter={self.delimiter!r}"
            )


class CsvFile:
    """One file, read into columns of text."""

    def __init__(
        self, path: Path, data: bytes, options: CsvOptions, known_names: Collection[str]
    ) -> None:
        self.path, self._data, self._total_row = path, data, options.total_row
        self.has_bare_rows = False
        self.layout = find_layout(
            data,
            where=str(path),
            delimiter=options.delimiter,
            header=options.header,
            known_names=known_names,
        )
        self._keeps_bare_rows = self.layout.width == 1

    def rows(self, strict: bool = False) -> Iterator[Record]:
        """The data rows, by the slow reader."""
        for row in records(self._data, self.layout.delimiter, self.layout.start, strict):
            if any(row.cells) or (
                self._keeps_bare_rows and max(len(row.cells), 1) == self.layout.width
            ):
                yield row

    def read(self) -> pa.Table:
        data, start, delimiter = self._data, self.layout.start, self.layout.delimiter
        end = len(data)
        while end > start and data[end - 1] in b"\r\n\x1a":
            end -= 1
        body = np.frombuffer(data, np.uint8)[start:end]
        counts = csv_quotes.census(data, start, end, delimiter)
        if counts and counts.padded:
            unpadded = csv_quotes.unpad(data[start:end], delimiter)
            self._data, body = data[:start] + unpadded, np.frombuffer(unpadded, np.uint8)
        try:
            share = len(body) // thread_count() + 1
            table = self._split(body, bool(counts), min(max(share, _MIN_BLOCK_BYTES), _BLOCK_BYTES))
        except pa.ArrowInvalid:
            self._check_rows()
            table = self._split(body, bool(counts), _MAX_BLOCK_BYTES)
        # Arrow lets an open quote swallow rows. Most quoted files plainly have none.
        if counts and (counts.quotes % 2 or counts.newlines + 1 != len(table)):
            self._check_rows()
        return self._name(table)

    def keep_data_rows(self, table: pa.Table, with_gaps: Collection[str]) -> pa.Table:
        """Drops spacers and a total from the columns that `read` gave.

        A row of bare separators is a spacer, unless every column can have a gap: each has one in
        another row, or is among `with_gaps`. Then it is data, and `predict` must keep its place.
        """
        if self.layout.width == 1:
            return table
        if pc.any(_is_blank(table.column(0))).as_py():
            blank = functools.reduce(pc.and_, map(_is_blank, table.columns))
            filled = table.filter(pc.invert(blank))
            self.has_bare_rows = len(filled) < len(table)
            self._keeps_bare_rows = all(
                name in with_gaps or pc.any(_is_blank(filled[name])).as_py()
                for name in table.column_names
            )
            table = table if self._keeps_bare_rows else filled
        return self._without_total(table)

    def _split(self, body: np.ndarray, quoted: bool, block_bytes: int) -> pa.Table:
        names = [str(position) for position in range(self.layout.width)]
        if not len(body):
            return pa.table({name: pa.array([], pa.string()) for name in names})
        blank = self.layout.delimiter
        if not len(body) > block_bytes:
            body = np.append(body, np.uint8(ord("\n")))  # Arrow wants one whole line.
        return pyarrow.csv.read_csv(
            pa.BufferReader(pa.py_buffer(body)),
            pyarrow.csv.ReadOptions(column_names=names, block_size=block_bytes),
            pyarrow.csv.ParseOptions(
                delimiter=self.layout.delimiter,
                newlines_in_values=quoted,
                # With one column, an empty line is an empty cell.
                ignore_empty_lines=self.layout.width > 1,
                invalid_row_handler=lambda row: (
                    "error" if row.text.replace(blank, "").strip() else "skip"
                ),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )

    def _check_rows(self) -> None:
        try:
            for row in self.rows(strict=True):
                if any(row.cells) and len(row.cells) != self.layout.width:
                    raise DataError(
                        f"{self.path}, line {row.line}: expected {self.layout.width} cells "
                        f"separated by {self.layout.delimiter!r} but found {len(row.cells)}: "
                        f"{shown(row.cells, 120)}. Mend or remove the row, or pass `delimiter=`."
                    )
        except QuoteError as error:
            raise DataError(
                f"{self.path}, line {error.line}: a quote is never closed, or text follows a "
                'closing quote. Inside a quoted cell, write a quote as "".'
            ) from None

    def _without_total(self, table: pa.Table) -> pa.Table:
        if self._total_row is False or len(table) < 2:
            return table
        filled = (column for column in table.columns if not _is_blank(column[-1:])[0].as_py())
        column = next(filled, table.column(0))
        word = column[-1].as_py() or ""
        if not _TOTAL.fullmatch(word.strip()) or pc.any(pc.equal(column[:-1], word)).as_py():
            return table
        if self._total_row is None:
            raise DataError(
                f"{self.path}: the last row starts with {shown(word)}, so it may be a total. "
                "Pass `total_row=True` to drop it, or `total_row=False` if it is data."
            )
        return table[:-1]

    def _name(self, table: pa.Table) -> pa.Table:
        """Applies the header, and drops the empty unnamed columns that spreadsheets leave."""
        names = self.layout.names
        if names is None:
            return table
        columns: dict[str, pa.ChunkedArray] = {}
        for position, (name, column) in enumerate(zip(names, table.columns, strict=True)):
            if name in columns:
                raise DataError(
                    f"{self.path}: the header names two columns {shown(name)}. Rename one, or "
                    "pass `header=False` if the first row is data."
                )
            if name or not pc.all(_is_blank(column)).as_py():
                columns[name or f"Unnamed: {position}"] = column
        return pa.table(columns)


def _is_blank(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return pc.utf8_is_space(column).fill_null(True)
