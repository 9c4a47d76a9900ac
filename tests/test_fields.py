"""Guarantee 5, the layout of a batch, and the preprocessor."""

import keras
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from helpers import preprocessed, whole

import keras_dataio as kd

TABLE = {"n": [1.0, None, 5.0], "k": [4, 5, 9], "c": ["b", None, "a"], "y": ["v", "u", "v"]}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame(TABLE, index=[7, 8, 9]),
        pd.DataFrame(TABLE).convert_dtypes().astype({"c": "category"}),
        pl.DataFrame(TABLE),
        pl.DataFrame(TABLE).with_columns(pl.col("c").cast(pl.Categorical)),
        pa.table(TABLE),
    ],
)
def test_frames_are_packed_with_gaps_filled_and_flagged(frame):
    data = kd.from_dict(frame, label="y")
    x, y = whole(data)
    assert x["numeric"].tolist() == [[1, 4, 0], [3, 5, 1], [5, 9, 0]]
    assert x["categorical"].tolist() == [[2], [3], [1]]
    assert [a.dtype for a in (x["numeric"], x["categorical"], y)] == ["float32", "int32", "int32"]
    assert data.codebook.names("numeric") == ["n", "k", "n_missing"]
    assert data.vocabulary("c") == ["<UNK>", "a", "b", "<MISSING>"]
    assert (y.tolist(), data.class_names, data.num_classes) == ([1, 0, 1], ["u", "v"], 2)
    assert data.to_arrow().to_pydict() == TABLE


def test_a_dict_is_not_packed_and_one_input_is_bare():
    x, _ = whole(kd.from_dict(TABLE, label="y"))
    assert {key: value.tolist() for key, value in x.items()} == {
        "n": [1, 3, 5],
        "n_missing": [0, 1, 0],
        "k": [4, 5, 9],
        "c": [2, 3, 1],
    }
    assert x["k"].dtype == "int32"
    assert whole(kd.from_dict(TABLE, columns="k")).tolist() == [4, 5, 9]
    assert list(whole(kd.from_dict(TABLE, exclude="y", pack=True))) == ["numeric", "categorical"]


def test_arrays_keep_their_shape_and_are_not_changed():
    rng = np.random.default_rng(0)
    cube = np.asfortranarray(rng.normal(size=(50, 20, 30))).astype(">f8")
    cube[3, 4, 5] = np.nan
    data = kd.from_dict({"cube": cube, "grey": rng.integers(0, 255, (50, 4, 4), "uint8")})
    x = whole(data)
    assert np.isnan(cube[3, 4, 5])
    np.testing.assert_array_equal(data.to_dict()["cube"], cube)
    np.testing.assert_allclose(x["cube"], np.nan_to_num(cube, nan=np.nanmean(cube[..., 5])), 1e-6)
    assert np.argwhere(x["cube_missing"]).tolist() == [[3, 4, 5]]
    assert (x["grey"].dtype, x["grey"].shape) == ("uint8", (50, 4, 4))


def test_a_masked_value_is_a_gap():
    x = whole(kd.from_dict({"n": np.ma.array([1.0, 99.0, 3.0], mask=[0, 1, 0])}))
    assert (x["n"].tolist(), x["n_missing"].tolist()) == ([1, 2, 3], [0, 1, 0])


def test_a_gap_that_training_never_had_is_filled_with_a_warning():
    train = kd.from_dict({"n": [2.0, 4.0]})
    with pytest.warns(UserWarning, match="column 'n': gaps are filled"):
        assert whole(kd.from_dict({"n": [None, 1.0]}, like=train)).tolist() == [3, 1]


def test_lists_of_varying_length_are_padded():
    data = kd.from_dict({"ids": [[5, 6, 7], [], [8]], "y": [[1.5], [], [2.5, 3.5]]}, label="y")
    x, y, weights = whole(data)
    assert x.tolist() == [[5, 6, 7], [0, 0, 0], [8, 0, 0]]
    assert y.tolist() == [[1.5, 0], [0, 0], [2.5, 3.5]]
    assert weights.tolist() == [[1, 0], [0, 0], [1, 1]]
    cut = kd.from_dict({"ids": [[5, 6, 7], [8]]}, fields={"ids": kd.Sequence(max_length=2)})
    assert whole(cut).tolist() == [[5, 6], [8, 0]]


def test_labels_by_type():
    def labels(values, field=None):
        fields = {"y": field} if field else None
        data = kd.from_dict({"x": np.zeros(3), "y": values}, label="y", fields=fields)
        return whole(data)[1].tolist(), whole(data)[1].dtype, data.num_classes

    assert labels([3, 1, 3]) == ([3, 1, 3], "int32", 4)
    assert labels([True, False, True]) == ([1, 0, 1], "int32", 2)
    assert labels([0.5, 1.0, -2.0]) == ([0.5, 1, -2], "float32", None)
    assert labels([3, 1, 3], kd.Label(classes=[3, 2, 1])) == ([0, 2, 0], "int32", 3)
    assert labels([3, 1, 2**40], kd.Label(dtype="float32")) == ([3, 1, 2**40], "float32", None)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"a": [1, 2**31]}, {}, "row 1, column 'a': 2147483648 does not fit int32"),
        ({"a": np.array([1, 2**63], "uint64")}, {}, "does not fit int32"),
        ({"a": [[1], [2, -(2**40)]]}, {}, "row 1, column 'a'.*does not fit int32"),
        ({"a": [0, 1], "y": [0, 2**40]}, {"label": "y"}, "column 'y'.*does not fit int32"),
        ({"a": [2**70]}, {}, "Column 'a'"),
        ({"a": [2**40, 2**40 + 1]}, {"pack": True}, "float32 would merge them"),
        ({"a": [1.0, np.inf]}, {}, "row 1, column 'a': inf is not a finite"),
        ({"a": [1.0, 1e300]}, {}, "row 1, column 'a'.*not a finite"),
        ({"a": [0, 1], "y": ["u", None]}, {"label": "y"}, r"row 1.*rows\['y'\].is_valid"),
        ({"a": [0, 1], "y": [0.0, np.nan]}, {"label": "y"}, "row 1.*missing"),
        ({"a": [0, 1], "y": [0, 1], "w": [1, None]}, {"label": "y", "weight": "w"}, "missing"),
        ({"a": [1, 2, 3], "b": [1, 2]}, {}, "'a' has 3, 'b' has 2"),
        ({"a/b": [1], "a_b": [2]}, {}, "both need the batch key 'a_b'"),
        ({"a": [1, "x"]}, {}, "Column 'a'"),
        ({"a": 5}, {}, "Column 'a'"),
        ({"a": []}, {}, "no rows"),
        ({}, {}, "has none"),
        ({"y": [1]}, {"label": "y"}, "no column to use as an input"),
        ({"age": [1], "y": [1]}, {"label": "Age"}, "Did you mean 'age'"),
        ({"a": ["1", "x"]}, {"fields": {"a": kd.Numeric()}}, "row 1.*'x' is not a number"),
        ({"a": pa.array([[("k", 1)]], pa.map_(pa.string(), pa.int8()))}, {}, "no field reads map"),
    ],
)
def test_what_would_change_a_value_raises(columns, options, message):
    with pytest.raises(kd.DataError, match=message):
        whole(kd.from_dict(columns, **options))


def test_the_remedy_for_a_missing_label_works():
    data = kd.from_dict({"a": [0, 1, 2], "y": ["u", None, "v"]}, label="y")
    x, y = whole(data.filter(lambda rows: rows["y"].is_valid()))
    assert (x.tolist(), y.tolist()) == ([0, 2], [0, 1])


def test_new_data_must_fit_what_was_learned():
    train = kd.from_dict({"a": [1, 2], "y": ["u", "v"]}, label="y")
    with pytest.raises(kd.DataError, match="the label 'w' is not one of the classes 'u', 'v'"):
        whole(kd.from_dict({"a": [1], "y": ["w"]}, like=train))
    with pytest.raises(kd.DataError, match=r"1\.5 does not fit int32"):
        whole(kd.from_dict({"a": [1.5]}, like=train))


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="'labels'"):
        kd.from_dict(TABLE, labels="y")


@pytest.mark.parametrize("pack", [True, False])
def test_the_preprocessor_standardises_and_one_hot_encodes(pack):
    rng = np.random.default_rng(0)
    numbers, words = rng.normal(1e4, 50, 20_000), rng.choice(["a", "b", "c"], 20_000)
    data = kd.from_dict({"n": numbers, "same": np.full(20_000, 0.1), "w": words}, pack=pack)
    expected = np.c_[
        (numbers - numbers.mean()) / numbers.std(), np.zeros(20_000), pd.get_dummies(words)
    ]
    np.testing.assert_allclose(preprocessed(data), expected, atol=1e-4)
    new = kd.from_dict({"n": [numbers.mean()], "same": [9.0], "w": ["z"]}, like=data)
    np.testing.assert_allclose(preprocessed(data, whole(new)), np.zeros((1, 5)), atol=1e-4)


def test_the_preprocessor_embeds_and_keeps_shapes():
    columns = {
        "many": [f"v{i}" for i in range(300)],
        "text": ["a b c", "a"] * 150,
        "image": np.full((300, 2, 2, 3), 51, "uint8"),
    }
    data = kd.from_dict(columns, fields={"text": kd.Text()})
    layer, x = data.preprocessor(), whole(data)
    result = keras.tree.map_structure(keras.ops.convert_to_numpy, layer(x))
    categories, words = layer.get_weights()
    np.testing.assert_allclose(result["image"], 0.2, 1e-6)
    np.testing.assert_allclose(result["features"][:, :16], categories[x["many"]])
    np.testing.assert_allclose(result["features"][1, 16:], words[[1, 4, 2]].mean(0), atol=1e-7)
