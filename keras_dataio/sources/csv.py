"""CSV files as one table of typed columns."""

import itertools
from collections.abc import Collection, Sequence
from dataclasses import asdict
from pathlib import Path

import pyarrow as pa

from keras_dataio import files
from keras_dataio.errors import DataError, listed
from keras_dataio.sources.base import Reading, Source, find_part
from keras_dataio.sources.cells import type_columns
from keras_dataio.sources.csv_file import CsvFile, CsvOptions
from keras_dataio.sources.memory import MemorySource


class CsvSource(MemorySource):
    """The rows of one or more CSV files with the same columns.

    The files' text is kept, so that a model's codebook can have it read again with other types.

    Args:
        texts: Each file's path and UTF-8 text.
        known_names: Columns that the caller expects, as evidence of a header.
        like: How the training data was read.
        labels: The training data's label columns, which these files may lack.
    """

    def __init__(
        self,
        texts: list[tuple[Path, bytes]],
        options: CsvOptions,
        known_names: Collection[str],
        like: Reading,
        labels: Sequence[str] = (),
    ) -> None:
        self._texts, self._options, self._known_names = texts, options, known_names
        name = files.describe([path for path, _ in texts])
        expected = [*known_names, *like.get("columns", ())]
        self._files = [CsvFile(path, data, options, expected) for path, data in texts]
        self._has_header = self._files[0].layout.names is not None
        tables = []
        for file in self._files:
            table = file.read()
            if file.layout.names is None and like.get("header") is False:
                table = _name_by_position(table, file.path, like["columns"], labels)
            tables.append(file.keep_data_rows(table, like.get("with_gaps", ())))
        self._counts = [len(table) for table in tables]
        table = _concatenate(self._files, tables)
        self._typed = type_columns(
            dict(zip(table.column_names, table.columns, strict=True)),
            where=name,
            text=like.get("text", {}),
            missing=like.get("missing") if options.missing is None else options.missing,
            decimal=options.decimal,
            decimal_hint=like.get("decimal"),
            doubt_points=any(file.layout.delimiter == ";" for file in self._files),
        )
        super().__init__(dict(self._typed.columns), name)

    @property
    def reading(self) -> Reading:
        return {
            "text": self._typed.gaps,
            "columns": list(self.schema),
            "with_gaps": [name for name, cells in self._typed.columns.items() if cells.null_count],
            "header": self._has_header,
            "decimal": self._typed.decimal,
            "missing": self._options.missing,
            "options": asdict(self._options),
        }

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        # Which columns had gaps matters only to rows of bare separators.
        ignored = {} if any(file.has_bare_rows for file in self._files) else {"with_gaps": None}
        if reading | ignored == self.reading | ignored:
            return self
        return CsvSource(self._texts, self._options, self._known_names, reading, labels)

    def locate(self, row: int, column: str) -> str:
        part, row = find_part(self._counts, row)
        file = self._files[part]
        return f"{file.path}, line {next(itertools.islice(file.rows(), row, None)).line}"


def _concatenate(parts: list[CsvFile], tables: list[pa.Table]) -> pa.Table:
    names = tables[0].column_names
    for file, table in zip(parts, tables, strict=True):
        if set(table.column_names) != set(names):
            raise DataError(
                f"{file.path} has the columns {listed(table.column_names)}, but {parts[0].path} "
                f"has {listed(names)}. Files that are read together need the same columns."
            )
    return pa.concat_tables([table.select(names) for table in tables])


def _name_by_position(
    table: pa.Table, where: Path, trained: list[str], labels: Sequence[str]
) -> pa.Table:
    """Without names, a file must have the training file's columns, or those less the labels."""
    for names in (trained, [name for name in trained if name not in labels]):
        if len(names) == table.num_columns:
            return table.rename_columns(names)
    raise DataError(
        f"{where} has {table.num_columns} columns and no header, but the training file had "
        f"{len(trained)}. Give it the same columns, with or without the label."
    )
