"""A model whose compiled train step augments the batch and makes its labels one-hot."""

from collections.abc import Iterable
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dataio import losses
from keras_dataio.errors import DataError, check_count
from keras_dataio.fields import Codebook
from keras_dataio.layers.base import LABELS, WEIGHTS, Tensor
from keras_dataio.layers.pipeline import apply_layers, check_layers, mixes_labels

_BYPASSED = ("train_step", "test_step", "predict_step", "compute_loss", "compute_metrics")


@keras.saving.register_keras_serializable("keras_dataio")
class AugmentedModel(keras.Model):
    """Wraps a network so that augmentation and one-hot labels run in its compiled train step.

    The host sends uint8 pixels and integer labels. Compile the wrapper, with a loss for one-hot
    labels. Evaluation and prediction see no randomness and no smoothing.

    Args:
        model: The network, with one output. It shares its weights with the wrapper.
        layers: Applied in order to the images: `x` itself, or its one entry with 4 axes. Ours and
            Keras's augmentation layers also get the labels.
        num_classes: The width of the one-hot labels. By default that of the network's output.
        label_smoothing: The share of each training label to spread evenly over the classes.
    """

    def __init__(
        self,
        model: keras.Model,
        layers: Iterable[keras.layers.Layer] = (),
        *,
        num_classes: int | None = None,
        label_smoothing: float = 0.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        for name in _BYPASSED:
            if getattr(type(model), name) is not getattr(keras.Model, name):
                raise ValueError(
                    f"{type(model).__name__} has its own `{name}`, which the wrapper would bypass. "
                    "Subclass `kd.AugmentedModel` and override it there."
                )
        if num_classes is not None:
            check_count("num_classes", num_classes, minimum=2)
        if not 0 <= label_smoothing < 1:
            raise ValueError(f"`label_smoothing` must be in [0, 1). Received: {label_smoothing}")
        self.autocast = False
        self.model = model
        self.augmentations = list(layers)
        check_layers(self.augmentations)
        self.num_classes = num_classes
        self.label_smoothing = label_smoothing
        self.codebook: Codebook | None = None
        outputs = getattr(model, "outputs", None)
        self._output_shape: tuple[Any, ...] | None = outputs[0].shape if outputs else None
        self.built = model.built

    def build(self, input_shape: Any = None) -> None:
        """The network builds itself when it is first called."""

    def call(self, x: Any, training: bool = False) -> Tensor:
        if not training:  # In training, `train_step` has already applied the layers.
            x, _ = apply_layers(self.augmentations, x, {}, training=False)
        outputs = self.model(keras.tree.map_structure(_pixels_to_float, x), training=training)
        if keras.tree.is_nested(outputs):
            raise ValueError("`AugmentedModel` needs a network with one output tensor.")
        if self._output_shape is None:
            self._output_shape = (None, *outputs.shape[1:])
        return outputs

    def augment(self, x: Any, y: Tensor = None, sample_weight: Tensor = None) -> tuple[Any, ...]:
        """`(x, y, sample_weight)` as the network and its loss get them in training."""
        x, y = keras.tree.map_structure(_to_tensor, (x, y))
        if self._output_shape is None:
            self(x, training=False)
        targets = {LABELS: self._encode(y), WEIGHTS: _to_tensor(sample_weight)}
        x, targets = apply_layers(self.augmentations, x, targets, training=True)
        y = targets[LABELS]
        if self.label_smoothing and y is not None:
            classes = max(y.shape[-1], 2) if len(y.shape) > 1 else 2
            y = y * (1 - self.label_smoothing) + self.label_smoothing / classes
        return x, y, targets[WEIGHTS]

    def count_classes(self, units: int) -> int | None:
        """How wide integer labels are made for an output of `units`; `None` leaves them alone."""
        soft = self.label_smoothing or any(map(mixes_labels, self.augmentations))
        if losses.kind_of(losses.compiled_loss(self)) == "sparse":
            if soft or self.num_classes:
                raise ValueError(
                    "`num_classes`, `label_smoothing` and mixing layers make the labels one-hot, "
                    "so a sparse loss cannot take them. Use 'categorical_crossentropy'."
                )
            return None
        if self.num_classes not in (None, max(units, 2)):
            raise ValueError(
                f"num_classes={self.num_classes}, but the network has {units} outputs."
            )
        return units if units > 1 else None

    def _encode(self, y: Tensor) -> Tensor:
        """Class ids become one-hot rows, and other labels floats. Applying it twice is harmless."""
        if y is None or self._output_shape is None:
            return y
        rank = len(self._output_shape)
        classes = self.count_classes(self._output_shape[-1] if rank > 1 else 1)
        if classes and len(y.shape) == rank and y.shape[-1] == 1:
            y = ops.squeeze(y, -1)
        if not classes or len(y.shape) == rank:
            is_sparse = losses.kind_of(losses.compiled_loss(self)) == "sparse"
            return y if is_sparse else ops.cast(y, "float32")
        rows = ops.equal(ops.cast(y, "float32")[..., None], ops.arange(classes, dtype="float32"))
        # A step cannot raise. Labels that no check saw beforehand give a NaN loss, not a wrong one.
        return ops.where(ops.any(rows, axis=-1, keepdims=True), ops.cast(rows, "float32"), np.nan)

    def train_step(self, *arguments: Any) -> Any:
        *state, data = arguments
        batch = keras.utils.unpack_x_y_sample_weight(data)
        if not state:
            return super().train_step(self.augment(*batch))
        # On JAX the step is a pure function: the layers' seeds come in and go out with the state.
        trainable, other, *rest = state[0]
        variables = self.trainable_variables + self.non_trainable_variables
        with keras.StatelessScope(list(zip(variables, [*trainable, *other], strict=True))) as scope:
            data = self.augment(*batch)
        other = [scope.get_current_value(variable) for variable in self.non_trainable_variables]
        return super().train_step((trainable, other, *rest), data)

    def compute_loss(
        self,
        x: Any = None,
        y: Tensor = None,
        y_pred: Tensor = None,
        sample_weight: Tensor = None,
        training: bool = True,
    ) -> Tensor:
        return super().compute_loss(x, self._encode(y), y_pred, sample_weight, training)

    def compute_metrics(
        self, x: Any, y: Tensor, y_pred: Tensor, sample_weight: Tensor = None
    ) -> dict[str, Tensor]:
        y = self._encode(y)
        if losses.kind_of(losses.compiled_loss(self)) == "binary":
            y = ops.round(y)  # Binary metrics count a soft label as wrong, whatever is predicted.
        return super().compute_metrics(x, y, y_pred, sample_weight)

    def fit(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_array(y)
        return super().fit(x, y, *args, **kwargs)

    def evaluate(self, x: Any = None, y: Any = None, *args: Any, **kwargs: Any) -> Any:
        self._check_array(y)
        return super().evaluate(x, y, *args, **kwargs)

    def _check_array(self, y: Any) -> None:
        """Checks class ids that come as an array. The bridge checks an adapter's."""
        shape = self._output_shape or (None, self.num_classes)
        if not isinstance(y, np.ndarray) or len(shape) < 2 or shape[-1] is None:
            return
        classes = self.count_classes(shape[-1])
        if classes and (y.ndim < len(shape) or y.shape[-1] == 1):
            outside = ~np.isin(y, np.arange(classes))
            if outside.any():
                raise DataError(
                    f"`y` holds the label {y[outside][0]}, but the network has {classes} classes. "
                    "Number the classes from 0."
                )

    def get_config(self) -> dict[str, Any]:
        serialize = keras.saving.serialize_keras_object
        return {
            "name": self.name,
            "trainable": self.trainable,
            "model": serialize(self.model),
            "layers": [serialize(layer) for layer in self.augmentations],
            "num_classes": self.num_classes,
            "label_smoothing": self.label_smoothing,
            "codebook": self.codebook and self.codebook.json,
        }

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> "AugmentedModel":
        options = dict(config)
        codebook = options.pop("codebook")
        for key in ("model", "layers"):
            options[key] = keras.saving.deserialize_keras_object(options[key], custom_objects)
        model = cls(**options)
        model.codebook = codebook and Codebook.from_json(codebook)
        return model


def _to_tensor(value: Any) -> Tensor:
    return ops.convert_to_tensor(value) if isinstance(value, np.ndarray) else value


def _pixels_to_float(value: Tensor) -> Tensor:
    is_uint8 = keras.backend.standardize_dtype(value.dtype) == "uint8"
    return ops.cast(value, "float32") if is_uint8 else value
