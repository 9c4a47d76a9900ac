"""Going through a source's columns in chunks, with errors that say where."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import BadValue, DataError
from keras_dataio.fields import Field, Image
from keras_dataio.sources.base import Rows, Source

# Small columns are encoded once and kept, if together they fit in this many bytes.
KEPT_BYTES = 2**31

_MAX_KEPT_VALUES_PER_ROW = 256
_CHUNK_BYTES = 2**23
_MIN_SHARED_ROWS = 4096
_SIZE_SAMPLE_ROWS = 16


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


def prepare(source: Source, fields: Mapping[str, Field], rows: Rows) -> dict[str, Any]:
    """Reads the fields' columns at `rows` and prepares each."""
    prepared = {}
    for name, column in source.read(rows, list(fields)).items():
        with located(source, name, rows):
            prepared[name] = fields[name].prepare(column)
    return prepared


def sample_rows(source: Source, count: int) -> np.ndarray:
    """Up to `count` rows, spread evenly."""
    return np.linspace(0, len(source) - 1, min(count, len(source)), dtype=np.int64)


def _row_bytes(source: Source, columns: Sequence[str]) -> float:
    rows = sample_rows(source, _SIZE_SAMPLE_ROWS)
    return (
        sum(column.nbytes for column in source.read(rows, columns).values()) / max(len(rows), 1) + 1
    )


def chunks(source: Source, columns: Sequence[str]) -> list[slice]:
    """Row ranges for threads to share. They do not depend on the cores, so neither do sums."""
    size = max(int(_CHUNK_BYTES / _row_bytes(source, columns)), 1)
    size = min(size, max(-(-len(source) // 4), _MIN_SHARED_ROWS))
    return [slice(start, min(start + size, len(source))) for start in range(0, len(source), size)]


def worth_keeping(source: Source, fields: Mapping[str, Field]) -> list[str]:
    """The columns to encode once and keep. Images and large arrays are read as they are needed."""
    small = [name for name, field in fields.items() if _is_small(field, source.schema[name])]
    return small if small and _row_bytes(source, small) * len(source) <= KEPT_BYTES else []


def _is_small(field: Field, kind: pa.DataType) -> bool:
    values = math.prod(size or 1 for size in arrays.row_shape(kind))
    return not isinstance(field, Image) and values <= _MAX_KEPT_VALUES_PER_ROW
