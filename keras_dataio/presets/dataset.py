"""An adapter and the layers that go with it, from one config."""

from typing import Any

import keras

from keras_dataio import layers
from keras_dataio.augmented import AugmentedModel
from keras_dataio.presets.builders import open_data
from keras_dataio.presets.config import ImageDatasetConfig

_WHITE = 255
_AUGMENTERS: dict[str, tuple[Any, dict[str, Any]]] = {
    "autoaugment": (layers.AutoAugment, {}),
    "randaugment": (layers.RandAugment, {"magnitude": 10}),
    "trivialaugment": (layers.TrivialAugment, {}),
}


class ImageDataset:
    """The input of an image classifier. The host crops and resizes, and layers do the rest.

    ```python
    train = kd.ImageDataset(kd.ImageDatasetConfig.imagenet(data_dir="imagenet"))
    model = train.wrap(network)
    model.compile("sgd", "categorical_crossentropy")
    model.fit(train.data)
    ```

    Args:
        config: By default `ImageDatasetConfig()`.
        **overrides: Values in place of the config's.

    Attributes:
        config: With the overrides.
        data: The `DataAdapter`. Its batches are global, of uint8 images and int32 labels.
        image_size, num_channels, num_classes, num_examples: As given or inferred.
        global_batch_size, per_replica_batch_size: The rows of a step, and each device's share.
        num_steps: The batches in an epoch. Only training leaves out a last short one.
    """

    def __init__(self, config: ImageDatasetConfig | None = None, **overrides: Any) -> None:
        self.config = config = (config or ImageDatasetConfig()).replace(**overrides)
        is_training = config.is_training
        self.data = open_data(config)
        (slot,) = self.data.codebook.inputs.values()
        self.image_size, _, self.num_channels = slot.spec.shape
        self.num_classes, self.num_examples = self.data.num_classes, self.data.num_rows
        self.global_batch_size = config.global_batch_size
        self.per_replica_batch_size = config.per_replica_batch_size
        full = self.num_examples // self.global_batch_size
        self.num_steps = full if is_training else len(self.data)

    @property
    def input_shape(self) -> tuple[Any, ...]:
        """That of one image as the network gets it."""
        side, channels = (self.image_size,) * 2, (self.num_channels,)
        return channels + side if self.config.data_format == "channels_first" else side + channels

    def layers(self) -> list[keras.layers.Layer]:
        """New layers that turn a batch of `data` into what the network and its loss take."""
        config, shared = self.config, {"data_format": "channels_last"}
        found: list[Any] = []
        if config.is_training and config.flip:
            found.append(layers.RandomFlip(seed=config.seed, **shared))
        if config.is_training and config.augmenter:
            kind, defaults = _AUGMENTERS[config.augmenter]
            found.append(
                kind(**{"seed": config.seed, **defaults, **dict(config.augmenter_params), **shared})
            )
        mean = [own / _WHITE for own in config.mean] if config.mean_subtract else 0.0
        std = [own / _WHITE for own in config.std] if config.standardize else 1 / _WHITE
        found.append(layers.Normalize(mean, std, dtype=config.dtype, **shared))
        if config.data_format == "channels_first":
            found.append(keras.layers.Permute((3, 1, 2), dtype=config.dtype))
        if config.one_hot:
            found.append(layers.OneHot(self.num_classes or 0))
        return found

    def wrap(self, network: keras.Model, **options: Any) -> AugmentedModel:
        """The network behind `layers()`. `options` are those of `AugmentedModel`."""
        return AugmentedModel(network, self.layers(), **options)

    def __repr__(self) -> str:
        return f"<ImageDataset: {self.data!r}, {self.num_steps} steps of {self.global_batch_size}>"
