import keras
import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
import scipy.stats
from helpers import compiled
from PIL import ImageEnhance, ImageOps

import keras_dataio as kd

HEIGHT, WIDTH, GREY = 26, 34, 128


def picture(channels):
    """Enough pixels to equalise, and a narrow range to stretch."""
    shape = (HEIGHT, WIDTH, channels)
    return np.random.default_rng(0).triangular(30, 70, 245, shape).astype("uint8")


def warps(image, m, fill):
    """Each geometric operation, with both signs, by SciPy."""

    def sample(matrix, offset=(0, 0)):
        options = {"order": 0, "mode": "grid-constant", "cval": fill}
        planes = [
            scipy.ndimage.affine_transform(plane, np.array(matrix), offset, **options)
            for plane in np.moveaxis(image, -1, 0)
        ]
        return np.stack(planes, -1)

    turn = {"reshape": False, "order": 0, "mode": "grid-constant", "cval": fill}
    operations = {
        "rotate": lambda s: scipy.ndimage.rotate(image, 30 * s, **turn),
        "shear x": lambda s: sample([[1, 0], [0.3 * s, 1]]),
        "shear y": lambda s: sample([[1, 0.3 * s], [0, 1]]),
        "translate x": lambda s: sample(np.eye(2), (0, s * WIDTH * 100 / 224)),
        "translate y": lambda s: sample(np.eye(2), (s * HEIGHT * 100 / 224, 0)),
    }
    return {(name, s > 0): work(s) for name, work in operations.items() for s in (m, -m)}


def recolourings(image, m):
    """By Pillow."""
    original = PIL.Image.fromarray(image.squeeze())
    results = {
        "same": original,
        "auto contrast": ImageOps.autocontrast(original),
        "equalize": ImageOps.equalize(original),
        "invert": ImageOps.invert(original),
        "posterize": ImageOps.posterize(original, int(4 * m)),
        "solarize": ImageOps.solarize(original, int(256 * m)),
        "solarize add": original.point(lambda v: v + int(110 * m) * (v < 128)),
    }
    for name in ("Color", "Contrast", "Brightness", "Sharpness"):
        results[name] = getattr(ImageEnhance, name)(original).enhance(0.1 + 1.8 * m)
    return {(name, None): np.reshape(result, image.shape) for name, result in results.items()}


def identify(result, image, m, known):
    for key, expected in known.items():
        if np.mean(np.abs(result.astype(int) - expected) <= 1) > 0.99:
            return key
    rows, columns = np.nonzero((result != image).any(-1))
    hole = result[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
    assert (hole == GREY).all(), "no operation gives this result"
    for side, full in zip(hole.shape, (HEIGHT, WIDTH), strict=False):
        assert 1 <= side / int(full * m * 40 / 224) <= 2
    return "cutout", None


def augment(layer, inputs):
    return keras.tree.map_structure(keras.ops.convert_to_numpy, layer(inputs, training=True))


@pytest.mark.parametrize(("channels", "magnitude"), [(3, 8.7), (1, 6.3)])
def test_every_image_gets_one_of_the_operations_and_its_mask_follows(channels, magnitude):
    image, m = picture(channels), magnitude / 10
    mask = np.arange(1, HEIGHT * WIDTH + 1, dtype="int32").reshape(HEIGHT, WIDTH, 1)
    known, moved = recolourings(image, m) | warps(image, m, GREY), warps(mask, m, 0)
    sample = {"images": np.stack([image] * 170), "segmentation_masks": np.stack([mask] * 170)}
    result = augment(kd.layers.RandAugment(1, magnitude), sample)
    picks = [identify(each, image, m, known) for each in result["images"]]
    no_effect = {("Color", None)} if channels == 1 else set()
    assert set(picks) == {*known, ("cutout", None)} - no_effect
    for pick, found in zip(picks, result["segmentation_masks"], strict=True):
        assert np.mean(found == moved.get(pick, mask)) > 0.99
    assert (sample["images"] == image).all()


class Augmenting(keras.Model):
    """Predicts the augmented batch, from a compiled step."""

    def __init__(self, layer):
        super().__init__()
        self.layer = layer

    def call(self, x):
        return self.layer(x, training=True)


@pytest.mark.parametrize("batch_size", [1, 5])
def test_the_odds_are_equal_at_every_place_of_a_small_compiled_batch(batch_size):
    image, m = picture(3), 0.87
    known = recolourings(image, m) | warps(image, m, GREY)
    model = compiled(Augmenting(kd.layers.RandAugment(1, 10 * m)))
    results = model.predict(np.stack([image] * 200 * batch_size), batch_size, verbose=0)
    names = [identify(each, image, m, known)[0] for each in results[::batch_size]]
    counts = np.unique(names, return_counts=True)[1]
    assert len(counts) == 17
    assert scipy.stats.chisquare(counts).pvalue > 1e-4


def test_floats_and_a_config_give_the_same_pictures():
    images = np.stack([picture(3)] * 170)
    layer = kd.layers.RandAugment(3, 10, seed=1)
    config = layer.get_config() | {"value_range": (-1, 1), "data_format": "channels_first"}
    floats = (images / 127.5 - 1).astype("float32").transpose(0, 3, 1, 2)
    expected = augment(layer, images) / 127.5 - 1
    found = augment(kd.layers.RandAugment.from_config(config), floats)
    np.testing.assert_allclose(found.transpose(0, 2, 3, 1), expected, atol=1e-5)
    assert np.array_equal(keras.ops.convert_to_numpy(layer(images)), images)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: kd.layers.RandAugment(-1), "num_ops"),
        (lambda: kd.layers.RandAugment(magnitude=11), "magnitude"),
        (lambda: kd.layers.RandAugment(value_range=(1, 0)), "value_range"),
        (lambda: augment(kd.layers.RandAugment(), picture(2)[None]), "1 or 3 channels"),
    ],
)
def test_misuse_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
