import json
import pickle
import re
import tracemalloc
from collections import Counter
from pathlib import Path

import keras
import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from helpers import compiled, encode_image, flat, ids, needs_tensorflow, spied, whole

import keras_dataio as kd
from keras_dataio.adapter.planning import make_order
from keras_dataio.adapter.strata import strata_of
from keras_dataio.sampling import SampledOrder


def parts(*sizes):
    """Row i of part k has the input 100 k + i."""
    return [
        kd.from_dict({"x": 100.0 * k + np.arange(n)[:, None], "y": np.zeros(n)}, label="y")
        for k, n in enumerate(sizes)
    ]


def classes(*sizes, **options):
    """The same, with class k in place of part k, in a random order."""
    x = np.concatenate([100 * k + np.arange(n) for k, n in enumerate(sizes)])
    x = np.random.default_rng(0).permutation(x)
    return kd.from_dict({"x": x[:, None] * 1.0, "y": x // 100}, label="y", **options)


def drawn(data, epoch=0, **options):
    return np.array(flat(ids(data.batches(shuffle=True, epoch=epoch, **options))))


def shares(rows):
    return np.bincount(np.asarray(rows) // 100).tolist()


def assert_rounds(rows, size):
    """Every row comes once before any comes again."""
    for start in range(0, len(rows), size):
        own = rows[start : start + size]
        assert len(set(own)) == len(own)


def test_every_way_to_call_gives_the_same_literal_order():
    a, b = parts(5, 3)
    literal = [[2, 102, 1, 3, 4, 101, 0, 4], [0, 3, 100, 1, 2, 101, 4, 2]]
    for data in (
        kd.mix([a, b], weights=[3, 1]),
        kd.mix([a, b], [6, 2]),
        kd.mix(a, b, weights=(3, 1)),
    ):
        assert [drawn(data, epoch).tolist() for epoch in (0, 1)] == literal
    assert drawn(kd.mix(a, b, weights=[3, 1], seed=1)).tolist() != literal[0]
    assert shares(drawn(kd.mix(a, b))) == [4, 4]


def test_shares_are_exact_spread_and_go_through_all_rows():
    rng = np.random.default_rng(0)
    for seed in range(25):
        sizes = rng.integers(1, 60, rng.integers(1, 6))
        weights, length = rng.random(len(sizes)) + 0.02, int(rng.integers(1, 200))
        data = kd.mix(parts(*sizes), weights, rows_per_epoch=length, seed=seed)
        fair, passes = weights / weights.sum(), [drawn(data, epoch) for epoch in range(4)]
        for rows in passes:
            so_far = (rows[:, None] // 100 == np.arange(len(sizes))).cumsum(0)
            assert np.abs(so_far[-1] - length * fair).max() < 1.01
            assert np.abs(so_far - np.arange(1, length + 1)[:, None] * fair).max() < 4
        rows = np.concatenate(passes)
        for k, size in enumerate(sizes):
            assert_rounds(rows[rows // 100 == k], size)
        np.testing.assert_array_equal(drawn(data, 3, batch_size=7), passes[3])


def test_a_long_pass_is_the_same_however_it_is_cut():
    data = classes(*range(1, 90)).balanced(rows_per_epoch=20_000)
    order = make_order(data._batcher, 100, shuffle=True, training=True)
    (everything,) = order.spans(200, 200, 200)
    pieces = [span.rows for span in order.spans(203, 197, 7)]
    np.testing.assert_array_equal(np.concatenate(pieces), everything.rows[300:])


def test_rounding_favours_no_part_for_good():
    data = kd.mix(parts(9, 9, 9), rows_per_epoch=4)
    rows = np.concatenate([drawn(data, epoch) for epoch in range(270)])
    assert np.ptp(shares(rows)) <= 6
    assert max(np.ptp(np.bincount(rows[rows // 100 == k] % 100)) for k in range(3)) == 1


@pytest.mark.parametrize("size", [2, 3, 5, 10])
def test_each_round_has_a_fair_order(size):
    rounds = drawn(kd.mix(parts(size), rows_per_epoch=size * 6000), batch_size=9999)
    pairs = Counter(map(tuple, rounds.reshape(-1, size)[:, :2].tolist()))
    fair = 6000 / size / (size - 1)
    assert len(pairs) == size * (size - 1)
    assert max(abs(count - fair) for count in pairs.values()) < 4.5 * fair**0.5


def test_only_training_is_sampled():
    data = kd.mix(parts(6, 2), [1, 1], rows_per_epoch=12, batch_size=4)
    everything = [0, 1, 2, 3, 4, 5, 100, 101]
    assert flat(ids(data)) == everything
    assert (data.num_rows, len(data), data.training_steps()) == (8, 2, 3)
    model, spy = spied()
    model.fit(data, validation_data=data, epochs=2, verbose=0)
    assert flat(spy.batches()) == [*drawn(data), *drawn(data, 1)]
    assert flat(spy.batches(training=False)) == everything * 2
    assert model.predict(data, verbose=0).ravel().tolist() == everything


def test_without_shuffling_the_parts_take_turns_and_go_on_across_epochs():
    model, spy = spied()
    data = kd.mix(parts(5, 2), batch_size=4, drop_remainder=True)
    model.fit(data, shuffle=False, epochs=2, steps_per_epoch=2, verbose=0)
    assert spy.batches() == [[0, 100, 1, 101], [2, 100, 3, 101], [4, 100, 0, 101], [1, 100, 2, 101]]


def sentences(count, word, longest, **options):
    lengths = np.random.default_rng(count).integers(1, longest, count)
    text = [" ".join([word] * n) for n in lengths]
    fields = {"text": kd.Text(**options)}
    return kd.from_dict(
        {"text": text, "id": np.arange(count) + (word == "b") * 1000}, fields=fields
    )


def bucketed(**options):
    return kd.mix([sentences(300, "a", 30), sentences(40, "b", 9)], [1, 2], **options)


@pytest.mark.parametrize("buckets", [None, [5, 12]])
@pytest.mark.parametrize("shuffle", [False, True])
def test_any_place_and_any_rank_give_the_same_rows(buckets, shuffle):
    data = bucketed(buckets=buckets, rows_per_epoch=1607, batch_size=6)

    def batches(start, steps, each=1, **options):
        order = make_order(data._batcher, None, shuffle=shuffle, training=True, **options)
        spans = order.spans(start, steps, each)
        return [rows.tolist() for own in spans for rows in np.split(own.rows, own.bounds[1:-1])]

    everything = batches(0, 2 * 268, 50)
    assert len(everything[267]) == 5
    for start in (1, 255, 256, 267, 268, 400):
        assert batches(start, 20, 3) == everything[start : start + 20]
    for count in (2, 3):
        ranks = [batches(250, 18, 4, shard=(rank, count)) for rank in range(count)]
        expected = [*everything[250:267], everything[267][: 5 - 5 % count]]
        assert [flat(own) for own in zip(*ranks, strict=True)] == expected


def test_a_saved_position_depends_on_the_sampling():
    variants = [
        kd.concat(parts(4, 4)),
        kd.mix(parts(4, 4)),
        kd.mix(parts(5, 3)),
        kd.mix(parts(4, 4), [1, 2]),
        kd.mix(parts(4, 4), rows_per_epoch=9),
        classes(4, 4).balanced(),
    ]
    orders = [make_order(own._batcher, None, shuffle=True, training=True) for own in variants]
    assert len({json.dumps(order.settings()) for order in orders}) == len(variants)


def test_a_huge_mix_needs_no_list_of_rows():
    data = kd.mix([kd.from_range(2 * 10**9), kd.from_range(10)], [3, 1], rows_per_epoch=10**12)
    tracemalloc.start()
    strata = strata_of(data.source, data.recipe.sampling)
    order = SampledOrder(10**12, 1000, shuffle=True, strata=strata, method="mix")
    (span,) = order.spans(7 * 10**9 - 1, 1, 1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**22
    assert len(set(span.rows[span.rows < 2 * 10**9])) == 750
    assert Counter(span.rows[span.rows >= 2 * 10**9] % 10) == dict.fromkeys(range(10), 25)


def test_views_and_copies_keep_the_shares():
    data = kd.mix(parts(40, 8), [1, 3])
    for view in (
        data.select(np.arange(48)[::-1]),
        data.materialize(),
        data.map(lambda x, y: (x + 1, y)),
        pickle.loads(pickle.dumps(data)),
    ):
        assert shares(drawn(view)) == [12, 36]
    even = drawn(data.filter(lambda rows: np.array(rows["x"].to_pylist())[:, 0] % 2 == 0))
    assert shares(even) == [6, 18]
    assert not (even % 2).any()
    with pytest.warns(UserWarning, match="No training rows are left of 'part 2"):
        assert sorted(drawn(data.select(slice(9)))) == list(range(9))


def test_a_split_divides_each_part_and_samples_only_the_first():
    for seed in range(5):
        train, val = kd.mix(parts(45, 5), seed=seed).split(0.2)
        assert shares(drawn(val)) == [9, 1]
        assert shares(drawn(train)) == [20, 20]
        assert not set(drawn(train)) & set(drawn(val))
    model, spy = spied()
    model.fit(kd.mix(parts(45, 5), seed=seed), validation_split=0.2, verbose=0)
    assert flat(spy.batches()) == drawn(train).tolist()
    assert flat(spy.batches(training=False)) == flat(ids(val))


def test_a_part_divides_its_share_by_its_own_weights():
    a, b, c = parts(10, 20, 30)
    inner = kd.mix([a, b], [3, 1])
    assert shares(drawn(kd.mix([inner, c], [2, 1]))) == [30, 10, 20]
    nested = kd.mix([inner.split(0.2)[0], c], [2, 1], rows_per_epoch=60)
    assert shares(drawn(nested)) == [30, 10, 20]
    assert shares(drawn(kd.mix([classes(8, 2).balanced(), c], [1, 2], rows_per_epoch=60))) == [
        10,
        10,
        40,
    ]
    assert shares(drawn(kd.mix([a, b.select([]), c], [1, 0, 1]))) == [20, 0, 20]
    for refused in (lambda: kd.concat(inner, c), lambda: kd.align(inner), inner.balanced):
        with pytest.raises(ValueError, match="would undo"):
            refused()


@pytest.mark.parametrize("weights", [[1], [0, 0], [1, -1], [1, np.nan], ["a", "b"], 3, [1, 1e-9]])
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="weight"):
        drawn(kd.mix(parts(3, 3), weights=weights))


def test_an_empty_part_and_an_empty_epoch_are_refused():
    a, b = parts(3, 3)
    with pytest.raises(kd.DataError, match=r"part 2 .* has no rows"):
        kd.mix(a, b.select([]))
    with pytest.raises(ValueError, match="rows_per_epoch"):
        kd.mix(a, b, rows_per_epoch=0)


def test_balancing_draws_each_class_equally():
    plain = classes(80, 7, 3, batch_size=9)
    data = plain.balanced()
    assert all(shares(batch) == [3, 3, 3] for batch in ids(data.batches(shuffle=True)))
    rows = np.concatenate([drawn(data, epoch) for epoch in range(4)])
    for k, size in enumerate((80, 7, 3)):
        assert_rounds(rows[rows // 100 == k], size)
    assert ids(data) == ids(plain)
    assert shares(drawn(plain.balanced(weights={0: 3, "1": 0}, rows_per_epoch=8))) == [6, 0, 2]
    train, val = data.split(0.2)
    assert shares(drawn(train)) == [24, 24, 24]
    assert sorted(drawn(val)) == sorted(flat(ids(plain.split(0.2)[1])))


def test_balancing_by_a_column_or_a_one_hot_label():
    columns = {"x": [[0.0], [1.0], [2.0], [100.0]], "site": ["a", "a", "a", None]}
    data = kd.from_dict(columns | {"y": np.eye(2)[[0, 0, 0, 1]]}, label="y", columns="x")
    assert shares(drawn(data.balanced())) == [2, 2]
    assert shares(drawn(data.balanced("site", {"a": 1 / 3}))) == [1, 3]


def test_balancing_weighs_gaps_and_truths_by_any_of_their_names():
    columns = {"x": [[0.0], [1.0], [2.0], [100.0]], "site": ["a", "a", "a", None]}
    data = kd.from_dict(columns | {"y": [False, False, False, True]}, label="y", columns="x")
    assert shares(drawn(data.balanced("site", {None: 0}))) == [4]
    for key in (True, 1, data.class_names[1]):
        assert shares(drawn(data.balanced(weights={key: 3}))) == [1, 3]


def test_a_quantity_of_whole_numbers_is_not_taken_for_classes():
    def data(y, **options):
        return kd.from_dict({"x": np.arange(300), "y": y}, label="y", **options)

    y, as_floats = np.arange(300) % 30, {"y": kd.Label(dtype="float32")}
    for own in data(y * 100.0), data(y, fields=as_floats), data(np.arange(300) % 100):
        with pytest.raises(kd.DataError, match="holds no classes"):
            own.balanced()
        own.balanced("y")
    data(y).balanced(), data(y % 2.0).balanced(), data(np.eye(30)[y]).balanced()


def test_what_cannot_be_balanced_is_named():
    with pytest.raises(ValueError, match="needs one label"):
        kd.from_dict({"x": [1]}).balanced()
    for y, problem in ([0.5, 1.5], "holds no classes"), ([[1, 1], [0, 1]], "one value a row"):
        with pytest.raises(kd.DataError, match=problem):
            kd.from_dict({"x": [1, 2], "y": y}, label="y").balanced()
    with pytest.raises(ValueError, match="names 'cat', but the classes are"):
        classes(2, 2).balanced(weights={"cat": 2})
    with pytest.raises(TypeError, match="maps classes"):
        classes(2, 2).balanced(weights=[1, 2])
    with pytest.raises(kd.DataError, match="no column 'site'"):
        classes(2, 2).balanced("site")


@pytest.mark.parametrize("weights", [None, {0: 4}])
def test_balanced_class_weights_do_not_correct_twice(weights):
    x = keras.Input((1,))
    model = compiled(keras.Model(x, keras.layers.Dense(1, kernel_initializer="zeros")(x)))
    data = classes(18, 2).balanced(weights=weights)
    # The loss is the share of class 1.
    loss = model.fit(data, class_weight="balanced", verbose=0).history["loss"]
    assert loss == pytest.approx([0.5])


def test_a_row_that_comes_twice_gets_two_crops_on_any_rank():
    image = encode_image(np.random.default_rng(0).integers(256, size=(40, 40, 3), dtype="uint8"))
    part = kd.from_dict({"image": [image]}, fields={"image": kd.Image(8, crop="random")})
    data = kd.mix([part], rows_per_epoch=8)
    (crops,) = data.batches(shuffle=True)
    assert len(np.unique(crops, axis=0)) == 8
    np.testing.assert_array_equal(next(data.batches(shuffle=True, shard=(1, 2))), crops[4:])


def test_buckets_keep_the_rows_and_pad_less():
    plain, data = (bucketed(buckets=own, batch_size=8) for own in (None, [5, 12]))
    batches, expected = (list(own.batches(shuffle=True, epoch=1)) for own in (data, plain))

    def rows(batches):
        pairs = (zip(x["id"].ravel(), (x["text"] > 0).sum(1), strict=True) for x in batches)
        return sorted(flat(pairs))

    assert rows(batches) == rows(expected)
    assert len(batches) == data.training_steps()
    widths = [x["text"].shape[1] for x in batches]
    assert len(set(widths)) == 3
    assert widths[:-1] != sorted(widths[:-1], reverse=True)
    assert sum(widths) < 0.6 * len(widths) * whole(plain)["text"].shape[1]


@needs_tensorflow
def test_a_tf_dataset_has_the_same_batches():
    for data in (bucketed(), bucketed(buckets=True)):
        found = list(data.to_tf_dataset(shuffle=True).as_numpy_iterator())
        np.testing.assert_equal(found, list(data.batches(shuffle=True)))


def test_steps_that_would_vary_are_refused():
    with pytest.raises(ValueError, match=r"Buckets\(tokens=\)"):
        bucketed(buckets=kd.Buckets(tokens=99)).training_steps()
    with pytest.raises(ValueError, match="pack_to"):
        kd.mix([sentences(9, "a", 5, pack_to=16)], columns="text").training_steps()


@pytest.mark.parametrize("buckets", [False, True])
def test_the_loss_is_the_mean_over_the_tokens_drawn(write, buckets):
    texts = [write("a b c d e f g h\n" * 30, "long"), write("a\n" * 4, "short")]
    each = [kd.from_aligned_text({"text": own}, label="text") for own in texts]
    data = kd.mix(each, [1, 3], rows_per_epoch=16, batch_size=4, buckets=buckets)
    inputs = data.inputs()
    size = data.num_classes
    logits = keras.layers.Embedding(size, size, embeddings_initializer="zeros")(inputs)
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    history = compiled(keras.Model(inputs, logits), loss).fit(data, verbose=0).history
    assert history["loss"] == pytest.approx([np.log(size)], rel=1e-4)


def test_the_examples_of_the_manual_run(write, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write("plan,churned\n" + "basic,0\nplus,1\n" * 10, "2023.csv")
    new = pa.table({"churned": [0, 0, 0, 1] * 5, "plan": ["gold"] * 20})
    pyarrow.parquet.write_table(new, "2024.parquet")
    for name in ("de.src", "de.tgt", "is.src", "is.tgt"):
        write(f"a dog\nthe {name} cat\n", name)
    page, names = (Path(__file__).parents[1] / "docs" / "combining.md").read_text("utf-8"), {}
    for block in re.findall("```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    assert int(names["model"].optimizer.iterations.numpy()) == 3
    assert names["train"].num_rows == 4
