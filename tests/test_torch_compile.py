"""A model saved on JAX has `jit_compile=True`, so on torch it meets `torch.compile` unasked."""

import keras
import numpy as np
import pytest
from helpers import BACKEND

import keras_dataio as kd

pytestmark = pytest.mark.skipif(BACKEND != "torch", reason="only torch has torch.compile")


@pytest.fixture(autouse=True)
def _trace_without_a_c_compiler():
    import torch

    with torch.compiler.set_stance(force_backend="eager"):
        yield


def test_the_preprocessor_gives_what_it_gives_eagerly():
    columns = {
        "number": [None, *range(299)],
        "few": ["a", "b", "c"] * 100,
        "many": [str(row) + "x" for row in range(300)],
        "text": ["a b", "b c d"] * 150,
        "size": np.arange(300.0),
        "day": np.arange(300).astype("datetime64[D]"),
    }
    fields = {"text": kd.Text(), "number": kd.Numeric("log")}
    crosses = [("few", "size"), ("few", "many")]
    data = kd.from_dict(columns, pack=True, fields=fields, crosses=crosses)
    inputs = data.inputs()
    model = keras.Model(inputs, data.preprocessor()(inputs))
    expected = model.predict(data, 150, verbose=0)
    model.compile(jit_compile=True)
    np.testing.assert_allclose(model.predict(data, 150, verbose=0), expected, 1e-5)


def test_augmented_training_gives_what_it_gives_eagerly():
    images = np.random.default_rng(0).integers(0, 256, (8, 6, 6, 3), "uint8")
    data = kd.from_dict({"image": images, "y": [0, 1, 2, 1] * 2}, label="y")

    def losses(jit_compile):
        keras.utils.set_random_seed(0)
        network = keras.Sequential([keras.layers.Flatten(), keras.layers.Dense(3)])
        network.build((None, 4, 4, 3))
        layers = [kd.layers.RandomFlip(), kd.layers.RandomCrop(4), kd.layers.MixUp()]
        model = kd.AugmentedModel(network, layers)
        model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=jit_compile)
        history = model.fit(data, validation_data=data, epochs=2, verbose=0).history
        return history["loss"], history["val_loss"]

    (_, expected), (trained, found) = losses(False), losses(True)
    np.testing.assert_allclose(found, expected, 1e-5)
    assert trained[0] != trained[1] != found[1]
