"""What form each output's labels need, given the output's shape and its loss."""

from dataclasses import dataclass
from typing import Any

from keras import ops

from keras_dataio import losses
from keras_dataio.layers.functional import labels
from keras_dataio.layers.functional.tensors import Tensor, is_float, real


@dataclass(frozen=True)
class Head:
    """One output of the network. Its methods take labels as tensors, arrays or specs.

    Attributes:
        kind: That of its loss: `"sparse"`, `"categorical"`, `"binary"`, or `None` for any other.
        axis: Where the output has its classes.
        units: Its size along that axis.
        rank: The number of its axes.
        ignored: The class id that its loss leaves out.
        is_regression: Whether its loss is one of Keras's for quantities.
    """

    kind: str | None
    axis: int
    units: int | None
    rank: int
    ignored: int | None
    is_regression: bool

    @classmethod
    def of(cls, shape: tuple[Any, ...], loss: Any, classes: int | None) -> "Head":
        axis = losses.setting(loss, "axis")
        axis = axis if isinstance(axis, int) else -1
        units = (shape[axis] if len(shape) > 1 else 1) or classes
        ignored = losses.setting(loss, "ignore_class")
        return cls(
            losses.kind_of(loss), axis, units, len(shape), ignored, losses.is_regression(loss)
        )

    def takes_as_ids(self, y: Tensor) -> bool:
        """Whether these labels are class ids that will be made one-hot."""
        if self.kind == "sparse" or self.units in (None, 1):
            return False
        if len(y.shape) == self.rank:  # A column of floats may be the target of several quantiles.
            return y.shape[self.axis] == 1 and (self.kind is not None or not is_float(y))
        return len(y.shape) == self.rank - 1

    def encode(self, y: Tensor) -> Tensor:
        """Class ids become one-hot rows, and other labels floats, unless the loss is sparse."""
        if self.kind == "sparse":
            return y
        if not (self.units and self.takes_as_ids(y)):
            return y if is_float(y) else real(y)
        ids = ops.squeeze(y, self.axis) if len(y.shape) == self.rank else y
        rows = labels.one_hot(ids, self.units)
        return rows if self.axis in (-1, self.rank - 1) else ops.moveaxis(rows, -1, self.axis)

    def fill_up(self, y: Tensor) -> Tensor:
        """Gives class 0 what a warp took from one-hot masks by filling them with zeros."""
        shape = [1] * self.rank
        shape[self.axis] = -1
        first = ops.reshape(real(ops.arange(self.units) < 1), shape)
        return y + first * ops.relu(1.0 - ops.sum(y, self.axis, keepdims=True))

    def smooth(self, y: Tensor, amount: float) -> Tensor:
        is_binary = self.kind == "binary" or self.units == 1
        return labels.smooth(y, amount, 2 if is_binary else y.shape[self.axis])

    def harden(self, y: Tensor) -> Tensor:
        """The nearest labels of 0 and 1."""
        if self.kind == "categorical":
            return real(y >= ops.max(y, self.axis, keepdims=True)) * real(y > 0)
        return real(y > 0.5) if self.kind == "binary" else y
