"""Inputs, outputs and labels come alone, in a list or in a dict. Here they all go by name."""

from collections.abc import Mapping, Sequence
from typing import Any

import keras


def by_name(nest: Any, names: Sequence[str] = ()) -> dict[str, Any]:
    """A dict keeps its keys. Other entries take `names`, if as many, or else their positions."""
    if isinstance(nest, Mapping):
        return dict(nest)
    values = list(nest) if isinstance(nest, list | tuple) else [nest]
    names = names if len(names) == len(values) else [str(at) for at in range(len(values))]
    return dict(zip(names, values, strict=True))


def shaped_like(nest: Any, named: dict[str, Any]) -> Any:
    """Undoes `by_name`, for a dict with the keys in the same order."""
    if isinstance(nest, Mapping):
        return named
    values = list(named.values())
    if isinstance(nest, list | tuple):
        return values if isinstance(nest, list) else tuple(values)
    return values[0]


def declared_inputs(network: keras.Model) -> Any:
    """The symbolic inputs of a functional or built Sequential model; others declare none."""
    if isinstance(network, keras.Sequential):
        return getattr(network, "inputs", None)
    return network.input if isinstance(network, keras.Function) else None
