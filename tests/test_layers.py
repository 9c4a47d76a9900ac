"""What holds for every image layer."""

import json
import zlib

import keras
import numpy as np
import pytest
from augmenting import assert_uniform, augment, steps, within_a_level
from helpers import BACKEND, compiled

from keras_dataio import layers

RNG = np.random.default_rng(0)
IMAGES = RNG.integers(0, 256, (7, 10, 12, 3), "uint8")
# Each takes the options that all image layers share.
RANDOM = {
    "flip": layers.RandomFlip,
    "crop": lambda **shared: layers.RandomCrop(8, 9, padding=0, **shared),
    "resized crop": lambda **shared: layers.RandomResizedCrop(6, 7, **shared),
    "affine": lambda **shared: layers.RandomAffine(fill_mode="reflect", **shared),
    "jitter": lambda **shared: layers.ColorJitter(0.3, 0.3, 0.3, 0.1, **shared),
    "erasing": lambda **shared: layers.RandomErasing(fill_value="noise", **shared),
    "blur": layers.GaussianBlur,
    "rand augment": lambda **shared: layers.RandAugment(1, (2, 9), **shared),
    "trivial augment": layers.TrivialAugment,
    "auto augment": lambda **shared: layers.AutoAugment(
        [[("Rotate", 0.5, 9), ("Color", 0.5, 1)]], **shared
    ),
    "mix up": lambda **shared: layers.MixUp(2, **shared),
    "cut mix": layers.CutMix,
    "apply": lambda seed, **shared: layers.RandomApply(
        layers.GaussianBlur(seed=seed, **shared), seed=seed
    ),
    "choice": lambda seed, **shared: layers.RandomChoice(
        [layers.RandomFlip(seed=seed, **shared), [layers.GaussianBlur(seed=seed, **shared)]],
        [1, 2],
        seed=seed,
    ),
}
ALL = RANDOM | {
    "centre crop": lambda **shared: layers.CenterCrop(5, 6, **shared),
    "normalize": layers.Normalize,
}


def sample(images):
    return {"images": images, "labels": np.eye(7, dtype="float32")[: len(images)]}


def eager(layer, images, training=True):
    return keras.ops.convert_to_numpy(layer(sample(images), training=training)["images"])


@pytest.mark.parametrize("name", ALL)
def test_every_form_of_a_batch_gives_the_same_pictures(name):
    given = sample(IMAGES.copy())
    first, second = (own["images"] for own in steps(ALL[name](seed=1), given, 2))
    assert np.array_equal(given["images"], IMAGES)
    assert first.dtype == ("float32" if name in ("mix up", "normalize") else "uint8")
    assert np.array_equal(first, second) == (name not in RANDOM)

    original = ALL[name](seed=1, value_range=(-1, 1), data_format="channels_first")
    config = json.loads(json.dumps(keras.saving.serialize_keras_object(original)))
    layer = keras.saving.deserialize_keras_object(config)
    floats = (IMAGES / 127.5 - 1).astype("float32").transpose(0, 3, 1, 2)
    found = augment(layer, sample(floats))["images"].transpose(0, 2, 3, 1)
    assert found.dtype == "float32"
    if name == "normalize":
        np.testing.assert_allclose(found, first, atol=1e-5)
    else:
        assert within_a_level((found + 1) * 127.5, first) > 0.999


@pytest.mark.parametrize("name", ALL)
def test_one_grey_image_in_half_precision(name):
    found = augment(ALL[name](seed=0), sample(IMAGES[:1, :, :, :1].astype("float16")))["images"]
    assert (found.shape[0], found.shape[3]) == (1, 1)
    assert np.isfinite(found).all()
    assert found.std() > 0


@pytest.mark.parametrize("name", RANDOM)
def test_nothing_is_random_outside_training(name):
    first, second = (eager(RANDOM[name](seed=seed), IMAGES, training=False) for seed in (0, 1))
    assert np.array_equal(first, second)
    assert "crop" in name or np.array_equal(first, IMAGES)


def test_all_layers_train_in_a_stock_model_and_go_on_after_a_reload(tmp_path):
    own = [make(seed=0) for name, make in ALL.items() if "mix" not in name and "aug" not in name]
    own.insert(0, layers.RandAugment(1))
    head = [keras.layers.Flatten(), keras.layers.Dense(1)]
    model = compiled(keras.Sequential([keras.Input((10, 12, 3)), *own, *head]))
    assert len(model.weights) == 2

    def losses(model):
        history = model.fit(IMAGES, np.zeros(7), 7, epochs=2, shuffle=False, verbose=0).history
        return history["loss"]

    before = losses(model)
    model.save(tmp_path / "model.keras")
    after = losses(model)
    assert len({*before, *after}) == 4
    assert losses(keras.saving.load_model(tmp_path / "model.keras")) == pytest.approx(after)


def test_weights_saved_without_the_layers_load_into_a_model_with_them(tmp_path):
    plain, augmented = (
        keras.Sequential([keras.Input((10, 12, 3)), *first, keras.layers.Dense(1)])
        for first in ([], [layers.RandomFlip()])
    )
    plain.save_weights(tmp_path / "plain.weights.h5")
    augmented.load_weights(tmp_path / "plain.weights.h5")
    np.testing.assert_equal(augmented.get_weights(), plain.get_weights())


def draws(seed, count):
    """[step, image] uniform numbers, read off the brightness."""
    layer = layers.ColorJitter(brightness=(0, 1), seed=seed, value_range=(0, 1))
    return np.stack(steps(layer, np.ones((400, 1, 1, 1), "float32"), count))[:, :, 0, 0, 0]


def test_draws_are_uniform_and_unrelated_across_images_steps_and_seeds():
    first, other = draws(0, 50), draws(1, 50)
    assert_uniform(first.ravel(), 0, 1)
    pairs = [(first[1:], first[:-1]), (first[:, 1:], first[:, :-1])]
    for left, right in [*pairs, (first, other), (first[1:], other[:-1])]:
        assert abs(np.corrcoef(left.ravel(), right.ravel())[0, 1]) < 0.03
        assert_uniform((left - right).ravel() % 1, 0, 1)


def test_the_stream_is_the_stated_hash_on_every_backend():
    """A saved model must go on with the same numbers."""

    def scramble(x):
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B), (16, 1)):
            x = (x % 2**32 ^ x % 2**32 >> shift) * factor
        return x

    seed = zlib.crc32(b"ColorJitter 5") >> 1
    for step, found in enumerate(draws(5, 2)):
        bits = [scramble(scramble(4 * i * 0x61C88647 + seed) + step * 0x2545F491) for i in range(9)]
        assert found[:9].tolist() == [own % 2**24 / 2**24 for own in bits]


def test_layers_given_one_seed_do_not_draw_alike():
    images = np.tile(np.uint8([[[1], [2]], [[3], [4]]]), (400, 1, 1, 1))
    own = [layers.RandomFlip(seed=0), layers.RandomFlip("vertical", seed=0)]
    corners = augment(layers.Pipeline([*own, layers.RandomCrop(1, seed=0)]), images)
    assert set(corners.ravel()) == {1, 2, 3, 4}


def test_a_seed_reaches_the_layers_inside_and_equal_ones_draw_apart():
    def make():
        darker = [layers.ColorJitter(brightness=(factor, factor)) for factor in (0.5, 0.2)]
        chosen = [layers.RandomApply(layer, seed=42) for layer in darker]
        return layers.Pipeline([*chosen, layers.RandomErasing()], seed=1)

    first, second = (augment(make(), np.full((64, 4, 4, 1), 100, "uint8")) for _ in range(2))
    assert np.array_equal(first, second)
    assert set(first.max((1, 2, 3))) == {100, 50, 20, 10}


def test_shapes_are_known_without_sizes_or_rows():
    images = keras.Input((None, None, 3))
    assert layers.RandomCrop(224)(images).shape == (None, 224, 224, 3)
    assert layers.RandAugment()(images, training=True).shape == (None, None, None, 3)
    assert layers.CenterCrop(2, 3).compute_output_shape((5, 9, 9, 1)) == (5, 2, 3, 1)
    for make in ALL.values():
        assert len(eager(make(seed=0), IMAGES[:0])) == 0


@pytest.mark.skipif(BACKEND == "tensorflow", reason="there it works")
def test_a_layer_says_that_it_cannot_run_in_tf_data():
    images = pytest.importorskip("tensorflow").data.Dataset.from_tensors(IMAGES)
    with pytest.raises(ValueError, match="AugmentedModel"):
        images.map(layers.RandomFlip())


@pytest.mark.skipif(BACKEND == "jax", reason="JAX knows every size when it traces")
def test_the_size_of_images_may_be_unknown_at_trace_time():
    own = [layers.RandAugment(1), layers.GaussianBlur(), layers.RandomErasing()]
    own += [layers.RandomAffine(), layers.RandomCrop(9), layers.RandomResizedCrop(6)]
    network = keras.Sequential([keras.Input((None, None, 3)), *own, keras.layers.Conv2D(1, 6)])
    batches = [(IMAGES[:, cut:, cut:], np.zeros((7, 1, 1, 1))) for cut in (0, 1, 0)]
    history = compiled(network).fit((own for own in batches), steps_per_epoch=3, verbose=0).history
    assert np.isfinite(history["loss"][0])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: eager(layers.RandomCrop(11), IMAGES), "Cannot crop 11x11"),
        (lambda: eager(layers.CenterCrop(11), IMAGES, False), "Cannot crop 11x11"),
        (lambda: eager(layers.RandomFlip(), IMAGES[..., 0]), "4 axes"),
        (lambda: eager(layers.RandAugment(), IMAGES[..., :2]), r"\(1, 3, 4\) channels"),
        (lambda: eager(layers.Normalize(), IMAGES[..., :2]), "2 channels"),
        (lambda: layers.RandomFlip()({"image": IMAGES}), "'images'"),
        (
            lambda: layers.RandomFlip()({"images": IMAGES, "segmentation_masks": IMAGES[:, 1:]}),
            "Masks",
        ),
        (lambda: eager(layers.RandomApply(layers.RandomCrop(4)), IMAGES), "one shape"),
        (lambda: eager(layers.RandomApply(layers.RandomCrop(4), 1), IMAGES), "one shape"),
        (lambda: eager(layers.RandomCrop(9, padding=1, fill_value=300), IMAGES), "uint8 with 300"),
        (lambda: eager(layers.RandomAffine(fill_value=0.5), IMAGES), "uint8 with 0.5"),
        (lambda: layers.RandomFlip()({"images": IMAGES, "labels": np.ones(2)}), "one row for each"),
        (lambda: layers.RandomFlip()({"images": IMAGES, "masks": IMAGES}), "segmentation_masks"),
        (lambda: layers.RandomFlip()((IMAGES, IMAGES)), "tuple"),
        (lambda: layers.RandomApply(layers.Normalize()), "Put it after"),
        (lambda: layers.RandomFlip("sideways"), "mode"),
        (lambda: layers.RandomFlip(data_format="NHWC"), "data_format"),
        (lambda: layers.RandomFlip(bounding_box_format="ltrb"), "bounding_box_format"),
        (lambda: layers.RandomCrop(2.5), "height"),
        (lambda: layers.RandAugment(-1), "num_ops"),
        (lambda: layers.RandAugment(magnitude=11), "magnitude"),
        (lambda: layers.RandAugment(value_range=(1, 0)), "value_range"),
        (lambda: layers.RandAugment(operations=["rotate"]), "Rotate"),
        (lambda: layers.AutoAugment("v1"), "policy"),
        (lambda: layers.AutoAugment([("Rotate", 0.5, 9)]), "list of lists"),
        (lambda: layers.AutoAugment([[("Rotate", 9, 0.5)]]), "probability"),
        (lambda: layers.RandomAffine(zoom=(0, 1)), "zoom"),
        (lambda: layers.ColorJitter(hue=0.6), "hue"),
        (lambda: layers.GaussianBlur(kernel_size=4), "odd"),
        (lambda: layers.Normalize((123.7, 116.3, 103.5)), "Divide"),
        (lambda: layers.MixUp(0), "alpha"),
        (lambda: layers.RandomChoice([layers.RandomFlip()], [1, 2]), "probability for each"),
        (lambda: layers.Pipeline([layers.Normalize(), layers.ColorJitter()]), "value_range"),
    ],
)
def test_misuse_raises(call, message):
    with pytest.raises(ValueError, match=message):
        call()
