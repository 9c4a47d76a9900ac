import collections

import numpy as np
import pytest
from helpers import head, whole

import keras_dataio as kd

tf = pytest.importorskip("tensorflow")
Dataset = tf.data.Dataset
X, Y = np.arange(20, dtype="float32").reshape(10, 2), np.arange(10) % 3


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: rows,
        lambda rows: rows.batch(4).prefetch(1),
        lambda rows: rows.batch(4).unbatch(),
        lambda rows: rows.filter(lambda x, y: y >= 0),
        lambda rows: rows.repeat().filter(lambda x, y: y >= 0).take(10),
        lambda rows: rows.map(lambda x, y: (tf.numpy_function(np.copy, [x], tf.float32), y)),
    ],
)
def test_a_pair_is_inputs_and_label(change):
    data = kd.from_tf_dataset(change(Dataset.from_tensor_slices((X, Y))))
    assert (data.num_rows, data.columns) == (10, ["x", "y"])
    np.testing.assert_equal(whole(data), (X, Y))


def test_it_trains():
    data = kd.from_tf_dataset(Dataset.from_tensor_slices(({"a": X, "w": ["u", "v"] * 5}, Y)))
    model = head(data, 3, "softmax", "sparse_categorical_crossentropy")
    model.fit(data, verbose=0)
    assert model.predict(data, verbose=0).shape == (10, 3)


@pytest.mark.parametrize(
    ("element", "columns", "labels"),
    [
        (X, ["x"], ()),
        ({"a": {"b": X, "c": Y}, "d": Y}, ["a/b", "a/c", "d"], ()),
        (((X, X), {"p": Y, "q": Y}), ["x/0", "x/1", "p", "q"], ("p", "q")),
        ((X, Y, X[:, 0]), ["x", "y", "weight"], ("y",)),
        ((X, Y, X, Y), ["0", "1", "2", "3"], ()),
        (collections.namedtuple("Row", "a b")(X, Y), ["a", "b"], ()),
    ],
)
def test_names(element, columns, labels):
    data = kd.from_tf_dataset(Dataset.from_tensor_slices(element))
    assert (data.columns, data.recipe.labels) == (columns, labels)
    assert data.recipe.weight == ("weight" if "weight" in columns else None)


@pytest.mark.parametrize("in_memory", [True, False])
def test_a_generator_that_runs_once_with_shapes_that_vary(in_memory, cache_folder):
    rng = np.random.default_rng(0)
    rows = [
        {
            "image": rng.integers(0, 256, (2 + i // 100, 3, 3), "uint8"),
            "tokens": np.arange(i % 4),
            "ragged": [[1] * n for n in range(i % 3)],
            "bytes": bytes([i]),
            "text": f"é{i % 2}",
        }
        for i in range(200)
    ]
    once = (row | {"ragged": tf.ragged.constant(row["ragged"], tf.int32, 1)} for row in rows)
    signature = {
        "image": tf.TensorSpec((None, None, 3), tf.uint8),
        "tokens": tf.TensorSpec((None,), tf.int64),
        "ragged": tf.RaggedTensorSpec((None, None), tf.int32),
        "bytes": tf.TensorSpec((), tf.string),
        "text": tf.TensorSpec((), tf.string),
    }
    dataset = Dataset.from_generator(lambda: once, output_signature=signature)
    options = {"columns": ["image", "tokens"], "fields": {"image": kd.Image((3, 3))}}
    data = kd.from_tf_dataset(dataset, in_memory=in_memory, **options)
    expected = [
        {k: v.tolist() if hasattr(v, "tolist") else v for k, v in row.items()} for row in rows
    ]
    assert data.to_arrow().to_pylist() == expected
    np.testing.assert_array_equal(whole(data)["image"][150], rows[150]["image"])
    assert not list(cache_folder.iterdir())


def test_an_excluded_part_may_be_anything():
    dataset = Dataset.range(3).map(lambda i: {"n": i, "inner": Dataset.range(i)})
    assert kd.from_tf_dataset(dataset, exclude="inner").to_dict()["n"].tolist() == [0, 1, 2]
    with pytest.raises(kd.DataError, match=r"'inner' .*exclude="):
        kd.from_tf_dataset(dataset)
    with pytest.raises(kd.DataError, match="Did you mean 'inner'"):
        kd.from_tf_dataset(dataset, exclude="iner")


def test_batches_of_a_fixed_size_may_be_sequences():
    dataset = Dataset.range(9).batch(3, drop_remainder=True)
    with pytest.raises(kd.DataError, match="batched="):
        kd.from_tf_dataset(dataset)
    assert [kd.from_tf_dataset(dataset, batched=b).num_rows for b in (True, False)] == [9, 3]


def test_infinite_and_empty_data_sets_are_refused(monkeypatch):
    endless = Dataset.range(3).repeat()
    monkeypatch.setenv("KERAS_DATAIO_CACHE_GB", "0.0001")
    hidden = Dataset.range(1).flat_map(lambda _: Dataset.range(3).repeat())
    for dataset in (endless, endless.filter(lambda n: n > 0).batch(2), hidden):
        with pytest.raises(kd.DataError, match="infinite"):
            kd.from_tf_dataset(dataset)
    with pytest.raises(kd.DataError, match="no rows"):
        kd.from_tf_dataset(Dataset.range(0))


def test_targets_and_weights_never_become_inputs_unasked():
    dataset = Dataset.from_tensor_slices((X, {"a": Y, "b": Y}, X[:, 0]))
    np.testing.assert_equal(whole(kd.from_tf_dataset(dataset, label="a")), (X, Y, X[:, 0]))
    np.testing.assert_equal(whole(kd.from_tf_dataset(dataset, label="a", weight=None)), (X, Y))
    np.testing.assert_equal(
        whole(kd.from_tf_dataset(dataset.map(lambda x, y, w: (x, y["a"], None)))), (X, Y)
    )


def test_batches_are_found_behind_other_steps_or_else_asked_about():
    batches = Dataset.from_tensor_slices((X, Y)).batch(3)
    assert kd.from_tf_dataset(batches.concatenate(batches)).num_rows == 20
    hidden = Dataset.range(1).flat_map(lambda _: batches)
    with pytest.raises(kd.DataError, match="batched="):
        kd.from_tf_dataset(hidden)
    assert kd.from_tf_dataset(hidden, batched=True).num_rows == 10
