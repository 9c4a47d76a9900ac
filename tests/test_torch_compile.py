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

    torch.compiler.reset()  # Sizes from an earlier test would make these symbolic.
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
        model = kd.AugmentedModel(network, layers, label_smoothing=0.1)
        model.compile(keras.optimizers.SGD(0.0), "mse", jit_compile=jit_compile)
        history = model.fit(data, validation_data=data, epochs=2, verbose=0).history
        return history["loss"] + history["val_loss"]

    expected = losses(False)
    np.testing.assert_allclose(losses(True), expected, 1e-5)
    assert len(set(expected)) == 3


def test_all_augmentation_is_one_graph_that_is_compiled_once():
    """A copy to the host would break it."""
    import torch

    def make():
        keras.utils.set_random_seed(0)
        own = kd.layers
        layers = [own.RandomFlip(), own.RandomCrop(8, padding=1), own.RandomAffine()]
        layers += [own.RandomResizedCrop(8), own.CenterCrop(6), own.RandAugment(1)]
        layers += [own.ColorJitter(hue=0.1), own.RandomApply(own.GaussianBlur(0.3))]
        layers += [own.RandomErasing(), own.RandomChoice([own.MixUp(), own.CutMix()])]
        network = keras.Sequential([keras.Input((6, 6, 3)), keras.layers.Conv2D(3, 1)])
        model = kd.AugmentedModel(network, [*layers, own.Normalize()], label_smoothing=0.1)
        model.compile("sgd", "categorical_crossentropy")
        model.augment(images, masks)
        return model

    images = torch.randint(0, 256, (4, 8, 8, 3), dtype=torch.uint8)
    masks = images[..., 0].int() % 3
    # Not `fullgraph=True`, which would let sizes depend on values.
    step = torch.compile(make().augment)
    with torch._dynamo.error_on_graph_break(True):
        found = step(images, masks)
    with torch._dynamo.config.patch(error_on_recompile=True):
        assert not torch.equal(step(images, masks)[0], found[0])
    torch.testing.assert_close(found, make().augment(images, masks))
