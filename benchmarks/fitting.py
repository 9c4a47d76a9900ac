"""Later epochs of a table, and `fit` of a small network, against Keras's own adapter for arrays."""

import argparse
import itertools

import keras
import numpy as np
from keras.src.trainers.data_adapters.array_data_adapter import ArrayDataAdapter

import keras_dataio as kd
from benchmarks.timing import median_seconds

COLUMNS = 40


def network(inputs):
    x = keras.layers.Concatenate()(list(inputs.values())) if isinstance(inputs, dict) else inputs
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.layers.Dense(64, "relu")(x)))
    model.compile("adam", "mse")
    return model


def contests(rows, size, rng):
    """For each, our run and the peers' by name."""
    matrix, y = rng.normal(size=(rows, COLUMNS)).astype("float32"), rng.random(rows, "float32")
    columns = {f"c{n}": np.ascontiguousarray(own) for n, own in enumerate(matrix.T)}
    data, epochs = kd.from_dict({**columns, "y": y}, label="y", pack=True), itertools.count()
    ours, whole = network(data.inputs()), network(keras.Input((COLUMNS,)))
    apart = network({name: keras.Input((1,), name=name) for name in columns})
    upright = {name: own[:, None] for name, own in columns.items()}

    def count(batches):
        return sum(len(batch[1]) for batch in batches)

    def arrays(x):
        adapter = ArrayDataAdapter(x, y, batch_size=size, shuffle=True)
        return lambda: count(adapter.get_numpy_iterator())

    def fit(model, *given):
        def run():
            before = int(model.optimizer.iterations)
            model.fit(*given, batch_size=size, verbose=0)
            return min((int(model.optimizer.iterations) - before) * size, rows)

        return run

    def predict(model, x):
        return lambda: len(model.predict(x, batch_size=size, verbose=0))

    return {
        "`batches`": (
            lambda: count(data.batches(size, True, next(epochs))),
            (arrays(columns), arrays(matrix)),
        ),
        "`fit`": (fit(ours, data), (fit(apart, upright, y), fit(whole, matrix, y))),
        "`predict`": (predict(ours, data), (predict(apart, upright), predict(whole, matrix))),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(f"| On {keras.backend.backend()} | Rows | Batch | Rows/s | A dict | One matrix |")
    print("|---|--:|--:|--:|--:|--:|")
    for rows, size in ((100, 32), (100_000, 256)):
        for name, (ours, peers) in contests(
            rows, size, np.random.default_rng(arguments.seed)
        ).items():
            seconds = median_seconds([ours, *peers], rows, arguments.repeats)
            ratios = " | ".join(f"{seconds[peer] / seconds[ours]:.2f}x" for peer in peers)
            print(
                f"| {name} | {rows:,} | {size} | {rows / seconds[ours]:,.0f} | {ratios} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
