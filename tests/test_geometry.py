import keras
import numpy as np
import PIL.Image
import pytest
import scipy.ndimage
from augmenting import assert_odds, assert_uniform, augment, copies, steps, within_a_level

from keras_dataio import layers

RNG = np.random.default_rng(0)
IMAGE = RNG.permutation(60).reshape(4, 5, 3).astype("uint8")
PHOTO = RNG.integers(0, 256, (30, 40, 3), "uint8")
# Each pixel holds its own column and row.
PLACES = np.stack([*np.meshgrid(np.arange(40), np.arange(30)), np.ones((30, 40))], -1).astype("f4")
PADDED = np.pad(IMAGE, [(1, 1), (1, 1), (0, 0)])


@pytest.mark.parametrize("batch_size", [1, 7, 64])
@pytest.mark.parametrize(
    ("make", "candidates"),
    [
        (lambda: layers.RandomFlip(seed=0), [IMAGE, IMAGE[:, ::-1]]),
        (
            lambda: layers.RandomFlip("horizontal_and_vertical", seed=0),
            [IMAGE, IMAGE[::-1], IMAGE[:, ::-1], IMAGE[::-1, ::-1]],
        ),
        (
            lambda: layers.RandomCrop(4, 5, padding=1, seed=0),
            [PADDED[i : i + 4, j : j + 5] for i in range(3) for j in range(3)],
        ),
    ],
)
def test_each_image_draws_its_own_outcome_and_its_mask_follows(make, candidates, batch_size):
    images = copies(IMAGE, batch_size)
    results = steps(make(), {"images": images, "segmentation_masks": images[..., 0] + 0.0}, 150)
    found = np.concatenate([result["images"] for result in results])
    counts = [(found == candidate).all((1, 2, 3)).sum() for candidate in candidates]
    assert sum(counts) == len(found)
    assert_odds(counts)
    masks = np.concatenate([result["segmentation_masks"] for result in results])
    assert np.array_equal(masks, found[..., 0])


def test_outside_training_crops_take_the_centre():
    def centre(layer, image=IMAGE):
        return augment(layer, image[None], training=False)[0]

    assert np.array_equal(centre(layers.RandomCrop(2, 3)), IMAGE[1:3, 1:4])
    assert np.array_equal(centre(layers.CenterCrop(3, 2)), IMAGE[0:3, 1:3])
    assert np.array_equal(centre(layers.RandomCrop(6, 5, padding=1)), PADDED[:, 1:6])
    expected = PIL.Image.fromarray(PHOTO).resize((45, 45), PIL.Image.BILINEAR, (5, 0, 35, 30))
    assert within_a_level(centre(layers.RandomResizedCrop(45), PHOTO), expected) == 1


def test_resized_crops_are_pillows_and_have_the_stated_areas_and_shapes():
    def make():
        return layers.RandomResizedCrop(60, 80, area=(0.2, 0.5), ratio=(1, 2), seed=0)

    places, pictures = (augment(make(), copies(image, 300)) for image in (PLACES, PHOTO))
    sizes = np.round((places[:, 45, 60] - places[:, 15, 20])[:, :2] * 2)
    corners = np.round(places[:, 15, 20, :2] + 0.5 - sizes * (20.5 / 80, 15.5 / 60))
    assert corners.min() == 0
    assert (corners + sizes).max(0).tolist() == [40, 30]
    assert_uniform(sizes.prod(1) / 1200, 0.2, 0.5)
    assert_uniform(np.log2(sizes[:, 0] / sizes[:, 1]), 0, 1)
    for found, corner, size in zip(pictures[:20], corners, sizes, strict=False):
        box = (*corner.tolist(), *(corner + size).tolist())
        expected = PIL.Image.fromarray(PHOTO).resize((80, 60), PIL.Image.BILINEAR, box)
        assert within_a_level(found, expected) == 1


def test_a_window_that_never_fits_becomes_the_largest_that_does():
    layer = layers.RandomResizedCrop(10, 40, area=(0.9, 1), ratio=4, interpolation="nearest")
    for found in augment(layer, copies(PLACES, 5)):
        top = int(found[0, 0, 1])
        assert np.array_equal(found, PLACES[top : top + 10])


@pytest.mark.parametrize(
    ("fill_mode", "in_scipy"),
    [("constant", "grid-constant"), ("nearest",) * 2, ("reflect",) * 2, ("wrap", "grid-wrap")],
)
def test_affine_equals_scipy(fill_mode, in_scipy):
    amounts = {"degrees": 25, "zoom": 0.8, "shift": 0.1, "shear": 10}
    pairs = {name: (amount, amount) for name, amount in amounts.items()}
    layer = layers.RandomAffine(**pairs, fill_mode=fill_mode, fill_value=9, mask_fill=7)
    result = augment(layer, {"images": PHOTO[None], "segmentation_masks": PHOTO[None, :, :, 0]})

    cos, sin, lean = np.cos(np.radians(25)), np.sin(np.radians(25)), np.tan(np.radians(10))
    forward = np.array([[cos, -sin], [sin, cos]]) @ np.array([[1, 0], [-lean, 1]]) * 0.8  # (y, x)
    matrix, centre = np.linalg.inv(forward), np.array([14.5, 19.5])
    offset = centre - matrix @ (centre + np.array([3, 4]))

    def warp(plane, order, fill):
        options = {"order": order, "mode": in_scipy, "cval": fill}
        return scipy.ndimage.affine_transform(plane.astype(float), matrix, offset, **options)

    assert np.mean(result["segmentation_masks"][0] == warp(PHOTO[..., 0], 0, 7)) > 0.995
    border = np.pad(np.zeros((28, 38)), 1, constant_values=1)
    inside = warp(border, 1, 0) == 0 if fill_mode in ("constant", "wrap") else ...
    assert (
        within_a_level(result["images"][0, :, :, 1][inside], warp(PHOTO[..., 1], 1, 9)[inside]) == 1
    )


def test_a_quarter_turn_is_counter_clockwise():
    square = PHOTO[:, :30]
    assert np.array_equal(augment(layers.RandomAffine((90, 90)), square[None])[0], np.rot90(square))


def test_affine_amounts_are_uniform():
    layer = layers.RandomAffine(30, zoom=0.2, shift=0.1, seed=0)
    places = augment(layer, copies(PLACES, 500))[..., :2]
    across = places[:, 15, 20] - places[:, 15, 19]
    assert_uniform(np.degrees(np.arctan2(across[:, 1], across[:, 0])), -30, 30)
    assert_uniform(1 / np.hypot(*across.T), 0.8, 1.2)
    shifted = augment(layers.RandomAffine(shift=0.1, seed=0), copies(PLACES, 500))[:, 15, 20]
    assert_uniform(shifted[:, 0] - 20, -4, 4)
    assert_uniform(shifted[:, 1] - 15, -3, 3)
    assert abs(np.corrcoef(shifted[:, :2].T)[0, 1]) < 0.2


def test_a_pipeline_gives_what_its_layers_give_in_turn():
    """What one step cuts off stays lost, and each step fills with its own value."""

    def make():
        return [
            layers.RandomFlip("horizontal_and_vertical", seed=0),
            layers.RandomCrop(24, padding=3, fill_value=1, seed=0),
            layers.RandomAffine(
                (90, 90), shift=(0.25, 0.25), interpolation="nearest", fill_value=2
            ),
            layers.CenterCrop(20, 22),
            layers.RandomCrop(20, padding=4, fill_value=3, seed=1),
        ]

    expected = images = copies(PHOTO, 16)
    for layer in make():
        expected = augment(layer, expected)
    assert np.array_equal(augment(layers.Pipeline(make()), images), expected)


def test_what_a_crop_cuts_off_does_not_bleed_back():
    framed = np.pad(np.zeros((1, 4, 4, 1), "uint8"), [(0,), (2,), (2,), (0,)], constant_values=255)
    layer = layers.Pipeline([layers.CenterCrop(4), layers.RandomResizedCrop(16, area=1, ratio=1)])
    assert augment(layer, framed).max() == 0


def test_a_pipeline_samples_once():
    def there_and_back():
        return [layers.RandomAffine((20, 20)), layers.RandomAffine((-20, -20))]

    middle = np.s_[0, 10:20, 12:28]
    once = augment(layers.Pipeline(there_and_back()), PHOTO[None])
    assert np.array_equal(once[middle], PHOTO[None][middle])
    there, back = there_and_back()
    assert within_a_level(augment(back, augment(there, PHOTO[None]))[middle], once[middle]) < 0.2


@pytest.mark.parametrize(
    "box_format", ["xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw", "rel_xyxy", "rel_xywh"]
)
def test_boxes_stay_around_their_pixels(box_format):
    def convert(boxes, source, target, height, width):
        converted = keras.utils.bounding_boxes.convert_format(boxes, source, target, height, width)
        return keras.ops.convert_to_numpy(converted)

    corners = np.float32([[12, 8, 30, 20], [0, 0, 4, 3], [0, 0, 0, 0]])
    images = np.zeros((40, 30, 40, 1), "uint8")
    for number, (left, top, right, bottom) in enumerate(corners.astype(int), 1):
        images[:, top:bottom, left:right] = number
    boxes = convert(copies(corners, 40), "xyxy", box_format, 30, 40)
    labels = copies(np.int32([5, 6, -1]), 40)
    own = [layers.RandomFlip(bounding_box_format=box_format, seed=0)]
    own += [layers.RandomResizedCrop(60, 50, area=(0.4, 1), interpolation="nearest", seed=0)]
    sample = {"images": images, "bounding_boxes": {"boxes": boxes, "labels": labels}}
    result = augment(layers.Pipeline(own), sample)

    moved = convert(result["bounding_boxes"]["boxes"], box_format, "xyxy", 60, 50)
    classes = result["bounding_boxes"]["labels"]
    assert set(classes[:, 1]) == {6, -1}
    for image, found, own_classes in zip(result["images"], moved, classes, strict=True):
        for at in range(3):
            rows, columns, _ = np.nonzero(image == at + 1)
            assert own_classes[at] == (labels[0, at] if len(rows) else -1)
            around = (
                [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else 0
            )
            np.testing.assert_allclose(found[at], around, atol=0.51)


def test_boxes_need_their_format():
    with pytest.raises(ValueError, match="bounding_box_format"):
        augment(layers.RandomFlip(), {"images": PHOTO[None], "bounding_boxes": np.ones((1, 2, 4))})
