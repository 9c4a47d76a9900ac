"""What form each output's labels need, given the output's shape and its loss."""

from dataclasses import dataclass
from typing import Any

import keras
from keras import ops

from keras_dataio import losses
from keras_dataio.layers.functional import labels
from keras_dataio.layers.functional.tensors import Tensor, is_float, real

# These metrics take every label above 0 for a positive, or count rows and not shares.
_COUNTING = (keras.metrics.FBetaScore, keras.metrics.BinaryAccuracy)


@dataclass(frozen=True)
class Head:
    """One output of the network.

    Attributes:
        kind: That of its loss: `"sparse"`, `"categorical"`, `"binary"`, or `None` for any other.
        axis: Where the output has its classes.
        units: Its size along that axis.
        rank: The number of its axes.
        is_alone: Whether the network has no other output.
    """

    kind: str | None
    axis: int
    units: int | None
    rank: int
    is_alone: bool

    @classmethod
    def of(cls, shape: tuple[Any, ...], loss: Any, is_alone: bool, classes: int | None) -> "Head":
        axis = losses.setting(loss, "axis") or -1
        units = (shape[axis] if len(shape) > 1 else 1) or classes
        return cls(losses.kind_of(loss), axis, units, len(shape), is_alone)

    def takes_as_ids(self, shape: tuple[Any, ...]) -> bool:
        """Whether labels of this shape are class ids that will be made one-hot."""
        if self.kind == "sparse" or self.units in (None, 1):
            return False
        return len(shape) == self.rank - 1 or (len(shape) == self.rank and shape[self.axis] == 1)

    def encode(self, y: Tensor) -> Tensor:
        """Class ids become one-hot rows, and other labels floats, unless the loss is sparse."""
        if self.kind == "sparse":
            return y
        if not (self.units and self.takes_as_ids(tuple(y.shape))):
            return y if is_float(y) else real(y)
        rows = labels.one_hot(
            ops.squeeze(y, self.axis) if len(y.shape) == self.rank else y, self.units
        )
        return rows if self.axis in (-1, self.rank - 1) else ops.moveaxis(rows, -1, self.axis)

    def has_classes(self, shape: tuple[Any, ...]) -> bool:
        """Whether to smooth labels of this shape. A regression beside other outputs is spared."""
        return self.kind is not None or self.is_alone or self.takes_as_ids(shape)

    def smooth(self, y: Tensor, amount: float) -> Tensor:
        is_binary = self.kind == "binary" or self.units == 1
        return labels.smooth(y, amount, 2 if is_binary else y.shape[self.axis])

    def harden(self, y: Tensor) -> Tensor:
        """The nearest labels of 0 and 1."""
        if self.kind == "categorical":
            return real(y >= ops.max(y, self.axis, keepdims=True)) * real(y > 0)
        return real(y > 0.5) if self.kind == "binary" else y


def _metrics(model: keras.Model) -> list[Any]:
    compiled = getattr(model, "_compile_metrics", None)
    given = [getattr(compiled, name, None) for name in ("_user_metrics", "_user_weighted_metrics")]
    # Keras resolves these two by the shapes.
    named = [own for own in keras.tree.flatten(given) if own not in (None, "accuracy", "acc")]
    return [keras.metrics.get(metric) for metric in named]


def counts_hard_labels(model: keras.Model) -> bool:
    """Whether a compiled metric would misread a soft label."""
    return any(hasattr(own, "thresholds") or isinstance(own, _COUNTING) for own in _metrics(model))


def sparse_metric(model: keras.Model) -> str | None:
    """The name of a compiled metric that takes class ids, if there is one."""
    for metric in _metrics(model):
        name = getattr(metric, "__name__", type(metric).__name__)
        is_iou = getattr(metric, "sparse_y_true", False) and not isinstance(
            metric, keras.metrics.BinaryIoU
        )
        if is_iou or name.lower().startswith("sparse"):
            return name
    return None
