"""A worker's exception reaches the caller, the model survives, and no thread is left."""

import threading

import keras
import numpy as np
import pytest
from helpers import compiled, encode_image, numbered, spied

import keras_dataio as kd


class Unlucky(ArithmeticError):
    pass


def images(broken_row=None):
    column = [encode_image(np.full((4, 4, 3), row % 256, "uint8")) for row in range(1500)]
    if broken_row is not None:
        column[broken_row] = column[broken_row][:45]
    columns = {"image": column, "y": np.zeros(1500)}
    return kd.from_dict(columns, label="y", fields={"image": kd.Image(4)}, batch_size=250)


def network():
    layers = [keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(1)]
    return compiled(keras.Sequential(layers))


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize("row", [0, 1100])
@pytest.mark.parametrize("call", ["fit", "validate", "evaluate", "predict"])
def test_a_broken_image_is_named_and_the_model_survives(call, row):
    model, good, bad = network(), images(), images(row)
    expected = model.predict(good, verbose=0)
    calls = {
        "fit": lambda: model.fit(bad, shuffle=False, verbose=0),
        "validate": lambda: model.fit(good, validation_data=bad, verbose=0),
        "evaluate": lambda: model.evaluate(bad, verbose=0),
        "predict": lambda: model.predict(bad, verbose=0),
    }
    with pytest.raises(
        kd.DataError, match=f"^the dict, row {row}, column 'image': the image is cut"
    ):
        calls[call]()
    np.testing.assert_array_equal(model.predict(good, verbose=0), expected)
    assert np.isfinite(model.fit(good, verbose=0).history["loss"][0])


@pytest.mark.parametrize("steps_per_execution", [1, 2])
def test_any_exception_keeps_its_type_and_message(monkeypatch, steps_per_execution):
    def fail(*_):
        raise Unlucky("thirteen")

    model, data = network(), images()
    compiled(model, steps_per_execution=steps_per_execution)
    monkeypatch.setattr("cv2.imdecode", fail)
    with pytest.raises(Unlucky, match=r"^thirteen$"):
        model.fit(data, verbose=0)
    with pytest.raises(Unlucky, match=r"^thirteen$"):
        list(data.batches())


@pytest.mark.parametrize(
    "hook", ["on_train_batch_begin", "on_train_batch_end", "on_test_batch_begin"]
)
def test_an_interrupt_stops_the_threads_and_fit_works_again(hook):
    running = []

    def interrupt(self, batch, logs=None):
        if batch == 1:
            running.extend(t for t in threading.enumerate() if t.name.startswith("keras_dataio"))
            raise KeyboardInterrupt

    model, data = network(), images()
    callback = type("Interrupt", (keras.callbacks.Callback,), {hook: interrupt})()
    with pytest.raises(KeyboardInterrupt) as caught:  # Holds the frames, as a notebook does.
        model.fit(data, batch_size=10, validation_data=data, callbacks=[callback], verbose=0)
    assert caught.traceback
    assert running
    assert not any(thread.is_alive() for thread in running)
    assert np.isfinite(model.fit(data, verbose=0).history["loss"][0])


def test_stopping_early_leaves_no_thread():
    model, spy = spied()

    class Stop(keras.callbacks.Callback):
        def on_train_batch_end(self, batch, logs=None):
            self.model.stop_training = True

    model.fit(numbered(1_000_000), callbacks=[Stop()], verbose=0)
    assert len(spy.batches()) == 1


def test_an_abandoned_iterator_leaves_no_thread():
    before = threading.active_count()
    batches = images().batches()
    next(batches)
    assert threading.active_count() > before
    del batches
    assert threading.active_count() == before
