"""Class numbers as the names that they stand for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import BadValue
from keras_dataio.sources.base import Reading, Rows, Source, View, located


class Named(View):
    """For data sets that number their classes differently. `reading["named"]` has the columns.

    Args:
        classes: For each column, the names of the numbers from 0 on.
    """

    def __init__(self, source: Source, classes: Mapping[str, Sequence[str]]) -> None:
        super().__init__(source)
        self._classes, self.has_own_arrays = classes, False
        self._names = {name: pa.array(own, arrays.TEXT) for name, own in classes.items()}
        self.schema = source.schema | {
            name: pa.large_list(arrays.TEXT) if arrays.is_list(source.schema[name]) else arrays.TEXT
            for name in classes
        }

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        found = self._source.read(rows, columns)
        for name in self._names.keys() & found.keys():
            with located(self, name, rows):
                found[name] = _spelled(found[name], self._names[name])
        return found

    @property
    def reading(self) -> Reading:
        own = self._source.reading
        return own | {"named": sorted({*own.get("named", ()), *self._names})}

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        source = self._source.conform(reading, labels)
        return self if source is self._source else Named(source, self._classes)


def class_names(hint: Any) -> list[str] | None:
    """The names that a data set's description gives to the numbers of a label."""
    return hint.classes if getattr(hint, "numbered_from", None) == 0 else None


def _spelled(column: pa.Array, names: pa.Array) -> pa.Array:
    if arrays.is_list(column.type):
        with arrays.blaming_rows(lengths := arrays.list_lengths(column)):
            return arrays.as_lists(_spelled(column.flatten(), names), lengths)
    ids = np.asarray(column.fill_null(0))
    if (bad := (ids < 0) | (ids >= len(names))).any():
        raise BadValue(
            arrays.first_row(bad),
            f"the label is {ids[bad][0]}, but the classes are numbered from 0 to "
            f"{len(names) - 1}. Filter out such rows.",
        )
    return names.take(column)
