"""The options of a model that a checkpoint must not outlive, by name."""

import contextlib
import json
from typing import Any

import keras

from keras_dataio.adapter.fingerprint import Fingerprint

LEARNING_RATE = "the optimizer's learning_rate"

# They may differ between two runs of one script.
_INCIDENTAL = {"name", "seed", "codebook"}


def model_settings(model: keras.Model) -> Fingerprint:
    # Mixed precision wraps the optimizer.
    found = _named("the optimizer's", getattr(model.optimizer, "inner_optimizer", model.optimizer))
    for number, loss in enumerate(keras.tree.flatten(getattr(model, "loss", None))):
        found |= _named(f"loss {number}'s" if number else "the loss's", loss)
    loss_weights = getattr(getattr(model, "_compile_loss", None), "_user_loss_weights", None)
    found |= _flat("the model's", {"loss_weights": keras.tree.flatten(loss_weights)})
    found["label_smoothing"] = getattr(model, "label_smoothing", None)
    # Building adds layers, so those from before and after go by different names.
    noun = "layer" if model.built else "unbuilt layer"
    layers = [own for own in model._flatten_layers() if not isinstance(own, keras.Model)]
    found[f"the number of {noun}s"] = len(layers)
    for number, layer in enumerate(layers):
        found |= _named(f"{noun} {number}'s", layer)
    return json.loads(json.dumps(found, default=str))


def shared(first: Fingerprint, second: Fingerprint) -> tuple[Fingerprint, Fingerprint]:
    """Without the settings that only one has, as each version of Keras adds some."""
    names = [name for name in first if name in second]
    return {name: first[name] for name in names}, {name: second[name] for name in names}


def _named(owner: str, thing: Any) -> Fingerprint:
    kind = thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)
    config = {}
    # Only Keras's classes and ours are sure to have a config.
    is_known = type(thing).__module__.split(".")[0] in ("keras", "keras_dataio")
    if is_known and not getattr(thing, "_layers", None):
        with contextlib.suppress(Exception):  # It may hold a schedule or a function that has none.
            config = thing.get_config()
    return {f"{owner} kind": kind, **_flat(owner, config)}


def _flat(owner: str, config: dict[str, Any]) -> Fingerprint:
    """The plain values, also those of objects inside, such as a schedule or a regularizer."""
    found: Fingerprint = {}
    for name, value in config.items():
        if name in _INCIDENTAL:
            continue
        if _is_plain(value):
            found[f"{owner} {name}"] = value
        # A lambda has no module. Its code would name the notebook cell that it came from.
        elif isinstance(value, dict) and "module" in value and type(value.get("config")) is dict:
            found[f"{owner} {name}"] = value["class_name"]
            found |= _flat(f"{owner} {name}'s", value["config"])
    return found


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)
