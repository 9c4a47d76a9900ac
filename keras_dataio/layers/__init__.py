"""Layers that run inside the compiled step, on every backend."""

from keras_dataio.layers.crop import RandomCrop
from keras_dataio.layers.flip import RandomFlip
from keras_dataio.layers.inputs import InputLayer
from keras_dataio.layers.mix_up import MixUp
from keras_dataio.layers.preprocessor import Preprocessor
from keras_dataio.layers.rand_augment import RandAugment

__all__ = ["InputLayer", "MixUp", "Preprocessor", "RandAugment", "RandomCrop", "RandomFlip"]
