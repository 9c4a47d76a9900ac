"""Layers that pick other layers for each image."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import keras
from keras import ops
from keras.layers import Layer

from keras_dataio.layers.arguments import number
from keras_dataio.layers.base import register
from keras_dataio.layers.foreign import rescales
from keras_dataio.layers.functional.dispatch import Branch, Lottery, alike, dispatch
from keras_dataio.layers.functional.tensors import Tensor, per_image
from keras_dataio.layers.normalize import Normalize
from keras_dataio.layers.one_hot import OneHot
from keras_dataio.layers.pipeline import CompositeLayer, Pipeline, as_pipeline
from keras_dataio.layers.sample import IMAGES, Sample, entries

_ALWAYS = (Normalize, OneHot, keras.layers.Normalization)


class _ChoosingLayer(CompositeLayer):
    def __init__(self, layers: list[Pipeline], **kwargs: Any) -> None:
        super().__init__(layers, **kwargs)
        for option in layers:
            for layer in option.leaves():
                # Alone, a `Rescaling` may be meant to darken some images.
                if isinstance(layer, _ALWAYS) or (rescales(layer) and option.moves_pixels):
                    raise ValueError(
                        f"Evaluation needs {type(layer).__name__} too, but makes no random choice. "
                        f"Put it after {type(self).__name__}."
                    )

    def choose(self, sample: Sample, lottery: Lottery) -> Sample:
        """Gives each row the option of its outcome. One beyond them leaves it as it is."""
        picks = lottery.draw(self.uniform(sample, 2))
        options: list[Callable[[Sample], Sample]] = [
            partial(pipeline.transform, training=True) for pipeline in self.layers
        ]
        options += [_unchanged] * (lottery.outcomes - len(options))
        if self.mixes_labels:  # A row's partner may have picked otherwise, so all see all rows.
            results = [option(entries(sample)) for option in options]
            return {**sample, **keras.tree.map_structure(partial(_select, picks), *results)}
        branches = [Branch(option, lottery.spans([at])) for at, option in enumerate(options)]
        return {**sample, **dispatch(picks, branches, entries(sample))}


@register
class RandomChoice(_ChoosingLayer):
    """Applies one of several layers to each image, in training. An image costs only its own.

    Outside training nothing is applied, unless the layers change the images' size: then the first
    one does that.

    Args:
        layers: The options, each a layer or a list of layers. They must give images of one size.
        probabilities: One for each option. They are scaled to add up to 1, and by default equal.
    """

    def __init__(
        self,
        layers: Iterable[Layer | Iterable[Layer]],
        probabilities: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(layers, Iterable) or isinstance(probabilities, float):
            raise ValueError("RandomChoice takes lists. For one layer, use `RandomApply`.")
        super().__init__([as_pipeline(option) for option in layers], **kwargs)
        odds = [1] * len(self.layers) if probabilities is None else probabilities
        self.probabilities = tuple(number("probabilities", each, 0) for each in odds)
        if len(self.probabilities) != len(self.layers) or not any(self.probabilities):
            raise ValueError(
                "RandomChoice needs at least one layer, and a probability for each, not all 0. "
                f"Received: {len(self.layers)} layers, probabilities={probabilities!r}"
            )
        self._lottery = Lottery(self.probabilities)

    def augment(self, sample: Sample) -> Sample:
        return self.choose(sample, self._lottery)

    def infer(self, sample: Sample) -> Sample:
        if not (self.moves_pixels and IMAGES in sample):
            return sample
        result = self.layers[0].transform(sample, False)
        is_resized = tuple(result[IMAGES].shape)[1:] != tuple(sample[IMAGES].shape)[1:]
        return result if is_resized else sample


@register
class RandomApply(_ChoosingLayer):
    """Applies layers to some of the images, in training. Only those cost time.

    Args:
        layers: A layer, or a list to apply together. They must keep the images' size.
        probability: The chance of each image.
    """

    def __init__(
        self, layers: Layer | Iterable[Layer], probability: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__([as_pipeline(layers)], **kwargs)
        self.probability = number("probability", probability, 0, 1)
        self._lottery = Lottery([self.probability, 1 - self.probability])

    def augment(self, sample: Sample) -> Sample:
        result = self.choose(sample, self._lottery)
        if IMAGES in sample:  # At a probability of 1, nothing else would notice another size.
            alike([result[IMAGES], sample[IMAGES]])
        return result


def _unchanged(sample: Sample) -> Sample:
    return sample


def _select(picks: Tensor, *options: Tensor) -> Tensor:
    result, *others = alike(options)
    for pick, other in enumerate(others, 1):
        result = ops.where(per_image(ops.equal(picks, pick), result), other, result)
    return result
