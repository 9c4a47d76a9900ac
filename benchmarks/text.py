"""What buckets save the example's Transformer, and the memory that a large corpus takes."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import keras
import numpy as np

import keras_dataio as kd
from benchmarks.large_table import step
from examples import translate


def compare_buckets(folder):
    print(
        f"| On {keras.backend.backend()} | Shapes | Padding | First epoch | Second |"
        "\n|---|--:|--:|--:|--:|"
    )
    for name, buckets in (("fixed", False), ("buckets", True)):
        data = translate.training_data(folder, buckets)
        batches = [x for x, _, _ in data.batches(shuffle=True)]
        padding = np.mean(np.concatenate([ids.ravel() for x in batches for ids in x.values()]) == 0)
        shapes = {(x["en"].shape, x["de"].shape) for x in batches}
        model, seconds = translate.transformer(data), []
        for _ in range(2):
            start = time.perf_counter()
            model.fit(data, verbose=0)
            seconds.append(f"{time.perf_counter() - start:.0f} s")
        print(f"| {name} | {len(shapes)} | {padding:.1%} | {' | '.join(seconds)} |", flush=True)


def write_corpus(folder, gigabytes):
    """Lines of 4 to 20 words from 50,000, with Zipf's frequencies. A stretch of them repeats."""
    rng = np.random.default_rng(0)
    words = np.array([f"w{i:x}" + "e" * (i % 5) for i in range(50_000)], object)
    odds = 1 / np.arange(1, len(words) + 1)
    lengths = rng.integers(4, 21, 300_000)
    repeats = 0
    for name in ("src", "tgt"):
        tokens = words[rng.choice(len(words), lengths.sum(), p=odds / odds.sum())]
        text = "".join(" ".join(row) + "\n" for row in np.split(tokens, lengths.cumsum()[:-1]))
        repeats = repeats or -(-int(gigabytes * 1e9) // (2 * len(text)))
        with (folder / name).open("w") as file:
            file.writelines([text] * repeats)


def train(folder):
    print(f"| On {keras.backend.backend()} | Time | Peak |\n|---|--:|--:|")
    with step("Open"):
        parts = {name: folder / name for name in ("src", "tgt")}
        data = kd.from_aligned_text(parts, label="tgt", buckets=True, batch_size=2048)
    with step("Split and learn"):
        train, val = data.split(0.001)
        inputs = train.inputs()
    with step("Encode, train an epoch, validate"):
        # It predicts each next id as a number, as a softmax would take days on a CPU.
        source, target = (
            keras.layers.Embedding(len(train.vocabulary(n)), 1)(inputs[n]) for n in parts
        )
        model = keras.Model(inputs, target + keras.ops.mean(source, axis=1, keepdims=True))
        model.compile("sgd", "mae")
        model.fit(train, validation_data=val, verbose=0)
    print(f"\n{data.num_rows:,} rows, {sum(p.stat().st_size for p in parts.values()) / 1e9:.2f} GB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--buckets", help="a folder with train.en and train.de")
    parser.add_argument("--gigabytes", type=float, default=2)
    parser.add_argument("--folder", type=Path, help="train on its files src and tgt")
    arguments = parser.parse_args()
    if arguments.buckets:
        compare_buckets(arguments.buckets)
    elif arguments.folder:
        train(arguments.folder)
    else:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(Path(folder), arguments.gigabytes)
            # In a process of its own, so that making the files does not count.
            command = [sys.executable, "-m", __spec__.name, "--folder", folder]
            subprocess.run(command, env=os.environ | {"KERAS_DATAIO_CACHE": folder}, check=True)


if __name__ == "__main__":
    main()
