import random

import keras
import numpy as np
import pytest
from helpers import compiled, flat, whole

import keras_dataio as kd


def corpus(rows, seed=0, longest=30, **options):
    """Each row's words are its number. The target has one word more than the source."""
    lengths = np.random.default_rng(seed).triangular(1, longest // 4, longest, rows).astype(int)
    columns = {
        name: [" ".join([f"w{i}"] * (n + extra)) for i, n in enumerate(lengths)]
        for name, extra in (("src", 0), ("tgt", 1))
    }
    field = kd.Text([f"w{i}" for i in range(rows)], **options.pop("text", {}))
    weights = {"w": 1 + np.arange(rows) % 3.0} if "weight" in options else {}
    data = kd.from_dict(
        columns | weights, label="tgt", fields=dict.fromkeys(columns, field), **options
    )
    return data, lengths


def rows_of(batches):
    return [(x["src"][:, 1] - 4).tolist() for x, _, _ in batches]


@pytest.mark.parametrize("seed", range(30))
def test_a_pass_has_each_row_once_and_whole(seed):
    rng = random.Random(seed)
    ranks, rows, drops = rng.choice([1, 1, 2]), rng.randint(70, 300), rng.random() < 0.3
    options = [{}, {"boundaries": 3}, {"boundaries": [5, 9, 99]}, {"tokens": 128}]
    options.append({"boundaries": [6, 12], "batch_sizes": [16, 8, 2], "by": "src"})
    buckets = kd.Buckets(**rng.choice(options))
    data, lengths = corpus(rows, seed, buckets=buckets, batch_size=8, drop_remainder=drops)
    shares = [list(data.batches(shuffle=True, epoch=seed, shard=(r, ranks))) for r in range(ranks)]
    seen = flat(flat(map(rows_of, shares)))
    assert len(set(seen)) == len(seen) > rows - (32 if drops else ranks)
    assert len({tuple(y.shape for _, y, _ in share) for share in shares}) == 1
    assert ranks > 1 or len(shares[0]) == data.training_steps()
    for x, y, weights in flat(shares):
        own = lengths[x["src"][:, 1] - 4]
        assert ((x["src"] > 0).sum(1) == own + 2).all()
        assert (weights.sum(1) == own + 2).all()
        assert ((y == 2).sum(1) == 1).all()
        assert not buckets.tokens or y.size * ranks <= buckets.tokens


def test_given_boundaries_are_texars():
    columns = {"t": ["a " * n for n in (1, 2, 3, 4, 7, 9)] * 4}
    buckets = kd.Buckets([5, 9], batch_sizes=[8, 4, 2])
    shapes = sorted(
        x.shape
        for x in kd.from_dict(columns, fields={"t": kd.Text()}, buckets=buckets).batches(
            shuffle=True
        )
    )
    assert shapes == [(2, 11)] * 4 + [(4, 6)] * 2 + [(8, 4)]


def test_automatic_buckets_are_few_pad_little_and_change_each_epoch():
    data, _ = corpus(3000, buckets=True)
    first, again, second = (list(data.batches(shuffle=True, epoch=epoch)) for epoch in (0, 0, 1))
    assert len(first) == len(data)
    assert len({y.shape for _, y, _ in first}) <= 13
    assert np.concatenate([w.ravel() for _, _, w in first]).mean() > 0.9
    assert rows_of(first) == rows_of(again)
    assert not set(map(frozenset, rows_of(first))) & set(map(frozenset, rows_of(second)))
    widths = [y.shape[1] for _, y, _ in first]
    assert abs(np.corrcoef(widths, range(len(widths)))[0, 1]) < 0.4
    assert flat(rows_of(data.batches())) == list(range(3000))


def test_no_row_is_left_out_for_good():
    data, _ = corpus(45, buckets=[4, 25], batch_size=8, drop_remainder=True)
    seen = {
        row for epoch in range(6) for row in flat(rows_of(data.batches(shuffle=True, epoch=epoch)))
    }
    assert len(seen) == 45


def test_a_function_may_give_the_length():
    data, lengths = corpus(64, buckets=kd.Buckets([1], by=lambda own: own["src"] % 2), batch_size=4)
    mixed = [
        rows for rows in rows_of(data.batches(shuffle=True)) if len(set(lengths[rows] % 2)) > 1
    ]
    assert len(mixed) <= 1


def language_model(data, mask_zero=False, **options):
    x = keras.Input((None,), dtype="int32", name="tgt")
    keras.utils.set_random_seed(1)
    table = keras.initializers.RandomNormal(stddev=2, seed=1)
    logits = keras.layers.Embedding(data.num_classes, data.num_classes, table, mask_zero=mask_zero)(
        x
    )
    return compiled(
        keras.Model({"tgt": x}, logits), keras.losses.SparseCategoricalCrossentropy(True), **options
    )


@pytest.mark.parametrize("mask_zero", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {"buckets": 2},
        {"buckets": kd.Buckets([6], tokens=40)},
        {"text": {"pack_to": 24}},
        {"text": {"pack_to": 24}, "weight": "w"},
    ],
    ids=["buckets", "tokens", "packs", "weighted packs"],
)
def test_the_loss_of_a_training_pass_is_that_of_plain_rows(options, mask_zero):
    data, _ = corpus(30, longest=10, batch_size=4, **options)
    model = language_model(data, mask_zero)
    plain, _ = corpus(30, longest=10, **{key: options[key] for key in {"weight"} & set(options)})
    expected = language_model(plain, mask_zero).evaluate(plain, verbose=0)
    history = model.fit(data, validation_data=data, epochs=2, verbose=0).history
    np.testing.assert_allclose([*history["loss"], *history["val_loss"]], expected, rtol=1e-4)
    assert int(model.optimizer.iterations.numpy()) == 2 * data.training_steps()
    assert len(model.predict(data, verbose=0)) == 30


@pytest.mark.parametrize("how", ["steps_per_execution", "map", "unshuffled", "fixed"])
def test_buckets_with_other_options(how):
    text = {"max_length": 12, "pad_to_max_length": True} if how == "fixed" else {}
    data, _ = corpus(30, longest=10, batch_size=4, buckets=2, text=text)
    data = data.map(lambda x, y: ({"tgt": x["tgt"]}, y)) if how == "map" else data
    model = language_model(data, steps_per_execution=3 if how == "steps_per_execution" else 1)
    loss = model.fit(data, shuffle=how != "unshuffled", verbose=0).history["loss"][0]
    assert loss == pytest.approx(model.evaluate(data, verbose=0), rel=1e-4)
    assert int(model.optimizer.iterations.numpy()) == 8


def test_packs_hold_each_row_once_with_segments_and_positions():
    data, lengths = corpus(500, text={"pack_to": 64}, batch_size=8)
    epochs = []
    for epoch in (0, 1):
        batches, packs = list(data.batches(shuffle=True, epoch=epoch)), []
        assert len(batches) == data.training_steps()
        assert np.concatenate([w for _, _, w in batches]).mean() > 0.9
        for x, y, weights in batches:
            assert y.shape[1] == x["src"].shape[1] == 64
            np.testing.assert_array_equal(weights, x["tgt_segments"] > 0)
            for pack in range(len(y)):
                packs.append([])
                for segment in range(1, x["src_segments"][pack].max() + 1):
                    left, right = (
                        x[f"{name}_segments"][pack] == segment for name in ("src", "tgt")
                    )
                    word = x["src"][pack, left][1]
                    words = [word] * lengths[word - 4]
                    assert x["src"][pack, left].tolist() == [1, *words, 2]
                    assert x["tgt"][pack, right].tolist() == [1, word, *words]
                    assert y[pack, right].tolist() == [word, *words, 2]
                    assert x["tgt_positions"][pack, right].tolist() == list(range(len(words) + 2))
                    packs[-1].append(word - 4)
        assert sorted(flat(packs)) == list(range(500))
        epochs.append(set(map(frozenset, packs)))
    assert len(epochs[0] & epochs[1]) < 5
    x, _, _ = whole(data)
    np.testing.assert_array_equal(x["src_segments"], x["src"] > 0)


def test_what_cannot_be_bucketed_or_packed_is_refused():
    with pytest.raises(ValueError, match="need an input of text"):
        kd.from_dict({"x": [1.0]}, buckets=True).batches(shuffle=True)
    with pytest.raises(ValueError, match="Leave `batch_size` out"):
        corpus(9, buckets=kd.Buckets(tokens=99))[0].batches(4, shuffle=True)
    with pytest.raises(ValueError, match="one more entry"):
        kd.Buckets([3, 5], batch_sizes=[1, 2])
    with pytest.raises(kd.DataError, match=r"row \d+.*`pack_to` is 5"):
        corpus(9, text={"pack_to": 5})[0].batches()
    with pytest.raises(ValueError, match="These lack it: 'y'"):
        kd.from_dict({"t": ["a"], "y": [1]}, label="y", fields={"t": kd.Text(pack_to=8)}).batches(
            shuffle=True
        )
