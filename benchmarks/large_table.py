"""Trains on a CSV file of several GB, and prints each step's time and peak anonymous memory.

It needs Linux, and three times the file's size on the disk of the temporary folder.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np

import keras_dataio as kd
from benchmarks.memory import Peak


def write(path, gigabytes, narrow):
    from benchmarks.tables import make_table

    rng = np.random.default_rng(0)
    with path.open("wb") as file:
        while file.tell() < gigabytes * 1e9:
            table = make_table(500_000, rng)
            table = table.with_columns(y=(table["f2"] > 0).cast(int))
            table = table.select("f2", "i0", "i1", "y") if narrow else table
            table.write_csv(file, include_header=not file.tell())


@contextlib.contextmanager
def step(name):
    start = time.perf_counter()
    with Peak() as peak:
        yield
    print(f"| {name} | {time.perf_counter() - start:.0f} s | {peak.mb:,.0f} MB |", flush=True)


def train(path):
    print(f"| On {keras.backend.backend()} | Time | Peak |\n|---|--:|--:|")
    with step("Open"):
        data = kd.from_csv(path, label="y")
    with step("Split and learn"):
        train, val = data.split(0.1)
        inputs = train.inputs()
    with step("Encode, train an epoch, validate"):
        model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(train.preprocessor()(inputs)))
        model.compile("adam", "binary_crossentropy", metrics=["accuracy"])
        history = model.fit(train, validation_data=val, batch_size=4096, verbose=0).history
    with step("Open again"):
        kd.from_csv(path, label="y")
    print(f"\n{data.num_rows:,} rows, validation accuracy {history['val_accuracy'][0]:.3f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, default=5)
    parser.add_argument("--narrow", action="store_true", help="4 columns, so many more rows")
    parser.add_argument("--file", type=Path, help="train on this file, with the label y")
    arguments = parser.parse_args()
    if arguments.file:
        train(arguments.file)
        return
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "large.csv"
        write(path, arguments.gigabytes, arguments.narrow)
        # In a process of its own, so that making the file does not count.
        command = [sys.executable, "-m", __spec__.name, "--file", path]
        subprocess.run(command, env=os.environ | {"KERAS_DATAIO_CACHE": folder}, check=True)


if __name__ == "__main__":
    main()
