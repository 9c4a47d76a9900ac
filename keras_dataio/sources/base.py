"""What every source offers, and the source that selects rows of another."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio.arrays import TEXT
from keras_dataio.errors import DataError

Rows = np.ndarray | slice
Reading = dict[str, Any]


class Source(ABC):
    """Typed columns that can be read at any rows, from any thread.

    Attributes:
        name: What messages call the source.
        schema: The Arrow type of each column, in order.
    """

    name: str
    schema: dict[str, pa.DataType]

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        """Returns the columns at `rows`, which are in range, with missing cells null."""

    def locate(self, row: int, column: str) -> str:
        """Where a user finds a cell. May be slow: only errors ask."""
        return f"{self.name}, row {row}"

    @property
    def reading(self) -> Reading:
        """What another file needs to know to be read like this one, as JSON values.

        `"text"` maps each text column to the spellings that mean a gap in it.
        """
        return {"text": {name: [] for name, kind in self.schema.items() if kind == TEXT}}

    def conform(self, reading: Reading, labels: Sequence[str]) -> "Source":
        """The same rows, read like the training file. Only untyped formats have work to do."""
        return self


class Selection(Source):
    """Some rows of another source."""

    def __init__(self, source: Source, rows: np.ndarray) -> None:
        self._source = source
        self._rows = rows
        self.name = source.name
        self.schema = source.schema

    def __len__(self) -> int:
        return len(self._rows)

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        return self._source.read(self._rows[rows], columns)

    def locate(self, row: int, column: str) -> str:
        return self._source.locate(int(self._rows[row]), column)

    @property
    def reading(self) -> Reading:
        return self._source.reading

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        source = self._source.conform(reading, labels)
        if len(source) != len(self._source):
            raise DataError(
                f"{self.name} has other rows when it is read like the training data. "
                "Open it with `like=` before selecting from it."
            )
        return Selection(source, self._rows)


def find_part(counts: Sequence[int], row: int) -> tuple[int, int]:
    """Which of several files laid end to end holds `row`, and which of its rows that is."""
    ends = np.cumsum(counts)
    part = int(np.searchsorted(ends, row, side="right"))
    return part, int(row - ends[part] + counts[part])
