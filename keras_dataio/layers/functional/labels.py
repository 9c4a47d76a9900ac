"""One-hot labels and their smoothing."""

import math

from keras import ops

from keras_dataio.layers.functional.tensors import Tensor, real


def one_hot(ids: Tensor, classes: int) -> Tensor:
    """Adds a last axis. A compiled step cannot raise, so an id that is no class gives NaN."""
    rows = ops.equal(real(ids)[..., None], ops.arange(classes, dtype="float32"))
    return ops.where(ops.any(rows, axis=-1, keepdims=True), real(rows), math.nan)


def smooth(labels: Tensor, amount: float, classes: int) -> Tensor:
    """Spreads `amount` of each label evenly over the classes."""
    return real(labels) * (1.0 - amount) + amount / classes
