"""Layers that run inside the compiled step, on every backend."""

from keras_dataio.layers.auto_augment import AutoAugment, RandAugment, TrivialAugment
from keras_dataio.layers.blur import GaussianBlur
from keras_dataio.layers.choice import RandomApply, RandomChoice
from keras_dataio.layers.color_jitter import ColorJitter
from keras_dataio.layers.crop import CenterCrop, RandomCrop, RandomResizedCrop
from keras_dataio.layers.erasing import RandomErasing
from keras_dataio.layers.flip import RandomFlip
from keras_dataio.layers.inputs import InputLayer
from keras_dataio.layers.mixing import CutMix, MixUp
from keras_dataio.layers.normalize import Normalize
from keras_dataio.layers.one_hot import OneHot
from keras_dataio.layers.pipeline import Pipeline
from keras_dataio.layers.preprocessor import Preprocessor
from keras_dataio.layers.random_affine import RandomAffine
from keras_dataio.layers.token_dropout import TokenDropout

__all__ = [
    "AutoAugment",
    "CenterCrop",
    "ColorJitter",
    "CutMix",
    "GaussianBlur",
    "InputLayer",
    "MixUp",
    "Normalize",
    "OneHot",
    "Pipeline",
    "Preprocessor",
    "RandAugment",
    "RandomAffine",
    "RandomApply",
    "RandomChoice",
    "RandomCrop",
    "RandomErasing",
    "RandomFlip",
    "RandomResizedCrop",
    "TokenDropout",
    "TrivialAugment",
]
