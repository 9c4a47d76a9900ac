"""Shuffled passes over combined and sampled data, against one plain source of the same rows."""

import argparse

import numpy as np

import keras_dataio as kd
from benchmarks.timing import median_seconds


def compare(title, columns, repeats):
    rows = len(columns["y"])

    def parts(count):
        cuts = np.linspace(0, rows, count + 1).astype(int)
        spans = map(slice, cuts[:-1], cuts[1:])
        return [kd.from_dict({k: v[own] for k, v in columns.items()}, label="y") for own in spans]

    def passing(data):
        return lambda: sum(len(y) for _, y in data.batches(256, shuffle=True))

    (one,) = parts(1)
    runs = {
        "one source": passing(one),
        "concat of 2": passing(kd.concat(parts(2))),
        "concat of 100": passing(kd.concat(parts(100))),
        "mix of 2": passing(kd.mix(parts(2), [3, 1])),
        "1,000 balanced classes": passing(one.balanced()),
    }
    seconds = median_seconds(runs.values(), rows, repeats)
    print(f"\n| {title} | Rows/s |\n|---|--:|")
    for name, run in runs.items():
        print(f"| {name} | {rows / seconds[run]:,.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats, rng = parser.parse_args().repeats, np.random.default_rng(0)
    # Narrow rows are encoded once. Wide ones are read from their parts in every pass.
    for title, rows, width in (("One number a row", 2_000_000, ()), ("784 a row", 60_000, (784,))):
        x, y = rng.random((rows, *width), "float32"), rng.zipf(1.5, rows) % 1000
        compare(title, {"x": x, "y": y}, repeats)


if __name__ == "__main__":
    main()
