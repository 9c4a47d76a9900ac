"""Scaling and one-hot encoding, inside the model."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dataio.errors import listed
from keras_dataio.fields import Categorical, Codebook, Image, Numeric, Text
from keras_dataio.fields.base import MAIN
from keras_dataio.fields.codebook import Slot
from keras_dataio.fields.vocabulary import PAD
from keras_dataio.layers.base import Tensor

FEATURES = "features"
MAX_ONE_HOT_IDS = 256
CATEGORY_EMBEDDING_SIZE = 16
WORD_EMBEDDING_SIZE = 64


def standardise(values: Tensor, mean: np.ndarray, std: np.ndarray) -> Tensor:
    """A column that was constant in training gives 0: no weight was ever trained for it."""
    scale = np.divide(1, std, out=np.zeros_like(std), where=std > 0)
    return (ops.cast(values, "float32") - _constant(mean)) * _constant(scale)


def one_hot(ids: Tensor, sizes: dict[int, int]) -> Tensor:
    """Encodes the columns in `sizes` side by side. Id 0, an unseen value, gives zeros."""
    columns = np.repeat(list(sizes), [size - 1 for size in sizes.values()])
    values = np.concatenate([np.arange(1, size) for size in sizes.values()])
    spread = ops.take(ids, _constant(columns, "int32"), axis=1)
    return ops.cast(ops.equal(spread, _constant(values, "int32")), "float32")


def _constant(values: np.ndarray, dtype: str = "float32") -> Tensor:
    return ops.convert_to_tensor(values.astype(dtype))


@keras.saving.register_keras_serializable("keras_dataio")
class Preprocessor(keras.layers.Layer):
    """Turns `x` into one float32 matrix. Made by `DataAdapter.preprocessor()`.

    Numbers are standardised. Categories become one-hot, or trainable embeddings if there are more
    than 255. Text becomes the mean of trainable word embeddings.

    Images (scaled to 0..1), arrays of several axes (standardised) and sequences keep their shape.
    If that makes several results, they come as a dict, with the matrix under `"features"`.

    Args:
        codebook: A `Codebook` or its JSON text.
    """

    def __init__(self, codebook: Codebook | str, **kwargs: Any) -> None:
        # Raw values overflow half precision, whatever the model's policy.
        super().__init__(**{"dtype": "float32", **kwargs})
        self.autocast = False
        self.codebook = Codebook.from_json(codebook) if isinstance(codebook, str) else codebook
        embeddings, self._embedding_of = [], {}
        for column, field in self.codebook.fields.items():
            if isinstance(field, Text):
                shape = (len(field.tokens), WORD_EMBEDDING_SIZE)
            elif isinstance(field, Categorical) and field.num_ids > MAX_ONE_HOT_IDS:
                shape = (field.num_ids, CATEGORY_EMBEDDING_SIZE)
            else:
                continue
            self._embedding_of[column] = len(embeddings)
            embeddings.append(
                self.add_weight(
                    shape=shape, initializer="random_uniform", name=f"embedding_{len(embeddings)}"
                )
            )
        self.embeddings = embeddings
        self.built = True

    def call(self, inputs: Tensor | dict[str, Tensor]) -> Tensor | dict[str, Tensor]:
        slots = self.codebook.inputs
        if not isinstance(inputs, dict) and len(slots) == 1:
            inputs = dict.fromkeys(slots, inputs)
        if not isinstance(inputs, dict) or not inputs or set(inputs) - set(slots):
            raise ValueError(
                f"The preprocessor takes a dict with some or all of the keys {listed(slots)}. "
                f"Received: {list(inputs) if isinstance(inputs, dict) else type(inputs).__name__}"
            )
        flat, shaped = [], {}
        for key, slot in slots.items():
            if key in inputs:
                result = self._transform(slot, inputs[key])
                if len(result.shape) == 2 and (None not in slot.spec.shape or self._is(slot, Text)):
                    flat.append(result)
                else:
                    shaped[key] = result
        if flat:
            if FEATURES in shaped:
                raise ValueError(f"The key {FEATURES!r} is taken. Rename that column.")
            shaped[FEATURES] = ops.concatenate(flat, axis=1) if len(flat) > 1 else flat[0]
        return shaped if len(shaped) > 1 else next(iter(shaped.values()))

    def _is(self, slot: Slot, kind: type) -> bool:
        return isinstance(self.codebook.fields[slot.parts[0][0]], kind)

    def _transform(self, slot: Slot, values: Tensor) -> Tensor:
        if not slot.spec.shape:
            values = ops.reshape(values, (-1, 1))
        if self._is(slot, Numeric):
            return standardise(values, *self._moments(slot))
        if self._is(slot, Categorical):
            return self._categories(slot, ops.cast(values, "int32"))
        if self._is(slot, Text):
            ids = ops.cast(values, "int32")
            present = ops.cast(ops.not_equal(ids, PAD), "float32")[..., None]
            total = ops.sum(self._embed(slot.columns[0], ids) * present, axis=1)
            return total / ops.maximum(ops.sum(present, axis=1), 1.0)
        return ops.cast(values, "float32") / 255.0 if self._is(slot, Image) else values

    def _moments(self, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
        means, stds = [], []
        for column, suffix in slot.parts:
            learned = self.codebook.fields[column].learned
            means += learned["mean"] if suffix == MAIN else [0.0]
            stds += learned["std"] if suffix == MAIN else [1.0]
        return np.array(means), np.array(stds)

    def _categories(self, slot: Slot, ids: Tensor) -> Tensor:
        sizes, parts = {}, []
        for position, column in enumerate(slot.columns):
            field = self.codebook.fields[column]
            if column in self._embedding_of:
                parts.append(self._embed(column, ids[:, position]))
            elif isinstance(field, Categorical):
                sizes[position] = max(field.num_ids, 2)
        return ops.concatenate([one_hot(ids, sizes), *parts] if sizes else parts, axis=1)

    def _embed(self, column: str, ids: Tensor) -> Tensor:
        return ops.take(self.embeddings[self._embedding_of[column]], ids, axis=0)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "codebook": self.codebook.json}
