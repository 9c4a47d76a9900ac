"""What every augmentation layer shares: input forms, data format, seed and config."""

from typing import Any

import keras
from keras import ops

Tensor = Any
Sample = dict[str, Tensor]

IMAGES = "images"
LABELS = "labels"
MASKS = "segmentation_masks"
BOXES = "bounding_boxes"
WEIGHTS = "sample_weights"


class AugmentationLayer(keras.layers.Layer):
    """Base of the layers that take a batch of images, or a dict with an `"images"` entry.

    A subclass writes `augment`, and `infer` if it has work outside training. Both get a dict of
    their own, with images and masks channels-last, and return it.

    Args:
        seed: Makes the random stream repeatable.
        data_format: `"channels_last"` or `"channels_first"`. Defaults to Keras's setting.
    """

    mixes_labels = False

    def __init__(
        self, *, seed: int | None = None, data_format: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        if data_format not in (None, "channels_last", "channels_first"):
            raise ValueError(
                "`data_format` must be 'channels_last' or 'channels_first'. "
                f"Received: data_format={data_format!r}"
            )
        self.autocast = False  # Half precision would round labels and weights.
        self.data_format = data_format or keras.config.image_data_format()
        self.seed = seed
        self.generator = keras.random.SeedGenerator(seed)
        self.built = True

    def augment(self, sample: Sample) -> Sample:
        """Returns the sample as a training step sees it."""
        raise NotImplementedError

    def infer(self, sample: Sample) -> Sample:
        """Returns the sample as evaluation and prediction see it."""
        return sample

    def uniform(self, images: Tensor, count: int) -> Tensor:
        """Draws `count` float32 numbers in [0, 1) for each image."""
        shape = (ops.shape(images)[0], count)
        return keras.random.uniform(shape, dtype="float32", seed=self.generator)

    def call(self, inputs: Tensor | Sample, training: bool = False) -> Tensor | Sample:
        sample = dict(inputs) if isinstance(inputs, dict) else {IMAGES: inputs}
        if IMAGES not in sample:
            raise ValueError(f"A dict input needs the key {IMAGES!r}. Received: {list(sample)}")
        if sample.get(BOXES) is not None:
            raise ValueError(
                f"{type(self).__name__} cannot move {BOXES!r} with their image. "
                "Use the Keras layer of the same name."
            )
        sample = self._move_channels(sample, (0, 2, 3, 1))
        sample = self.augment(sample) if training else self.infer(sample)
        sample = self._move_channels(sample, (0, 3, 1, 2))
        return sample if isinstance(inputs, dict) else sample[IMAGES]

    def _move_channels(self, sample: Sample, axes: tuple[int, ...]) -> Sample:
        if self.data_format == "channels_first":
            for key in spatial_keys(sample):
                if len(sample[key].shape) == 4:
                    sample[key] = ops.transpose(sample[key], axes)
        return sample

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "seed": self.seed, "data_format": self.data_format}


def spatial_keys(sample: Sample) -> list[str]:
    """The entries that a geometric change must move together."""
    return [key for key in (IMAGES, MASKS) if sample.get(key) is not None]


def per_image(values: Tensor, like: Tensor) -> Tensor:
    """Reshapes one value per image so that it broadcasts against `like`."""
    return ops.reshape(values, (-1,) + (1,) * (len(like.shape) - 1))


def uniform_index(draws: Tensor, count: Tensor) -> Tensor:
    """Turns uniform draws from [0, 1) into integers from 0 to `count` - 1."""
    return ops.minimum(ops.cast(draws * ops.cast(count, "float32"), "int32"), count - 1)


def take_pixels(images: Tensor, indices: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """New images of that size, from `indices` into all of the batch's pixels laid end to end."""
    channels = tuple(images.shape[3:])
    pixels = ops.take(ops.reshape(images, (-1, *channels)), ops.reshape(indices, (-1,)), axis=0)
    return ops.reshape(pixels, (-1, height, width, *channels))


def image_size(images: Tensor) -> tuple[Any, Any]:
    """The height and width of a channels-last batch; tensors where unknown at trace time."""
    if len(images.shape) != 4:
        raise ValueError(
            "Expected a batch of images with 4 axes; give grey images a channel axis. "
            f"Received: shape={tuple(images.shape)}"
        )
    _, height, width, _ = ops.shape(images)
    return height, width
