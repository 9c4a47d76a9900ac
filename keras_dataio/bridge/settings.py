"""The options of a model that a checkpoint must not outlive, by name."""

import json
from typing import Any

import keras

from keras_dataio.adapter.fingerprint import Fingerprint

LEARNING_RATE = "the optimizer's learning_rate"

# They may differ between two runs of one script.
_INCIDENTAL = {"name", "seed", "codebook"}


def model_settings(model: keras.Model) -> Fingerprint:
    found = _named("the optimizer's", model.optimizer)
    for number, loss in enumerate(keras.tree.flatten(getattr(model, "loss", None))):
        found |= _named(f"loss {number}'s" if number else "the loss's", loss)
    found["label_smoothing"] = getattr(model, "label_smoothing", None)
    layers = [own for own in model._flatten_layers() if not isinstance(own, keras.Model)]
    found["the number of layers"] = len(layers)
    for number, layer in enumerate(layers):
        found |= _named(f"layer {number}'s", layer)
    return json.loads(json.dumps(found, default=str))


def shared(first: Fingerprint, second: Fingerprint) -> tuple[Fingerprint, Fingerprint]:
    """Without the settings that only one has, as each version of Keras adds some."""
    names = [name for name in first if name in second]
    return {name: first[name] for name in names}, {name: second[name] for name in names}


def _named(owner: str, thing: Any) -> Fingerprint:
    kind = thing if isinstance(thing, str) else getattr(thing, "__name__", type(thing).__name__)
    # Only Keras's classes and ours are sure to have a config.
    is_known = type(thing).__module__.split(".")[0] in ("keras", "keras_dataio")
    holds_layers = bool(getattr(thing, "_layers", None))
    config = thing.get_config() if is_known and not holds_layers else {}
    if isinstance(schedule := config.get("learning_rate"), dict):
        config["learning_rate"] = {k: v for k, v in schedule["config"].items() if _is_plain(v)}
    kept = {
        f"{owner} {name}": value
        for name, value in config.items()
        if name not in _INCIDENTAL and (_is_plain(value) or name == "learning_rate")
    }
    return {f"{owner} kind": kind, **kept}


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return isinstance(value, str | int | float | None)
