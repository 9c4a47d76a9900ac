"""Imports Keras, or says which extra is missing. It must run before anything else does so."""

import importlib
import importlib.util
import os
import sys

BACKENDS = ("tensorflow", "jax", "torch")


def import_keras() -> None:
    if "keras" in sys.modules:
        return
    installed = [name for name in BACKENDS if importlib.util.find_spec(name)]
    if len(installed) == 1:  # Keras would try TensorFlow, whatever is installed.
        os.environ.setdefault("KERAS_BACKEND", installed[0])
    try:
        importlib.import_module("keras")
    except ModuleNotFoundError as error:
        missing = (error.name or "").partition(".")[0]
        if missing not in BACKENDS:
            raise
        extras = " or ".join(f"keras_dataio[{name}]" for name in BACKENDS)
        message = f"keras_dataio needs a Keras backend. Install one of the extras {extras}."
        if installed:
            message = (
                f"Keras is set to use {missing}, which is not installed. Install the extra "
                f"keras_dataio[{missing}], or set KERAS_BACKEND to {' or '.join(installed)}."
            )
        raise ImportError(message) from None


import_keras()
