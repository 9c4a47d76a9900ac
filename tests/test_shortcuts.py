"""The quick ways for common data give what the general ones give."""

import io
import random
import struct
import tracemalloc
import zlib

import numpy as np
import PIL.Image
import pytest
from helpers import encode_image, run_python, whole
from records import tfrecord

import keras_dataio as kd

RNG = np.random.default_rng(0)


def png(lines, shape, rng):
    """Any bytes are pixels. Each line, the first too, gets any of the five filters."""

    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + zlib.crc32(kind + data).to_bytes(4)

    height, width, channels = shape
    data = b"".join(
        bytes([rng.randrange(5)]) + rng.randbytes(width * channels) for _ in range(lines)
    )
    header = struct.pack(">IIBBBBB", width, height, 8, {1: 0, 3: 2, 4: 6}[channels], 0, 0, 0)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(data)) + chunk(b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + chunks


def images(files, channels):
    return kd.from_dict({"image": files}, fields={"image": kd.Image(channels=channels)})


@pytest.mark.parametrize("seed", range(12))
def test_small_png_files_decode_together_as_pillow_decodes_each(seed):
    rng = random.Random(seed)
    shape = (rng.randint(1, 9), rng.randint(1, 9), (1, 3, 4)[seed % 3])
    files = [png(shape[0], shape, rng) for _ in range(rng.randint(1, 40))]
    if seed > 8:  # One of another format among them.
        files[-1] = encode_image(np.asarray(PIL.Image.open(io.BytesIO(files[-1]))), "TIFF")
    expected = np.stack([np.atleast_3d(PIL.Image.open(io.BytesIO(own))) for own in files])
    np.testing.assert_array_equal(whole(images(files, shape[2])), expected)


@pytest.mark.parametrize("damage", ["a changed byte", "lines that add up"])
def test_a_damaged_png_among_small_ones_is_named(damage):
    rng, shape = random.Random(0), (6, 5, 3)
    files = [png(6, shape, rng) for _ in range(9)]
    if damage == "a changed byte":
        files[4] = files[4][:43] + bytes([files[4][43] ^ 6]) + files[4][44:]
    else:
        files[2], files[4] = png(8, shape, rng), png(4, shape, rng)
    intact = np.asarray(PIL.Image.open(io.BytesIO(files[3])))
    try:
        found = whole(images(files, 3))
    except kd.DataError as error:
        assert "row 4" in str(error)
    else:  # Alone, a decoder may make up the missing lines. No neighbour may suffer for it.
        assert damage == "lines that add up"
        np.testing.assert_array_equal(found[3], intact)


@pytest.mark.parametrize("place", [slice(29, 33), slice(-12, None)], ids=["checksum", "end"])
def test_a_small_png_that_fails_alone_fails_among_its_like(place):
    intact = png(6, (6, 5, 3), random.Random(0))
    damaged = bytearray(intact)
    damaged[place] = b"x" * len(intact[place])
    with pytest.raises(kd.DataError, match="row 0"):
        kd.from_dict({"image": [bytes(damaged)] * 3}, like=images([intact], 3))[0]


def test_one_large_batch_of_images_is_shared_by_threads_and_keeps_its_order():
    files = [encode_image(np.full((20, 30, 3), level, "uint8")) for level in range(23)]
    data = kd.from_dict({"image": files}, fields={"image": kd.Image(224, crop="random")})
    assert data[0][:, 0, 0, 0].tolist() == list(range(23))
    broken = kd.from_dict({"image": [*files, b"\xff\xd8\xff"]}, fields={"image": kd.Image(224)})
    with pytest.raises(kd.DataError, match="row 23"):
        broken[0]


def test_many_scalars_keep_their_values_and_types_in_any_order():
    count = 5000
    columns = {f"f{n}": RNG.normal(size=count).astype("float32") for n in range(5)}
    columns |= {f"i{n}": RNG.integers(-(2**31), 2**31, count, "int32") for n in range(5)}
    data = kd.from_dict({**columns, "y": np.arange(count, dtype="float32")}, label="y")
    for x, y in [*data.batches(999, shuffle=True), data[3]]:
        for name, values in columns.items():
            assert x[name].dtype == values.dtype
            assert x[name].flags.c_contiguous
            np.testing.assert_array_equal(x[name], values[y.astype(int)])


def test_columns_that_are_asked_for_later_are_held_once():
    values = RNG.normal(size=250_000).astype("float32")
    data = kd.from_dict({"a": values, "b": -values})
    kd.Chain(data, 8, exclude="b").init()
    tracemalloc.start()
    try:
        x = data.get([5])
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert x["b"].tolist() == [-values[5]]
    assert held < values.nbytes / 2


def test_thousands_of_rare_feature_names_after_plain_records(write):
    rng = random.Random(0)
    rows = [{"n": n} for n in range(3000)]
    for row in rows[100:]:
        row |= {f"r{own}": row["n"] for own in rng.sample(range(2000), 4)}
    table = kd.from_tfrecords(write(tfrecord(rows))).to_arrow()
    assert set(table.column_names) == set().union(*rows)
    for name in ("n", *rows[100], *rows[-1]):
        assert table[name].to_pylist() == [row.get(name) for row in rows]


def test_records_are_read_with_numba_turned_off(write):
    code = "import sys, keras_dataio as kd; print(kd.from_tfrecords(sys.argv[1]).num_rows)"
    path = write(tfrecord([{"n": 1}, {"n": 2}]))
    assert run_python(code, path, NUMBA_DISABLE_JIT="1").stdout.split() == ["2"]


def test_a_feature_that_turns_up_late_or_lacks_now_and_then(write):
    rows = [{"n": n, "x": [n / 2], **({"gap": n} if n % 997 else {})} for n in range(6000)]
    rows[5000]["late"] = 7
    table = kd.from_tfrecords(write(tfrecord(rows))).to_arrow()
    for name in ("n", "gap", "late"):
        assert table[name].to_pylist() == [row.get(name) for row in rows]


@pytest.mark.parametrize("budget", ["0.05", "256"])
def test_coded_categories_are_those_of_the_training_rows_alone(write, monkeypatch, budget):
    monkeypatch.setenv("KERAS_DATAIO_MEMORY_MB", budget)
    rng = random.Random(0)
    cells = [rng.choice(["a", " a", "b ", "", " ", "c"]) for _ in range(9000)]
    cells[17] = "unseen"
    data = kd.from_csv(write("k,y\n" + "".join(f"{own},1\n" for own in cells)), label="y")
    rows = [row for row in rng.sample(range(9000), 8000) if row != 17]
    train = data.select(rows)
    names = train.vocabulary("k")
    assert names == ["<UNK>", "a", "b", "c", "<MISSING>"]
    found = [names[own] for own in whole(train)[0].ravel()]
    assert found == [cells[row].strip() or "<MISSING>" for row in rows]


@pytest.mark.parametrize("seed", range(4))
def test_a_few_rows_find_their_ids_among_many_categories(seed):
    rng = random.Random(seed)
    names = list({"".join(rng.choices("abcé", k=rng.randint(4, 9))) for _ in range(20_000)})
    fields = {"k": kd.Categorical(encoding="embedding"), "t": kd.Text(bos=None, eos=None)}
    train = kd.from_dict({"k": names, "t": names}, fields=fields)
    asked = [*rng.choices(names, k=50), "unknown", "other"]
    found = kd.from_dict({"k": asked, "t": asked}, like=train).get(slice(None))
    for column, unknown in (("k", 0), ("t", 3)):
        ids = {name: own for own, name in enumerate(train.vocabulary(column))}
        assert found[column].ravel().tolist() == [ids.get(name, unknown) for name in asked]


def test_hundreds_of_tiny_files_keep_their_order_and_name_a_bad_one(write):
    paths = [write(tfrecord([{"n": n}]), f"{n}.tfrecord") for n in range(300)]
    assert kd.from_tfrecords(paths).to_arrow()["n"].to_pylist() == list(range(300))
    paths[280].write_bytes(paths[280].read_bytes()[:-1] + b"?")
    with pytest.raises(kd.DataError, match=r"280\.tfrecord"):
        kd.from_tfrecords(paths)
