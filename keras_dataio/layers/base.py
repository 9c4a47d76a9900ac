"""What every augmentation layer shares: input forms, a random stream and a config."""

import inspect
import zlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dataio.errors import check_choice, check_count
from keras_dataio.layers.arguments import interval
from keras_dataio.layers.functional import boxes, draws
from keras_dataio.layers.functional.tensors import Tensor
from keras_dataio.layers.sample import (
    IMAGES,
    Sample,
    count_rows,
    entries,
    image_size,
    with_channels_last,
)

register = keras.saving.register_keras_serializable("keras_dataio")

_STREAM = "stream"


class AugmentationLayer(keras.layers.Layer):
    """Base of the layers that take a batch, or a dict of a batch and what belongs to it.

    A subclass writes `augment`, and `infer` if it has work outside training. Neither may change
    its argument. Each argument of a subclass is kept in an attribute of the same name.

    Args:
        seed: Makes the random stream repeatable. It is the same on every backend.
    """

    bare_key = IMAGES  # What a batch that comes without a dict is.
    mixes_labels = False
    moves_pixels = False

    def __init__(self, *, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.autocast = False  # Half precision would round labels, boxes and weights.
        self.seed = seed
        if seed is not None:
            check_count("seed", seed, minimum=0)
            # Layers are often all given one seed, and must not draw alike for that.
            seed = zlib.crc32(f"{type(self).__name__} {seed}".encode()) >> 1
        # It holds seed and step. Keras carries it through a compiled step, but not as a weight.
        self.generator = keras.random.SeedGenerator(seed)
        self.built = True

    def augment(self, sample: Sample) -> Sample:
        """The sample as a training step sees it."""
        raise NotImplementedError

    def infer(self, sample: Sample) -> Sample:
        """The sample as evaluation and prediction see it."""
        return sample

    def transform(self, sample: Sample, training: bool) -> Sample:
        return self.augment(sample) if training else self.infer(sample)

    def call(self, inputs: Tensor | Sample, training: bool = False) -> Tensor | Sample:
        if not isinstance(inputs, dict):
            return self.transform({self.bare_key: inputs}, training)[self.bare_key]
        if not entries(inputs):
            raise ValueError(
                f"A dict input needs the key {self.bare_key!r}. Received: {list(inputs)}"
            )
        return self.transform(dict(inputs), training)

    def compute_output_spec(self, inputs: Any, training: bool = False) -> Any:
        # Training gives the same shapes, but JAX cannot trace it for a batch of unknown size.
        return super().compute_output_spec(inputs, training=False)

    def uniform(self, sample: Sample, *shape: Any) -> Tensor:
        """For each row of the sample, new float32 numbers in [0, 1)."""
        state = self.generator.state
        seed_and_step = ops.cast(state.value, "int32")
        total = rows = count_rows(sample)
        for side in shape:
            total = total * side
        numbers = draws.uniform(seed_and_step[0], seed_and_step[1], total)
        state.assign(ops.cast(seed_and_step + ops.arange(2, dtype="int32"), state.dtype))
        return ops.reshape(numbers, (rows, *shape))

    def save_own_variables(self, store: Any) -> None:
        store[_STREAM] = np.asarray(self.generator.state.numpy(), "int32")

    def load_own_variables(self, store: Any) -> None:
        if _STREAM in store.keys():  # noqa: SIM118  # Not in weights saved without this layer.
            state = self.generator.state
            state.assign(np.asarray(store[_STREAM]).astype(state.dtype))

    def get_config(self) -> dict[str, Any]:
        owners = [owner for owner in type(self).__mro__ if issubclass(owner, AugmentationLayer)]
        names = {name for owner in owners for name in inspect.signature(owner).parameters}
        own = {name: getattr(self, name) for name in sorted(names - {"args", "kwargs"})}
        return {**super().get_config(), **own}


class ImageLayer(AugmentationLayer):
    """Base of the layers for images. `augment` and `infer` see them channels-last.

    Args:
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
        value_range: The values of black and white. Defaults to (0, 255).
        bounding_box_format: Keras's name for the layout of boxes, such as `"xyxy"`.
    """

    reads_colors = False  # Whether it needs 1 or 3 channels.
    uses_value_range = False

    def __init__(
        self,
        *,
        data_format: str | None = None,
        value_range: Sequence[float] | None = None,
        bounding_box_format: str | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("data_format", data_format, (None, "channels_last", "channels_first"))
        check_choice("bounding_box_format", bounding_box_format, (None, *boxes.FORMATS))
        self.data_format = data_format or keras.config.image_data_format()
        self.bounding_box_format = bounding_box_format
        self.value_range = None if value_range is None else interval("value_range", value_range)
        self.black, self.white = self.value_range or (0.0, 255.0)
        if self.black == self.white:
            raise ValueError(f"`value_range` must be (low, high). Received: {value_range!r}")

    def transform(self, sample: Sample, training: bool) -> Sample:
        def checked(sample: Sample) -> Sample:
            self.check(sample)
            return self.augment(sample) if training else self.infer(sample)

        return with_channels_last(sample, self.data_format, checked)

    def check(self, sample: Sample) -> None:
        image_size(sample)
        channels = sample[IMAGES].shape[3]
        if self.reads_colors and channels not in (1, 3):
            raise ValueError(
                f"{type(self).__name__} needs images with 1 or 3 channels; check `data_format`. "
                f"Received: channels={channels}"
            )
