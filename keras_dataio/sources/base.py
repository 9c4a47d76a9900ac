"""What every source offers, and the source that selects rows of another."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from keras_dataio.arrays import TEXT
from keras_dataio.errors import BadValue, DataError, listed
from keras_dataio.files import File, Folder

Rows = np.ndarray | slice
Reading = dict[str, Any]


class Source(ABC):
    """Typed columns that can be read at any rows, from any thread.

    Attributes:
        name: What messages call the source.
        schema: The Arrow type of each column, in order.
        index: The columns that the format marks as naming the rows.
        categories: The columns that the format marks as categories, whatever their type.
        on_disk: Whether the rows are in the cache, so that what is made of them should be too.
        has_own_arrays: Whether its arrays are the user's own, which a copy would double.
        is_only_copy: Whether it holds rows in memory that no file may have.
        working_folder: The one in which it was opened, where its relative paths start.
        skipped: How many bad rows were left out, at the user's wish.
        discarded: How many were left out for their length.
        is_selection: Whether `row_numbers` may be other than 0, 1, 2, ...
    """

    name: str
    schema: dict[str, pa.DataType]
    index: tuple[str, ...] = ()
    categories: frozenset[str] = frozenset()
    on_disk = False
    has_own_arrays = is_selection = is_only_copy = False
    working_folder: str
    skipped = discarded = 0

    def __new__(cls, *arguments: Any, **keywords: Any) -> Self:
        source = super().__new__(cls)
        try:
            source.working_folder = str(Path.cwd())
        except FileNotFoundError:  # It has been deleted.
            source.working_folder = ""
        return source

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        """Returns the columns at `rows`, which are in range, with missing cells null."""

    def column(self, name: str, rows: Rows) -> pa.Array:
        return self.read(rows, [name])[name]

    def coded(self, name: str, rows: Rows) -> pa.DictionaryArray | None:
        """A column of text as distinct values and indices, if it is held like that."""
        return None

    def locate(self, row: int, column: str) -> str:
        """Where a user finds a cell. May be slow: only errors ask."""
        return f"{self.name}, row {row}"

    def row_numbers(self, rows: Rows) -> np.ndarray:
        """The rows' numbers before any were selected."""
        return row_list(rows, len(self))

    @property
    def root(self) -> "Source":
        """The source whose rows `row_numbers` counts."""
        return self

    def folders(self, rows: Rows, column: str) -> list[Folder] | None:
        """For each row, the folder of the file that it is in, if the rows come from files."""
        return None

    @property
    def reading(self) -> Reading:
        """What another file needs to know to be read like this one, as JSON values.

        `"text"` maps each text column to the spellings that mean a gap in it.
        """
        return {"text": {name: [] for name, kind in self.schema.items() if kind == TEXT}}

    def conform(self, reading: Reading, labels: Sequence[str]) -> "Source":
        """The same rows, read like the training file. Only untyped formats have work to do."""
        return self


class View(Source):
    """Another source as it is, for subclasses to change one thing."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self.name, self.schema, self.index = source.name, source.schema, source.index
        self.categories, self.on_disk = source.categories, source.on_disk
        self.has_own_arrays, self.skipped = source.has_own_arrays, source.skipped
        self.discarded, self.is_selection = source.discarded, source.is_selection
        self.working_folder = source.working_folder

    def __len__(self) -> int:
        return len(self._source)

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        return self._source.read(rows, columns)

    def locate(self, row: int, column: str) -> str:
        return self._source.locate(row, column)

    def row_numbers(self, rows: Rows) -> np.ndarray:
        return self._source.row_numbers(rows)

    @property
    def root(self) -> Source:
        return self._source.root

    def folders(self, rows: Rows, column: str) -> list[Folder] | None:
        return self._source.folders(rows, column)

    @property
    def reading(self) -> Reading:
        return self._source.reading


class Selection(View):
    """Some rows of another source."""

    def __init__(self, source: Source, rows: np.ndarray) -> None:
        super().__init__(source)
        self.rows, self.is_selection = rows, True

    def __len__(self) -> int:
        return len(self.rows)

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        return self._source.read(self.rows[rows], columns)

    def coded(self, name: str, rows: Rows) -> pa.DictionaryArray | None:
        return self._source.coded(name, self.rows[rows])

    def locate(self, row: int, column: str) -> str:
        return self._source.locate(int(self.rows[row]), column)

    def row_numbers(self, rows: Rows) -> np.ndarray:
        return self._source.row_numbers(self.rows[rows].copy())

    def folders(self, rows: Rows, column: str) -> list[Folder] | None:
        return self._source.folders(self.rows[rows], column)

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        source = self._source.conform(reading, labels)
        if source is self._source:
            return self
        if len(source) != len(self._source):
            raise DataError(
                f"{self.name} has other rows when it is read like the training data. "
                "Open it with `like=` before selecting from it."
            )
        return Selection(source, self.rows)


@contextmanager
def located(source: Source, column: str, rows: Rows | None) -> Iterator[None]:
    """Turns a field's complaint into a `DataError`. Without `rows`, it is about the column."""
    try:
        yield
    except BadValue as error:
        if rows is None:
            where = source.name
        else:
            row = rows.start + error.position if isinstance(rows, slice) else rows[error.position]
            where = source.locate(int(row), column)
        problem = str(error).replace("rows[COLUMN]", f"rows[{column!r}]")
        raise DataError(f"{where}, column {column!r}: {problem}") from None


def row_list(rows: Rows, count: int) -> np.ndarray:
    """The numbers of the `rows` of a source that has `count`."""
    return np.arange(*rows.indices(count)) if isinstance(rows, slice) else rows


def find_part(counts: Sequence[int], row: int) -> tuple[int, int]:
    """Which of several files laid end to end holds `row`, and which of its rows that is."""
    ends = np.cumsum(counts)
    part = int(np.searchsorted(ends, row, side="right"))
    return part, int(row - ends[part] + counts[part])


def folders_of(paths: Sequence[File], counts: Sequence[int], rows: Rows) -> list[Folder]:
    """`Source.folders`, for files laid end to end."""
    numbers = row_list(rows, sum(counts))
    return [paths[part].parent for part in np.searchsorted(np.cumsum(counts), numbers, "right")]


def check_same_columns(paths: Sequence[File], names: Sequence[Sequence[str]]) -> None:
    for path, own in zip(paths, names, strict=True):
        if set(own) != set(names[0]):
            raise DataError(
                f"{path} has the columns {listed(own)}, but {paths[0]} has {listed(names[0])}. "
                "Files that are read together need the same columns."
            )
