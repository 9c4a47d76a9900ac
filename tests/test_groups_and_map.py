"""What InferPy's loaders offer: groups of columns, an index, and a function for each batch."""

import keras
import numpy as np
import pytest
from helpers import BACKEND, compiled, head, numbered, whole

import keras_dataio as kd

TABLE = ",a,b,c\n0,1.5,2.5,7\n1,3.5,4.5,8\n"


@pytest.mark.filterwarnings("ignore:.*the index")
def test_groups_rename_reorder_and_reuse_columns(write):
    data = kd.from_csv(write(TABLE), groups={"x": [2, 1], "y": ["c"], "both": ["c", "a"]})
    assert (data.num_rows, data.columns) == (2, ["Unnamed: 0", "a", "b", "c", "x", "y", "both"])
    expected = {"x": [[2.5, 1.5], [4.5, 3.5]], "y": [[7], [8]], "both": [[7, 1.5], [8, 3.5]]}
    np.testing.assert_equal(whole(data), expected)
    np.testing.assert_equal({name: data.to_dict()[name] for name in expected}, expected)
    assert (data[0]["x"].dtype, data[0]["y"].dtype) == ("float32", "int32")
    assert [batch["x"].shape for batch in data.batches(1)] == [(1, 2)] * 2
    if BACKEND == "tensorflow":
        np.testing.assert_equal(list(data.to_tf_dataset().as_numpy_iterator()), [expected])


def test_a_model_keeps_its_groups(write):
    groups = {"x": ["a", "b"], "y": ["p", "q"]}
    data = kd.from_csv(write("a,b,p,q\n1,2,0,1\n,5,1,1\n3,8,0,0\n"), groups=groups, label="y")
    assert whole(data)[0]["x"].tolist() == [[1, 2], [2, 5], [3, 8]]
    model = head(data, 2, "sigmoid", "binary_crossentropy")
    model.fit(data, verbose=0)
    found = model.predict(kd.from_csv(write("b,a\n8,3\n")), verbose=0)
    np.testing.assert_allclose(found, model.predict(data, verbose=0)[2:], 1e-5)
    with pytest.raises(kd.DataError, match=r"no column 'a' \(in the group 'x'"):
        model.predict(kd.from_csv(write("b,z\n8,3\n")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": {"x": [1, 9]}}, "no column '9'"),
        ({"groups": {"x": ["n", "s"]}}, "line 2, column 's': 'u' is not a number"),
        ({"groups": {"x": ["n", "y"]}, "label": "y"}, "holds the label 'y'"),
        ({"groups": {"t": ["y"]}, "label": "t", "columns": ["n", "y"]}, "which a label holds"),
    ],
)
def test_a_bad_group_is_refused(write, options, message):
    with pytest.raises(ValueError, match=message):
        whole(kd.from_csv(write("s,n,y\nu,1,0\n"), **options))


def test_the_first_column_is_data_unless_it_is_the_index(write):
    path = write("5,1.5,0\n3,2.5,1\n")
    assert whole(kd.from_csv(path, label=-1))[0].tolist() == [[5, 1.5], [3, 2.5]]
    data = kd.from_csv(path, label=-1, index=0)
    assert (whole(data)[0].tolist(), data.index.tolist()) == ([[1.5], [2.5]], [5, 3])
    assert (data.reading["header"], data.reading["delimiter"]) == (False, ",")


def test_map_sees_each_batch_once_and_leaves_the_data_alone():
    def centre(x, y):
        x -= x.mean()
        return x, y + 1

    data = numbered(5, batch_size=3)
    mapped = data.map(centre).map(lambda x, y: ({"double": 2 * x.astype(float)}, y))
    for _ in range(2):
        assert [x["double"].ravel().tolist() for x, _ in mapped] == [[-2, 0, 2], [-1, 1]]
    assert (mapped[1][0]["double"].dtype, mapped[1][1].tolist()) == ("float32", [1, 1])
    assert data[1][0].ravel().tolist() == [3, 4]
    with pytest.warns(UserWarning, match="`map` changes 'x'"):
        data.map(centre).preprocessor()


def test_mapped_data_goes_through_fit_evaluate_and_predict():
    def widen(x, y):
        return {"wide": np.c_[x, -x], "unused": x}, y

    x, weights = np.arange(10.0), np.arange(10) % 3
    data = kd.from_dict({"x": x, "y": np.arange(10) % 2, "w": weights}, label="y", weight="w")
    mapped = data.map(widen)
    inputs = {"wide": mapped.inputs()["wide"]}
    model = compiled(
        keras.Model(inputs, keras.layers.Dense(2, "softmax")(inputs["wide"])),
        "sparse_categorical_crossentropy",
    )
    expected = model.predict({"wide": np.c_[x, -x]}, verbose=0)
    np.testing.assert_allclose(
        model.predict(kd.from_dict({"x": x}).map(widen), verbose=0), expected, 1e-5
    )
    each = -np.log(expected[range(10), np.arange(10) % 2]) * weights
    history = model.fit(
        mapped, validation_data=mapped, class_weight={0: 2, 1: 2}, batch_size=4, verbose=0
    ).history
    assert history["loss"] + history["val_loss"] == pytest.approx(
        [2 * each.mean(), each.mean()], 1e-4
    )
    with pytest.raises(kd.DataError, match="the label is 5"):
        model.evaluate(kd.from_dict({"x": [1.0], "y": [5]}).map(widen))


def test_map_can_make_the_target():
    data = kd.from_dict({"x": np.ones((6, 2))}).map(lambda x: (x, 3 * x))
    inputs = data.inputs()
    model = compiled(keras.Model(inputs, keras.layers.Dense(2, kernel_initializer="zeros")(inputs)))
    assert model.fit(data, validation_split=0.5, verbose=0).history["val_loss"] == [9]
    assert model.predict(data, verbose=0).shape == (6, 2)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y: x, "must return `.x, y.`"),
        (lambda x, y: (x[1:], y[1:]), "one row for each"),
        (lambda x, y: (x.astype(int) << 40, y), "no finite 32-bit number"),
        (lambda x, y: (x @ x.T, y), "same types and row shapes"),
    ],
)
def test_a_function_that_breaks_the_batch_is_refused(function, message):
    with pytest.raises(ValueError, match=message):
        whole(numbered(5).map(function))
