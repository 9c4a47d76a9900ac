"""An adapter row by row, for loaders that shuffle and batch by themselves."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from keras_dataio.adapter.batcher import Batch, Batcher
from keras_dataio.errors import check_count
from keras_dataio.order import Span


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
        rows, batcher = self._data._checked(indices), self._data._batcher
        arrays = gather(batcher, rows, self._epoch) if len(rows) else []
        return [batcher.structure(list(row)) for row in zip(*arrays, strict=True)]

    _getitems = __getitems__  # Grain's name for it.

    def __repr__(self) -> str:
        epoch = "" if self._epoch is None else f".for_epoch({self._epoch})"
        return f"{self._data!r}.rows{epoch}"
