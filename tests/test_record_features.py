"""Declared schemas, conversions, and sequences."""

import zlib

import keras
import numpy as np
import pytest
from helpers import compiled, needs_tensorflow, whole
from records import tfrecord

import keras_dataio as kd

RNG = np.random.default_rng(0)


@pytest.fixture
def read(write):
    def read(values, feature, **more):
        rows = [
            {"a": value, "other": 1, **{k: v[i] for k, v in more.items()}}
            for i, value in enumerate(values)
        ]
        data = kd.from_tfrecords(write(tfrecord(rows)), schema={"a": feature})
        assert data.columns == ["a"]
        return data.to_arrow()["a"].to_pylist()

    return read


@pytest.mark.parametrize(
    ("values", "feature", "expected"),
    [
        ([b" 12", b"-3", b""], "int32", [12, -3, None]),
        ([b"1.5", b"1e3"], np.float64, [1.5, 1000.0]),
        ([7, -2], "string", ["7", "-2"]),
        ([7, None], "tf.string", [b"7", None]),
        ([[1, 0], [0, 1]], bool, [[True, False], [False, True]]),
        ([[2.0], [1.0, 3.0], None], "uint8", [[2], [1, 3], None]),
        ([[1, 2, 3, 4]], kd.Feature("float32", (2, 2)), [[[1, 2], [3, 4]]]),
        ([[1, 2, 3, 4], [5, 6]], kd.Feature("int64", (None, 2)), [[[1, 2], [3, 4]], [[5, 6]]]),
        ([[1, 2, 3, 4], [5, 6]], kd.Feature("int64", (2, -1)), [[[1, 2], [3, 4]], [[5], [6]]]),
        ([1, 2], kd.Feature("int64", (None,)), [[1], [2]]),
        ([None, [1, 2]], kd.Feature("int64", 2, default=9), [[9, 9], [1, 2]]),
        ([None, [1, 2]], kd.Feature("int64", default=9), [[9, 9], [1, 2]]),
        ([None, b"x"], kd.Feature("bytes", (), default=b"\xff"), [b"\xff", b"x"]),
        ([([1, 2], [3, 4]), ()], kd.Feature("int8", (None, 1, 2)), [[[[1, 2]], [[3, 4]]], []]),
        ([(b"\1\2", b"\3\4")], kd.Feature("uint8", 2, encoding="raw"), [[[1, 2], [3, 4]]]),
    ],
)
def test_types_and_shapes(read, values, feature, expected):
    assert read(values, feature) == expected


@pytest.mark.parametrize(
    "dtype", ["uint8", "int16", "uint64", "float16", "float32", "float64", "bool"]
)
@pytest.mark.parametrize(("encoding", "pack"), [("raw", bytes), ("zlib", zlib.compress)])
def test_raw_tensors(read, dtype, encoding, pack):
    tensors = [RNG.uniform(0, 200, (rows, 3)).astype(dtype) for rows in (2, 0, 5)]
    stored = [pack(tensor.tobytes()) for tensor in tensors]
    found = read(stored, kd.Feature(dtype, (None, 3), encoding=encoding))
    assert found == [tensor.tolist() for tensor in tensors]


def test_raw_images_whose_size_is_in_other_features(write):
    images = [RNG.integers(0, 256, (h, w, 3), "uint8") for h, w in ((4, 6), (8, 5))]
    rows = [{"raw": i.tobytes(), "h": len(i), "w": i.shape[1]} for i in images]
    schema = {"raw": kd.Feature("uint8", ("h", "w", 3), encoding="raw")}
    data = kd.from_tfrecords(write(tfrecord(rows)), schema=schema, fields={"raw": kd.Image((8, 5))})
    assert data.to_arrow()["raw"].to_pylist() == [image.tolist() for image in images]
    np.testing.assert_array_equal(whole(data)[1], images[1])


@needs_tensorflow
@pytest.mark.parametrize(
    "dtype", ["uint8", "int32", "int64", "float32", "float64", "bfloat16", "bool"]
)
def test_serialised_tensors(read, dtype):
    import tensorflow as tf

    tensors = [tf.cast(RNG.integers(0, 99, shape), dtype) for shape in ((2, 3), (1, 200), (0, 4))]
    stored = [tf.io.serialize_tensor(tensor).numpy() for tensor in tensors]
    found = read(stored, kd.Feature(tf.as_dtype(dtype), (None, None), encoding="tensor"))
    assert found == [tensor.numpy().tolist() for tensor in tensors]
    with pytest.raises(kd.DataError, match=r"shape \(2, 3\), but .* \(3, 2\)"):
        read(stored[:1], kd.Feature(dtype, (3, 2), encoding="tensor"))
    with pytest.raises(kd.DataError, match=f"is a {dtype} tensor"):
        read(stored, kd.Feature("int8", (None, None), encoding="tensor"))


@pytest.mark.parametrize(
    ("values", "feature", "message"),
    [
        ([1, 300], "uint8", "300 is not uint8"),
        ([[1.0, 2.0], [1.0, 1.5]], "int32", "1.5 is not int32"),
        ([b"1", b"one"], "float32", "'one' is not float32"),
        ([b"1", b"1e99"], "float32", "is not float32"),
        ([1, 2], "bool", "2 is not bool"),
        ([b"a", b"\xff"], "string", "not UTF-8"),
        ([[1, 2], [1, 2, 3]], kd.Feature("int64", 2), r"3 values, but .* \(2,\)"),
        ([[1, 2], [1, 2, 3]], kd.Feature("int64", (None, 2)), "3 values"),
        ([1, None], kd.Feature("int64", required=True), "no value"),
        ([None, b"abc"], kd.Feature("int16", encoding="raw"), "3 bytes"),
        ([None, b"abc"], kd.Feature("int16", encoding="zlib"), "not ZLIB"),
        ([None, b"abc"], kd.Feature("int16", encoding="tensor"), "no tensor"),
    ],
)
def test_a_value_that_does_not_fit_names_its_record(read, values, feature, message):
    with pytest.raises(kd.DataError, match=f"record 1 .*column 'a'.*{message}"):
        read(values, feature)


@pytest.mark.parametrize(("h", "w"), [(2**31 - 1, 0), (-1, -2), (2**30, 2**30)])
def test_forged_sizes_allocate_nothing(read, h, w):
    with pytest.raises(kd.DataError, match="declared shape"):
        read([b"ab"[: 2 * bool(w)]], kd.Feature("uint8", ("h", "w"), encoding="raw"), h=[h], w=[w])


def test_misspelt_names(write):
    path = write(tfrecord([{"age": 1}]))
    with pytest.raises(kd.DataError, match="Did you mean 'age'"):
        kd.from_tfrecords(path, convert={"agee": "float32"})
    with pytest.warns(UserWarning, match="no record has a value for .*'agee'"):
        kd.from_tfrecords(path, schema={"agee": "float32"})


@needs_tensorflow
def test_tensorflows_specs_give_what_tensorflow_gives(write):
    import tensorflow as tf

    rows = [
        {"m": [1.0, 2.0, 3.0, 4.0], "d": 5, "v": [1, 2], "s": [1, 2, 3, 4], "w": b"x", "r": 1.0},
        {"m": [5.0, 6.0, 7.0, 8.0], "v": None, "s": [5, 6]},
    ]
    specs = {
        "m": tf.io.FixedLenFeature([2, 2], tf.float32),
        "d": tf.io.FixedLenFeature([], tf.int64, -1),
        "w": tf.io.FixedLenFeature((), tf.string, ""),
        "v": tf.io.VarLenFeature(tf.int64),
        "s": tf.io.FixedLenSequenceFeature([2], tf.int64, allow_missing=True),
        "r": tf.io.RaggedFeature(tf.float32),
    }
    path = write(tfrecord(rows))
    ours = kd.from_tfrecords(path, schema=specs).to_arrow().to_pylist()
    for row, record in zip(ours, tf.data.TFRecordDataset(str(path)), strict=True):
        theirs = tf.io.parse_single_example(record, specs)
        theirs["v"] = theirs["v"].values
        assert row == {
            name: np.array(value.numpy(), object).tolist() for name, value in theirs.items()
        }
    with pytest.raises(kd.DataError, match=r"record 1 .*no value"):
        kd.from_tfrecords(path, schema={"d": tf.io.FixedLenFeature([], tf.int64)}).to_arrow()


def test_a_saved_model_brings_the_conversions_to_new_files(write, tmp_path):
    values = RNG.normal(size=(6, 2, 2)).astype("float32")
    rows = [{"x": own.tobytes(), "y": b"%d" % i} for i, own in enumerate(values)]
    schema = {"x": kd.Feature("float32", (2, 2), encoding="raw", default=0), "y": "bytes"}
    train = kd.from_tfrecords(
        write(tfrecord(rows)), schema=schema, convert={"y": "float32"}, label="y"
    )
    assert whole(train)[1].tolist() == [0, 1, 2, 3, 4, 5]
    inputs = train.inputs()
    compiled(keras.Model(inputs, keras.layers.Flatten()(inputs))).save(tmp_path / "m.keras")
    model = keras.saving.load_model(tmp_path / "m.keras")
    new = write(tfrecord([{"x": row["x"]} for row in rows]), "new")
    np.testing.assert_array_equal(
        model.predict(kd.from_tfrecords(new), verbose=0), values.reshape(6, 4)
    )
    np.testing.assert_array_equal(whole(kd.from_tfrecords(new, like=model)), values)


STEPS = [
    {"v": ([1.0, 2.0], [3.0, 4.0], [5.0, 6.0]), "r": ([1], [2, 3]), "y": (1, 0, 1)},
    {"v": ([7.0, 8.0],), "r": ([4, 5, 6], None), "y": (1,)},
]


def test_steps_are_padded_with_lengths_on_request(write):
    data = kd.from_tfrecords(
        write(tfrecord(STEPS)), label="y", fields={"v": kd.Sequence(lengths=True)}
    )
    x, y, weights = whole(data)
    assert x["v"].tolist() == [[[1, 2], [3, 4], [5, 6]], [[7, 8], [0, 0], [0, 0]]]
    assert x["v_length"].tolist() == [3, 1]
    assert x["r"].tolist() == [[[1, 0, 0], [2, 3, 0]], [[4, 5, 6], [0, 0, 0]]]
    assert x["r"].dtype == "int32"
    assert (y.tolist(), weights.tolist()) == ([[1, 0, 1], [1, 0, 0]], [[1, 1, 1], [1, 0, 0]])
    assert set(data.preprocessor()(x)) == set(x)

    short = kd.from_tfrecords(write(tfrecord([STEPS[1] | {"r": (9,)}]), "b"), like=data)
    assert whole(short)[0]["r"].tolist() == [[[9, 0, 0]]]
    for other, message in (({"r": ([1] * 4,)}, "4 values"), ({"v": ([1.0] * 3,)}, "shape")):
        with pytest.raises(kd.DataError, match=f"record 0 .*{message}"):
            whole(kd.from_tfrecords(write(tfrecord([STEPS[1] | other]), message), like=data))


def test_the_loss_on_a_sequence_of_vectors_ignores_the_padding(write):
    rows = [{"x": own["v"], "y": tuple([0.0, 0.0] for _ in own["v"])} for own in STEPS]
    data = kd.from_tfrecords(write(tfrecord(rows)), label="y")
    inputs = data.inputs()
    model = compiled(keras.Model(inputs, inputs + 1))
    assert model.evaluate(data, verbose=0) == pytest.approx(np.mean(np.arange(2, 10) ** 2))


def test_a_small_file_is_read_as_the_training_files_were(write):
    rows = [
        {"tags": [b"New York", b"b"], "gappy": 1.0, "steps": [1, 2], "d": 1.0, "y": [b"u", b"v"]},
        {"tags": [b"b"], "d": 2.0, "y": [b"v"]},
    ]
    convert = {"d": kd.Feature("float32", default=7)}
    train = kd.from_tfrecords(write(tfrecord(rows)), label="y", convert=convert)
    small = write(tfrecord([{"tags": [b"New York"], "y": [b"u"]}]), "small")
    x, y = whole(kd.from_tfrecords(small, like=train))
    assert train.vocabulary("tags").decode(x["tags"][0]) == "New York"
    assert (x["d"], x["gappy_missing"], x["steps_missing"].all(), y.tolist()) == (
        7,
        1,
        True,
        [[1, 0]],
    )
    inputs = {key: own for key, own in train.inputs().items() if key in ("d", "gappy")}
    model = compiled(keras.Model(inputs, inputs["d"] * 1 + 0 * inputs["gappy"]))
    assert model.predict(kd.from_tfrecords(small), verbose=0).ravel().tolist() == [7]


def test_a_regression_on_one_number_a_step_ignores_the_padding():
    data = kd.from_dict({"x": [[1.0, 2.0], [3.0]], "y": [[0.0, 0.0], [0.0]]}, label="y")
    inputs = data.inputs()
    model = compiled(keras.Model(inputs, keras.ops.expand_dims(inputs + 1, -1)))
    assert model.evaluate(data, verbose=0) == pytest.approx((4 + 9 + 16) / 3)
