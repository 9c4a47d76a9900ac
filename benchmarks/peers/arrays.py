"""A table in memory, against Keras's own adapter for arrays. It runs on every backend."""

import keras
import numpy as np
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter

import keras_dataio as kd
from benchmarks.peers.contest import Contest, later_epochs

COLUMNS = 40
BATCH = 256


def adapter_of(x, y):
    """What `fit(x, y)` makes once, for all epochs."""
    return ArrayDataAdapter(x, y, batch_size=BATCH, shuffle=True)


def write_network(folder, rows, rng):
    np.save(folder / "matrix.npy", rng.normal(size=(rows, COLUMNS + 1)).astype("float32"))


def small_network(inputs):
    x = keras.layers.Concatenate()(list(inputs.values())) if isinstance(inputs, dict) else inputs
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Dense(64, "relu")(x)))
    model.compile("adam", "mse")
    return model


def network(folder, rows):
    table = np.load(folder / "matrix.npy")
    matrix, y = table[:, 1:].copy(), table[:, 0].copy()
    columns = {f"c{n}": own[:, None].copy() for n, own in enumerate(matrix.T)}

    def ours():
        flat = {name: own[:, 0] for name, own in columns.items()}
        data = kd.from_dict({**flat, "y": y}, label="y", pack=True)
        return small_network(data.inputs()), (data,)

    def apart():
        return small_network({name: keras.Input((1,), name=name) for name in columns}), (columns, y)

    def whole():
        return small_network(keras.Input((COLUMNS,))), (matrix, y)

    def fit(model, given):
        before = int(model.optimizer.iterations)
        model.fit(*given, batch_size=BATCH, verbose=0)
        return min((int(model.optimizer.iterations) - before) * BATCH, rows)

    def evaluate(model, given):
        return rows * int(np.isfinite(model.evaluate(*given, batch_size=BATCH, verbose=0)))

    def predict(model, given):
        return len(model.predict(given[0], batch_size=BATCH, verbose=0))

    def side(call, make):
        return later_epochs(make, lambda made: call(*made))

    targets = {"tensorflow": (2, 0.95), "jax": (5, 0.95), "torch": (None, 0.95)}
    for call in (fit, evaluate, predict):
        own = targets[keras.backend.backend()] if call is fit else (None, None)
        peers = {"a dict of arrays": apart, "one matrix": whole}
        for (name, peer), target in zip(peers.items(), own, strict=True):
            yield Contest(f"`{call.__name__}`", side(call, ours), {name: side(call, peer)}, target)
