"""The pictures, and each job in our layers, in Keras's and in torchvision."""

import keras
import numpy as np
from PIL import Image

import keras_dataio as kd


def pictures(count, side, rng):
    """Patches of colour with grain, so that histograms are like those of photographs."""
    patches = (Image.fromarray(rng.integers(0, 256, (6, 6, 3), "uint8")) for _ in range(count))
    smooth = np.stack([own.resize((side, side), Image.BICUBIC) for own in patches])
    return (smooth + rng.normal(0, 8, smooth.shape)).clip(0, 255).astype("uint8")


def rand_augment():
    """Ours, Keras's, and the same in torchvision."""
    theirs = keras.layers.RandAugment(num_ops=2, factor=0.9)
    return kd.layers.RandAugment(2, 9), theirs, lambda v2: v2.RandAugment(2, 27)


def geometry():
    ours = [kd.layers.RandomFlip(), kd.layers.RandomAffine(18, zoom=0.1, shift=0.1)]
    theirs = [
        keras.layers.RandomFlip("horizontal"),
        keras.layers.RandomRotation(0.05, fill_mode="constant"),
        keras.layers.RandomZoom(0.1, fill_mode="constant"),
        keras.layers.RandomTranslation(0.1, 0.1, fill_mode="constant"),
    ]

    def in_torchvision(v2):
        affine = v2.RandomAffine(18, (0.1, 0.1), (0.9, 1.1), None, v2.InterpolationMode.BILINEAR)
        return v2.Compose([v2.RandomHorizontalFlip(), affine])

    return kd.layers.Pipeline(ours), keras.layers.Pipeline(theirs), in_torchvision
