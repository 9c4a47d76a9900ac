"""Scales, bins, encodings, crosses and image paths."""

import itertools
import unicodedata
from pathlib import Path

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import BACKEND, compiled, encode_image, preprocessed, whole
from sklearn import preprocessing

import keras_dataio as kd


@pytest.mark.parametrize("pack", [True, False])
def test_scales_equal_those_of_scikit_learn(pack):
    values = np.random.default_rng(0).standard_cauchy((20_000, 1))
    fields = {str(scale): kd.Numeric(scale) for scale in ("standard", "minmax", "log", None)}
    data = kd.from_dict(dict.fromkeys(fields, values[:, 0]), fields=fields, pack=pack)
    logs = preprocessing.scale(np.sign(values) * np.log1p(abs(values)))
    expected = np.c_[preprocessing.scale(values), preprocessing.minmax_scale(values), logs, values]
    np.testing.assert_allclose(preprocessed(data), expected, 1e-5, 1e-5)


@pytest.mark.parametrize("field", [kd.Numeric("minmax"), kd.Numeric("log"), kd.Numeric(bins=4)])
def test_a_constant_column_is_harmless(field):
    train = kd.from_dict({"a": [0.1] * 9}, fields={"a": field})
    new = whole(kd.from_dict({"a": [-1e9, 0.1, 1e9]}, like=train))
    assert preprocessed(train, new).tolist() == [[1 if field.bins else 0]] * 3


def test_a_gap_is_filled_at_the_centre_of_the_log_scale():
    data = kd.from_dict({"a": [0, None, 99]}, fields={"a": kd.Numeric("log")}, pack=True)
    np.testing.assert_allclose(preprocessed(data), [[-1, 0], [0, 1], [1, 0]], atol=1e-5)


def test_bins_equal_those_of_pandas():
    def binned(values, bins):
        return preprocessed(kd.from_dict({"a": values}, fields={"a": kd.Numeric(bins=bins)}))

    values = np.random.default_rng(0).lognormal(size=300_000)
    np.testing.assert_array_equal(
        binned(values[:1000], 8), pd.get_dummies(pd.qcut(values[:1000], 8))
    )
    np.testing.assert_allclose(binned(np.sort(values), 10).mean(0), 0.1, atol=0.002)
    assert binned([0] * 90 + list(range(1, 11)), 4).sum(0).tolist() == [90, 10]
    assert binned(list(range(10)) + [99] * 90, 4).sum(0).tolist() == [10, 90]
    assert binned([1, 5, 5, 5, 5, 9], 4).sum(0).tolist() == [1, 4, 1]


@pytest.mark.parametrize(
    ("values", "field", "width", "ids"),
    [
        (255, kd.Categorical(), 255, 256),
        (256, kd.Categorical(), 16, 257),
        (100_001, kd.Categorical(), 16, 2**17 + 1),
        (300, kd.Categorical("one_hot"), 300, 301),
        (3, kd.Categorical("embedding", embedding_size=5), 5, 4),
        (300, kd.Categorical(buckets=8), 8, 9),
    ],
)
def test_the_encoding_follows_the_number_of_values(values, field, width, ids):
    data = kd.from_dict({"a": np.arange(values)}, fields={"a": field})
    assert (preprocessed(data, data[0]).shape[1], len(data.vocabulary("a"))) == (width, ids)


def test_rare_and_unseen_values_share_an_id():
    train = kd.from_dict({"a": list("aabbc")}, fields={"a": kd.Categorical(min_count=2)})
    assert whole(kd.from_dict({"a": list("abcd")}, like=train)).tolist() == [1, 2, 0, 0]


def test_hashing_follows_its_stated_formula_and_spreads_evenly():
    def reference(text):
        total = 0
        for place, byte in enumerate(text.encode()):
            bits = (256 * place + byte + 1) * 0x9E3779B97F4A7C15 % 2**64
            bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            bits = (bits ^ bits >> 27) * 0x94D049BB133111EB % 2**64
            total += bits ^ bits >> 31
        return 1 + total % 2**64 % 64

    values = ["", "é漢", *(f"user{i}" for i in range(6400))]
    ids = whole(kd.from_dict({"a": [*values, None]}, fields={"a": kd.Categorical(buckets=64)}))
    assert ids.tolist() == [*map(reference, values), 65]
    assert np.bincount(ids)[1:65].min() > 60


def test_categories_that_look_the_same_are_the_same():
    values = ["São Paulo", unicodedata.normalize("NFD", "São Paulo"), "São\u00a0Paulo", "Rio"]
    x, y = whole(kd.from_dict({"a": values, "y": values}, label="y"))
    assert (x.tolist(), y.tolist()) == ([2, 2, 2, 1], [1, 1, 1, 0])


@pytest.mark.parametrize("pack", [True, False])
def test_a_cross_gives_each_combination_its_own_output(pack):
    a, b, n = map(list, zip(*itertools.product("xy", "uvw", [1.5, 7.0]), strict=True))
    data = kd.from_dict({"a": a, "b": b, "n": n}, crosses=[("a", "b", "n")], pack=pack)
    np.testing.assert_array_equal(preprocessed(data)[:, 7:], np.eye(12))
    new = kd.from_dict({"a": ["y"], "b": ["unseen"], "n": [7.0]}, like=data)
    assert not preprocessed(data, whole(new))[:, 7:].any()
    with pytest.raises(ValueError, match="'n' is in `crosses=`"):
        whole(kd.from_dict({"a": a, "n": n}, crosses=[("a", "n")], fields={"n": kd.Numeric()}))


def test_a_large_cross_is_embedded_and_does_not_overflow():
    ids = np.arange(70_000)
    fields = dict.fromkeys("ab", kd.Categorical())
    data = kd.from_dict({"a": ids, "b": ids[::-1]}, fields=fields, crosses=[("a", "b")])
    layer, x = data.preprocessor(), whole(data)
    expected = ((x["a"].astype(int) - 1) * 70_000 + x["b"] - 1) % 32749 + 1
    found = keras.ops.convert_to_numpy(layer(x))[:, 32:]
    np.testing.assert_array_equal(found, layer.get_weights()[2][expected])


@pytest.fixture
def mixed(tmp_path, write):
    (tmp_path / "photos").mkdir()
    for i in range(24):
        write(encode_image(np.full((4 + i, 6, 3), 10 * i, "uint8")), f"photos/{i}.png")
    rows = (
        f"photos/{i}.png,a note on {i},{i * i},{i or ''},"
        f"{'uv'[i % 2]},w{i % 5},{i + 1} Jan 2020,{i % 2}\n"
        for i in range(24)
    )
    return write("photo,note,size,age,kind,word,day,y\n" + "".join(rows))


def open_mixed(path):
    fields = {
        "photo": kd.Image(4),
        "note": kd.Text(),
        "size": kd.Numeric("log"),
        "word": kd.Categorical(buckets=300),
    }
    return kd.from_csv(path, label="y", fields=fields, crosses=[("kind", "age")])


def test_a_table_of_every_field_trains_saves_and_exports(mixed, tmp_path):
    data = open_mixed(mixed)
    assert whole(data)[0]["photo"][:, 0, 0, 0].tolist() == list(range(0, 240, 10))
    inputs = data.inputs()
    parts = data.preprocessor()(inputs)
    x = keras.layers.Concatenate()([parts["features"], keras.layers.Flatten()(parts["photo"])])
    model = keras.Model(inputs, keras.layers.Dense(1, "sigmoid")(x))
    compiled(model, "binary_crossentropy", keras.optimizers.Adam(0.1))
    model.fit(data, epochs=20, verbose=0)
    expected = model.predict(kd.from_csv(mixed), verbose=0)
    assert expected.round().ravel().tolist() == [0, 1] * 12
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded.predict(kd.from_csv(mixed), verbose=0), expected, 1e-4)
    if BACKEND == "tensorflow":
        import tensorflow as tf

        model.export(tmp_path / "exported", verbose=False)
        batch = {k: tf.cast(v, inputs[k].dtype) for k, v in whole(data)[0].items()}
        exported = tf.saved_model.load(tmp_path / "exported")
        np.testing.assert_allclose(exported.serve(batch), expected, 1e-4)


def test_a_stored_codebook_of_every_field_opens(mixed):
    like = Path(__file__).with_name("codebook_format_1_table.json")
    stored, fresh = kd.from_csv(mixed, like=like), open_mixed(mixed)
    np.testing.assert_equal(whole(stored), whole(fresh))
    assert stored.codebook.crosses == (("kind", "age"),)


def test_paths_are_read_only_on_request_and_a_bad_one_is_named(mixed, tmp_path, monkeypatch):
    with pytest.warns(UserWarning, match=r"'photo' \(paths, which `kd.Image"):
        assert "photo" not in kd.from_csv(mixed, label="y").codebook.fields
    frame = pd.read_csv(mixed)[["photo"]]
    rooted = kd.from_dict(frame, fields={"photo": kd.Image(4, root=tmp_path)})
    assert whole(rooted).shape == (24, 4, 4, 3)
    assert str(tmp_path) not in rooted.codebook.json
    with pytest.raises(kd.DataError, match=r"row 0 \('photos/0.png'\).*root="):
        whole(kd.from_dict(frame, like=rooted))
    (tmp_path / "photos" / "3.png").write_bytes(b"not an image")
    with pytest.raises(kd.DataError, match=r"line 5 \('photos/3.png'\), column 'photo'"):
        whole(open_mixed(mixed))


def test_a_slip_of_letter_case_is_named_in_training_and_mended_later():
    train = kd.from_dict({"a": ["Rome", "b", "oslo", "Oslo"]})
    with pytest.warns(UserWarning, match="'Oslo', 'oslo' differ only in letter case"):
        assert whole(train).tolist() == [2, 3, 4, 1]
    new = kd.from_dict({"a": ["ROME", "rome.", "B", "OSLO"]}, like=train)
    assert whole(new).tolist() == [2, 2, 0, 0]


@pytest.mark.parametrize("policy", ["mixed_float16", "mixed_bfloat16"])
def test_mixed_precision_does_not_round_raw_values(policy):
    data = kd.from_dict(pd.DataFrame({"year": np.arange(2000, 2008), "n": np.arange(8) * 1e6}))
    keras.mixed_precision.set_global_policy(policy)
    try:
        model = keras.Sequential([data.preprocessor(), keras.layers.Identity(dtype="float32")])
        found = model.predict(data, verbose=0)
    finally:
        keras.mixed_precision.set_global_policy("float32")
    np.testing.assert_allclose(found, preprocessed(data), atol=1e-5)
    with pytest.raises(ValueError, match="half-precision"):
        data.preprocessor()(keras.ops.cast(whole(data), "float16"))


def test_a_few_rows_get_their_ids_among_many_categories():
    names = [f"item {number}" for number in range(3000)]
    train = kd.from_dict({"item": names}, fields={"item": kd.Categorical("embedding")})
    new = kd.from_dict({"item": ["item 7", "unseen", "ITEM 2999", "item 7", "item 0"]}, like=train)
    ids = {name: place for place, name in enumerate(sorted(names), 1)}
    assert whole(new).tolist() == [ids["item 7"], 0, ids["item 2999"], ids["item 7"], ids["item 0"]]
