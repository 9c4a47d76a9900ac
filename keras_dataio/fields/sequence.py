"""Lists of numbers, or of arrays, of varying length."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.arrays import Ragged
from keras_dataio.errors import BadValue, check_choice, check_count
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.numbers import narrow, natural_dtype, read_numbers

LENGTH = "_length"  # It is made when a batch is padded.

# If there is any step: its dtype, its shape, and whether steps differ in length.
_Summary = tuple[str, tuple[int, ...], bool] | None


class _Steps(NamedTuple):
    rows: Ragged
    vary: bool


@dataclass(kw_only=True)
class Sequence(Field):
    """Lists of numbers or arrays, padded with zeros on the right. A missing list is an empty one.

    Steps that differ in length are padded too, to the longest in training. As the label it gives
    weights that mask the padding.

    Args:
        max_length: Longer lists keep their start.
        dtype: `"float32"` turns integers into floats.
        lengths: Whether `x` also has each row's length, as `<name>_length`.
    """

    max_length: int | None = None
    dtype: str | None = None
    lengths: bool = False

    def __post_init__(self) -> None:
        check_choice("dtype", self.dtype, [None, "float32"])
        if self.max_length is not None:
            check_count("max_length", self.max_length)

    def prepare(self, column: pa.Array) -> _Steps:
        if not arrays.is_list(column.type):  # No list of this file is longer than one.
            column = arrays.as_lists(*arrays.unnest(column))
        elif self.max_length is not None:
            column = pc.list_slice(column, 0, self.max_length, return_fixed_size_list=False)
        rows = self._ragged(column, self.learned.get("shape", []) if self.learned else None)
        return _Steps(rows, None in arrays.row_shape(column.type)[1:])

    def _ragged(self, column: pa.Array, step: list[int] | None) -> Ragged:
        """`step` is the shape of an item, once it is learned."""
        lengths = arrays.list_lengths(column)
        with arrays.blaming_rows(lengths):
            return Ragged.from_lengths(self._dense(column.flatten(), step), lengths)

    def _dense(self, items: pa.Array, shape: list[int] | None) -> np.ndarray:
        if not len(items):
            return np.zeros((0, *(shape or ())), self.learned.get("dtype", "float32"))
        is_new = shape is None and None in arrays.row_shape(items.type)
        if is_new or (shape and self.learned["pads_steps"]):
            if not arrays.is_list(items.type):
                items = arrays.as_lists(*arrays.unnest(items))
            inner = self._ragged(items, shape and shape[1:])
            longest = int(inner.lengths.max())
            if shape and longest > shape[0]:
                raise BadValue(
                    inner.lengths.argmax(),
                    f"a step has {longest} values, but in training none had over {shape[0]}.",
                )
            return inner.pad(shape[0] if shape else max(longest, 1))
        values, gaps = read_numbers(items, shape)
        if gaps is not None:
            raise BadValue(arrays.first_row(gaps), "the list has a gap. Fill it or remove it.")
        dtype = self.learned.get("dtype") or self.dtype or natural_dtype(values)
        return narrow(values, dtype, "Sequence")

    def summarise(self, prepared: _Steps) -> _Summary:
        values = prepared.rows.values
        return (values.dtype.name, values.shape[1:], prepared.vary) if len(values) else None

    def merge(self, summaries: list[_Summary]) -> dict[str, Any]:
        # Steps that are all empty tell no dtype, and come as floats.
        found = list(filter(None, summaries)) or [("float32", (), False)]
        dtypes, shapes, vary = zip(*found, strict=True)
        rank = max(map(len, shapes))
        shape = np.max([own for own in shapes if len(own) == rank], axis=0)
        return {"dtype": max(dtypes), "shape": shape.astype(int).tolist(), "pads_steps": any(vary)}

    def encode(self, prepared: _Steps) -> dict[str, Encoded]:
        rows = prepared.rows
        values, shape = rows.values, tuple(self.learned.get("shape", ()))
        if values.shape[1:] != shape:  # It was prepared before all steps had been seen.
            wider = np.zeros((len(values), *shape), values.dtype)
            if values.size:
                wider[tuple(map(slice, values.shape))] = values
            values = wider
        values = values.astype(self.learned["dtype"], copy=False)
        return {MAIN: Ragged(values, rows.starts, rows.lengths)}

    @property
    def specs(self) -> dict[str, Spec]:
        main = Spec((None, *self.learned.get("shape", ())), self.learned["dtype"])
        return {MAIN: main} | ({LENGTH: Spec((), "int32")} if self.lengths else {})

    @property
    def depends_on_training_rows(self) -> bool:
        return False
