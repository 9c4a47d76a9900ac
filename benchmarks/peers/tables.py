"""A CSV file of 12 float, 4 integer and 3 string columns, and a label."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import tensorflow as tf

import keras_dataio as kd
from benchmarks.peers import pipelines
from benchmarks.peers.arrays import BATCH, adapter_of
from benchmarks.peers.contest import Contest, first_epoch, later_epochs, loop, shuffled

WORDS = [f"category_{i}" for i in range(50)]


def write_csv(folder, rows, rng):
    columns = {f"f{i}": rng.normal(0, 100, rows).round(4) for i in range(12)}
    columns |= {f"i{i}": rng.integers(0, 10_000, rows) for i in range(4)}
    columns |= {f"s{i}": rng.choice(WORDS, rows) for i in range(3)}
    columns["y"] = rng.integers(0, 2, rows)
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns), folder / "table.csv", options)


def csv(folder, rows):
    path, table = str(folder / "table.csv"), pipelines.lookup_table(WORDS)

    def ours():
        return kd.from_csv(path, label="y")

    def parse(lines):
        cells = tf.io.decode_csv(lines, [0.0] * 16 + [""] * 3 + [0])
        categorical = table.lookup(tf.stack(cells[16:19], 1))
        return {"numeric": tf.stack(cells[:16], 1), "categorical": categorical}, cells[19]

    def read():
        return tf.data.TextLineDataset(path, buffer_size=pipelines.READ_BUFFER).skip(1)

    def columns(engine="pyarrow"):
        types = {f"f{i}": "float32" for i in range(12)} | {f"s{i}": "category" for i in range(3)}
        frame = pd.read_csv(path, engine=engine, dtype=types)
        x = {n: (own.cat.codes if n[0] == "s" else own).to_numpy() for n, own in frame.items()}
        return x, x.pop("y")

    def matrices(engine="pyarrow"):
        x, y = columns(engine)
        ids = np.stack([x.pop(f"s{i}") for i in range(3)], 1, dtype="int32")
        return {"numeric": np.stack(list(x.values()), 1, dtype="float32"), "categorical": ids}, y

    def through_keras(adapter):
        return loop(adapter.get_numpy_iterator())

    tunings = pipelines.tunings(read, parse, BATCH)
    yield from pipelines.contests("first epoch", first_epoch, ours, tunings, BATCH, 3)
    frames = {
        f"pandas ({engine}) and Keras": first_epoch(
            lambda e=engine: adapter_of(*matrices(e)), through_keras
        )
        for engine in ("c", "pyarrow")
    }
    yield Contest("first epoch", first_epoch(ours, shuffled(BATCH)), frames, 1)
    for name, make in (("Keras on 19 arrays", columns), ("Keras on 2 matrices", matrices)):
        peer = {name: later_epochs(lambda make=make: adapter_of(*make()), through_keras)}
        yield Contest("later epochs", later_epochs(ours, shuffled(BATCH)), peer, 4)
