"""Models that tell what they were fed."""

import importlib.util
import io
import os
import subprocess
import sys

import keras
import numpy as np
import PIL.Image
import pytest
from keras import ops

import keras_dataio as kd

BACKEND = keras.backend.backend()
JIT = BACKEND != "torch"


def compiled(model, loss="mse", optimizer=None, **options):
    """Forces XLA on TensorFlow and JAX. By default the weights do not move."""
    model.compile(optimizer or keras.optimizers.SGD(0.0), loss, jit_compile=JIT, **options)
    assert model.jit_compile == JIT
    return model


def head(data, units=1, activation=None, loss="mse", **options):
    inputs = data.inputs()
    outputs = keras.layers.Dense(units, activation)(data.preprocessor()(inputs))
    return compiled(keras.Model(inputs, outputs), loss, **options)


class Spy(keras.layers.Layer):
    """Logs, from inside the compiled step, the first number of each row and the step's mode."""

    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.log = self.add_weight(shape=(2000, 3), initializer="zeros", trainable=False)
        self.cursor = self.add_weight(shape=(), initializer="zeros", trainable=False)
        self.scale = self.add_weight(shape=(), initializer="ones")

    def compute_output_shape(self, shape):
        return (shape[0], 1)

    def call(self, x, training=False):
        ids = ops.cast(ops.reshape(x, (ops.shape(x)[0], -1))[:, 0], "float32")
        ones = ops.ones_like(ids)
        entries = ops.stack([ids, ones * self.cursor, ones * float(bool(training))], axis=1)
        places = ops.cast(self.cursor + ops.cumsum(ones) - 1, "int32")[:, None]
        self.log.assign(ops.scatter_update(self.log * 1, places, entries))
        self.cursor.assign(self.cursor + ops.sum(ones))
        return ids[:, None] * self.scale

    def batches(self, training=True):
        log = ops.convert_to_numpy(self.log)[: int(self.cursor.numpy())].astype(int)
        log = log[log[:, 2] == training]
        return [log[log[:, 1] == step, 0].tolist() for step in np.unique(log[:, 1])]


def spied(**options):
    """A stock model that predicts its input, and its spy."""
    spy, x = Spy(), keras.Input((1,))
    return compiled(keras.Model(x, spy(x)), **options), spy


def numbered(rows, **options):
    """Row i has the input i and the label 0."""
    x = np.arange(rows, dtype="float32")[:, None]
    return kd.from_dict({"x": x, "y": np.zeros(rows, "float32")}, label="y", **options)


def ids(batches):
    return [batch[0][:, 0].astype(int).tolist() for batch in batches]


def flat(batches):
    return [row for batch in batches for row in batch]


def whole(data):
    """All rows as one batch."""
    (batch,) = data.batches(data.num_rows)
    return batch


def preprocessed(data, x=None):
    result = data.preprocessor()(whole(data) if x is None else x)
    return keras.tree.map_structure(keras.ops.convert_to_numpy, result)


def run_python(code, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        check=False,
    )


def other_backend():
    """The next installed backend, or this one if it is alone."""
    names = [name for name in ("tensorflow", "jax", "torch") if importlib.util.find_spec(name)]
    return names[(names.index(BACKEND) + 1) % len(names)]


def encode_image(pixels, kind="PNG", **options):
    buffer = io.BytesIO()
    PIL.Image.fromarray(pixels).save(buffer, kind, **options)
    return buffer.getvalue()


needs_tensorflow = pytest.mark.skipif(
    not importlib.util.find_spec("tensorflow"), reason="TensorFlow is not installed"
)

# Put before a script, it hides the modules that its first argument lists.
HIDE = """
import sys
from importlib.machinery import PathFinder

class Without(PathFinder):
    @classmethod
    def find_spec(cls, name, *more):
        return None if name in sys.argv[1].split(",") else PathFinder.find_spec(name, *more)

sys.meta_path[sys.meta_path.index(PathFinder)] = Without
"""
