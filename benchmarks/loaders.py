"""Rows a second through `data.rows`, and what it costs to start a worker as a table grows.

python -m benchmarks.loaders [millions of rows ...]
"""

import multiprocessing
import os
import pickle
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

import keras_dataio as kd
from benchmarks.timing import median_seconds

READS, BATCH = 8192, 64


def table(folder, rows, **options):
    rng = np.random.default_rng(0)
    columns = {f"n{i}": rng.random(rows).round(4) for i in range(10)}
    columns |= {"c": rng.choice(["red", "green"], rows), "y": rng.integers(2, size=rows)}
    pyarrow.csv.write_csv(pa.table(columns), path := folder / f"{rows}.csv")
    return kd.from_csv(path, label="y", **options)


def kinds(folder):
    rng, rows = np.random.default_rng(0), 20_000
    labels = rng.integers(10, size=rows)
    images = kd.from_dict(
        {"x": rng.integers(256, size=(rows, 32, 32, 3), dtype="uint8"), "y": labels}, label="y"
    )
    vectors = kd.from_dict({"x": rng.random((rows, 784), "float32"), "y": labels}, label="y")
    kd.write_tfrecords(vectors, folder / "vectors.tfrecord")
    lines = [" ".join(f"w{word}" for word in rng.integers(5000, size=n)) for n in labels * 3 + 1]
    return {
        "table": table(folder, rows),
        "text": kd.from_dict({"t": lines}, label="t", fields={"t": kd.Text()}),
        "vectors": vectors,
        "images": images,
        "records": kd.from_tfrecords(folder / "vectors.tfrecord", label="y"),
    }


def time_reads(name, rows):
    picks = np.random.default_rng(0).integers(len(rows), size=READS).tolist()

    def singly():
        return len([rows[i] for i in picks])

    def together():
        return sum(len(rows.__getitems__(picks[i : i + BATCH])) for i in range(0, READS, BATCH))

    one, many = (READS / own for own in median_seconds([singly, together], READS, 3).values())
    print(f"{name:8} {one:10,.0f} rows/s singly {many:10,.0f} by {BATCH}")


def private_megabytes():
    """Linux only."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("RssAnon")) / 1024


def start(sent):
    """In a new process that has done its imports."""
    before, began = private_megabytes(), time.perf_counter()
    rows = pickle.loads(sent).rows
    rows[0]
    seconds = time.perf_counter() - began
    for picks in np.random.default_rng(0).integers(len(rows), size=(1000, BATCH)):
        rows.__getitems__(picks)
    return seconds, private_megabytes() - before


def time_start(data):
    data[0]
    seconds = []
    for _ in range(2):
        began = time.perf_counter()
        sent = pickle.dumps(data)
        seconds.append(time.perf_counter() - began)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        loading, memory = pool.submit(start, sent).result()
    print(
        f"{data.num_rows:12,} rows: pickle {len(sent) / 1e3:.0f} kB, first {seconds[0]:.2f} s, "
        f"again {seconds[1]:.3f} s; worker {loading:.3f} s, {memory:.0f} MB private"
    )


def main(millions):
    with tempfile.TemporaryDirectory() as name:
        os.environ["KERAS_DATAIO_CACHE"] = str(Path(name) / "cache")
        for kind, data in kinds(Path(name)).items():
            time_reads(kind, data.rows)
        for size in millions:
            time_start(table(Path(name), int(size * 1e6), in_memory=False))


if __name__ == "__main__":
    main(list(map(float, sys.argv[1:])) or [0.1, 1, 10])
