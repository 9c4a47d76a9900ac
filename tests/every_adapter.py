"""One adapter of each kind, none of them used yet."""

import gzip
import importlib.util
import os
import socket
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import encode_image
from records import tfrecord
from test_text_options import LINES, hugging_face, sentencepiece

import keras_dataio as kd

ROWS = 300
HAS_TENSORFLOW = bool(importlib.util.find_spec("tensorflow"))


def _frame():
    rng = np.random.default_rng(0)
    colours = rng.choice(["red", "green", "blue"], ROWS)
    return pd.DataFrame({"a": rng.random(ROWS), "c": colours, "y": rng.integers(0, 3, ROWS)})


def _pixels(count):
    return np.random.default_rng(1).integers(0, 256, (count, 12, 10, 3), "uint8")


def write_files(folder):
    frame, text = _frame(), "\n".join(LINES).encode()
    frame.to_parquet(folder / "t.parquet")
    np.save(folder / "m.npy", np.random.default_rng(2).random((ROWS, 600), "float32"))
    rows = [
        row | {"c": row["c"].encode(), "v": [row["a"]] * 300} for row in frame.to_dict("records")
    ]
    contents = {
        "t.csv": frame.to_csv(index=False).encode(),
        "r.tfrecord": tfrecord(rows),
        "lines.txt": text,
        "paths.csv": b"file,y\n" + b"".join(b"images/%d/%d.png,1\n" % (i % 2, i) for i in range(9)),
    }
    contents |= {f"{name}.gz": gzip.compress(contents[name]) for name in ("t.csv", "r.tfrecord")}
    contents |= {f"images/{i % 2}/{i}.png": encode_image(own) for i, own in enumerate(_pixels(9))}
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    sentencepiece(folder)
    hugging_face(["[CLS]", "[PAD]", "[SEP]"])[0].save(str(folder / "tokenizer.json"))
    for file_format in ("tfrecord", "array_record") if HAS_TENSORFLOW else ():
        _prepare(folder / file_format, file_format)


def _prepare(folder, file_format):
    def refuse(*arguments):
        raise AssertionError(f"A connection was asked for: {arguments}")

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NO_GCE_CHECK", "true")
        patch.setattr(socket.socket, "connect", refuse)
        patch.setattr(socket, "getaddrinfo", refuse)
        from test_tfds import ToyZoo, tfds

        patch.setattr(tfds.core.utils.gcs_utils, "_is_gcs_disabled", True)
        config = tfds.download.DownloadConfig(num_shards=2, try_download_gcs=False)
        ToyZoo(data_dir=folder, file_format=file_format).download_and_prepare(
            download_config=config
        )


def open_all():
    """From the working folder. Their tokenizing functions refuse to run in another process."""
    frame, parent, scale = _frame(), os.getpid(), np.full(600, 2, "float32")

    def words(texts):
        assert os.getpid() == parent, "A worker has learned or encoded."
        return [text.split() for text in texts]

    def table(name="t.csv", **options):
        return kd.from_csv(name, label="y", **options)

    def text(tokenizer=None):
        fields = {"t": kd.Text(tokenizer=tokenizer)}
        return kd.from_aligned_text({"t": "lines.txt"}, label="t", fields=fields, in_memory=False)

    def records(name):
        return kd.from_tfrecords(name, label="y")

    mapped, looked_up = np.load("m.npy", mmap_mode="r"), table()
    ids = kd.Tokenizer(lambda texts: [list(map(len, own)) for own in words(texts)], size=20)
    notebook = {"__name__": "__main__"}
    exec("SHIFT = 3\ndef shifted(x, y):\n    return x, y + SHIFT", notebook)
    found = {
        "csv": table(),
        "cached csv": table(in_memory=False),
        "gzip csv": table("t.csv.gz"),
        "parquet": kd.from_parquet("t.parquet", label="y"),
        "cached parquet": kd.from_parquet("t.parquet", label="y", in_memory=False),
        "frame": kd.from_dict(frame, label=["y", "a"]),
        "arrays": kd.from_dict(
            {"x": _pixels(ROWS), "w": frame["a"], "y": frame["y"]}, label="y", weight="w"
        ),
        "strided": kd.from_dict({"x": np.array(mapped)[::-1, ::2], "f": np.asfortranarray(mapped)}),
        "memmap": kd.from_dict({"x": mapped[::-2, 7:]}),
        "lists": kd.from_dict({"x": [[1.0] * (i % 7) for i in range(ROWS)]}),
        "records": records("r.tfrecord"),
        "gzip records": records("r.tfrecord.gz"),
        "folder": kd.from_image_folder("images", image_size=8),
        "paths": kd.from_csv("paths.csv", label="y", fields={"file": kd.Image(8, crop="random")}),
        "text": text(),
        "words": text(words),
        "ids": text(ids),
        "sentencepiece": text(Path("s.model")),
        "tokenizers": text(Path("tokenizer.json")),
        "synthetic": kd.synthetic(40, image_size=32),
        "range": kd.from_range(70).map(lambda i: mapped[i] * scale),
        "look-up": kd.from_range(70).map(lambda i: looked_up.get(i)),
        "rest": text(words).split(0.3)[0],
        "part": text(words).split(0.3)[1],
        "select": records("r.tfrecord").select(np.arange(ROWS)[::-3]),
        "filter": table().filter(lambda rows: np.asarray(rows["a"]) > 0.5),
        "map": table().map(lambda x, y: (x["numeric"] * 2, y)),
        "notebook": table().map(notebook["shifted"]),
        "materialized": records("r.tfrecord").materialize(),
        "materialized in the cache": records("r.tfrecord").materialize(in_memory=False),
        "align": kd.align(table(in_memory=False), kd.from_dict({"m": mapped})),
        "concat": kd.concat(table(in_memory=False), table("t.csv.gz")),
        "mix": kd.mix([table(), table("t.csv.gz")], weights=[1, 2]),
        "balanced": table().balanced(),
        "like": table("t.csv.gz", like=table().select(slice(20))),
    }
    if HAS_TENSORFLOW:
        import tensorflow as tf

        stream = tf.data.Dataset.from_tensor_slices((np.array(mapped), frame["y"]))
        found["tf.data"] = kd.from_tf_dataset(stream)
        found["cached tf.data"] = kd.from_tf_dataset(stream, in_memory=False)
        for name in ("tfrecord", "array_record"):
            fields = {"image": kd.Image(8)}
            found[f"tfds {name}"] = kd.from_tfds("toy_zoo", data_dir=name, fields=fields)
    return found
