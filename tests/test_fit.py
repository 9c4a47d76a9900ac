"""Guarantees 1 to 3 through `fit`, `evaluate` and `predict` on a stock model."""

import inspect

import keras
import numpy as np
import pytest
from helpers import BACKEND, compiled, flat, head, ids, numbered, run_python, spied

import keras_dataio as kd


def passes(data, size, epochs):
    return flat(ids(data.batches(size, shuffle=True, epoch=epoch)) for epoch in epochs)


@pytest.mark.parametrize("steps_per_execution", [1, 3])
def test_each_epoch_sees_every_row_once_and_validation_is_in_order(steps_per_execution):
    model, spy = spied(steps_per_execution=steps_per_execution)
    data = numbered(26)
    history = model.fit(
        data,
        batch_size=4,
        epochs=2,
        validation_data=numbered(11),
        validation_batch_size=3,
        verbose=0,
    )
    seen = spy.batches()
    assert [len(batch) for batch in seen] == [4, 4, 4, 4, 4, 4, 2] * 2
    assert sorted(flat(seen[:7])) == sorted(flat(seen[7:])) == list(range(26))
    assert seen[:7] != seen[7:]
    assert seen == passes(data, 4, [0, 1])
    assert spy.batches(False) == [[0, 1, 2], [3, 4, 5], [6, 7, 8], [9, 10]] * 2
    np.testing.assert_allclose(history.history["val_loss"], np.mean(np.arange(11) ** 2), 1e-6)


@pytest.mark.parametrize("steps_per_execution", [1, 4])
def test_predict_and_evaluate_see_every_row_once_in_order(steps_per_execution):
    model, _ = spied(steps_per_execution=steps_per_execution)
    data = numbered(45, batch_size=7, drop_remainder=True)
    assert model.predict(data, verbose=0)[:, 0].tolist() == list(range(45))
    assert model.predict(data, 5, 0, 2)[:, 0].tolist() == list(range(10))
    assert model.evaluate(data, verbose=0) == pytest.approx(np.mean(np.arange(45) ** 2))
    assert model.evaluate(data, steps=1, verbose=0) == pytest.approx(np.mean(np.arange(7) ** 2))
    with pytest.warns(UserWarning, match="only 7 batches"):
        assert len(model.predict(data, steps=9, verbose=0)) == 45


def test_shuffle_false_and_the_adapters_own_batch_size():
    model, spy = spied()
    model.fit(numbered(7, batch_size=3), shuffle=False, epochs=2, verbose=0)
    assert spy.batches() == [[0, 1, 2], [3, 4, 5], [6]] * 2


def test_a_dropped_remainder_is_other_rows_each_epoch_even_unshuffled():
    model, spy = spied()
    model.fit(numbered(5, drop_remainder=True), batch_size=4, shuffle=False, epochs=3, verbose=0)
    assert spy.batches() == [[0, 1, 2, 3], [0, 1, 2, 4], [0, 1, 3, 4]]


@pytest.mark.parametrize(("steps", "steps_per_execution"), [(2, 1), (7, 1), (3, 2)])
def test_steps_per_epoch_runs_on_through_the_passes(steps, steps_per_execution):
    model, spy = spied(steps_per_execution=steps_per_execution)
    data = numbered(18)
    model.fit(
        data,
        batch_size=4,
        epochs=3,
        steps_per_epoch=steps,
        validation_data=data,
        validation_steps=2,
        verbose=0,
    )
    assert spy.batches() == passes(data, 4, range(5))[: 3 * steps]
    assert spy.batches(False) == [[0, 1, 2, 3], [4, 5, 6, 7]] * 3


def test_initial_epoch_resumes_the_same_series():
    model, spy = spied()
    data = numbered(18)
    model.fit(data, batch_size=4, initial_epoch=2, epochs=4, steps_per_epoch=3, verbose=0)
    assert spy.batches() == passes(data, 4, range(3))[6:12]


def test_a_loop_of_fits_does_not_replay_one_order():
    model, spy = spied()
    data = numbered(12)
    for _ in range(3):
        model.fit(data, batch_size=4, verbose=0)
    for _ in range(2):
        model.fit(data, batch_size=4, steps_per_epoch=2, verbose=0)
    assert spy.batches() == passes(data, 4, range(5))[:13]


def test_backup_and_restore_goes_on_with_the_right_epoch(tmp_path):
    def stop(epoch, logs):
        if epoch == 2:
            raise InterruptedError

    data = numbered(12)
    backup = keras.callbacks.BackupAndRestore(str(tmp_path))
    stopper = keras.callbacks.LambdaCallback(on_epoch_begin=stop)
    with pytest.raises(InterruptedError):
        spied()[0].fit(data, batch_size=4, epochs=4, callbacks=[backup, stopper], verbose=0)
    model, spy = spied()
    backup = keras.callbacks.BackupAndRestore(str(tmp_path))
    model.fit(data, batch_size=4, epochs=4, callbacks=[backup], verbose=0)
    assert spy.batches() == passes(data, 4, range(4))


def test_callbacks_may_be_a_callback_list_and_are_left_as_they_were():
    model, spy = spied()
    data = numbered(8)
    callbacks = keras.callbacks.CallbackList(add_history=True, model=model)
    before = list(callbacks.callbacks)
    history = model.fit(data, batch_size=4, epochs=2, callbacks=callbacks)
    assert spy.batches() == passes(data, 4, [0, 1])
    assert callbacks.callbacks == before
    assert len(history.history["loss"]) == 2


def test_the_progress_bar_knows_the_steps(capsys):
    spied()[0].fit(numbered(10), batch_size=4, verbose=2)
    assert "3/3" in capsys.readouterr().out


def test_validation_split_holds_rows_out():
    model, spy = spied()
    history = model.fit(numbered(20), batch_size=5, epochs=2, validation_split=0.25, verbose=0)
    trained, held_out = set(flat(spy.batches())), set(flat(spy.batches(False)))
    assert (len(trained), len(held_out), len(trained | held_out)) == (15, 5, 20)
    assert len(history.history["val_loss"]) == 2


def test_adapters_and_arrays_mix():
    x, y = np.arange(6.0)[:, None], np.zeros(6)
    model, spy = spied()
    model.fit(numbered(8), batch_size=4, validation_data=(x, y), verbose=0)
    model.fit(x, y, batch_size=2, validation_data=numbered(3), verbose=0)
    assert spy.batches(False) == [[0, 1, 2, 3], [4, 5], [0, 1], [2]]


@pytest.mark.parametrize("class_weight", [{0: 2.0, 1: 0.5}, {"no": 2.0, "yes": 0.5}])
def test_class_weight_multiplies_the_weight_column_in_training_only(class_weight):
    x, w = np.arange(10.0), np.linspace(1, 2, 10)
    y = np.array([0, 1] * 5)
    columns = {"x": x[:, None], "y": np.array(["no", "yes"])[y], "w": w}
    data = kd.from_dict(columns, label="y", weight="w")
    history = spied()[0].fit(
        data, batch_size=4, class_weight=class_weight, validation_data=data, verbose=0
    )
    errors = w * (x - y) ** 2
    assert history.history["loss"][0] == pytest.approx(np.mean(errors * np.where(y, 0.5, 2)))
    assert history.history["val_loss"][0] == pytest.approx(errors.mean())


def test_class_weight_keys_that_may_be_ids_or_names():
    columns = {"x": np.zeros((4, 1)), "y": [1, 1, 1, 2]}
    data = kd.from_dict(columns, label="y", fields={"y": kd.Label(classes=[1, 2])})
    model, _ = spied()
    for weights in ({"2": 8}, {2: 8}, {1: 3, 2: 8}, {0: 3, 1: 8}):
        assert model.fit(data, class_weight=weights, verbose=0).history["loss"] == [2]
    with pytest.raises(ValueError, match="may be class ids or class names"):
        model.fit(data, class_weight={1: 8}, verbose=0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": np.zeros(8)}, "label="),
        ({"sample_weight": np.ones(8)}, "weight="),
        ({"shuffle": "batch"}, "True or False"),
        ({"batch_size": 0}, "batch_size"),
        ({"steps_per_epoch": 0}, "steps_per_epoch"),
        ({"validation_steps": 2}, "validation_data"),
        ({"validation_split": 0.5, "validation_data": numbered(4)}, "not both"),
        ({"validation_data": (numbered(4), np.zeros(4))}, "one adapter alone"),
        ({"class_weight": {"cat": 2.0}}, "class ids or names"),
        ({"class_weight": {7: 2.0}}, "labels are"),
        ({"class_weight": [1.0, 2.0]}, "or map class"),
    ],
)
def test_an_argument_that_cannot_work_raises(arguments, message):
    model, spy = spied()
    with pytest.raises(ValueError, match=message):
        model.fit(numbered(8), verbose=0, **arguments)
    assert spy.batches() == []


def test_data_without_a_label_is_refused():
    with pytest.raises(kd.DataError, match="label="):
        spied()[0].fit(kd.from_dict({"x": np.zeros((4, 1))}), verbose=0)


@pytest.mark.parametrize("structure", [dict, list])
def test_x_is_cut_down_to_the_models_inputs(structure):
    data = kd.from_dict({"a": [1.0, 2.0], "b": [10.0, 20.0], "c/d": [100.0, 200.0]})
    c, b = keras.Input((1,), name="c_d"), keras.Input((1,), name="b")
    model = keras.Model({"c_d": c, "b": b} if structure is dict else [c, b], c - b)
    assert model.predict(data, verbose=0)[:, 0].tolist() == [90, 180]
    assert keras.Model(b, b * 2).predict(data, verbose=0)[:, 0].tolist() == [20, 40]
    e = keras.Input((1,), name="e")
    with pytest.raises(kd.DataError, match=r"takes 'e', but .* 'a', 'b', 'c_d'"):
        keras.Model([b, e], b + e).predict(data, verbose=0)


def test_shapes_are_checked_before_the_first_step():
    model, spy = spied()
    wide = kd.from_dict({"x": np.zeros((4, 3)), "y": np.zeros(4)}, label="y")
    with pytest.raises(kd.DataError, match=r"shape \(3,\)"):
        model.fit(wide, verbose=0)
    with pytest.raises(kd.DataError, match=r"shape \(3,\)"):
        model.fit(numbered(4), validation_data=wide, verbose=0)
    assert spy.batches() == []


def test_several_labels_go_to_the_outputs_of_their_names():
    data = kd.from_dict({"x": [1.0, 2.0], "q": [0.0, 0.0], "p": [5.0, 5.0]}, label=["q", "p"])
    x = keras.Input((1,))
    outputs = [keras.layers.Rescaling(2, name="q")(x), keras.layers.Rescaling(1, name="p")(x)]
    model = compiled(keras.Model(x, outputs), ["mse", "mae"])
    assert model.evaluate(data, verbose=0)[0] == pytest.approx(10 + 3.5)


def test_subclassed_and_unbuilt_sequential_models_learn():
    class Net(keras.Model):
        def __init__(self):
            super().__init__()
            self.dense = keras.layers.Dense(2, "softmax")

        def call(self, x):
            return self.dense(x["a"] - x["b"])

    rng = np.random.default_rng(0)
    a, b = rng.normal(size=(2, 200, 1))
    data = kd.from_dict({"a": a, "b": b, "y": (a > b)[:, 0]}, label="y")
    for model in (Net(), keras.Sequential([data.preprocessor(), keras.layers.Dense(2, "softmax")])):
        optimizer = keras.optimizers.SGD(1.0)
        compiled(model, "sparse_categorical_crossentropy", optimizer, metrics=["accuracy"])
        model.fit(data, batch_size=20, epochs=4, verbose=0)
        assert model.evaluate(data, verbose=0)[1] > 0.9


@pytest.mark.parametrize(
    ("units", "loss", "message"),
    [
        (3, "sparse_categorical_crossentropy", "row 2, column 'y': the label is 3"),
        (1, keras.losses.BinaryCrossentropy(), "row 1, column 'y': the label is 2"),
        (4, "categorical_crossentropy", "sparse_categorical_crossentropy"),
    ],
)
def test_labels_that_the_loss_cannot_take_are_refused(units, loss, message):
    data = kd.from_dict({"x": [0.0, 1.0, 2.0], "y": [1, 2, 3]}, label="y")
    with pytest.raises(kd.DataError, match=message):
        head(data, units, "sigmoid", loss).fit(data, verbose=0)


def test_normalization_adapts_on_an_adapter():
    if tuple(map(int, keras.__version__.split(".")[:2])) < (3, 13):
        pytest.skip("`adapt` takes a PyDataset from Keras 3.13 on")
    pytest.importorskip("tensorflow", reason="Keras's `adapt` imports it on every backend")
    layer = keras.layers.Normalization()
    layer.adapt(numbered(96))
    assert keras.ops.convert_to_numpy(layer.mean).item() == pytest.approx(47.5)


def test_the_wrapped_methods_keep_their_signatures_and_docs():
    for name in ("fit", "evaluate", "predict"):
        wrapped, original = getattr(keras.Model, name), getattr(keras.Model.__mro__[1], name)
        assert inspect.signature(wrapped) == inspect.signature(original)
        assert inspect.getdoc(wrapped) == inspect.getdoc(original)


def test_calls_without_an_adapter_are_as_before_the_import():
    code = """
import importlib, keras, numpy as np
def train():
    keras.utils.set_random_seed(0)
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    x, y = np.random.rand(20, 2), np.random.rand(20)
    history = model.fit(x, y, 4, 2, 0, validation_split=0.2, shuffle=False).history
    return history, model.evaluate(x, y, verbose=0), model.predict(x, verbose=0).tolist()
before, original = train(), keras.Model.fit
import keras_dataio
importlib.reload(keras_dataio)
assert keras.Model.fit.__wrapped__ is original
assert train() == before
"""
    result = run_python(code, KERAS_BACKEND=BACKEND)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("verbose", [0, 1])
def test_every_listener_hears_of_every_step(verbose, capsys):
    class Older(keras.callbacks.Callback):
        def on_batch_end(self, batch, logs=None):
            heard.append(("any", batch, "loss" in logs))

    def note(mode):
        return lambda batch, logs: heard.append((mode, batch, "loss" in logs))

    heard, (model, _), data = [], spied(), numbered(9, batch_size=2)
    model.fit(data, verbose=verbose)
    assert ("5/5" in capsys.readouterr().out) == bool(verbose)
    model.fit(data, verbose=verbose, callbacks=[Older()])
    tester = keras.callbacks.LambdaCallback(on_test_batch_end=note("test"))
    model.fit(data, validation_data=data, verbose=verbose, callbacks=[tester])
    assert sorted(heard) == [(mode, step, True) for mode in ("any", "test") for step in range(5)]


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="a graph of TensorFlow")
def test_a_graph_of_the_models_own_pulls_a_new_batch_each_step():
    import tensorflow as tf

    class Pulling(keras.Sequential):
        def make_train_function(self, force=False):
            self.train_function = tf.function(lambda batches: self.train_step(next(batches)))

    _, spy = spied()
    model = Pulling([keras.Input((1,)), spy])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    model.fit(numbered(6), batch_size=2, shuffle=False, verbose=0)
    assert spy.batches() == [[0, 1], [2, 3], [4, 5]]
