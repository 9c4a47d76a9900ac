"""Awkward shapes of data through each interface, at two sizes, to show what grows too fast."""

import argparse
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import keras_dataio as kd


def table(rows, columns, rng):
    values = {f"c{n}": rng.normal(size=rows).round(3) for n in range(columns)}
    return pa.table({**values, "y": rng.random(rows).round(3)})


def csv(folder, rows):
    pyarrow.csv.write_csv(rows, folder / "table.csv")
    return folder / "table.csv"


def rows(folder, size, rng):
    path = csv(folder, table(size, 10, rng))
    return lambda: kd.from_csv(path, label="y", batch_size=4096)


def single_rows(folder, size, rng):
    path = csv(folder, table(size, 10, rng))
    return lambda: kd.from_csv(path, label="y", batch_size=1)


def columns(folder, size, rng):
    path = csv(folder, table(2000, size, rng))
    return lambda: kd.from_csv(path, label="y", batch_size=256)


def categories(folder, size, rng):
    names = pa.array(rng.permutation(2 * size) % size).cast(pa.string())
    path = folder / "table.parquet"
    pyarrow.parquet.write_table(table(2 * size, 1, rng).append_column("item", names), path)
    fields = {"item": kd.Categorical(encoding="embedding", embedding_size=4)}
    return lambda: kd.from_parquet(path, label="y", fields=fields, batch_size=4096)


def shards(folder, size, rng):
    kd.write_tfrecords(table(20 * size, 5, rng), folder / "part", shards=size)
    return lambda: kd.from_tfrecords(folder / "part*", label="y", batch_size=256)


def documents(folder, size, rng):
    words = np.array([f"w{n}" for n in range(5000)])
    texts = [" ".join(rng.choice(words, rng.integers(size // 2, size))) for _ in range(200)]
    path = csv(folder, table(200, 0, rng).append_column("text", pa.array(texts)))
    return lambda: kd.from_csv(path, label="y", fields={"text": kd.Text()})


# Each with the larger of its two sizes.
SHAPES = {
    "rows": (rows, 1_000_000),
    "rows, one a batch": (single_rows, 1000),
    "columns": (columns, 2000),
    "categories": (categories, 1_000_000),
    "shards": (shards, 5000),
    "words a document": (documents, 20_000),
}


def model_for(data):
    inputs = data.inputs()
    if "text" in data.columns:
        embedded = keras.layers.Embedding(len(data.vocabulary("text")), 2)(inputs)
        x = keras.layers.GlobalAveragePooling1D()(embedded)
    else:
        x = data.preprocessor()(inputs)
    model = keras.Model(inputs, keras.layers.Dense(1)(x))
    model.compile("sgd", "mse")
    return model


def timed(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def seconds(opener):
    """Of each step. Those that are repeated in use are timed after a first call."""
    found = {}
    found["open"], data = timed(opener)
    found["first batch"], _ = timed(lambda: data[0])
    found["model"], model = timed(lambda: model_for(data))
    for name, run in {
        "`batches`": lambda: sum(1 for _ in data.batches(shuffle=True)),
        "indexing": lambda: [data[n] for n in range(len(data))],
        "`fit`": lambda: model.fit(data, verbose=0),
        "`evaluate`": lambda: model.evaluate(data, verbose=0),
        "`predict`": lambda: model.predict(data, verbose=0),
        "one row": lambda: model.predict(data.select([1]), verbose=0),
    }.items():
        found[name] = min(timed(run)[0] for _ in range(3))
    return found


def import_seconds():
    code = "import keras, time; t = time.time(); import keras_dataio; print(time.time() - t)"
    runs = [subprocess.check_output([sys.executable, "-c", code]) for _ in range(3)]
    return min(map(float, runs))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"On {keras.backend.backend()}. Importing takes {import_seconds():.2f} s after Keras.")
    print("Each cell has the milliseconds, and their ratio to those for a tenth of the size.\n")
    for number, name in enumerate(arguments.only):
        (make, size), times = SHAPES[name], []
        for own in (size // 10, size // 10, size):  # The first round pays for imports.
            with tempfile.TemporaryDirectory() as folder:
                times.append(
                    seconds(make(Path(folder), own, np.random.default_rng(arguments.seed)))
                )
        _, small, large = times
        if not number:
            print("| | " + " | ".join(large) + " |\n|---|" + "--:|" * len(large))
        cells = (f"{large[step] * 1000:,.0f} ({large[step] / small[step]:.0f}x)" for step in large)
        print(f"| {size:,} {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
