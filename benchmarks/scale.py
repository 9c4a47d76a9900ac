"""The time and memory of ordering very many rows, and what a checkpoint costs a `fit`."""

import argparse
import tempfile
import time
import tracemalloc
from functools import partial

import keras
import numpy as np

import keras_dataio as kd
from benchmarks.timing import median_seconds

BATCH = 4096


def peak_bytes(run):
    """NumPy reports its arrays to `tracemalloc`, which slows it, so this is a run of its own."""
    tracemalloc.start()
    run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def ordering(rows, ranks):
    data = kd.from_range(rows)
    start = time.perf_counter()
    data.get(0)
    print(f"\n{rows:,} rows, opened in {time.perf_counter() - start:.1f} s\n")
    print("| | Rows | Time | Peak memory |\n|---|--:|--:|--:|")

    def epoch(count):
        return sum(map(len, data.batches(BATCH, shuffle=True, shard=(0, count))))

    def last_batch():
        batches = data.batches(BATCH, shuffle=True)
        batches.set_state(state | {"step": len(range(0, rows, BATCH)) - 2})
        return len(next(batches))

    state = data.batches(BATCH, shuffle=True).get_state()
    runs = {
        "A shuffled epoch": partial(epoch, 1),
        f"One rank's share, of {ranks}": partial(epoch, ranks),
        "Resuming at its end": last_batch,
        "`np.random.permutation` alone": lambda: len(np.random.default_rng(0).permutation(rows)),
    }
    for name, run in runs.items():
        count = run()
        (seconds,) = median_seconds([run], count, 3).values()
        print(f"| {name} | {count:,} | {seconds:.3f} s | {peak_bytes(run) / 1e6:.0f} MB |")


def checkpoints():
    rng = np.random.default_rng(0)
    rows = {"x": rng.normal(size=(400_000, 40)).astype("float32"), "y": rng.normal(size=400_000)}
    data = kd.from_dict(rows, label="y", batch_size=64)
    model = keras.Sequential([data.inputs(), keras.layers.Dense(64), keras.layers.Dense(1)])
    model.compile("adam", "mse")

    def fit(saves):
        with tempfile.TemporaryDirectory() as folder:
            model.fit(data, verbose=0, callbacks=[kd.Checkpoint(folder)] if saves else [])

    plain, saving = median_seconds([partial(fit, False), partial(fit, True)], None, 7).values()
    print(
        f"\nAn epoch of a small network takes {plain:.2f} s, and {saving / plain:.2f}x with saves."
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--ranks", type=int, default=64)
    arguments = parser.parse_args()
    ordering(arguments.rows, arguments.ranks)
    checkpoints()


if __name__ == "__main__":
    main()
