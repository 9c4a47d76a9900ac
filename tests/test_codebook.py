"""Guarantee 4: the codebook belongs to the model."""

import json
import pickle
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import compiled, head, other_backend, run_python, whole

import keras_dataio as kd

TRAIN = "size,zip,colour,kind\n1,00123,red,cat\n,77,blue,dog\n5,00123,green,dog\n6,77,red,eel\n"
# Alone, this would have other categories, another mean and a numeric `zip`.
NEW = "colour,extra,zip,size\nred,1,77,\npink,2,77,2\n"
NEW_X = {"numeric": [[4, 1], [2, 0]], "categorical": [[2, 3], [2, 0]]}
SPARSE = "sparse_categorical_crossentropy"


@pytest.fixture
def train(write):
    return kd.from_csv(write(TRAIN, "train.csv"), label="kind")


def plain_model():
    inputs = {
        "numeric": keras.Input((2,), name="numeric"),
        "categorical": keras.Input((2,), dtype="int32", name="categorical"),
    }
    x = keras.ops.concatenate(
        [inputs["numeric"], keras.ops.cast(inputs["categorical"], "float32")], 1
    )
    return compiled(keras.Model(inputs, keras.layers.Dense(3, "softmax")(x)), SPARSE)


def sequential_model(train):
    layers = [train.preprocessor(), keras.layers.Dense(3, "softmax")]
    return compiled(keras.Sequential(layers), SPARSE)


def expected(model):
    x = {"numeric": np.float32(NEW_X["numeric"]), "categorical": np.int32(NEW_X["categorical"])}
    return model.predict(x, verbose=0)


@pytest.mark.parametrize("kind", ["inputs", "preprocessor", "first fit"])
def test_new_data_is_read_with_the_models_codebook(train, write, kind):
    model = {
        "inputs": lambda: head(train, 3, "softmax", SPARSE),
        "preprocessor": lambda: sequential_model(train),
        "first fit": plain_model,
    }[kind]()
    if kind == "first fit":
        model.fit(train, verbose=0)
    predicted = model.predict(kd.from_csv(write(NEW)), verbose=0)
    np.testing.assert_allclose(predicted, expected(model), 1e-6)

    scored = kd.from_csv(write("kind,colour,zip,size\neel,red,77,\ndog,pink,77,2\n"))
    loss = -np.log([predicted[0, 2], predicted[1, 1]]).mean()
    assert model.evaluate(scored, verbose=0) == pytest.approx(loss, 1e-4)
    history = model.fit(scored, validation_data=scored, verbose=0).history
    np.testing.assert_allclose([history["loss"], history["val_loss"]], loss, 1e-4)


@pytest.mark.parametrize("kind", ["functional", "sequential"])
def test_the_codebook_is_saved_with_the_model(train, write, tmp_path, kind):
    model = head(train, 3, "softmax", SPARSE) if kind == "functional" else sequential_model(train)
    model.fit(train, verbose=0)
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    predicted = loaded.predict(kd.from_csv(write(NEW)), verbose=0)
    np.testing.assert_allclose(predicted, expected(model), 1e-6)


def test_a_sequential_models_input_layer_keeps_it(tmp_path):
    train = kd.from_dict({"word": ["b", "c", "a"]})
    model = keras.Sequential([train.inputs(), keras.layers.Identity()])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert loaded.predict(kd.from_dict({"word": ["c", "z"]}), verbose=0).tolist() == [3, 0]


def test_a_fresh_process_on_another_backend_predicts_the_same(train, write, tmp_path):
    model = head(train, 3, "softmax", SPARSE)
    model.save(tmp_path / "model.keras")
    code = """
import sys, keras_dataio as kd, keras
model = keras.saving.load_model(sys.argv[1], compile=False)
print(model.predict(kd.from_csv(sys.argv[2]), verbose=0).tolist())
"""
    result = run_python(code, tmp_path / "model.keras", write(NEW), KERAS_BACKEND=other_backend())
    assert result.returncode == 0, result.stderr
    np.testing.assert_allclose(json.loads(result.stdout), expected(model), atol=1e-6)


def test_like_takes_an_adapter_a_codebook_a_model_or_a_file(train, write, tmp_path):
    model = head(train)
    model.save(tmp_path / "model.keras")
    train.codebook.save(tmp_path / "codebook.json")
    for like in (
        train,
        train.codebook,
        model,
        tmp_path / "model.keras",
        tmp_path / "codebook.json",
    ):
        x = whole(kd.from_csv(write(NEW), like=like))
        assert {key: value.tolist() for key, value in x.items()} == NEW_X
        _, y = whole(kd.from_csv(write("kind,colour,zip,size\neel,red,77,1\n"), like=like))
        assert y.tolist() == [2]


def test_like_brings_the_reading_options(write):
    options = {"encoding": "cp1252", "delimiter": ":", "missing": ["-1"]}
    train = kd.from_csv(write("town:n\nKöln:1\nUlm:-1\nUlm:3\n".encode("cp1252")), **options)
    new = kd.from_csv(write("town:n\nKöln:-1\n".encode("cp1252")), like=train)
    assert new.to_arrow().to_pylist() == [{"town": "Köln", "n": None}]


def test_a_row_of_gaps_keeps_its_place_in_predictions(write):
    model = head(kd.from_csv(write("a,b,y\n1,,0\n,x,1\n,,\n3,y,1\n", "train.csv"), label="y"))
    found = model.predict(kd.from_csv(write("a,b\n1,x\n,\n3,y\n")), verbose=0)
    rows = kd.from_dict({"a": [1, None, 3], "b": ["x", None, "y"]})
    np.testing.assert_allclose(found, model.predict(rows, verbose=0))


@pytest.mark.parametrize("make", [sequential_model, lambda train: plain_model()])
def test_a_model_inside_another_keeps_the_meaning_of_its_ids(train, write, make):
    def around(data):
        inputs = data.inputs()
        return compiled(keras.Model(inputs, inner(inputs)), SPARSE)

    inner = make(train)
    inner.fit(train, verbose=0)
    path = write(TRAIN.replace("blue", "red"))
    own = kd.from_csv(path, label="kind")
    for call in (around(own).fit, around(own).predict):
        with pytest.raises(kd.DataError, match=r"encodes 'categorical' otherwise.*like="):
            call(own, verbose=0)
    found = around(kd.from_csv(path, like=inner)).predict(own, verbose=0)
    np.testing.assert_allclose(found, inner.predict(own, verbose=0))


def test_an_image_network_takes_new_labels_on_new_inputs():
    images = np.zeros((2, 4, 4, 3), "uint8")
    old, new = (kd.from_dict({"x": images, "y": list(y)}, label="y") for y in ("ab", "cd"))
    base = keras.Sequential([old.inputs(), keras.layers.Flatten(), keras.layers.Dense(2)])
    with pytest.raises(kd.DataError, match=r"'c' is not one of the classes.*already has"):
        compiled(base, SPARSE).fit(new, verbose=0)
    model = compiled(keras.Sequential([new.inputs(), base]), SPARSE)
    model.fit(new, verbose=0)
    assert kd.from_dict({"x": images}, like=model).class_names == ["c", "d"]


def test_a_used_adapter_can_be_pickled(train):
    expected = whole(train)
    np.testing.assert_equal(whole(pickle.loads(pickle.dumps(train))), expected)


def test_a_stored_codebook_of_format_1_opens(write):
    like = Path(__file__).with_name("codebook_format_1.json")
    x = whole(kd.from_csv(write(NEW), like=like))
    assert {key: value.tolist() for key, value in x.items()} == NEW_X


def test_a_damaged_or_newer_codebook_is_refused(train, write):
    newer = train.codebook.json.replace('"format": 1', '"format": 99')
    for text, message in (
        (newer, "Upgrade"),
        (train.codebook.json[:50], "damaged"),
        ("[]", "damaged"),
    ):
        with pytest.raises(kd.DataError, match=message):
            kd.from_csv(write(NEW), like=write(text, "codebook.json"))


def test_a_codebook_or_field_that_differs_raises(train, write):
    model = head(train)
    other = kd.from_csv(write(TRAIN.replace("red", "tan")), label="kind")
    with pytest.raises(kd.DataError, match="differs from the model's"):
        model.predict(kd.from_csv(write(NEW), like=other), verbose=0)
    with pytest.raises(kd.DataError, match="codebook has Numeric"):
        model.predict(kd.from_csv(write(NEW), fields={"size": kd.Categorical()}), verbose=0)
    with pytest.raises(kd.DataError, match="the codebook has 'kind'"):
        model.evaluate(kd.from_csv(write(TRAIN), label="size"), verbose=0)
    inputs = train.inputs()
    with pytest.raises(kd.DataError, match="different codebooks"):
        keras.Model(inputs, other.preprocessor()(inputs)).predict(train, verbose=0)


def test_a_model_without_one_refuses_data_that_needs_one(train, write):
    model = plain_model()
    with pytest.raises(kd.DataError, match="like="):
        model.predict(train, verbose=0)
    predicted = model.predict(kd.from_csv(write(NEW), like=train), verbose=0)
    np.testing.assert_allclose(predicted, expected(model), 1e-6)


def test_the_order_of_packed_columns_needs_a_codebook_or_columns(write):
    x = keras.Input((2,))
    model, path = keras.Model(x, x * 1), write("b,a\n1,2\n")
    with pytest.raises(kd.DataError, match="like="):
        model.predict(kd.from_csv(path), verbose=0)
    assert model.predict(kd.from_csv(path, columns=["a", "b"]), verbose=0).tolist() == [[2, 1]]


def test_a_missing_input_is_named_but_an_unused_one_is_not_needed(train, write):
    with pytest.raises(kd.DataError, match=r"no column 'size'.*Did you mean 'Size'"):
        head(train).predict(kd.from_csv(write(NEW.replace("size", "Size"))), verbose=0)
    numeric = train.inputs()["numeric"]
    model = keras.Model(numeric, numeric * 1)
    assert model.predict(kd.from_csv(write("size\n7\n")), verbose=0).tolist() == [[7, 0]]


def test_the_parts_of_a_split_learn_from_the_training_part_alone():
    values = np.arange(40.0) ** 2
    values[::4] = np.nan
    train, val = kd.from_dict({"n": values, "word": [f"w{i}" for i in range(40)]}).split(0.5)
    x = whole(val)
    assert x["n_missing"].any()
    np.testing.assert_allclose(x["n"][x["n_missing"] == 1], np.nanmean(train.to_dict()["n"]), 1e-6)
    assert not x["word"].any()
    assert all(part.codebook is train.codebook for part in (val, *val.split(0.5)))


def test_validation_split_learns_from_the_training_part_alone():
    data = kd.from_dict({"word": [f"w{i}" for i in range(10)], "y": np.zeros(10)}, label="y")
    model = keras.Sequential([keras.Input((), dtype="int32"), keras.layers.Embedding(11, 1)])
    compiled(model).fit(data, validation_split=0.3, verbose=0)
    assert len(kd.from_dict({"word": ["w1"]}, like=model).vocabulary("word")) == 1 + 7


def test_a_headerless_file_may_lack_the_label(write):
    train = kd.from_csv(write("cat,1,10\ndog,2,20\n"), label=0)
    numeric = train.inputs()
    model = keras.Model(numeric, numeric * 1)
    assert model.predict(kd.from_csv(write("3,30\n")), verbose=0).tolist() == [[3, 30]]
    with pytest.raises(kd.DataError, match="4 columns and no header"):
        model.predict(kd.from_csv(write("3,30,4,5\n")), verbose=0)


def test_categories_match_across_types_and_formats(write):
    train = kd.from_dict({"code": [7, 10**12]}, fields={"code": kd.Categorical()})
    for new in (
        kd.from_csv(write("code\n7.0\n1000000000000.0\n0.5\n"), like=train),
        kd.from_dict({"code": ["7", "1000000000000", "x"]}, like=train),
    ):
        assert whole(new).tolist() == [2, 1, 0]
