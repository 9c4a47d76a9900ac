"""For each kind of file: how to make one, how we open it, and the peer's pipelines.

The peer is told the types and vocabularies that we must infer and learn, shuffles only within a
buffer, and may reorder batches. It batches first, parses in parallel and prefetches.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.csv
import tensorflow as tf
from sklearn.datasets import load_sample_images

import keras_dataio as kd

SHUFFLE_BUFFER = 10_000
SHARDS = 4
PARALLEL = {"num_parallel_calls": tf.data.AUTOTUNE, "deterministic": False}


@dataclass
class Job:
    rows: int
    batch_size: int
    ours: Callable[[], kd.DataAdapter]
    peers: dict[str, Callable[[], tf.data.Dataset]]  # Tunings; the fastest is the one compared.


def lookup_table(words, first=1, unknown=0):
    ids = tf.range(first, first + len(words))
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, ids), unknown)


def tunings(read, parse, batch_size, large=4096):
    """Parsing each batch, and parsing many at once and cutting them afterwards."""

    def pipeline(size):
        batches = read().shuffle(SHUFFLE_BUFFER).batch(size)
        if size == batch_size:
            return batches.map(parse, **PARALLEL).prefetch(tf.data.AUTOTUNE)
        # In order, or a batch could span two blocks of text that are padded differently.
        blocks = batches.map(parse, num_parallel_calls=tf.data.AUTOTUNE)
        return blocks.rebatch(batch_size).prefetch(tf.data.AUTOTUNE)

    return {f"parse {size}": lambda size=size: pipeline(size) for size in (batch_size, large)}


def csv(folder: Path, rows: int, rng) -> Job:
    """12 float, 4 integer and 3 string columns, and a label."""
    words = [f"category_{i}" for i in range(50)]
    columns = {f"f{i}": rng.normal(0, 100, rows).round(4) for i in range(12)}
    columns |= {f"i{i}": rng.integers(0, 10_000, rows) for i in range(4)}
    columns |= {f"s{i}": rng.choice(words, rows) for i in range(3)}
    columns["y"] = rng.integers(0, 2, rows)
    path = str(folder / "table.csv")
    options = pyarrow.csv.WriteOptions(quoting_style="none")
    pyarrow.csv.write_csv(pa.table(columns), path, options)
    table = lookup_table(words)

    def parse(lines):
        cells = tf.io.decode_csv(lines, [0.0] * 16 + [""] * 3 + [0])
        categorical = table.lookup(tf.stack(cells[16:19], 1))
        return {"numeric": tf.stack(cells[:16], 1), "categorical": categorical}, cells[19]

    def read():
        return tf.data.TextLineDataset(path, buffer_size=1 << 22).skip(1)

    return Job(rows, 256, lambda: kd.from_csv(path, label="y"), tunings(read, parse, 256))


def write_examples(folder, examples):
    paths = [str(folder / f"shard-{i}.tfrecord") for i in range(SHARDS)]
    writers = [tf.io.TFRecordWriter(path) for path in paths]
    for row, example in enumerate(examples):
        writers[row % SHARDS].write(example.SerializeToString())
    for writer in writers:
        writer.close()
    return paths


def scalar_records(folder: Path, rows: int, rng) -> Job:
    """30 float and 9 integer features, and a label."""
    floats, integers = [f"f{i}" for i in range(30)], [f"i{i}" for i in range(9)] + ["y"]

    def examples():
        for _ in range(rows):
            example = tf.train.Example()
            feature = example.features.feature
            for name, value in zip(floats, rng.normal(size=30).tolist(), strict=True):
                feature[name].float_list.value.append(value)
            for name, value in zip(
                integers, rng.integers(0, [999] * 9 + [2]).tolist(), strict=True
            ):
                feature[name].int64_list.value.append(value)
            yield example

    paths = write_examples(folder, examples())
    spec = {name: tf.io.FixedLenFeature([], tf.float32) for name in floats}
    spec |= {name: tf.io.FixedLenFeature([], tf.int64) for name in integers}

    def parse(records):
        x = tf.io.parse_example(records, spec)
        return x, x.pop("y")

    peers = {}
    for readers in (None, SHARDS):

        def read(readers=readers):
            return tf.data.TFRecordDataset(paths, buffer_size=1 << 22, num_parallel_reads=readers)

        for name, pipeline in tunings(read, parse, 256).items():
            peers[f"{name}, {readers or 1} reader(s)"] = pipeline
    return Job(rows, 256, lambda: kd.from_tfrecords(paths, label="y"), peers)


def text(folder: Path, rows: int, rng) -> Job:
    """Pairs of 12 words on average, from 20,000 with Zipf's frequencies; one side is not ASCII."""
    paths = {}
    for name, letters in (("src", "etaoinshrdlu"), ("tgt", "enisratdhuäöß")):
        words = ["".join(rng.choice(list(letters), rng.integers(2, 10))) for _ in range(20_000)]
        odds = 1 / np.arange(1, len(words) + 1)
        lengths = np.clip(rng.normal(12, 4, rows), 1, 40).astype(int)
        tokens = np.array(words, object)[rng.choice(len(words), lengths.sum(), p=odds / odds.sum())]
        lines = (" ".join(row) + "\n" for row in np.split(tokens, lengths.cumsum()[:-1]))
        paths[name] = folder / f"{name}.txt"
        paths[name].write_text("".join(lines), "utf-8")
    return corpus(paths["src"], paths["tgt"])


def corpus(source: Path, target: Path) -> Job:
    paths = {"src": str(source), "tgt": str(target)}
    texts = [path.read_text("utf-8") for path in (source, target)]
    tables = [
        lookup_table(["<BOS>", "<EOS>", "<UNK>", *sorted({*t.split()})], unknown=3) for t in texts
    ]

    def to_ids(lines, table):
        tokens = tf.strings.split(tf.strings.join(["<BOS>", lines, "<EOS>"], " "))
        return tf.ragged.map_flat_values(table.lookup, tokens).to_tensor()

    def parse(*sides):
        src, tgt = map(to_ids, sides, tables)
        y = tgt[:, 1:]
        return {"src": src, "tgt": tgt[:, :-1]}, y, tf.cast(y > 0, tf.float32)

    def read():
        sides = (tf.data.TextLineDataset(path, buffer_size=1 << 22) for path in paths.values())
        return tf.data.Dataset.zip(*sides)

    rows = texts[0].count("\n")
    return Job(
        rows, 256, lambda: kd.from_aligned_text(paths, label="tgt"), tunings(read, parse, 256)
    )


def random_window(shape):
    """Model Garden's, like ours."""
    whole = [[[0.0, 0, 1, 1]]]
    begin, size, _ = tf.image.sample_distorted_bounding_box(
        shape, whole, 0, 0.1, [0.75, 1.33], [0.05, 1.0], 100
    )
    return begin[:2], size[:2]


def resized(image):
    return tf.cast(tf.image.resize(image, (224, 224)), tf.uint8)


def jpeg_records(folder: Path, rows: int, rng) -> Job:
    """500x333 photographs to a random 224 px crop."""
    photos = load_sample_images().images

    def examples():
        for row in range(rows):
            top, left = rng.integers(0, [427 - 333, 640 - 500])
            pixels = photos[row % 2][top : top + 333, left : left + 500]
            example = tf.train.Example()
            feature = example.features.feature
            feature["image"].bytes_list.value.append(cv2.imencode(".jpg", pixels)[1].tobytes())
            feature["y"].int64_list.value.append(row % 2)
            yield example

    paths = write_examples(folder, examples())
    spec = {"image": tf.io.FixedLenFeature([], tf.string), "y": tf.io.FixedLenFeature([], tf.int64)}

    def decode(jpeg, y):
        top_left, size = random_window(tf.image.extract_jpeg_shape(jpeg))
        window = tf.io.decode_and_crop_jpeg(jpeg, tf.concat([top_left, size], 0), channels=3)
        return resized(window), y

    def peer():
        records = tf.data.TFRecordDataset(paths, num_parallel_reads=SHARDS).shuffle(SHUFFLE_BUFFER)
        images = records.map(
            lambda r: decode(*tf.io.parse_single_example(r, spec).values()), **PARALLEL
        )
        return images.batch(32).prefetch(tf.data.AUTOTUNE)

    fields = {"image": kd.Image(224, crop="random")}
    return Job(
        rows,
        32,
        lambda: kd.from_tfrecords(paths, label="y", fields=fields),
        {"decode and crop": peer},
    )


# Each job with its small and its large number of rows.
JOBS = {
    "csv": (csv, 20_000, 1_000_000),
    "tfrecord": (scalar_records, 20_000, 400_000),
    "text": (text, 20_000, 500_000),
    "jpeg": (jpeg_records, 200, 2_000),
}
