"""Questions about the loss that a model was compiled with."""

import re
from collections.abc import Sequence
from typing import Any

import keras

_KINDS = {
    "sparse": ".*sparse(?!max).*",
    "categorical": "categorical(focal)?crossentropy",
    "binary": "binary(focal)?crossentropy",
}


def has_loss(model: keras.Model) -> bool:
    return getattr(model, "_compile_loss", None) is not None


def compiled_loss(model: keras.Model, output: str = "", outputs: Sequence[str] = ("",)) -> Any:
    """The loss for `output`, one of the model's `outputs`, as it was given to `compile`."""
    loss = getattr(getattr(model, "_compile_loss", None), "_user_loss", None)
    if isinstance(loss, dict):
        return loss.get(output) if len(outputs) > 1 else next(iter(loss.values()), None)
    if isinstance(loss, list | tuple):
        return loss[outputs.index(output) % len(loss)] if loss else None
    return loss


def kind_of(loss: Any) -> str | None:
    """`"sparse"`, `"categorical"` or `"binary"` for cross-entropies; otherwise `None`."""
    name = _name(loss)
    return next((kind for kind, pattern in _KINDS.items() if re.fullmatch(pattern, name)), None)


def is_regression(loss: Any) -> bool:
    return bool(re.fullmatch("mean.*error|huber|logcosh", _name(loss)))


def _name(loss: Any) -> str:
    if loss is None or loss in ("crossentropy", "ce"):  # Keras resolves these from the shapes.
        return ""
    loss = keras.losses.get(loss)
    name = getattr(getattr(loss, "fn", loss), "__name__", type(loss).__name__)
    return name.replace("_", "").lower()


def setting(loss: Any, name: str) -> Any:
    """An argument of a loss object, or `None`."""
    return loss.get_config().get(name) if isinstance(loss, keras.losses.Loss) else None
