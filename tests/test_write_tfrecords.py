import datetime
import gzip
import random
import zlib
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from helpers import encode_image, needs_tensorflow
from records import listed_like, parsed, unframed
from test_tfrecords import random_rows

import keras_dataio as kd


@pytest.mark.parametrize("seed", range(12))
def test_protobuf_reads_what_was_written(tmp_path, seed):
    rows = random_rows(random.Random(seed))
    columns = {name: [row.get(name) for row in rows] for name in rows[-1]}
    compression, unpack = [(None, bytes), ("GZIP", gzip.decompress), ("zlib", zlib.decompress)][
        seed % 3
    ]
    paths = kd.write_tfrecords(columns, tmp_path / "new" / "t", shards=4, compression=compression)
    assert paths == sorted((tmp_path / "new").iterdir())
    assert paths[1].name == "t-00001-of-00004"
    shards = [list(map(parsed, unframed(unpack(path.read_bytes())))) for path in paths]
    assert list(map(len, shards)) == [22, 23, 22, 23]
    expected = [{name: listed_like(row.get(name), []) for name in columns} for row in rows]
    assert [row for shard in shards for row in shard] == expected


@needs_tensorflow
def test_tensorflow_reads_what_was_written(tmp_path):
    import tensorflow as tf

    images = np.arange(24, dtype="uint8").reshape(2, 2, 2, 3)
    columns = {
        "image": images,
        "flat": images,
        "age": [None, 1.5],
        "word": ["é", ""],
        "ok": [True, False],
    }
    columns |= {"day": [datetime.date(2020, 1, 31)] * 2, "steps": [[[1, 2], [3, 4]], [[-5, 6]]]}
    (path,) = kd.write_tfrecords(columns, tmp_path / "t", compression="gzip", raw="image")
    fixed = tf.io.FixedLenFeature
    specs = {name: fixed([], tf.string) for name in ("image", "word", "day")}
    specs |= {
        "flat": fixed([2, 2, 3], tf.int64),
        "age": fixed([], tf.float32, -1),
        "ok": fixed([], tf.int64),
    }
    (records,) = tf.data.TFRecordDataset(str(path), "GZIP").batch(2)
    steps = {"steps": tf.io.FixedLenSequenceFeature([2], tf.int64)}
    context, lists, _ = tf.io.parse_sequence_example(records, specs, steps)
    assert {name: value.numpy().tolist() for name, value in (context | lists).items()} == {
        "image": [image.tobytes() for image in images],
        "flat": images.tolist(),
        "age": [-1, 1.5],
        "word": ["é".encode(), b""],
        "ok": [1, 0],
        "day": [b"2020-01-31"] * 2,
        "steps": [[[1, 2], [3, 4]], [[-5, 6], [0, 0]]],
    }


def test_many_blocks_keep_their_order_and_spare_shards_are_empty(tmp_path):
    numbers = np.arange(30_000) * 999
    paths = kd.write_tfrecords(kd.from_dict({"n": numbers}), tmp_path / "t", shards=7)
    np.testing.assert_array_equal(kd.from_tfrecords(paths).to_dict()["n"], numbers)
    paths = kd.write_tfrecords({"n": [1, 2]}, tmp_path / "few", shards=5)
    assert (len(paths), kd.from_tfrecords(paths).to_dict()["n"].tolist()) == (5, [1, 2])


def test_images_given_by_path_are_written_as_their_bytes(tmp_path):
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat" / "1.png").write_bytes(png := encode_image(np.zeros((2, 2), "uint8")))
    paths = kd.write_tfrecords(kd.from_image_folder(tmp_path), tmp_path / "t")
    assert kd.from_tfrecords(paths).to_arrow().to_pylist() == [
        {"image": png, "label": b"cat", "path": bytes(Path("cat", "1.png"))}
    ]


def test_earlier_files_are_replaced_only_when_asked_and_only_whole(tmp_path):
    old = kd.write_tfrecords({"n": range(9)}, tmp_path / "t", shards=3)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        kd.write_tfrecords({"n": [1]}, tmp_path / "t", shards=2)
    with pytest.raises(kd.DataError, match="row 1, column 'n'"):
        kd.write_tfrecords({"n": [1.0, 1e300]}, tmp_path / "t", shards=2, overwrite=True)
    assert sorted(tmp_path.iterdir()) == old
    new = kd.write_tfrecords(kd.from_tfrecords(old), tmp_path / "t", shards=2, overwrite=True)
    assert sorted(tmp_path.iterdir()) == new
    assert kd.from_tfrecords(new).to_dict()["n"].tolist() == list(range(9))


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.array([1, 2**63], "uint64"), "no int64"),
        ([1.0, 1_700_000_001.0], "would change"),
        ([1.0, 1_700_000_030.5], "would change"),
        ([[1], [2, None]], "gap"),
    ],
)
def test_no_value_changes_in_silence(tmp_path, values, message):
    with pytest.raises(kd.DataError, match=f"row 1, column 'a'.*{message}"):
        kd.write_tfrecords({"a": values}, tmp_path / "t")
    if message != "gap":
        paths = kd.write_tfrecords({"a": values}, tmp_path / "t", raw="a")
        feature = kd.Feature(np.asarray(values).dtype, (), encoding="raw")
        assert kd.from_tfrecords(paths, schema={"a": feature}).to_arrow() == pa.table({"a": values})
