import gzip
import os
import random
import zlib

import numpy as np
import pytest
from helpers import BACKEND, Example, UnpackedExample, frame, run_python, serialise, tfrecord, whole

import keras_dataio as kd

ROWS = [{"n": i, "x": [i / 2, -1.0], "word": b"w%d" % (i % 3)} for i in range(200)]


def random_rows(rng):
    makers = [
        lambda: rng.choice([0, 1, -1, 127, 128, 2**63 - 1, -(2**63), rng.getrandbits(40)]),
        lambda: float(np.float32(rng.uniform(-1e6, 1e6))),
        lambda: rng.randbytes(rng.choice([0, 1, 5, 127, 128, 300])),
    ]
    shapes = [lambda make: make(), lambda make: [make() for _ in range(3)]]
    shapes.append(lambda make: [make() for _ in range(rng.randint(2, 40))])
    features = {
        rng.choice(["f", "a/b", "é" * 70]) + str(i): (rng.choice(makers), rng.choice(shapes))
        for i in range(rng.randint(1, 12))
    }
    rows = [{name: shape(make) for name, (make, shape) in features.items()} for _ in range(90)]
    for row in rows[:-1]:
        for name in rng.sample(list(row), rng.randint(0, len(row) // 2)):
            row[name] = None
            if rng.random() < 0.5:
                del row[name]
    return rows


@pytest.mark.parametrize("seed", range(25))
def test_values_equal_those_that_protobuf_wrote(write, seed):
    rng = random.Random(seed)
    rows = random_rows(rng)
    paths = [write(tfrecord(rows[:70]), "a"), write(b"", "b")]
    paths.append(write(tfrecord(rows[70:], UnpackedExample), "c"))
    picks = rng.choices(range(90), k=120)
    expected = [{name: rows[i].get(name) for name in rows[-1]} for i in picks]
    assert kd.from_tfrecords(paths).to_arrow(picks).to_pylist() == expected


def test_mutated_records_are_refused_or_read_as_protobuf_reads_them(tmp_path):
    code = """
import random, sys
from pathlib import Path
sys.path.insert(0, sys.argv[2])
import keras_dataio as kd
from helpers import Example, frame, serialise
rng, accepted = random.Random(0), 0
good = serialise({"ints": [1, -5, 300], "floats": [0.5, 2.0], "words": [b"ab", b""], "none": None})
for trial in range(1500):
    record = bytearray(good)
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(record))
        removed, added = rng.choice([0, 1, 1, 1, 1, 3]), rng.choice([0, 1, 1, 1, 1, 2])
        record[at : at + removed] = rng.randbytes(added)
    path = Path(sys.argv[1], str(trial))
    path.write_bytes(frame(bytes(record)))
    try:
        (ours,) = kd.from_tfrecords(path).to_arrow().to_pylist()
    except kd.DataError:
        continue
    accepted += 1
    for name, feature in Example.FromString(bytes(record)).features.feature.items():
        kind = feature.WhichOneof("kind")
        values = list(getattr(feature, kind).value) if kind else []
        assert repr(ours[name]) == repr(values[0] if len(values) == 1 else values or None), record
assert 100 < accepted < 1400, accepted
"""
    if BACKEND != "jax":
        pytest.skip("compiles the parser anew with bounds checks; one backend is enough")
    checked = {"NUMBA_BOUNDSCHECK": "1", "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    result = run_python(code, tmp_path, os.path.dirname(__file__), **checked)  # noqa: PTH120
    assert result.returncode == 0, result.stderr


def test_a_batch_has_the_inferred_shapes(write):
    data = kd.from_tfrecords(write(tfrecord(ROWS)), label="n")
    x, y = whole(data)
    assert y.tolist() == list(range(200))
    assert x["x"].tolist() == [row["x"] for row in ROWS]
    assert x["word"].tolist() == [1 + i % 3 for i in range(200)]


def test_a_feature_first_seen_in_the_last_record_is_kept(write):
    rows = [{"a": i, "pad": b"." * 1000} for i in range(9000)] + [{"a": 0, "late": 2.5}]
    late = kd.from_tfrecords(write(tfrecord(rows))).to_arrow()["late"]
    assert late.to_pylist() == [None] * 9000 + [2.5]


def test_unknown_fields_are_skipped(write):
    unknown = b"\x78\x05" + b"\x7d1234" + b"\x7a\x02ab" + b"\x7912345678"
    assert Example.FromString(unknown + serialise({"a": 1})).features.feature
    data = kd.from_tfrecords(write(frame(unknown + serialise({"a": 1}) + serialise({"b": 2}))))
    assert data.to_arrow().to_pylist() == [{"a": 1, "b": 2}]


@pytest.mark.parametrize("compress", [gzip.compress, zlib.compress])
def test_compressed_files(write, compress):
    assert kd.from_tfrecords(write(compress(tfrecord(ROWS)))).to_arrow().to_pylist() == ROWS


def test_a_plain_file_that_starts_like_gzip(write):
    row = {"a": b"." * (0x8B1F - 23)}
    assert tfrecord([row]).startswith(b"\x1f\x8b")
    assert kd.from_tfrecords(write(tfrecord([row]))).to_arrow().to_pylist() == [row]


def test_every_damaged_byte_and_every_cut_is_noticed(write):
    first, second = tfrecord(ROWS[:1]), tfrecord(ROWS[1:2])
    place = rf"record 1 \(byte {len(first)}\)"
    for at in range(len(second)):
        damaged = second[:at] + bytes([second[at] ^ 0x10]) + second[at + 1 :]
        with pytest.raises(kd.DataError, match=f"{place}.*checksum"):
            kd.from_tfrecords(write(first + damaged, f"damaged-{at}"))
        if at:
            with pytest.raises(kd.DataError, match=f"{place}.*truncated"):
                kd.from_tfrecords(write(first + second[:at], f"cut-{at}"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (frame(b"abc", length=2**63 + 5), "truncated"),
        (frame(b"abc", length=2**40), "truncated"),
        (b"a,b\n1,2\n" * 9, "not a TFRecord file"),
        (b"", "no records"),
        (frame(b"\xff\xff"), "not a `tf.train.Example`"),
        (frame(serialise({"a": 1}) + b"\x12\x00"), "SequenceExample"),
        (tfrecord([{"a": 1}, {"a": 1.5}]), "'a' holds .*floats in .*record 1"),
        (tfrecord([{"a": b"\xff\x00"}]), "record 0 .* not UTF-8"),
    ],
)
def test_bad_files_are_named(write, content, message):
    with pytest.raises(kd.DataError, match=message):
        whole(kd.from_tfrecords(write(content)))


def test_a_file_shortened_after_opening_is_an_error_not_a_crash(write):
    path = write(tfrecord(ROWS))
    data = kd.from_tfrecords(path)
    os.truncate(path, 0)
    with pytest.raises(kd.DataError, match="has changed"):
        data.to_arrow()


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="counts descriptors")  # noqa: PTH112
def test_shards_hold_no_open_files(write):
    paths = [write(tfrecord([row]), f"shard-{i}") for i, row in enumerate(ROWS)]
    before = len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    data = kd.from_tfrecords(paths)
    assert len(os.listdir("/proc/self/fd")) < before + 10  # noqa: PTH208
    assert data.to_arrow().to_pylist() == ROWS


@pytest.mark.skipif(BACKEND != "tensorflow", reason="TensorFlow is the reference")
def test_a_file_that_tensorflow_wrote(tmp_path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(tmp_path / "file"), "GZIP") as writer:
        for row in ROWS:
            writer.write(tf.train.Example.FromString(serialise(row)).SerializeToString())
    assert kd.from_tfrecords(tmp_path / "file").to_arrow().to_pylist() == ROWS
