"""Layers that run inside the compiled step, on every backend."""

from keras_dataio.layers.crop import RandomCrop
from keras_dataio.layers.flip import RandomFlip
from keras_dataio.layers.mix_up import MixUp

__all__ = ["MixUp", "RandomCrop", "RandomFlip"]
