import re
from collections import Counter

import keras
import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
from augmenting import assert_odds, assert_uniform, augment, copies, steps, within_a_level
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
        "posterize": ImageOps.posterize(original, int(4 * m)) if m >= 0.25 else 0 * image,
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


@pytest.mark.parametrize(("channels", "magnitude"), [(3, 8.7), (1, 6.3)])
def test_every_image_gets_one_of_the_operations_and_its_mask_follows(channels, magnitude):
    image, m = picture(channels), magnitude / 10
    mask = np.arange(1, HEIGHT * WIDTH + 1, dtype="int32").reshape(HEIGHT, WIDTH, 1)
    known, moved = recolourings(image, m) | warps(image, m, GREY), warps(mask, m, -1)
    sample = {"images": copies(image, 340), "segmentation_masks": copies(mask, 340)}
    result = augment(kd.layers.RandAugment(1, magnitude, mask_fill=-1, seed=0), sample)
    picks = [identify(each, image, m, known) for each in result["images"]]
    no_effect = {("Color", None)} if channels == 1 else set()
    assert set(picks) == {*known, ("cutout", None)} - no_effect
    for pick, found in zip(picks, result["segmentation_masks"], strict=True):
        assert np.mean(found == moved.get(pick, mask)) > 0.99


@pytest.mark.parametrize("level", [0, 2, 5, 10])
def test_recolourings_equal_pillows_at_every_pixel(level):
    """At the ends are Posterize to 0 bits and Solarize from 256, which uint8 cannot hold."""
    flat = np.full((HEIGHT, WIDTH, 3), (0, 77, 255), "uint8")
    noise = np.random.default_rng(1).integers(0, 256, flat.shape, "uint8")
    halfway = np.full_like(flat, (92, 70, 43))  # Its luma is 73.5.
    images = [picture(3), flat, noise, halfway]
    names = ["Identity", "AutoContrast", "Equalize", "Invert", "Posterize", "Solarize"]
    names += ["SolarizeAdd", "Color", "Contrast", "Brightness", "Sharpness"]
    for at, name in enumerate(names):
        layer = kd.layers.AutoAugment([[(name, 1.0, level)]])
        found = keras.ops.convert_to_numpy(layer(np.stack(images), training=True))
        for image, result in zip(images, found, strict=True):
            expected = list(recolourings(image, level / 10).values())[at]
            assert within_a_level(result, expected) == 1, name


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_the_odds_are_equal_at_each_place_of_a_batch(batch_size):
    image, m = picture(3), 0.87
    known = recolourings(image, m) | warps(image, m, GREY)
    results = steps(kd.layers.RandAugment(1, 10 * m, seed=0), copies(image, batch_size), 200)
    for place in {0, batch_size - 1}:
        names = [identify(batch[place], image, m, known)[0] for batch in results]
        counts = np.unique(names, return_counts=True)[1]
        assert len(counts) == 17
        assert_odds(counts)


def test_the_second_operation_is_drawn_apart_from_the_first():
    layer = kd.layers.RandAugment(2, 10, operations=["SolarizeAdd", "Invert", "Identity"], seed=0)
    found = Counter(augment(layer, np.full((900, 1, 1, 1), 10, "uint8")).ravel().tolist())
    expected = {10: 2, 120: 2, 245: 3, 230: 1, 135: 1}
    assert set(found) == set(expected)
    assert_odds([found[value] for value in expected], list(expected.values()))


def test_trivial_augment_draws_a_level_for_each_image():
    layer = kd.layers.TrivialAugment(operations=["Brightness"], seed=0)
    found = augment(layer, np.full((500, 1, 1, 3), 130, "uint8"))[:, 0, 0, 0]
    assert_uniform((found + 0.5) / 130, 0.1, 1.9)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_a_custom_policy_runs_each_step_with_its_probability(batch_size):
    policy = [[("SolarizeAdd", 0.3, 10), ("Invert", 0.6, 0)], [("Posterize", 0.9, 2.5)]]
    images = np.full((batch_size, 2, 2, 3), 10, "uint8")
    results = np.stack(steps(kd.layers.AutoAugment(policy, seed=0), images, 300))
    expected = {10: 0.7 * 0.4 + 0.1, 120: 0.3 * 0.4, 245: 0.7 * 0.6, 135: 0.3 * 0.6, 0: 0.9}
    assert set(results.ravel()) == set(expected)
    for found in (results[:, 0, 0, 0, 0], results[:, :, 0, 0, 0]):
        assert_odds([(found == value).sum() for value in expected], list(expected.values()))


def published(shared):
    """The policy as the table in the project's description has it, and the starred numbers."""
    text = (shared.parent / "prior-systems.md").read_text()
    rows = re.findall(r"\| (\d+)(\*?) \| ((?:\(\w+, [\d.]+, \d+\) ){2})", text)
    rows.sort(key=lambda row: int(row[0]))
    found = [re.findall(r"(\w+), ([\d.]+), (\d+)", row[2]) for row in rows]
    policy = [[(name, float(p), int(level)) for name, p, level in steps] for steps in found]
    return policy, [steps for steps, row in zip(policy, rows, strict=True) if row[1]]


def test_the_named_policies_are_the_published_ones(shared):
    images = copies(picture(3), 200)
    for name, policy, count in zip(("v0", "simple"), published(shared), (25, 13), strict=True):
        assert len(policy) == count
        named, spelled = (kd.layers.AutoAugment(own, seed=0) for own in (name, policy))
        assert np.array_equal(augment(named, images), augment(spelled, images))


def test_a_named_policy_gives_only_what_its_steps_give_in_pillow():
    """A sub-policy's second step must get the first one's result, however few slots it has."""
    image, sub_policies = picture(3), kd.layers.policies.POLICIES["simple"]
    order = ["Identity", "AutoContrast", "Equalize", "Invert", "Posterize", "Solarize"]
    order += ["SolarizeAdd", "Color"]

    def either(image, name, level):
        return [image, list(recolourings(image, level / 10).values())[order.index(name)]]

    known = [
        last
        for (first, _, level), (second, _, other) in sub_policies
        for middle in either(image, first, level)
        for last in either(middle, second, other)
    ]
    results = np.concatenate(steps(kd.layers.AutoAugment("simple", seed=0), copies(image, 7), 20))
    errors = np.abs(results[:, None].astype(int) - np.stack(known)).mean((2, 3, 4))
    assert errors.min(1).max() < 2
    assert len(set(errors.argmin(1))) > 20


@pytest.mark.parametrize("side", [32, 224])
def test_pixel_constants_scale_with_the_image(side):
    black = np.zeros((50, side, side, 1), "uint8")
    shifted = augment(kd.layers.AutoAugment([[("TranslateY", 1.0, 9)]]), black)
    np.testing.assert_allclose((shifted == GREY).mean((1, 2, 3)), 0.9 * 100 / 224, atol=0.5 / side)
    cut = augment(kd.layers.RandAugment(1, 10, operations=["Cutout"], seed=0), black)
    assert (cut == GREY).sum((1, 2, 3)).max() == (2 * (side * 40 // 224)) ** 2


def test_boxes_follow_the_warps():
    images = np.zeros((60, 40, 50, 1), "uint8")
    images[:, 12:28, 15:35] = 255
    boxes = np.tile(np.float32([15, 12, 35, 28]), (60, 1, 1))
    names = ["Rotate", "ShearX", "ShearY", "TranslateX", "TranslateY", "Identity"]
    layer = kd.layers.RandAugment(1, 8, operations=names, bounding_box_format="xyxy", seed=0)
    result = augment(layer, {"images": images, "bounding_boxes": boxes})
    for image, (box,) in zip(result["images"], result["bounding_boxes"], strict=True):
        rows, columns, _ = np.nonzero(image == 255)
        around = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(box, around, atol=1.01)


def test_a_fourth_channel_moves_like_a_mask_and_keeps_its_values():
    rgba = np.random.default_rng(0).integers(0, 256, (40, 12, 12, 4), "uint8")
    sample = {"images": rgba[..., :3], "segmentation_masks": rgba[..., 3:]}
    apart = kd.layers.RandAugment(seed=1)(sample, training=True)
    joined = kd.layers.RandAugment(seed=1)(rgba, training=True)
    expected = keras.ops.concatenate([apart["images"], apart["segmentation_masks"]], 3)
    np.testing.assert_array_equal(*map(keras.ops.convert_to_numpy, (joined, expected)))
