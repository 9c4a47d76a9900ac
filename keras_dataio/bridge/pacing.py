"""Spares a call the work that Keras does after each step for callbacks that do not need it."""

import time
from collections.abc import Callable
from typing import Any

import keras
from keras.src.utils.python_utils import is_default

_BAR_SECONDS = 0.05  # A progress bar is drawn no more often than this.


def pace(callbacks: keras.callbacks.CallbackList) -> None:
    """Keras fetches each step's logs from the device, on a thread, even if nobody listens."""
    for mode in ("train", "test", "predict"):
        name = f"on_{mode}_batch_end"
        listeners = [
            type(own)
            for own in callbacks.callbacks
            if not (is_default(getattr(own, name)) and is_default(own.on_batch_end))
        ]
        if not listeners:
            setattr(callbacks, name, lambda batch, logs=None: None)
        elif listeners == [keras.callbacks.ProgbarLogger]:
            setattr(callbacks, name, _now_and_then(getattr(callbacks, name)))


def _now_and_then(hook: Callable[[int, Any], None]) -> Callable[..., None]:
    due = 0.0

    def paced(batch: int, logs: Any = None) -> None:
        nonlocal due
        if not batch or time.monotonic() >= due:  # The bar times its steps from the first.
            due = time.monotonic() + _BAR_SECONDS
            hook(batch, logs)

    return paced
