"""Data of any size. Most functions write some, and return what opens it."""

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
from sklearn.datasets import load_sample_images

import keras_dataio as kd

LABELLED = {"label": "y", "batch_size": 256}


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


def records(folder, size, rng):
    kd.write_tfrecords(table(size, 10, rng), folder / "part", shards=4)
    return lambda: kd.from_tfrecords(folder / "part*", **LABELLED)


def documents(folder, size, rng):
    words = np.array([f"w{n}" for n in range(5000)])
    texts = [" ".join(rng.choice(words, rng.integers(size // 2, size))) for _ in range(200)]
    path = csv(folder, table(200, 0, rng).append_column("text", pa.array(texts)))
    return lambda: kd.from_csv(path, label="y", fields={"text": kd.Text()})


def frame(folder, size, rng):
    days = np.datetime64("2000-01-01") + rng.integers(0, 9000, size)
    values = table(size, 3, rng).to_pandas().assign(day=days, kind=rng.choice(list("abc"), size))
    values.loc[::7, "c0"] = np.nan
    return lambda: kd.from_dict(values, crosses=[("kind", "c1")], **LABELLED)


def lists(folder, size, rng):
    values = [rng.normal(size=n).astype("float32") for n in rng.integers(1, 50, size)]
    y = rng.random(size)
    return lambda: kd.from_dict({"x": values, "y": y}, **LABELLED)


def arrays(folder, size, rng):
    values = {"image": rng.integers(0, 256, (size, 32, 32, 3), "uint8"), "y": rng.random(size)}
    return lambda: kd.from_dict(values, **LABELLED)


def photographs(folder, rows, rng, size):
    """Windows of two photographs, tiled to `size`, in two classes."""
    photos = [np.tile(photo, (4, 4, 1)) for photo in load_sample_images().images]
    for row in range(rows):
        top, left = rng.integers(0, 400, 2)
        (folder / str(row % 2)).mkdir(exist_ok=True)
        pixels = photos[row % 2][top : top + size[0], left : left + size[1]]
        cv2.imwrite(str(folder / str(row % 2) / f"{row}.jpg"), pixels)


def pictures(folder, size, rng):
    for row in range(size):
        (folder / str(row % 9)).mkdir(exist_ok=True)
        pixels = cv2.resize(rng.integers(0, 256, (6, 6, 3), "uint8"), (90 + row % 30, 80))
        cv2.imwrite(str(folder / str(row % 9) / f"{row}.jpg"), pixels)
    return lambda: kd.from_image_folder(folder, fields={"image": kd.Image(64, crop="random")})


def scenes(folder, size, rng):
    def png(pixels):
        return cv2.imencode(".png", cv2.resize(pixels, (80, 80), interpolation=0))[1].tobytes()

    values = {
        "image": [png(rng.integers(0, 256, (6, 6, 3), "uint8")) for _ in range(size)],
        "mask": [png(rng.integers(0, 3, (6, 6), "uint8")) for _ in range(size)],
        "boxes": [np.tile([5.0, 5, 60, 70], (n, 1)) for n in rng.integers(1, 9, size)],
        "y": rng.random(size),
    }
    fields = {"image": kd.Image(64, crop="random"), "mask": kd.Mask(), "boxes": kd.Boxes("xyxy")}
    return lambda: kd.from_dict(values, label="y", fields=fields)


def lines(folder, size, rng):
    words = np.array([f"w{n}" for n in range(5000)], object)
    texts = (" ".join(words[rng.integers(0, 5000, n)]) for n in rng.integers(3, 30, size))
    (folder / "x").write_text("\n".join(texts))
    (folder / "y").write_text("\n".join(map(str, rng.random(size))))
    parts = {name: folder / name for name in "xy"}
    return lambda: kd.from_aligned_text(parts, buckets=True, **LABELLED)


def stream(folder, size, rng):
    import tensorflow as tf

    x, y = rng.normal(size=(size, 8)).astype("float32"), rng.random(size, "float32")
    dataset = tf.data.Dataset.from_tensor_slices({"x": x, "y": y})
    return lambda: kd.from_tf_dataset(dataset, **LABELLED)


def mixture(folder, size, rng):
    parts = [table(size // 2, 5, rng) for _ in range(2)]
    return lambda: kd.mix([kd.from_dict(own, **LABELLED) for own in parts], [1, 3])


def joined(folder, size, rng):
    parts = [table(size // 2, 5, rng) for _ in range(2)]
    return lambda: kd.concat([kd.from_dict(own, **LABELLED) for own in parts])


def numbered(folder, size, rng):
    values = table(size, 5, rng)
    return lambda: kd.align(kd.from_range(size), kd.from_dict(values, label="y"), batch_size=256)


def synthetic(folder, size, rng):
    return lambda: kd.synthetic(size, image_size=32, num_classes=10, batch_size=256)


# Each with the larger of its two sizes.
SAMPLES = {
    "few": (rows, 100, "rows of CSV"),
    "rows": (rows, 1_000_000, "rows of CSV, 4,096 a batch"),
    "single": (single_rows, 1000, "rows of CSV, 1 a batch"),
    "columns": (columns, 2000, "columns of CSV"),
    "categories": (categories, 1_000_000, "categories in Parquet"),
    "records": (records, 500_000, "TFRecords"),
    "shards": (shards, 5000, "TFRecord shards"),
    "documents": (documents, 20_000, "words a document"),
    "frame": (frame, 200_000, "rows of a frame: gaps, dates, a cross"),
    "lists": (lists, 100_000, "lists of numbers"),
    "arrays": (arrays, 50_000, "images in an array"),
    "pictures": (pictures, 5000, "images in a folder"),
    "scenes": (scenes, 2000, "images with masks and boxes"),
    "lines": (lines, 200_000, "lines of text, in buckets"),
    "stream": (stream, 100_000, "rows of `tf.data`"),
    "mixture": (mixture, 200_000, "rows of a `mix`"),
    "joined": (joined, 200_000, "rows of a `concat`"),
    "numbered": (numbered, 200_000, "rows of a range, through `align`"),
    "synthetic": (synthetic, 50_000, "synthetic images"),
}
