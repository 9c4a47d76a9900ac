"""Batches that go through the user's own functions, from `DataAdapter.map`."""

import itertools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np

from keras_dataio.adapter.batcher import Batch, Batcher, Block
from keras_dataio.adapter.encoder import Encoder
from keras_dataio.errors import BadValue, DataError, listed
from keras_dataio.fields import Spec
from keras_dataio.fields.codebook import batch_key
from keras_dataio.fields.numbers import narrow, natural_dtype
from keras_dataio.order import Span

BARE = "x"


def make_batcher(encoder: Encoder, exclude: Sequence[str] = ()) -> Batcher:
    """For use without a model: the labels if there are any, and `x` without the keys `exclude`."""
    encoder.check_labels()
    with_targets = encoder.has_labels or not encoder.label_keys
    mapped = MappedBatcher(encoder, with_targets=with_targets) if encoder.recipe.functions else None
    keys = list(mapped.inputs if mapped else encoder.codebook.inputs)
    for name in exclude:
        if name not in keys and batch_key(str(name)) not in keys:
            raise ValueError(
                f"`exclude` names {name!r}, but the keys of `x` are {listed(keys)}. To leave out "
                "a column, pass `exclude=` where the data is opened."
            )
    left_out = {name if name in keys else batch_key(str(name)) for name in exclude}
    kept = [key for key in keys if key not in left_out]
    if exclude and not kept:
        raise ValueError(f"`exclude` must leave a key of `x`. Received: exclude={exclude!r}")
    if mapped is None:
        return Batcher(encoder, with_targets=with_targets, keys=kept, bare=len(keys) == 1)
    if exclude:
        mapped.choose(kept, bare=False)
    return mapped


class MappedBatcher(Batcher):
    """Learns what the functions return from a trial on the first rows.

    Attributes:
        inputs: The arrays that they return in `x`. A bare one has the key it had, or else `"x"`.
        changed: Those of them that come back under their key with other values.
    """

    def __init__(self, encoder: Encoder, *, with_targets: bool) -> None:
        super().__init__(encoder, with_targets=with_targets and bool(encoder.label_keys))
        self._is_repeated = with_targets
        rows = np.arange(min(len(encoder.source), 2))
        plain = super().block(Span(0, rows, np.array([0, len(rows)])), training=False).arrays
        given = super().structure([array.copy() for array in plain])
        x, y = self._apply(given, len(rows))
        self._bare_key = self.keys[0] if len(self.keys) == 1 else BARE
        self.inputs = {key: self._input_spec(key, value) for key, value in self._by_key(x).items()}
        before, after = dict(zip(self.keys, plain, strict=False)), self._by_key(x)
        self.changed = [k for k in before if k in after and not np.array_equal(before[k], after[k])]
        self._chosen, self._gives_bare = list(self.inputs), not isinstance(x, dict)
        self._y = (
            keras.tree.map_structure(lambda _: 0, y) if with_targets and y is not None else None
        )
        self._y_specs = [] if self._y is None else list(map(_spec, keras.tree.flatten(y)))
        self.keeps_labels = bool(self.label_keys) and y is given[1]
        self._x_specs = {key: _spec(value) for key, value in self._by_key(x).items()}

    def choose(self, keys: list[str], bare: bool) -> None:
        """Cuts `x` down to some of `inputs`."""
        self._chosen, self._gives_bare = keys, bare

    def _by_key(self, x: Any) -> dict[str, np.ndarray]:
        return x if isinstance(x, dict) else {self._bare_key: x}

    def _input_spec(self, key: str, values: np.ndarray) -> Spec:
        """An input that comes back as it went in may vary in length as before."""
        if key in self.keys and _spec(values) == self.spec(key):
            return self.encoder.codebook.input_specs[key]
        return _spec(values)

    def _apply(self, batch: Batch, rows: int) -> tuple[Any, Any]:
        arguments = batch[:2] if self.label_keys else (batch, *self._stand_in(rows))
        for function in self.encoder.recipe.functions:
            result = function(*arguments)
            arguments = result if isinstance(result, tuple) else (result,)
            if len(arguments) not in (1, 2) or (len(arguments) == 1 and self.encoder.label_keys):
                expected = "`(x, y)`" if self.encoder.label_keys else "`x` or `(x, y)`"
                raise ValueError(f"The function given to `map` must return {expected}.")
        x, *y = arguments
        x = (
            {k: _checked(v, rows) for k, v in x.items()}
            if isinstance(x, dict)
            else _checked(x, rows)
        )
        if not y or (self.label_keys and y[0] is batch[1]):
            return x, next(iter(y), None)
        return x, keras.tree.map_structure(lambda value: _checked(value, rows), y[0])

    def _stand_in(self, rows: int) -> list[Any]:
        """Zeros for `y` where no labels are read, so that one function also serves `predict`."""
        labels = {}
        for label, key in self.encoder.label_keys.items():
            spec = self.spec(key) if key in self.keys else self.encoder.slots[key].spec
            labels[batch_key(label)] = np.zeros((rows, *(n or 1 for n in spec.shape)), spec.dtype)
        return [labels] if len(labels) > 1 else list(labels.values())

    @property
    def specs(self) -> list[Spec]:
        weights = super().specs[len(self.keys) + len(self.label_keys) :]
        return [*(self._x_specs[key] for key in self._chosen), *self._y_specs, *weights]

    def structure(self, flat: list[Any]) -> Batch:
        x = flat[0] if self._gives_bare else dict(zip(self._chosen, flat, strict=False))
        if self._y is None:
            return x
        rest, count = flat[len(self._chosen) :], len(self._y_specs)
        return (x, keras.tree.pack_sequence_as(self._y, rest[:count]), *rest[count:])

    def block(self, span: Span, training: bool) -> Block:
        plain, batches = super().block(span, training).arrays, []
        weights = plain[len(self.keys) + len(self.label_keys) :]
        expected = self.specs[: len(self._chosen) + len(self._y_specs)]
        for start, stop in itertools.pairwise(span.bounds.tolist()):
            x, y = self._apply(super().structure([a[start:stop] for a in plain]), stop - start)
            flat = [self._by_key(x)[key] for key in self._chosen]
            flat += [] if self._y is None else keras.tree.flatten(y)
            is_plain = span.widths is None and span.packs is None
            if is_plain and list(map(_spec, flat)) != expected:
                raise ValueError(
                    "The function given to `map` must return the same types and row shapes for "
                    f"every batch. It gave {expected}, and then {list(map(_spec, flat))}."
                )
            batches.append(flat)
        return Block([*map(np.concatenate, zip(*batches, strict=True)), *weights], span.bounds)


def _spec(values: np.ndarray) -> Spec:
    return Spec(values.shape[1:], values.dtype.name)


def _checked(value: Any, rows: int) -> np.ndarray:
    values = np.asarray(value)
    if values.shape[:1] != (rows,) or values.dtype.kind not in "biuf":
        raise ValueError(
            "The function given to `map` must return arrays of numbers with one row for each row "
            f"of the batch, {rows}. It gave {values.dtype} of shape {values.shape}."
        )
    try:
        return narrow(values, natural_dtype(values), "Numeric")
    except BadValue as error:
        value = str(error).split()[0]
        raise DataError(
            f"The function given to `map` returned {value}, which is no finite 32-bit number."
        ) from None
