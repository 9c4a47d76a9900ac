"""Rows of a CSV file that turn out not to be data once their cells are typed."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import splits
from keras_dataio.sources.pieces import Pieces

_NEAR_ROWS = 64
_MIN_TERMS = 5
_MIN_ROWS_FOR_ONE_SUM = 15


def summed_column(numbers: Mapping[str, Pieces], start: int, last: int) -> str | None:
    """A column in which row `last` is the sum of the rows from `start`, if that is no accident."""
    near = slice(max(start, last - _NEAR_ROWS), last + 1)
    sums, filled = [], 0
    for name, column in numbers.items():
        cells = column.take(near)
        if not cells[-1].is_valid:
            continue
        filled += 1
        values = np.abs(np.asarray(cells.drop_null(), np.float64))
        if np.count_nonzero(values) > _MIN_TERMS and values[-1] > values[:-1].max():
            stretches = splits.stretches(last - start)
            parts = (column.take(slice(start + s.start, start + s.stop)) for s in stretches)
            total = sum(pc.sum(part, min_count=0).as_py() for part in parts)
            sums += [name] if math.isclose(total, cells[-1].as_py(), rel_tol=1e-9) else []
    is_sure = 2 * len(sums) >= filled or last - start >= _MIN_ROWS_FOR_ONE_SUM
    return sums[0] if sums and is_sure else None


def mark(dropped: np.ndarray, starts: Sequence[int], masks: Mapping[int, pa.Array]) -> int:
    """Sets the rows that the masks of some blocks name. Returns how many those are."""
    for number, mask in masks.items():
        dropped[starts[number] : starts[number] + len(mask)] |= np.asarray(mask)
    return sum(mask.true_count for mask in masks.values())
