"""An adapter row by row, for loaders that shuffle and batch by themselves."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dataio.adapter.batcher import Batch, Batcher
from keras_dataio.errors import check_count
from keras_dataio.order import Span


def checked_rows(indices: Any, count: int) -> np.ndarray:
    """The row numbers that integers, a slice or a mask stand for."""
    if isinstance(indices, slice):
        return np.arange(*indices.indices(count))
    rows = np.atleast_1d(np.asarray(indices))
    if rows.dtype == bool and rows.shape == (count,):
        return np.flatnonzero(rows)
    are_huge = rows.dtype == object and all(isinstance(row, int) for row in rows.flat)
    if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu" and not are_huge):
        raise ValueError(f"Expected row numbers, a slice, or {count} booleans.")
    outside = (rows < -count) | (rows >= count)
    if outside.any():
        raise IndexError(f"Row {rows[outside][0]} is out of range: there are {count}.")
    return rows.astype(np.int64) % max(count, 1)


def gather(batcher: Batcher, rows: np.ndarray, epoch: int | None = None) -> list[np.ndarray]:
    """One batch's flat arrays, which the caller may write to. `epoch` makes it a training pass."""
    span = Span(epoch or 0, rows, np.array([0, len(rows)]))
    arrays = batcher.block(span, training=epoch is not None).arrays
    return [own if own.flags.writeable else own.copy() for own in arrays]


class RowView:
    """`DataAdapter.rows`. Each row is a batch without its first axis, and all have one shape."""

    def __init__(self, data: Any, epoch: int | None = None) -> None:
        self._data, self._epoch = data, epoch

    def for_epoch(self, epoch: int) -> "RowView":
        """The same rows with the random crops that `fit` gives them in `epoch`."""
        check_count("epoch", epoch, minimum=0)
        return RowView(self._data, epoch)

    def __len__(self) -> int:
        return self._data.num_rows

    def __getitem__(self, index: int) -> Batch:
        row, count = operator.index(index), len(self)
        if not -count <= row < count:
            raise IndexError(f"Row {row} is out of range: there are {count}.")
        batcher = self._data._batcher
        arrays = gather(batcher, np.array([row % count]), self._epoch)
        return batcher.structure([own[0] for own in arrays])

    def __getitems__(self, indices: Sequence[int]) -> list[Batch]:
        """Several rows, read in one go. torch calls it for each batch."""
        rows, batcher = checked_rows(indices, len(self)), self._data._batcher
        arrays = gather(batcher, rows, self._epoch) if len(rows) else []
        return [batcher.structure(list(row)) for row in zip(*arrays, strict=True)]

    _getitems = __getitems__  # Grain's name for it.

    def __repr__(self) -> str:
        epoch = "" if self._epoch is None else f".for_epoch({self._epoch})"
        return f"{self._data!r}.rows{epoch}"
