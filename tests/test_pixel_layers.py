import colorsys

import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
from augmenting import assert_odds, assert_uniform, augment, copies, steps, within_a_level
from PIL import ImageEnhance

from keras_dataio import layers

PHOTO = np.random.default_rng(0).integers(0, 256, (20, 24, 3), "uint8")


@pytest.mark.parametrize("factor", [0.4, 1.5])
@pytest.mark.parametrize(
    ("name", "enhancer"),
    [("brightness", "Brightness"), ("contrast", "Contrast"), ("saturation", "Color")],
)
def test_jitter_equals_pillow(name, enhancer, factor):
    expected = getattr(ImageEnhance, enhancer)(PIL.Image.fromarray(PHOTO)).enhance(factor)
    found = augment(layers.ColorJitter(**{name: (factor, factor)}), PHOTO[None])
    assert within_a_level(found[0], expected) == 1


@pytest.mark.parametrize("turn", [-0.5, -0.1, 0.3])
def test_hue_equals_colorsys(turn):
    pixels = np.concatenate([PHOTO.reshape(-1, 3), np.uint8([[0] * 3, [90] * 3, [9, 200, 200]])])
    in_hsv = [colorsys.rgb_to_hsv(*pixel) for pixel in pixels / 255]
    expected = [colorsys.hsv_to_rgb((h + turn) % 1, s, v) for h, s, v in in_hsv]
    found = augment(layers.ColorJitter(hue=(turn, turn)), pixels[None, None])
    np.testing.assert_allclose(found[0, 0], np.array(expected) * 255, atol=0.51)


@pytest.mark.parametrize("shape", [(20, 24, 3), (2, 3, 1)])
def test_blur_equals_scipy(shape):
    image = PHOTO[: shape[0], : shape[1], : shape[2]]
    expected = scipy.ndimage.gaussian_filter(image.astype(float), (1.5, 1.5, 0), radius=5)
    np.testing.assert_allclose(
        augment(layers.GaussianBlur(1.5), image[None])[0], expected, atol=0.51
    )


def test_each_image_has_its_own_sigma():
    dot = np.pad(np.ones((1, 1, 1), "float32"), [(9, 9), (9, 9), (0, 0)])
    blurred = augment(layers.GaussianBlur((0.8, 2), kernel_size=19, seed=0), copies(dot, 300))
    assert_uniform(np.sqrt(blurred.sum((1, 3)) @ np.arange(-9, 10) ** 2), 0.8, 2)


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_erasing_covers_one_rectangle_with_the_stated_odds(batch_size):
    layer = layers.RandomErasing(0.3, area=(0.05, 0.2), ratio=(0.5, 2), fill_value=7, seed=0)
    found = np.concatenate(steps(layer, np.ones((batch_size, 50, 60, 1), "uint8"), 100))[..., 0]
    assert set(found.ravel()) == {1, 7}
    holes = found[(found == 7).any((1, 2))] == 7
    assert_odds([len(holes), len(found) - len(holes)], [0.3, 0.7])
    assert np.array_equal(holes.sum((1, 2)), holes.any(1).sum(1) * holes.any(2).sum(1))
    assert_uniform(holes.mean((1, 2))[:300], 0.05, 0.2)


def test_erasing_with_noise():
    layer = layers.RandomErasing(1, area=0.25, fill_value="noise", value_range=(0, 1), seed=0)
    found = augment(layer, np.full((4, 20, 20, 3), 5, "float32"))
    assert_uniform(found[found != 5], 0, 1)


def test_normalize_acts_in_and_outside_training():
    expected = (PHOTO - [123.675, 116.28, 103.53]) / [58.395, 57.12, 57.375]
    for training in (True, False):
        found = augment(layers.Normalize(), PHOTO[None], training)
        np.testing.assert_allclose(found[0], expected, atol=1e-5)
    found = augment(layers.Normalize(0.5, 0.5), PHOTO[None, :, :, :1])
    np.testing.assert_allclose(found[0], PHOTO[..., :1] / 127.5 - 1, atol=1e-6)


def scaling(factor):
    return layers.ColorJitter(brightness=(factor, factor))


@pytest.mark.parametrize("batch_size", [1, 7, 64])
def test_choice_and_apply_have_their_odds_and_keep_rows_in_place(batch_size):
    options = [scaling(2), [scaling(3), layers.RandomApply(scaling(5), 0.25, seed=0)], scaling(7)]
    layer = layers.RandomChoice(options, [0.3, 0.7, 0], seed=0)
    rows = np.linspace(1, 2, batch_size, dtype="float32")
    results = steps(layer, {"images": rows.reshape(-1, 1, 1, 1), "labels": rows}, 300)
    factors = np.stack([own["images"].ravel() / own["labels"] for own in results]).round(3)
    assert set(factors.ravel()) == {2, 3, 15}
    for found in (factors[:, -1], factors):
        assert_odds([(found == own).sum() for own in (2, 3, 15)], [0.3, 0.7 * 0.75, 0.7 * 0.25])


def test_a_choice_of_crops_crops_outside_training_too():
    layer = layers.RandomChoice([layers.RandomCrop(10), layers.RandomResizedCrop(10)])
    assert augment(layer, copies(PHOTO, 3)).shape == (3, 10, 10, 3)
    assert np.array_equal(augment(layer, PHOTO[None], False)[0], PHOTO[5:15, 7:17])
