"""Reading columns of numbers, and narrowing them to the 32 bits that every backend has."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import BadValue, shown
from keras_dataio.sources import cells
from keras_dataio.spelling import read_booleans

FLAT_RECORDS = "Flat lists in records get their shape from `convert={name: kd.Feature(...)}`."


class Numbers(NamedTuple):
    values: np.ndarray
    gaps: np.ndarray | None


def read_numbers(column: pa.Array, shape: list[int] | None = None) -> Numbers:
    """A column of numbers or of equally shaped arrays. `shape` is one row's, once learned."""
    if column.null_count == len(column):
        full = (len(column), *(shape or ()))
        return Numbers(np.zeros(full, np.float32), np.ones(full, bool))
    if column.type == arrays.TEXT:
        column = _parse(column)
        column = column if column.type == pa.bool_() else column.cast(pa.float64(), safe=False)
    found = arrays.row_shape(column.type)
    if not arrays.is_number(arrays.element_type(column.type)):
        raise BadValue(0, f"expected numbers, but the column holds {column.type}.")
    if None in found:
        lengths, filled = arrays.list_lengths(column), arrays.to_mask(column.is_valid())
        row = arrays.first_row(filled & (lengths != (shape[0] if shape else lengths[filled][0])))
        raise BadValue(row, "the rows differ in length. Use `kd.Sequence()` to pad them.")
    if shape is not None and list(found) != shape:
        is_flat = found == (math.prod(shape),)
        hint = f" {FLAT_RECORDS}" if is_flat and len(shape) > 1 else ""
        raise BadValue(
            0, f"rows have shape {found}, but the training rows had {tuple(shape)}.{hint}"
        )
    return Numbers(*arrays.to_numpy(column))


def _parse(text: pa.Array) -> pa.Array:
    if (truths := read_booleans(text)).null_count == text.null_count:
        return truths
    if (numbers := cells.to_numbers(text)) is not None:
        return numbers
    numbers, strays = cells.convert(text, ".", cells.Spelling())
    if strays.any():
        odd = strays & arrays.to_mask(truths.is_null())
        row = arrays.first_row(odd if odd.any() else strays)
        kind = "yes or no" if truths.null_count < numbers.null_count else "a number"
        raise BadValue(
            row, f"{shown(text[row].as_py())} is not {kind}. Mend it or leave the cell empty."
        )
    return numbers


def natural_dtype(values: np.ndarray) -> str:
    """Integers stay integers, so that ids keep every digit."""
    if values.dtype.kind not in "iu":
        return "float32"
    return "uint8" if values.dtype == np.uint8 and values.ndim > 1 else "int32"


def narrow(values: np.ndarray, dtype: str, field: str) -> np.ndarray:
    """Casts, refusing any value that would wrap, lose its fraction or be infinite."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrowed = values.astype(dtype, copy=False)
    if dtype == "float32":
        if values.dtype.kind != "f" or np.isfinite(narrowed).all():
            return narrowed
        bad = ~np.isfinite(narrowed)
        problem = "is not a finite float32. Mend it or leave the cell empty."
    else:
        if np.can_cast(values.dtype, dtype) or not (bad := narrowed != values).any():
            return narrowed
        problem = (
            f"does not fit {dtype}. To train on the column as floats of about 7 digits, give it "
            f"the field `kd.{field}(dtype='float32')`."
        )
    raise BadValue(arrays.first_row(bad), f"{values[bad][0]} {problem}")
