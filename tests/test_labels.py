"""Several labels, several classes a row, and weights."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import compiled, head, whole
from sklearn.preprocessing import MultiLabelBinarizer
from sklearn.utils.class_weight import compute_sample_weight

import keras_dataio as kd

TAGS = [["war", "art"], [], ["art"], ["zoo", "war", "war"]]


def test_lists_and_separated_text_become_multi_hot(write):
    expected = MultiLabelBinarizer().fit_transform(TAGS)
    path = write("x,y\n" + "".join(f"1,{' | '.join(tags)}\n" for tags in TAGS))
    for data in (
        kd.from_dict(pd.DataFrame({"x": 1.0, "y": TAGS}), label="y"),
        kd.from_csv(path, label="y", fields={"y": kd.Label(separator="|")}, skip_bad_rows=True),
    ):
        np.testing.assert_array_equal(whole(data)[1], expected)
        assert (data.class_names, data.num_classes) == (["art", "war", "zoo"], 3)
    with pytest.raises(kd.DataError, match=r"line 3, column 'y': the label 'new'"):
        whole(kd.from_csv(write("x,y\n1,art|war\n1,zoo|new\n"), like=data))
    with pytest.raises(ValueError, match="one class a row"):
        head(data, 3, "sigmoid", "binary_crossentropy").fit(data, class_weight="balanced")


def test_lists_of_class_numbers_keep_their_values():
    data = kd.from_dict(
        {"x": [1, 2], "y": [[3, 0], []]}, label="y", fields={"y": kd.Label(multi=True)}
    )
    assert whole(data)[1].tolist() == [[1, 0, 0, 1], [0, 0, 0, 0]]


def test_several_labels_feed_outputs_of_their_names_with_one_weight():
    frame = pd.DataFrame(
        {"x": [0.0, 1, 2, 3], "kind": list("abca"), "size": [1.5, 2, 0, 4], "w": [1, 0, 2, 1]}
    )
    data = kd.from_dict(frame, label=["size", "kind"], weight="w")
    inputs = data.inputs()
    kind = keras.layers.Dense(len(data.vocabulary("kind")), "softmax", name="kind")(inputs)
    size = keras.layers.Dense(1, name="size")(inputs)
    losses = {"kind": "sparse_categorical_crossentropy", "size": "mse"}
    for outputs in ([size, kind], {"size": size, "kind": kind}):
        model = compiled(keras.Model(inputs, outputs), losses)
        sizes, kinds = keras.Model(inputs, [size, kind]).predict(data, verbose=0)
        each = (sizes[:, 0] - frame["size"]) ** 2 - np.log(kinds[range(4), [0, 1, 2, 0]])
        loss = model.fit(data, verbose=0).history["loss"][0]
        assert loss == pytest.approx((each * frame["w"]).mean(), 1e-4)


def test_several_labels_for_one_output_are_its_columns():
    frame = pd.DataFrame({"x": [0.0, 1, 2], "q": ["no", "yes", "yes"], "p": [1, 0, 1]})
    data = kd.from_dict(frame, label=["q", "p"])
    model = head(data, 2, "sigmoid", "binary_crossentropy")
    expected = model.evaluate(
        frame[["x"]].to_numpy(), np.array([[0, 1], [1, 0], [1, 1]]), verbose=0
    )
    history = model.fit(data, validation_data=data, verbose=0).history
    assert history["loss"] + history["val_loss"] == pytest.approx([expected] * 2, 1e-5)
    with pytest.raises(kd.DataError, match="row 1, column 'p': the label is 2"):
        model.evaluate(kd.from_dict(frame.assign(p=[0, 2, 1])))
    with pytest.raises(kd.DataError, match="need outputs of those names"):
        head(data, 3).fit(data)


@pytest.mark.parametrize("labels", [list("aaaaaabbc"), [0, 0, 0, 0, 0, 0, 2, 2, 1]])
def test_balanced_class_weights_equal_those_of_scikit_learn(labels):
    data = kd.from_dict({"x": np.arange(9.0), "y": labels}, label="y", pack=True)
    model = head(data, 3, "softmax", "sparse_categorical_crossentropy")
    each = -np.log(model.predict(data, verbose=0)[range(9), whole(data)[1]])
    history = model.fit(data, validation_data=data, class_weight="balanced", verbose=0).history
    weighted = (each * compute_sample_weight("balanced", labels)).mean()
    assert history["loss"] + history["val_loss"] == pytest.approx([weighted, each.mean()], 1e-4)


def test_rows_without_a_label_or_weight_are_skipped_on_request():
    columns = {"x": [1, 2, 3, 4], "y": [0, np.nan, 1, 1], "w": [1, 1, None, 1]}
    with pytest.warns(UserWarning, match="skipped 2 bad rows of 4"):
        data = kd.from_dict(columns, label="y", weight="w", skip_bad_rows=True)
    assert (whole(data)[0].tolist(), data.skipped_rows) == ([1, 4], 2)


def test_rare_and_unclear_tags(write):
    def tags(cells, **options):
        path = write("x,y\n" + "".join(f"1,{cell}\n" for cell in cells))
        return kd.from_csv(path, label="y", fields={"y": kd.Label(separator="|", **options)})

    assert whole(tags(["a|b", "a|c"], min_count=2))[1].tolist() == [[1], [1]]
    with pytest.raises(kd.DataError, match=r"line 3.*'NA' may be a class or a missing label"):
        whole(tags(["EU", "NA"]))
    assert whole(tags(["EU", "NA"], classes=["EU", "NA"]))[1].tolist() == [[1, 0], [0, 1]]


def test_scoring_without_the_weights_of_training_says_so():
    model = head(kd.from_dict({"x": [1.0], "y": [1.0], "w": [2]}, label="y", weight="w"))
    with pytest.warns(UserWarning, match="no column 'w'"):
        model.evaluate(kd.from_dict({"x": [1.0], "y": [1.0]}), verbose=0)
