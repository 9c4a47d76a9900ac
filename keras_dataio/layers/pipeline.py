"""Applies a list of layers, ours or not, to a batch and what belongs to it."""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import keras
from keras.layers import Layer

from keras_dataio.errors import warn
from keras_dataio.layers import foreign
from keras_dataio.layers.base import AugmentationLayer, ImageLayer, register
from keras_dataio.layers.geometric import GeometricLayer, apply_together
from keras_dataio.layers.normalize import Normalize
from keras_dataio.layers.sample import Sample


class CompositeLayer(AugmentationLayer):
    """Base of the layers that hold others, in `layers`."""

    def __init__(self, layers: list[Layer], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.layers = layers
        self.mixes_labels = any(map(foreign.mixes_labels, layers))
        self.moves_pixels = any(map(foreign.moves_pixels, layers))
        formats = {getattr(layer, "bounding_box_format", None) for layer in self.leaves()} - {None}
        if len(formats) > 1:
            raise ValueError(
                f"The layers must share one `bounding_box_format`. Received: {formats}"
            )
        self._separate_streams()

    def _separate_streams(self) -> None:
        """Passes the seed on to layers with none, and keeps equal seeds from drawing alike."""
        earlier: Counter[tuple[type, int | None]] = Counter()
        for layer in self._flatten_layers(include_self=False):
            if not isinstance(layer, AugmentationLayer):
                continue
            twins = earlier[type(layer), layer.seed]
            earlier[type(layer), layer.seed] += 1
            if layer.seed is None and self.seed is not None:
                layer.reseed("within", self.seed, twins)
            elif layer.seed is not None and twins:
                layer.reseed(layer.seed, twins)

    def leaves(self) -> Iterator[Layer]:
        """The layers inside that do the work, in order."""
        for layer in self.layers:
            yield from layer.leaves() if isinstance(layer, CompositeLayer) else [layer]

    def get_config(self) -> dict[str, Any]:
        layers = [keras.saving.serialize_keras_object(layer) for layer in self.layers]
        return {**super().get_config(), "layers": layers}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "CompositeLayer":
        layers = [keras.saving.deserialize_keras_object(layer) for layer in config["layers"]]
        return cls(**{**config, "layers": layers})


@register
class Pipeline(CompositeLayer):
    """Applies layers in order. Neighbouring geometric layers sample the image once.

    Keras's and KerasCV's image layers get the labels, masks and boxes too.

    Args:
        layers: A layer or a list. A `keras.Sequential` or another pipeline stands for its layers.
    """

    def __init__(self, layers: Layer | Iterable[Layer], **kwargs: Any) -> None:
        super().__init__(list(_flattened(layers)), **kwargs)
        self._check_value_ranges()
        self.bare_key = getattr(next(self.leaves(), None), "bare_key", self.bare_key)
        self._mixers = tuple(map(foreign.mixes_labels, self.layers))
        for layer in self.layers:
            if not isinstance(layer, AugmentationLayer) and not foreign.compiles(layer):
                self.supports_jit = False
                warn(
                    f"{type(layer).__name__} from {type(layer).__module__.split('.')[0]} switches "
                    "compilation off for the whole model, which slows training. All of "
                    "`kd.layers` compile."
                )

    def transform(self, sample: Sample, training: bool) -> Sample:
        positions = range(len(self.layers))
        for data_format, run in itertools.groupby(positions, key=self._fused_format):
            if data_format:
                sample = apply_together([self.layers[at] for at in run], sample, training)
                continue
            for at in run:
                if isinstance(self.layers[at], AugmentationLayer):
                    sample = self.layers[at].transform(sample, training)
                else:
                    sample = foreign.apply(self.layers[at], sample, training, self._mixers[at])
        return sample

    def _fused_format(self, at: int) -> str | None:
        """Neighbours with the same answer sample together. `None` is for the others."""
        return self.layers[at].data_format if isinstance(self.layers[at], GeometricLayer) else None

    def _check_value_ranges(self) -> None:
        """A layer that takes rescaled pixels for 0..255 would spoil them without failing."""
        rescaler = None
        for layer in self.layers:
            inner = list(layer.leaves()) if isinstance(layer, CompositeLayer) else [layer]
            if rescaler and (spoiler := next(filter(assumes_value_range, inner), None)):
                raise ValueError(
                    f"{type(spoiler).__name__} expects 0..255, but follows "
                    f"{type(rescaler).__name__}. Put that layer last, or pass `value_range`."
                )
            rescaler = next(filter(_rescales, inner), rescaler)


def assumes_value_range(layer: Layer) -> bool:
    return isinstance(layer, ImageLayer) and layer.uses_value_range and layer.value_range is None


def _rescales(layer: Layer) -> bool:
    return isinstance(layer, Normalize) or foreign.rescales(layer)


def _flattened(layers: Layer | Iterable[Layer]) -> Iterator[Layer]:
    for layer in layers if isinstance(layers, Iterable) else [layers]:
        if type(layer) in (Pipeline, keras.Sequential, keras.layers.Pipeline):
            yield from _flattened(layer.layers)
        else:
            if not isinstance(layer, AugmentationLayer):
                foreign.check(layer)
            yield layer


def as_pipeline(layers: Layer | Iterable[Layer]) -> Pipeline:
    """A pipeline, alone or in a list, is not wrapped again."""
    layers = list(layers) if isinstance(layers, Iterable) else [layers]
    return layers[0] if len(layers) == 1 and isinstance(layers[0], Pipeline) else Pipeline(layers)
