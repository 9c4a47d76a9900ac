from collections import Counter

import keras
import numpy as np
import pytest
import scipy.stats
from helpers import JIT

import keras_dataio as kd

RNG = np.random.default_rng(0)
IMAGE = RNG.permutation(60).reshape(4, 5, 3).astype("uint8")


def apply(layer, inputs, training=True):
    return keras.tree.map_structure(keras.ops.convert_to_numpy, layer(inputs, training=training))


def outcomes(batch, candidates):
    known = {candidate.tobytes(): position for position, candidate in enumerate(candidates)}
    counts = Counter(known[image.tobytes()] for image in batch)
    return [counts[position] for position in range(len(candidates))]


@pytest.mark.parametrize(
    ("layer", "candidates"),
    [
        (lambda: kd.layers.RandomFlip(), [IMAGE, IMAGE[:, ::-1]]),
        (lambda: kd.layers.RandomFlip("vertical"), [IMAGE, IMAGE[::-1]]),
        (
            lambda: kd.layers.RandomFlip("horizontal_and_vertical"),
            [IMAGE, IMAGE[::-1], IMAGE[:, ::-1], IMAGE[::-1, ::-1]],
        ),
        (
            lambda: kd.layers.RandomCrop(3, 3),
            [IMAGE[i : i + 3, j : j + 3] for i in range(2) for j in range(3)],
        ),
        (
            lambda: kd.layers.RandomCrop(4, 5, padding=1),
            [
                np.pad(IMAGE, [(1, 1), (1, 1), (0, 0)])[i : i + 4, j : j + 5]
                for i in range(3)
                for j in range(3)
            ],
        ),
    ],
)
def test_each_image_draws_its_own_outcome_and_its_mask_follows(layer, candidates):
    images = np.repeat(IMAGE[None], 2000, 0)
    sample = {
        "images": images,
        "segmentation_masks": images[..., 0].astype("int32"),
        "labels": np.arange(2000),
    }
    result = apply(layer(), sample)
    assert result["images"].dtype == "uint8"
    assert scipy.stats.chisquare(outcomes(result["images"], candidates)).pvalue > 1e-4
    assert np.array_equal(result["segmentation_masks"], result["images"][..., 0])
    assert np.array_equal(result["labels"], np.arange(2000))
    assert sample["images"] is images
    assert (images == IMAGE).all()


def test_outside_training_only_the_centre_crop_acts():
    images = IMAGE[None]
    assert np.array_equal(apply(kd.layers.RandomFlip(), images, False), images)
    assert np.array_equal(apply(kd.layers.MixUp(), images, False), images)
    assert np.array_equal(apply(kd.layers.RandomCrop(2, 3), images, False), images[:, 1:3, 1:4])


@pytest.mark.parametrize(
    "make", [kd.layers.RandomFlip, lambda **more: kd.layers.RandomCrop(2, **more)]
)
def test_seed_config_and_data_format(make):
    images = RNG.random((32, 4, 5, 3), "float32")
    layer = make(seed=3)
    first, second = apply(layer, images), apply(layer, images)
    assert not np.array_equal(first, second)
    clone = type(layer).from_config({**layer.get_config(), "data_format": "channels_first"})
    assert np.array_equal(apply(clone, images.transpose(0, 3, 1, 2)), first.transpose(0, 3, 1, 2))


@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
def test_mix_up_blends_pixels_labels_and_weights_by_one_beta_share(alpha):
    images = RNG.integers(0, 256, (1500, 2, 2, 3), "uint8")
    weights = RNG.random(1500, "float32")
    sample = {"images": images, "labels": np.eye(1500, dtype="float32"), "sample_weights": weights}
    result = apply(kd.layers.MixUp(alpha), sample)
    shares = result["labels"]
    np.testing.assert_allclose(shares.sum(1), 1, 1e-5)
    np.testing.assert_allclose(result["images"], np.tensordot(shares, images, 1), atol=1e-3)
    np.testing.assert_allclose(result["sample_weights"], shares @ weights, atol=1e-5)
    edges = scipy.stats.beta(alpha, alpha).ppf(np.linspace(0, 1, 7))
    assert scipy.stats.chisquare(np.histogram(np.diag(shares), edges)[0]).pvalue > 1e-4


def test_mix_up_leaves_a_batch_of_one_alone():
    result = apply(kd.layers.MixUp(), {"images": IMAGE[None], "labels": np.float32([[0, 1]])})
    assert np.array_equal(result["images"][0], IMAGE)
    assert result["labels"].tolist() == [[0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: apply(kd.layers.MixUp(), IMAGE[None]), "no labels"),
        (
            lambda: apply(kd.layers.MixUp(), {"images": IMAGE[None], "labels": np.int32([1])}),
            "one-hot",
        ),
        (lambda: apply(kd.layers.RandomCrop(5), IMAGE[None]), "Cannot crop 5x5"),
        (lambda: apply(kd.layers.RandomFlip(), IMAGE), "4 axes"),
        (
            lambda: apply(kd.layers.RandomFlip(), {"images": IMAGE[None], "bounding_boxes": IMAGE}),
            "move",
        ),
        (lambda: kd.layers.RandomFlip("sideways"), "mode"),
    ],
)
def test_misuse_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_layers_work_inside_a_stock_model():
    images = RNG.random((10, 4, 5, 3), "float32")
    layers = [
        kd.layers.RandomFlip(),
        kd.layers.RandomCrop(2, 3),
        keras.layers.Conv2D(
            3, 1, kernel_initializer=keras.initializers.Constant(np.eye(3)[None, None])
        ),
    ]
    model = keras.Sequential([keras.Input((4, 5, 3)), *layers])
    model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=JIT)
    centres = images[:, 1:3, 1:4]
    history = model.fit(images, centres, 4, validation_data=(images, centres), verbose=0).history
    assert model.jit_compile == JIT
    assert history["loss"][0] > 0.05
    assert history["val_loss"][0] < 1e-10
