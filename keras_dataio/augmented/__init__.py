"""`AugmentedModel`: augmentation and one-hot labels inside the compiled step."""

from keras_dataio.augmented.model import AugmentedModel

__all__ = ["AugmentedModel"]
