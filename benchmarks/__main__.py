"""Prints how many times faster than `tf.data` a first shuffled epoch is, opening included."""

import argparse
import os
import platform
import statistics
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from benchmarks import jobs
from keras_dataio.threads import thread_count


def count_rows(batches):
    return sum(len(batch[1]) for batch in batches)


def drain(dataset):
    """Pulls every batch inside TensorFlow, which spares the data set a Python call for each."""
    return int(dataset.reduce(0, lambda rows, batch: rows + tf.shape(batch[1])[0]))


class Touch(keras.Model):
    """A step that does next to nothing, so that `fit` times the input."""

    def __init__(self):
        super().__init__()
        self.rows = self.add_weight(shape=(), initializer="zeros", dtype="int32", trainable=False)
        self.built = True

    def train_step(self, batch):
        self.rows.assign_add(ops.shape(batch[1])[0])
        return {}


def fitter():
    model = Touch()
    model.compile()

    def fit(data, **options):
        model.rows.assign(0)
        model.fit(data, verbose=0, **options)
        return int(model.rows.numpy())

    return fit


def contests(job):
    """For each interface, our run and the peer's runs. Each returns the rows that it saw."""
    size, our_fit, peer_fit = job.batch_size, fitter(), fitter()
    ours = {
        "batches": lambda: count_rows(job.ours().batches(size, shuffle=True)),
        "to_tf_dataset": lambda: drain(job.ours().to_tf_dataset(size, shuffle=True)),
        "fit": lambda: our_fit(job.ours(), batch_size=size),
    }
    drained = {name: lambda make=make: drain(make()) for name, make in job.peers.items()}
    fitted = {
        name: lambda make=make: peer_fit(make(), shuffle=False) for name, make in job.peers.items()
    }
    return ours, {"batches": drained, "to_tf_dataset": drained, "fit": fitted}


def measure(name, job, repeats):
    ours, peers = contests(job)
    seconds = {run: [] for run in ours.values()}
    seconds |= {run: [] for runs in peers.values() for run in runs.values()}
    for _ in range(1 + repeats):  # Taking turns spreads the machine's noise over all.
        for run, times in seconds.items():
            start = time.perf_counter()
            rows = run()
            times.append(time.perf_counter() - start)
            if rows != job.rows:
                raise AssertionError(f"A {name} run saw {rows} of {job.rows} rows.")
    # The first round pays for imports and compilation, on both sides.
    rate = {run: job.rows / statistics.median(times[1:]) for run, times in seconds.items()}
    for interface, run in ours.items():
        tuning, peer = max(peers[interface].items(), key=lambda item: rate[item[1]])
        print(
            f"| {name} | {job.rows:,} | `{interface}` | {rate[run]:,.0f} | {rate[peer]:,.0f} "
            f"| {rate[run] / rate[peer]:.2f}x | {tuning} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(jobs.JOBS), default=list(jobs.JOBS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--corpus", nargs=2, type=Path, help="also time two aligned files of yours")
    arguments = parser.parse_args()
    libraries = ("keras", "tensorflow", "numpy", "pyarrow", "numba")
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    print(f"{thread_count()} cores, Python {platform.python_version()}, {versions}\n")
    print("| Job | Rows | Through | Ours, rows/s | tf.data, rows/s | Ratio | Its best tuning |")
    print("|---|--:|---|--:|--:|--:|---|")
    for name in arguments.only:
        make, *sizes = jobs.JOBS[name]
        for rows in sizes:
            with tempfile.TemporaryDirectory() as folder:
                job = make(Path(folder), rows, np.random.default_rng(arguments.seed))
                measure(name, job, arguments.repeats)
    if arguments.corpus:
        measure("corpus", jobs.corpus(*arguments.corpus), arguments.repeats)


if __name__ == "__main__":
    main()
