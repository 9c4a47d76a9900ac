"""Columns that are in memory: dicts of arrays or lists, data frames and Arrow tables."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from keras_dataio.arrays import BYTES, TEXT, is_list, list_lengths, nest
from keras_dataio.errors import DataError, listed
from keras_dataio.sources.base import Rows, Source

Column: TypeAlias = pa.Array | np.ndarray


class MemorySource(Source):
    """Equally long columns. NumPy arrays stay as they are, so a memory map is read lazily."""

    def __init__(self, columns: dict[str, Column], name: str) -> None:
        lengths = {key: len(column) for key, column in columns.items()}
        if len(set(lengths.values())) != 1:
            counts = ", ".join(f"{key!r} has {count}" for key, count in lengths.items())
            raise DataError(
                f"{name} needs columns with the same number of rows: {counts or 'it has none'}."
            )
        self._columns = columns
        self.name = name
        self.schema = {key: part.type for key, part in self.read(slice(0), list(columns)).items()}

    def __len__(self) -> int:
        return len(next(iter(self._columns.values())))

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        return {name: take(self._columns[name], rows) for name in columns}


def take(column: Column, rows: Rows) -> pa.Array:
    if isinstance(column, pa.Array):
        return column[rows] if isinstance(rows, slice) else column.take(rows)
    part = column[rows]
    flat = part.reshape(-1).astype(part.dtype.newbyteorder("="), copy=False)
    # Looking for NaN here is slow, and fields look for it anyway.
    return nest(pa.array(flat, from_pandas=part.ndim == 1), part.shape[1:])


def to_columns(data: Any) -> dict[str, Column]:
    """The columns of a dict, a pandas or polars frame, or an Arrow table."""
    if isinstance(data, Mapping) or _is_pandas(data):
        pairs = list(data.items())
    elif hasattr(data, "__arrow_c_stream__"):
        table = pa.table(data)
        pairs = list(zip(table.column_names, table.columns, strict=True))
    else:
        raise TypeError(
            "Expected a dict of columns, a data frame or an Arrow table, as in "
            f"`from_dict({{'x': x, 'y': y}}, label='y')`. Received: {type(data).__name__}"
        )
    columns = {}
    for key, values in pairs:
        if str(key) in columns:
            raise DataError(f"Two columns are named {key!r}: {listed(k for k, _ in pairs)}.")
        try:
            columns[str(key)] = _to_column(values)
        except (TypeError, ValueError, OverflowError, pa.ArrowNotImplementedError) as error:
            raise DataError(
                f"Column {key!r} must hold one number, string or array of one type for each "
                f"row: {error}"
            ) from None
    return columns


def _is_pandas(value: Any) -> bool:
    return hasattr(value, "iloc")


def _to_column(values: Any) -> Column:
    if isinstance(values, str | bytes | Mapping | set) or not hasattr(values, "__len__"):
        raise TypeError(f"it is a {type(values).__name__}.")
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _standardise(values)
    if _is_pandas(values) and values.ndim == 1:
        return _standardise(pa.array(values))
    if hasattr(values, "to_arrow"):
        return _standardise(values.to_arrow())
    if hasattr(values, "__array__"):
        values = np.asanyarray(values)
        if values.ndim == 0 or 0 in values.shape[1:]:
            raise ValueError(f"it has shape {values.shape}.")
        if values.dtype.kind in "biuf":
            return values if np.ma.isMaskedArray(values) else np.asarray(values)
        if values.dtype.kind in "OUS":
            values = values.tolist()
    if len(values) and np.ndim(values[0]) > 1 and hasattr(values[0], "__array__"):
        return np.stack(values)
    return _standardise(pa.array(values, from_pandas=True))


def _standardise(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    """One type for each kind of value, and fixed-size lists where all are equally long."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        column = pa.chunked_array([column]) if isinstance(column, pa.Array) else column
        parts = [_standardise(part.dictionary).take(part.indices) for part in column.chunks]
        return pa.concat_arrays(parts) if parts else pa.nulls(0)
    if kind in (pa.string(), pa.string_view()):
        column = column.cast(TEXT)
    elif kind in (pa.binary(), pa.binary_view()):
        column = column.cast(BYTES)
    elif pa.types.is_decimal(kind):
        column = column.cast(pa.float64())
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if not is_list(kind):
        return column
    values, lengths = _standardise(column.flatten()), list_lengths(column)
    if len(lengths) and lengths.min() == lengths.max() > 0:
        return nest(values, (int(lengths[0]),))
    offsets = np.append(0, np.cumsum(lengths))
    return pa.LargeListArray.from_arrays(offsets, values, mask=column.is_null())
