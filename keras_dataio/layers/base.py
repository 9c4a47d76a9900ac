"""What every augmentation layer shares: input forms, a random stream and a config."""

import inspect
import zlib
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_dataio import box_formats
from keras_dataio.errors import check_choice, check_count
from keras_dataio.layers.arguments import interval
from keras_dataio.layers.functional import draws
from keras_dataio.layers.functional.tensors import Tensor
from keras_dataio.layers.sample import (
    IMAGES,
    KEYS,
    Sample,
    check_entries,
    count_rows,
    image_size,
    tensors,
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
        if seed is not None:
            check_count("seed", seed, minimum=0)
        self.seed = None if seed is None else int(seed)
        # It holds key and step. Keras carries it through a compiled step, but not as a weight.
        self.generator = keras.random.SeedGenerator(None if seed is None else self._key(seed))
        self.built = True

    def _key(self, *seeds: object) -> int:
        """Layers are often all given one seed, and must not draw alike for that."""
        return zlib.crc32(" ".join(map(str, (type(self).__name__, *seeds))).encode()) >> 1

    def reseed(self, *seeds: object) -> None:
        """Switches to another stream, at the same step."""
        state = self.generator.state
        state.assign(np.array([self._key(*seeds), state.numpy()[1]], state.dtype))

    def augment(self, sample: Sample) -> Sample:
        """The sample as a training step sees it."""
        raise NotImplementedError

    def infer(self, sample: Sample) -> Sample:
        """The sample as evaluation and prediction see it."""
        return sample

    def transform(self, sample: Sample, training: bool) -> Sample:
        return self.augment(sample) if training else self.infer(sample)

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(inputs, tuple):
            raise ValueError(
                f"{type(self).__name__} takes a batch, or a dict such as "
                "`{'images': images, 'labels': labels}`, but got a tuple."
            )
        is_in_tf_graph = any(hasattr(values, "graph") for values in keras.tree.flatten(inputs))
        if is_in_tf_graph and keras.backend.backend() != "tensorflow":
            raise ValueError(
                f"{type(self).__name__} runs on the model's backend, so it cannot be part of a "
                "`tf.data` pipeline here. Put it into a `kd.AugmentedModel`."
            )
        return super().__call__(inputs, *args, **kwargs)

    def call(self, inputs: Tensor | Sample, training: bool = False) -> Tensor | Sample:
        sample = dict(inputs) if isinstance(inputs, dict) else {self.bare_key: inputs}
        check_entries(sample, self.bare_key)
        is_empty = tensors(sample, KEYS)[0].shape[0] == 0
        sample = self.transform(sample, training and not is_empty)
        return sample if isinstance(inputs, dict) else sample[self.bare_key]

    def compute_output_spec(self, inputs: Any, training: bool = False) -> Any:
        """Traces inference, which gives the shapes of training too.

        Unknown sizes are tried with two large numbers: the backends' own stand-ins are too small to
        crop, or cannot be compared.
        """

        def trace(size: int) -> Any:
            def sized(spec: keras.KerasTensor) -> keras.KerasTensor:
                rows = 2 + size % 2 if spec.shape[0] is None else spec.shape[0]
                return keras.KerasTensor(
                    (rows, *(own or size for own in spec.shape[1:])), spec.dtype
                )

            specs = keras.tree.map_structure(sized, inputs)
            return keras.Operation.compute_output_spec(self, specs, training=False)

        def merged(first: keras.KerasTensor, second: keras.KerasTensor) -> keras.KerasTensor:
            sizes = zip(first.shape, second.shape, strict=True)
            return keras.KerasTensor([a if a == b else None for a, b in sizes], first.dtype)

        return keras.tree.map_structure(merged, trace(8191), trace(8192))

    def compute_output_shape(self, input_shape: Any) -> Any:
        specs = keras.tree.map_shape_structure(keras.KerasTensor, input_shape)
        return keras.tree.map_structure(lambda spec: spec.shape, self.compute_output_spec(specs))

    def uniform(self, sample: Sample, *shape: Any) -> Tensor:
        """For each row of the sample, new float32 numbers in [0, 1)."""
        state = self.generator.state
        seed_and_step = ops.cast(state.value, "int32")
        total = rows = count_rows(sample)
        for side in shape:
            total = total * side
        numbers = draws.uniform(seed_and_step[0], seed_and_step[1], total)
        one_more_step = ops.arange(2, dtype="int32")
        state.assign(ops.cast(seed_and_step + one_more_step, state.dtype))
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

    reads_colors = False  # Whether it needs one of these numbers of channels:
    channel_counts: tuple[int, ...] = (1, 3)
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
        check_choice("bounding_box_format", bounding_box_format, (None, *box_formats.FORMATS))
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
        if channels is None or (self.reads_colors and channels not in self.channel_counts):
            raise ValueError(
                f"{type(self).__name__} needs images with any of {self.channel_counts} channels; "
                f"check `data_format`. Received: channels={channels}"
            )
