"""Eager torch replays a recording of the layers. It must give what the layers themselves give."""

import copy

import keras
import numpy as np
import pytest
from helpers import BACKEND
from test_layers import ALL, IMAGES

import keras_dataio as kd
from keras_dataio import layers

pytestmark = pytest.mark.skipif(BACKEND != "torch", reason="the other backends compile the step")

STEPS = 20  # More than it takes to start a recording.


def written(layer, inputs):
    """An entry that is no tensor keeps a call from being recorded."""
    result = layer({**inputs, "note": None}, training=True)
    return {key: result[key] for key in inputs}


def batch(step, rows=7):
    labels = np.eye(7, dtype="float32")[:rows]
    return {"images": np.roll(IMAGES, step)[:rows], "labels": labels}


def assert_same(found, expected):
    found, expected = keras.tree.map_structure(keras.ops.convert_to_numpy, (found, expected))
    keras.tree.map_structure(np.testing.assert_array_equal, found, expected)


def calls_of_transform(layer, inputs, monkeypatch):
    calls, original = [], type(layer).transform
    with monkeypatch.context() as patch:
        patch.setattr(type(layer), "transform", lambda *own: calls.append(1) or original(*own))
        layer(inputs, training=True)
    return len(calls)


@pytest.mark.parametrize("name", ALL)
def test_every_layer_is_replayed_and_gives_the_same_batches(name, monkeypatch):
    layer, reference = ALL[name](seed=1), ALL[name](seed=1)
    # All are compared at the end, so a later step must not write over an earlier result.
    found = [layer(batch(step), training=True) for step in range(STEPS)]
    assert_same(found, [written(reference, batch(step)) for step in range(STEPS)])
    assert calls_of_transform(layer, batch(0), monkeypatch) == 0


def test_masks_boxes_and_a_short_batch_in_between(monkeypatch):
    def make():
        shared = {"bounding_box_format": "xyxy", "seed": 0}
        return layers.Pipeline([layers.RandomFlip(**shared), layers.RandAugment(1, **shared)])

    def scene(step):
        images = batch(step, 3 if step == STEPS - 2 else 7)["images"]
        boxes = np.tile(np.float32([1, 2, 8, 9]), (len(images), 2, 1))
        return {
            "images": images,
            "segmentation_masks": images[..., 0] % 3,
            "bounding_boxes": {"boxes": boxes, "labels": np.ones((len(images), 2), "int32")},
        }

    layer, reference = make(), make()
    for step in range(STEPS):
        assert_same(layer(scene(step), training=True), written(reference, scene(step)))
    assert calls_of_transform(layer, scene(0), monkeypatch) == 0


def test_a_changed_setting_and_a_new_seed_take_effect_at_once():
    layer, tokens = layers.TokenDropout(0.5, seed=0), {"tokens": np.full((4, 50), 9, "int32")}
    for _ in range(STEPS):
        layer(tokens, training=True)
    twin = copy.deepcopy(layer)
    for own in (layer, twin):
        own.generator.state.assign([5, 0])
    assert_same(layer(tokens, training=True), twin(tokens, training=True))
    layer.rate = 0.0
    assert_same(layer(tokens, training=True), tokens)


@pytest.mark.parametrize("kind", [np.float32, keras.ops.array, keras.Variable])
def test_a_schedule_may_give_any_kind_of_number(kind):
    layer = layers.RandomErasing(seed=0)
    for probability in [1.0] * STEPS + [0.0]:
        layer.probability = kind(probability)
        result = layer(IMAGES, training=True)
    assert_same(result, IMAGES)


def test_a_list_changed_in_place_and_a_new_dtype_take_effect_at_once():
    layer, white = layers.Normalize(0.0, 1.0), np.full((2, 4, 4, 3), 255, "uint8")
    layer.mean = [0.0]
    for _ in range(STEPS):
        layer(white, training=True)
    layer.mean[0] = 1.0
    assert not layer(white, training=True).any()
    layer.mean[0], layer.dtype_policy = 0.0, "mixed_float16"
    assert keras.backend.standardize_dtype(layer(white, training=True).dtype) == "float16"


def test_dicts_keep_their_order_and_a_tuple_stays_one():
    layer, rows = layers.RandomFlip(), np.arange(len(IMAGES))
    for _ in range(STEPS):
        result = layer({"labels": {"b": rows, "a": [rows]}, "images": IMAGES}, training=True)
        assert [*result, *result["labels"]] == ["labels", "images", "b", "a"]
    result = layer({"images": IMAGES, "labels": {"a": (rows,), "b": rows}}, training=True)
    assert [*result, *result["labels"]] == ["images", "labels", "a", "b"]
    assert isinstance(result["labels"]["a"], tuple)


def test_permuted_and_sliced_images_keep_their_layout(monkeypatch):
    pixels = keras.ops.cast(IMAGES, "float32").permute(0, 3, 1, 2)
    for images in (pixels, pixels[:, :, 1::2]):
        layer = layers.Normalize(data_format="channels_first")
        first, *_, last = (layer(images, training=True) for _ in range(STEPS))
        assert_same(last, first)
        assert last.stride() == first.stride()
        assert calls_of_transform(layer, images, monkeypatch) == 0


def test_sizes_that_come_in_runs_are_not_recorded_again_and_again(monkeypatch):
    layer = layers.RandomFlip()
    for rows in (7, 3, 5):
        for _ in range(STEPS):
            layer(batch(0, rows), training=True)
    assert calls_of_transform(layer, batch(0, 7), monkeypatch) == 0
    for _ in range(2 * STEPS):
        layer(batch(0, 5), training=True)
    assert calls_of_transform(layer, batch(0, 5), monkeypatch) == 0


def test_a_preprocessor_in_a_pipeline():
    data = kd.from_dict({"a": np.arange(9.0), "y": np.arange(9) % 2}, label="y")
    pipeline, (values,) = layers.Pipeline([data.preprocessor()]), keras.tree.flatten(data[0][0])
    assert_same(pipeline(values, training=True), pipeline(values))


def test_under_vmap():
    import torch

    layer, images = layers.Normalize(), keras.ops.cast(IMAGES, "float32")
    for step in range(STEPS):
        found = torch.vmap(lambda own: layer(own, training=True))(images[None] + step)
    assert_same(found[0], layer(images + step))


def test_gradients_and_the_users_own_code_go_on():
    import torch

    class Counting(keras.layers.Identity):
        calls = 0

        def call(self, inputs):
            Counting.calls += 1
            return inputs

    flip, pipeline = layers.RandomFlip(), layers.Pipeline([layers.RandomFlip(), Counting()])
    pipeline(IMAGES, training=True)
    images, before = keras.ops.cast(IMAGES, "float32").requires_grad_(), Counting.calls
    for _ in range(STEPS):
        pipeline(IMAGES, training=True)
        flip(images, training=True).sum().backward()
    assert Counting.calls == before + STEPS
    assert torch.all(images.grad == STEPS)


def test_a_fit_ends_with_the_weights_of_one_that_is_not_replayed():
    images = np.random.default_rng(0).integers(0, 256, (4 * STEPS + 1, 6, 6, 3), "uint8")
    data = kd.from_dict({"image": images, "y": np.arange(len(images)) % 3}, label="y")

    def weights(last):
        keras.utils.set_random_seed(0)
        network = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(3, "softmax")])
        network.build((None, 6, 6, 3))
        recipe = [layers.RandomFlip(), layers.MixUp(), layers.Normalize(), *last]
        model = kd.AugmentedModel(network, recipe, label_smoothing=0.1)
        model.compile("sgd", "categorical_crossentropy")
        model.fit(data, batch_size=4, epochs=2, verbose=0)
        return model.get_weights()

    assert_same(weights([]), weights([keras.layers.Identity()]))
