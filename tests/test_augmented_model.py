from importlib.util import find_spec

import keras
import numpy as np
import pytest
from helpers import BACKEND, JIT, compiled, whole
from keras import ops

import keras_dataio as kd

CROSSENTROPY = "categorical_crossentropy"
LABELS = np.arange(24) % 3
# Each image is its own one-hot label, in every pixel.
IMAGES = np.broadcast_to(255 * np.eye(3, dtype="uint8")[LABELS, None, None], (24, 6, 6, 3))


def dataset(labels=LABELS):
    return kd.from_dict({"image": IMAGES, "y": labels}, label="y", batch_size=10)


def oracle(size=6):
    """Predicts the mean colour: exactly right if the labels are mixed as the pixels are."""
    identity = keras.initializers.Constant(np.eye(3) / 255)
    pool, dense = (
        keras.layers.GlobalAveragePooling2D(),
        keras.layers.Dense(3, kernel_initializer=identity),
    )
    return keras.Sequential([keras.Input((size, size, 3)), pool, dense])


def top_share(y, predicted):
    return ops.max(y, axis=-1)


def network():
    layers = [keras.layers.Rescaling(1 / 255), keras.layers.GlobalAveragePooling2D()]
    return keras.Sequential([keras.Input((6, 6, 3)), *layers, keras.layers.Dense(3, "softmax")])


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_labels_are_mixed_as_the_pixels_are_in_training_only(steps_per_execution):
    layers = [kd.layers.RandomFlip(), kd.layers.RandomCrop(4), kd.layers.MixUp(2.0)]
    model = kd.AugmentedModel(oracle(4), layers)
    compiled(model, metrics=[top_share], steps_per_execution=steps_per_execution)
    data = dataset()
    history = model.fit(data, validation_data=data, shuffle=False, epochs=3, verbose=0).history
    assert model.jit_compile == JIT
    assert max(history["loss"] + history["val_loss"]) < 1e-9
    assert max(history["top_share"]) < 0.99
    assert len(set(history["top_share"])) == 3  # The same batches, and new draws.
    assert history["val_top_share"] == [1, 1, 1]
    np.testing.assert_allclose(model.predict(data, verbose=0), np.eye(3)[LABELS], atol=1e-6)


def test_the_step_gets_uint8_pixels_and_integer_labels_and_is_traced_not_run():
    seen = []

    class Watched(kd.AugmentedModel):
        def train_step(self, *arguments):
            seen.append([keras.backend.standardize_dtype(t.dtype) for t in arguments[-1][:2]])
            return super().train_step(*arguments)

    compiled(Watched(oracle(), [kd.layers.MixUp()])).fit(
        dataset(), batch_size=4, epochs=3, verbose=0
    )
    assert seen[0] == ["uint8", "int32"]
    assert len(seen) <= 2 if JIT else len(seen) == 18


def test_smoothing_and_class_weight_apply_in_training_only():
    model = compiled(kd.AugmentedModel(oracle(), label_smoothing=0.3), "mae")
    history = model.fit(
        dataset(), validation_data=dataset(), class_weight={0: 4}, verbose=0
    ).history
    assert history["loss"][0] == pytest.approx((0.2 + 0.1 + 0.1) / 3 * (4 + 1 + 1) / 3, 1e-4)
    assert history["val_loss"][0] < 1e-6


def test_it_learns_saves_and_keeps_its_codebook(tmp_path):
    data = dataset(np.array(["red", "green", "blue"])[LABELS])
    layers = [kd.layers.RandomFlip(), kd.layers.RandomCrop(6, padding=1), kd.layers.MixUp()]
    model = kd.AugmentedModel(network(), layers, num_classes=3, label_smoothing=0.1)
    compiled(model, CROSSENTROPY, keras.optimizers.SGD(2.0), metrics=["accuracy"])
    model.fit(data, epochs=8, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    reds = kd.from_dict({"image": IMAGES[::3], "y": ["red"] * 8})
    assert loaded.evaluate(reds, verbose=0) == pytest.approx(model.evaluate(reds, verbose=0))
    assert loaded.evaluate(reds, verbose=0)[1] == 1
    assert kd.from_dict({"image": IMAGES}, like=model.model).class_names == data.class_names
    assert loaded.fit(data, verbose=0).history["accuracy"][0] > 0.7


def test_a_subclassed_network_with_state_and_keras_layers():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.norm, self.drop = (
                keras.layers.BatchNormalization(momentum=0.0),
                keras.layers.Dropout(0.1),
            )
            self.dense = keras.layers.Dense(3, "softmax")

        def call(self, x, training=False):
            return self.dense(
                self.drop(self.norm(ops.mean(x, (1, 2)), training=training), training=training)
            )

    net = Net()
    model = kd.AugmentedModel(net, [keras.layers.RandomFlip(), keras.layers.Rescaling(1 / 255)])
    compiled(model, CROSSENTROPY, keras.optimizers.SGD(1.0), metrics=["accuracy"])
    model.fit(dataset(), batch_size=24, epochs=10, verbose=0)
    np.testing.assert_allclose(ops.convert_to_numpy(net.norm.moving_mean), 1 / 3, 1e-4)
    assert model.evaluate(dataset(), verbose=0)[1] == 1


def test_a_binary_output_takes_mixed_labels():
    red = keras.layers.Dense(
        1, kernel_initializer=keras.initializers.Constant([[1.0], [0.0], [0.0]])
    )
    model = compiled(kd.AugmentedModel(keras.Sequential([oracle(), red]), [kd.layers.MixUp(2.0)]))
    assert model.fit(dataset(LABELS == 0), verbose=0).history["loss"][0] < 1e-9


def test_a_label_out_of_range_never_becomes_a_row_of_zeros():
    model = compiled(kd.AugmentedModel(network(), num_classes=3), CROSSENTROPY)
    with pytest.raises(kd.DataError, match="row 2, column 'y': the label is 3"):
        model.fit(dataset(LABELS + 1), verbose=0)
    with pytest.raises(kd.DataError, match="the label is -1"):
        model.fit(dataset(), validation_data=dataset(LABELS - 1), verbose=0)
    with pytest.raises(kd.DataError, match="the label 3"):
        model.fit(IMAGES, LABELS + 1, verbose=0)
    with pytest.raises(kd.DataError, match="`validation_data` holds the label -1 in row 0"):
        model.fit(IMAGES, LABELS, validation_data=(IMAGES, ops.array(LABELS - 1)), verbose=0)
    assert np.isnan(model.test_on_batch(*whole(dataset(LABELS + 1))))


def test_what_cannot_work_is_refused():
    sparse = "sparse_categorical_crossentropy"
    with pytest.raises(ValueError, match="sparse loss"):
        compiled(kd.AugmentedModel(network(), [kd.layers.MixUp()]), sparse).fit(
            dataset(), verbose=0
        )
    with pytest.raises(ValueError, match="num_classes=5, but the network has 3"):
        compiled(kd.AugmentedModel(network(), num_classes=5), CROSSENTROPY).fit(
            dataset(), verbose=0
        )
    with pytest.raises(ValueError, match="own `compute_loss`"):
        kd.AugmentedModel(type("Own", (keras.Model,), {"compute_loss": lambda *_: 0})())


def test_what_would_spoil_labels_or_pixels_is_refused():
    with pytest.raises(ValueError, match="would get no labels"):
        kd.AugmentedModel(network(), [keras.layers.TimeDistributed(kd.layers.MixUp())])
    with pytest.raises(ValueError, match="gets no gradients"):
        compiled(kd.AugmentedModel(network(), [keras.layers.Dense(3)])).fit(IMAGES, LABELS)
    with pytest.raises(ValueError, match="value_range"):
        kd.AugmentedModel(network(), [keras.layers.Rescaling(1 / 255), kd.layers.RandAugment()])
    floats = (IMAGES / 255).astype("float32")
    model = compiled(kd.AugmentedModel(network(), [kd.layers.ColorJitter()]), CROSSENTROPY)
    for data in ((floats, LABELS), [kd.from_dict({"image": floats, "y": LABELS}, label="y")]):
        with pytest.raises(kd.DataError, match="between 0 and 1"):
            model.fit(*data, verbose=0)
    model.compile("sgd", CROSSENTROPY, metrics=["sparse_categorical_accuracy"])
    with pytest.raises(ValueError, match="SparseCategoricalAccuracy takes class ids"):
        model.fit(dataset(), verbose=0)


def test_quantities_are_neither_smoothed_nor_made_one_hot():
    quantities = LABELS[:, None].astype("float32")
    model = compiled(kd.AugmentedModel(network()), lambda y, predicted: ops.abs(y - predicted))
    assert np.array_equal(ops.convert_to_numpy(model.augment(IMAGES, quantities)[1]), quantities)
    with pytest.raises(ValueError, match="a regression's"):
        compiled(kd.AugmentedModel(network(), label_smoothing=0.1)).augment(IMAGES, quantities)
    with pytest.raises(ValueError, match="one-hot rows, but a sparse loss"):
        compiled(model, "sparse_categorical_crossentropy").fit(IMAGES, np.eye(3)[LABELS])


def test_a_subclass_gets_the_plain_batch_in_its_loss():
    class Own(kd.AugmentedModel):
        def compute_loss(self, x, y, y_pred, sample_weight=None, training=True):
            return ops.mean(ops.abs(ops.mean(x, (1, 2)) / 255 - y)) + 0 * ops.mean(y_pred)

    model = compiled(Own(network(), [kd.layers.MixUp(2.0)]))
    assert model.fit(dataset(), verbose=0).history["loss"][0] < 1e-6


def test_build_makes_the_weights_of_the_network():
    net = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(1)])
    kd.AugmentedModel(net, [kd.layers.RandomCrop(4)]).build((None, 6, 6, 3))
    assert net.count_params() == 4 * 4 * 3 + 1


def test_calling_it_in_training_mode_applies_the_layers_too():
    model = kd.AugmentedModel(oracle(), [kd.layers.Normalize(0, 0.5)])
    for training in (True, False):
        found = ops.convert_to_numpy(model(IMAGES, training=training))
        np.testing.assert_allclose(found, np.eye(3)[LABELS] * 2 / 255, atol=1e-6)
    with pytest.raises(ValueError, match="no labels"):
        kd.AugmentedModel(oracle(), [kd.layers.MixUp()])(IMAGES, training=True)


def test_metrics_that_count_get_hard_labels():
    layers = [kd.layers.OneHot(3, label_smoothing=0.1), kd.layers.MixUp(2.0, seed=0)]
    metrics = ["accuracy", keras.metrics.Recall(), keras.metrics.F1Score("micro")]
    model = compiled(kd.AugmentedModel(oracle(), layers), CROSSENTROPY, metrics=metrics)
    history = model.fit(dataset(), verbose=0).history
    assert [history[name][0] for name in history if name != "loss"] == pytest.approx([1, 1, 1])


def test_several_yes_or_no_labels_are_smoothed_towards_a_half():
    model = kd.AugmentedModel(network(), label_smoothing=0.2)
    _, y, _ = compiled(model, "binary_crossentropy").augment(IMAGES[:1], np.int32([[1, 1, 0]]))
    np.testing.assert_allclose(ops.convert_to_numpy(y), [[0.9, 0.9, 0.1]], 1e-6)


def test_a_reloaded_model_continues_its_random_stream(tmp_path):
    mixing = kd.layers.RandomChoice([kd.layers.MixUp(2.0), kd.layers.CutMix()])
    model = kd.AugmentedModel(network(), [kd.layers.RandomApply(kd.layers.ColorJitter()), mixing])

    def losses(model):
        return model.fit(IMAGES, LABELS, 12, epochs=2, shuffle=False, verbose=0).history["loss"]

    before = losses(compiled(model, CROSSENTROPY, "adam"))
    model.save(tmp_path / "model.keras")
    after = losses(model)
    assert len({*before, *after}) == 4
    assert losses(keras.saving.load_model(tmp_path / "model.keras")) == pytest.approx(after)


def test_under_mixed_precision_labels_stay_exact():
    keras.config.set_dtype_policy("mixed_bfloat16")
    try:
        layers = [kd.layers.RandomAffine(), kd.layers.MixUp(2.0), kd.layers.Normalize()]
        model = kd.AugmentedModel(network(), layers, label_smoothing=0.1)
        compiled(model, CROSSENTROPY, keras.optimizers.SGD(0.1))
    finally:
        keras.config.set_dtype_policy("float32")
    assert np.isfinite(model.fit(dataset(), verbose=0).history["loss"][0])
    x, y, _ = model.augment(IMAGES, LABELS)
    assert keras.backend.standardize_dtype(x.dtype) == "bfloat16"
    np.testing.assert_allclose(ops.convert_to_numpy(y).sum(1), 1, 1e-6)


@pytest.mark.skipif(BACKEND == "jax" and not find_spec("tensorflow"), reason="it needs TensorFlow")
def test_an_export_takes_raw_images_and_has_no_randomness(tmp_path):
    layers = [
        kd.layers.RandomFlip(),
        kd.layers.RandomCrop(4),
        kd.layers.MixUp(),
        kd.layers.Normalize(),
    ]
    model = compiled(kd.AugmentedModel(oracle(4), layers))
    model.fit(dataset(), verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    images = np.random.default_rng(0).uniform(0, 255, (1, 6, 6, 3)).astype("float32")
    if BACKEND == "torch":
        import torch

        loaded.export(tmp_path / "model.pt2", format="torch")
        found = torch.export.load(tmp_path / "model.pt2").module()(torch.tensor(images)).detach()
    else:
        import tensorflow as tf

        loaded.export(str(tmp_path / "exported"), verbose=False)
        exported = tf.saved_model.load(str(tmp_path / "exported"))
        found = exported.serve(images)
    np.testing.assert_allclose(found, model.predict(images, verbose=0), atol=1e-6)


def test_a_new_wrapper_takes_saved_weights_and_backups(tmp_path):
    first, second = (
        compiled(kd.AugmentedModel(network(), [kd.layers.RandomFlip()]), CROSSENTROPY, "sgd")
        for _ in range(2)
    )
    first.fit(dataset(), callbacks=[keras.callbacks.BackupAndRestore(tmp_path / "b")], verbose=0)
    first.save_weights(tmp_path / "model.weights.h5")
    second.load_weights(tmp_path / "model.weights.h5")
    np.testing.assert_equal(second.get_weights(), first.get_weights())


def test_a_sparse_loss_works_when_no_label_is_soft():
    net = network()
    model = compiled(
        kd.AugmentedModel(net, [kd.layers.RandomFlip()]), "sparse_categorical_crossentropy"
    )
    expected = -np.log(net.predict(IMAGES, verbose=0)[range(24), LABELS]).mean()
    assert model.fit(dataset(), verbose=0).history["loss"][0] == pytest.approx(expected, 1e-5)
