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


def standardise(values: Tensor, mean: np.ndarray, scale: np.ndarray) -> Tensor:
    centred = ops.cast(values, "float32") - ops.convert_to_tensor(mean)
    return centred * ops.convert_to_tensor(scale)


def one_hot(ids: Tensor, columns: np.ndarray, values: np.ndarray) -> Tensor:
    """Output k says whether column `columns[k]` holds the id `values[k]`."""
    spread = ops.take(ids, ops.convert_to_tensor(columns), axis=1)
    return ops.cast(ops.equal(spread, ops.convert_to_tensor(values)), "float32")


def _scaling(codebook: Codebook, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
    """A column that was constant in training gets the scale 0: no weight was trained for it."""
    means: list[float] = []
    scales: list[float] = []
    for column, suffix in slot.parts:
        learned = codebook.fields[column].learned if suffix == MAIN else {"mean": [0], "std": [1]}
        means += learned["mean"]
        scales += [1 / std if std else 0 for std in learned["std"]]
    return np.array(means, np.float32), np.array(scales, np.float32)


def _one_hot_layout(codebook: Codebook, slot: Slot) -> tuple[np.ndarray, np.ndarray]:
    """Id 0, an unseen value, has no output of its own, and so gives zeros."""
    pairs = [
        (position, value)
        for position, field in enumerate(codebook.fields[column] for column in slot.columns)
        if isinstance(field, Categorical) and field.num_ids <= MAX_ONE_HOT_IDS
        for value in range(1, max(field.num_ids, 2))
    ]
    columns, values = np.array(pairs, np.int32).reshape(-1, 2).T.copy()
    return columns, values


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
        embeddings: list[keras.Variable] = []
        self._embedding_of: dict[str, int] = {}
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
        # Made here, because `torch.compile` cannot trace NumPy's work in `call`.
        self._constants = {
            key: make(self.codebook, slot)
            for key, slot in self.codebook.inputs.items()
            for kind, make in ((Numeric, _scaling), (Categorical, _one_hot_layout))
            if self._is(slot, kind)
        }
        self.built = True

    def call(
        self, inputs: Tensor | dict[str, Tensor], training: bool = False
    ) -> Tensor | dict[str, Tensor]:
        """`Sequential` passes `training` to every layer when it is nested in another model."""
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
                result = self._transform(key, slot, inputs[key])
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

    def _transform(self, key: str, slot: Slot, values: Tensor) -> Tensor:
        if not slot.spec.shape:
            values = ops.reshape(values, (-1, 1))
        if self._is(slot, Numeric):
            return standardise(values, *self._constants[key])
        if self._is(slot, Categorical):
            return self._categories(slot, ops.cast(values, "int32"), *self._constants[key])
        if self._is(slot, Text):
            ids = ops.cast(values, "int32")
            present = ops.cast(ops.not_equal(ids, PAD), "float32")[..., None]
            total = ops.sum(self._embed(slot.parts[0][0], ids) * present, axis=1)
            return total / ops.maximum(ops.sum(present, axis=1), 1.0)
        return ops.cast(values, "float32") / 255.0 if self._is(slot, Image) else values

    def _categories(
        self, slot: Slot, ids: Tensor, columns: np.ndarray, values: np.ndarray
    ) -> Tensor:
        parts = [one_hot(ids, columns, values)] if len(columns) else []
        for position, (column, _) in enumerate(slot.parts):
            if column in self._embedding_of:
                parts.append(self._embed(column, ids[:, position]))
        return ops.concatenate(parts, axis=1)

    def _embed(self, column: str, ids: Tensor) -> Tensor:
        return ops.take(self.embeddings[self._embedding_of[column]], ids, axis=0)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "codebook": self.codebook.json}
