"""Several inputs and outputs, masks, boxes, tables and text.

Each network is right by construction, so its loss is 0 only if the labels follow the inputs.
"""

import keras
import numpy as np
import pytest
from helpers import compiled
from keras import ops

import keras_dataio as kd
from keras_dataio import layers

RNG = np.random.default_rng(0)
LABELS = np.arange(12) % 3
MASKS = RNG.integers(0, 3, (12, 8, 8))
# A class is a channel.
PAINTED = (255 * np.eye(3)[MASKS]).astype("uint8")
PLAIN = np.broadcast_to(255 * np.eye(3, dtype="uint8")[LABELS, None, None], (12, 8, 8, 3))


class Scale(keras.layers.Layer):
    def __init__(self, factor, **kwargs):
        super().__init__(**kwargs)
        self.factor = self.add_weight(shape=(), initializer=keras.initializers.Constant(factor))

    def call(self, x):
        return x * self.factor


def fitted(model, *data, **options):
    return model.fit(*data, batch_size=6, verbose=0, **options).history


def numpy(batch):
    return keras.tree.map_structure(lambda x: x if x is None else ops.convert_to_numpy(x), batch)


def two_by_two(as_dict):
    image, price = keras.Input((8, 8, 3), name="image"), keras.Input((1,), name="price")
    kind = Scale(1 / 255, name="kind")(keras.layers.GlobalAveragePooling2D()(image))
    cost = Scale(2, name="cost")(price)
    if as_dict:
        return keras.Model({"image": image, "price": price}, {"kind": kind, "cost": cost})
    return keras.Model([image, price], [kind, cost])


@pytest.mark.parametrize("as_dict", [False, True])
@pytest.mark.parametrize("source", ["adapter", "arrays"])
def test_all_inputs_and_labels_mix_by_one_share(as_dict, source):
    price = RNG.random((12, 1), "float32")
    x, y = {"image": PLAIN, "price": price}, {"kind": LABELS, "cost": 2 * price}
    data = (x, y) if as_dict else (list(x.values()), list(y.values()))
    if source == "adapter":
        data = [kd.from_dict(x | y, label=["kind", "cost"])]
    mixing = layers.RandomChoice([layers.MixUp(2), layers.CutMix()])
    model = kd.AugmentedModel(two_by_two(as_dict), [layers.RandomFlip(), mixing], num_classes=3)
    history = fitted(compiled(model, {"kind": "mae", "cost": "mae"}), *data)
    assert max(history["kind_loss"] + history["cost_loss"]) < 1e-6
    assert max(model.evaluate(*data, verbose=0)) < 1e-6


def test_only_classes_are_smoothed_and_each_output_is_checked():
    model = kd.AugmentedModel(two_by_two(False), label_smoothing=0.3)
    compiled(model, ["categorical_crossentropy", "mse"])
    x = [PLAIN, np.ones((12, 1), "float32")]
    _, (kind, cost), _ = numpy(model.augment(x, [LABELS, LABELS * 10]))
    np.testing.assert_allclose(kind, np.eye(3)[LABELS] * 0.7 + 0.1, 1e-6)
    assert np.array_equal(cost, LABELS * 10)
    with pytest.raises(kd.DataError, match="the label 10"):
        fitted(model, x, {"kind": LABELS * 10, "cost": LABELS})


def test_a_subclassed_network_with_several_inputs_and_outputs():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(3, kernel_initializer="identity")

        def call(self, x):
            return {"kind": self.dense(ops.mean(x["image"], (1, 2)) / 255), "cost": x["price"]}

    price = RNG.random((12, 1), "float32")
    x = {"image": PLAIN, "price": price}
    model = compiled(kd.AugmentedModel(Net(), [layers.CutMix()]), {"kind": "mae", "cost": "mae"})
    with pytest.raises(kd.DataError, match="the label 3"):
        fitted(model, x, {"kind": LABELS + 1, "cost": price})
    assert fitted(model, x, {"kind": LABELS, "cost": price})["loss"][0] < 1e-6


def test_two_inputs_of_images_take_their_layers_by_name():
    left, right = (keras.Input((8, 8, 3), name=name) for name in ("left", "right"))
    network = keras.Model([left, right], keras.layers.GlobalAveragePooling2D()(left - right))
    with pytest.raises(ValueError, match="dict by input name"):
        kd.AugmentedModel(network, [layers.RandomFlip()]).augment([PAINTED, PAINTED])
    darker = layers.ColorJitter(brightness=(0.2, 0.2))
    model = kd.AugmentedModel(network, {"right": [darker], "left": [layers.Normalize(0, 1)]})
    model = kd.AugmentedModel.from_config(model.get_config())
    (first, second), _, _ = numpy(model.augment([PAINTED, PAINTED]))
    np.testing.assert_allclose([first * 255, second * 5], [PAINTED, PAINTED], 1e-6)


def segmenter(side, factor=1 / 255):
    return keras.Sequential([keras.Input((side, side, 3)), Scale(factor)])


@pytest.mark.parametrize(
    ("mixing", "loss"),
    [(layers.MixUp, "mae"), (layers.CutMix, keras.losses.SparseCategoricalCrossentropy(True))],
)
def test_masks_move_with_their_images_in_training_and_evaluation(mixing, loss):
    own = [layers.RandomFlip(), layers.RandomCrop(6), mixing()]
    own.insert(1, layers.RandomAffine(40, interpolation="nearest", fill_mode="reflect"))
    data = kd.from_dict({"image": PAINTED, "mask": MASKS}, label="mask")
    history = fitted(
        compiled(kd.AugmentedModel(segmenter(6, 1 / 255 if loss == "mae" else 1), own), loss),
        data,
        validation_data=data,
    )
    assert max(history["loss"] + history["val_loss"]) < 1e-5


def test_weights_for_each_pixel_move_too_and_are_zero_in_the_fill():
    model = kd.AugmentedModel(segmenter(8), [layers.RandomCrop(8, padding=3, mask_fill=2, seed=0)])
    x, y, weights = numpy(model.augment(PAINTED, MASKS, (MASKS + 1).astype("float32")))
    assert np.array_equal(weights, x @ [1, 2, 3] / 255)
    assert np.array_equal(y.argmax(-1), np.where(weights, x.argmax(-1), 2))
    assert (weights == 0).any()


def test_blended_masks_are_filled_with_class_0():
    own = [layers.RandomCrop(8, padding=3), layers.MixUp(2), layers.RandomCrop(8, padding=1)]
    x, y, _ = numpy(kd.AugmentedModel(segmenter(8), own).augment(PAINTED, MASKS))
    np.testing.assert_allclose(y[..., 1:], x[..., 1:] / 255, atol=1e-6)
    np.testing.assert_allclose(y.sum(-1), 1, 1e-6)


@pytest.mark.parametrize(
    ("own", "loss", "message"),
    [
        (lambda: [layers.RandomAffine(mask_fill=2), layers.MixUp()], "mae", "mask_fill=0"),
        (lambda: [layers.RandomAffine(mask_fill=255)], "dice", "ignore_class=255"),
        (
            lambda: [layers.RandAugment(mask_fill=3)],
            "sparse_categorical_crossentropy",
            "ignore_class=3",
        ),
    ],
)
def test_a_fill_that_the_loss_cannot_take_is_refused(own, loss, message):
    with pytest.raises(ValueError, match=message):
        compiled(kd.AugmentedModel(segmenter(8), own()), loss).augment(PAINTED, MASKS)


def test_a_step_of_ones_own_cannot_leave_the_masks_behind():
    model = compiled(kd.AugmentedModel(segmenter(6), [layers.RandomCrop(6)]))
    with pytest.raises(ValueError, match="augment"):
        model(PAINTED, training=True)
    x, y, _ = model.augment(PAINTED, MASKS)
    assert numpy(model.compute_loss(x, y, model.model(x, training=True))) < 1e-10


def test_a_lost_box_needs_a_loss_that_ignores_it():
    image = keras.Input((8, 8, 3))
    outputs = {"boxes": image[:, 0, :2, :1] * ops.ones(4), "labels": image[:, 0, :2]}
    layer = layers.RandomAffine(shift=(0.5, 0.5), bounding_box_format="xyxy")
    model = kd.AugmentedModel(keras.Model(image, outputs), [layer])
    y = {"boxes": np.float32([[[0, 0, 2, 2], [6, 6, 8, 8]]]), "labels": np.int32([[1, 2]])}
    with pytest.raises(ValueError, match="ignore_class=-1"):
        compiled(model, {"boxes": "mse", "labels": "categorical_crossentropy"}).augment(
            PLAIN[:1], y
        )
    ignoring = keras.losses.SparseCategoricalCrossentropy(ignore_class=-1)
    _, moved, _ = numpy(compiled(model, {"boxes": "mse", "labels": ignoring}).augment(PLAIN[:1], y))
    assert moved["labels"].tolist() == [[1, -1]]
    assert moved["boxes"].tolist() == [[[4, 4, 6, 6], [0, 0, 0, 0]]]


def test_an_output_without_a_loss_needs_no_label():
    model = compiled(kd.AugmentedModel(two_by_two(False)), ["mae", None])
    assert fitted(model, [PLAIN, np.ones((12, 1), "float32")], LABELS)["loss"][0] < 1e-6


def test_labels_that_could_not_follow_are_refused():
    small = keras.Sequential([segmenter(8), keras.layers.MaxPooling2D()])
    with pytest.raises(ValueError, match="would not move with their images"):
        kd.AugmentedModel(small, [layers.RandomFlip()]).augment(PAINTED, MASKS[:, ::2, ::2])
    unknown = keras.layers.Lambda(lambda images: ops.flip(images, 1))
    with pytest.raises(ValueError, match="may move pixels"):
        kd.AugmentedModel(segmenter(8), [unknown]).augment(PAINTED, MASKS)


@pytest.mark.parametrize("is_named", [False, True])
def test_boxes_move_with_their_images(is_named):
    images = np.zeros((12, 8, 8, 1), "uint8")
    images[:, 2:5, 3:7] = 1
    boxes = np.tile(np.float32([3, 2, 7, 5]), (12, 1))
    image = keras.Input((6, 8, 1))
    columns, rows = ops.max(image, (1, 3)), ops.max(image, (2, 3))
    starts = [ops.cast(ops.argmax(own, 1), "float32") for own in (columns, rows)]
    found = ops.stack([*starts, starts[0] + ops.sum(columns, 1), starts[1] + ops.sum(rows, 1)], 1)
    network = keras.Model(image, {"boxes": Scale(1)(found)} if is_named else Scale(1)(found))
    own = [layers.RandomFlip("horizontal_and_vertical", bounding_box_format="xyxy")]
    model = compiled(kd.AugmentedModel(network, [*own, layers.RandomCrop(6, 8)]))
    data = (images, {"boxes": boxes} if is_named else boxes)
    history = fitted(model, *data, validation_data=data)
    assert history["loss"] == history["val_loss"] == [0]


def test_mix_up_blends_a_tables_numbers_and_keeps_its_ids_whole():
    table = {"size": np.arange(12.0), "colour": list("abcdefghijkl"), "y": np.arange(12)}
    data = kd.from_dict(table, label="y", pack=True, fields={"colour": kd.Categorical()})
    inputs = data.inputs()
    network = keras.Model(inputs, keras.layers.Dense(12, "softmax")(data.preprocessor()(inputs)))
    model = compiled(kd.AugmentedModel(network, [layers.MixUp(2)]), "categorical_crossentropy")
    assert np.isfinite(fitted(model, data)["loss"][0])
    x, y, _ = numpy(model.augment(*data[0]))
    np.testing.assert_allclose(x["numeric"][:, 0], y @ np.arange(12), atol=1e-5)
    assert np.array_equal(x["categorical"][:, 0], data[0][0]["categorical"][y.argmax(1), 0])
    assert y.max(1).mean() < 0.9


def test_token_dropout_changes_the_text_and_not_the_targets(write):
    files = {name: write(name, "a b c\nb c\n" * 6) for name in ("src", "tgt")}
    data = kd.from_aligned_text(files, label="tgt")
    inputs = data.inputs()
    words = keras.layers.Embedding(7, 7, mask_zero=True)
    context = keras.layers.GlobalAveragePooling1D(keepdims=True)(words(inputs["src"]))
    network = keras.Model(inputs, keras.layers.Dense(7, "softmax")(words(inputs["tgt"]) + context))
    expected = compiled(network, "sparse_categorical_crossentropy").evaluate(data, verbose=0)

    model = kd.AugmentedModel(network, [layers.TokenDropout(1)], label_smoothing=0.1)
    history = fitted(compiled(model, "categorical_crossentropy"), data, validation_data=data)
    assert history["val_loss"][0] == pytest.approx(expected, 1e-5)
    given_x, given_y, _ = data[0]
    x, y, _ = numpy(model.augment(*data[0]))
    for name in ("src", "tgt"):
        assert np.array_equal(x[name], np.minimum(given_x[name], 3))
    assert np.array_equal(y.argmax(-1), given_y)
