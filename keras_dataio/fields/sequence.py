"""Lists of numbers of varying length."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.errors import BadValue, check_choice, check_count
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.numbers import narrow, natural_dtype, read_numbers


@dataclass(kw_only=True)
class Sequence(Field):
    """Lists of numbers, padded with zeros on the right. A missing list is an empty one.

    As the label it gives weights that mask the padding.

    Args:
        max_length: Longer lists keep their start.
        dtype: `"float32"` turns integers into floats.
    """

    max_length: int | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        check_choice("dtype", self.dtype, [None, "float32"])
        if self.max_length is not None:
            check_count("max_length", self.max_length)

    def prepare(self, column: pa.Array) -> arrays.Ragged:
        if arrays.is_list(column.type):
            if self.max_length is not None:
                column = pc.list_slice(column, 0, self.max_length, return_fixed_size_list=False)
            flat, lengths = column.flatten(), arrays.list_lengths(column)
        else:  # A file in which no list is longer than one reads as scalars.
            flat, lengths = column.drop_null(), np.asarray(column.is_valid(), np.int64)
        if arrays.is_list(flat.type):
            raise BadValue(0, "`kd.Sequence` pads flat lists of numbers, not lists of lists.")
        try:
            values, gaps = read_numbers(flat)
            if len(values) and gaps is not None:
                raise BadValue(arrays.first_row(gaps), "the list has a gap. Fill it or remove it.")
            if self.learned or len(values):
                dtype = self.learned.get("dtype") or self.dtype or natural_dtype(values)
                values = narrow(values, dtype, "Sequence")
        except BadValue as error:
            row = np.searchsorted(lengths.cumsum(), error.position, side="right")
            raise BadValue(int(row), str(error)) from None
        return arrays.Ragged.from_lengths(values, lengths)

    def summarise(self, prepared: arrays.Ragged) -> str | None:
        return prepared.values.dtype.name if len(prepared.values) else None

    def merge(self, summaries: list[str | None]) -> dict[str, Any]:
        return {"dtype": next(filter(None, summaries), "float32")}

    def encode(
        self, prepared: arrays.Ragged, draws: np.ndarray | None = None
    ) -> dict[str, Encoded]:
        values = prepared.values.astype(self.learned["dtype"], copy=False)
        return {MAIN: arrays.Ragged(values, prepared.starts, prepared.lengths)}

    @property
    def specs(self) -> dict[str, Spec]:
        return {MAIN: Spec((None,), self.learned["dtype"])}

    @property
    def depends_on_training_rows(self) -> bool:
        return False
