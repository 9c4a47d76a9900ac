"""Guarantee 2 outside Keras: passes, shards and splits."""

import os
from collections import Counter

import numpy as np
import pytest
from helpers import BACKEND, encode_image, flat, ids, numbered, whole

import keras_dataio as kd


def test_indexing_and_iteration_are_in_source_order():
    data = numbered(10, batch_size=4)
    expected = [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert (len(data), data.num_rows) == (3, 10)
    assert ids(data) == ids(data[i] for i in range(3)) == expected
    assert ids([data[-1]]) == [[8, 9]]
    with pytest.raises(IndexError):
        data[3]


@pytest.mark.parametrize("seed", range(40))
def test_ranks_share_every_pass_exactly(seed):
    rng = np.random.default_rng(seed)
    count = int(rng.integers(1, 5))
    size = count * int(rng.integers(1, 6))
    rows = size + int(rng.integers(0, 60))
    drop = bool(rng.integers(2))
    data = numbered(rows, seed=seed, drop_remainder=drop)

    shares = [ids(data.batches(size, True, 3, (rank, count))) for rank in range(count)]
    assert len({tuple(map(len, share)) for share in shares}) == 1
    joined = flat(flat(step) for step in zip(*shares, strict=True))
    assert len(joined) == len(set(joined)) == rows - rows % (size if drop else count)
    assert joined == flat(ids(data.batches(size, True, 3)))[: len(joined)]

    shares = [ids(data.batches(size + 1, shard=(rank, count))) for rank in range(count)]
    assert flat(flat(step) for step in zip(*shares, strict=True)) == list(range(rows))


def test_every_seed_and_epoch_has_its_own_order():
    orders = {
        tuple(flat(ids(numbered(50, seed=seed).batches(shuffle=True, epoch=epoch))))
        for seed in range(4)
        for epoch in range(4)
    }
    assert len(orders) == 16


def test_the_shuffle_is_global_across_blocks():
    rows = np.concatenate([x[:, 0] for x, _ in numbered(600_000).batches(4096, shuffle=True)])
    assert np.array_equal(np.sort(rows), np.arange(600_000))
    assert np.histogram(rows[:4096], 10, (0, 600_000))[0].min() > 300


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs processor affinity")
def test_batches_do_not_depend_on_threads_blocks_or_what_is_kept(monkeypatch):
    rng = np.random.default_rng(0)
    columns = {
        "image": [encode_image(rng.integers(0, 255, (12, 16, 3), "uint8")) for _ in range(300)],
        "word": rng.choice(["a b", "c", "d e f"], 300),
        "size": np.where(rng.random(300) < 0.1, np.nan, rng.random(300)),
    }

    def one_pass(batch_size):
        fields = {"image": kd.Image(8, crop="random"), "word": kd.Text()}
        batches = list(kd.from_dict(columns, fields=fields).batches(batch_size, True, 2))
        return {key: np.concatenate([batch[key] for batch in batches]) for key in batches[0]}

    expected, cores = one_pass(7), os.sched_getaffinity(0)
    monkeypatch.setattr("keras_dataio.adapter.scan._MEMORY_BYTES", 0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        np.testing.assert_equal(one_pass(300), expected)
    finally:
        os.sched_setaffinity(0, cores)


def test_split_is_seeded_disjoint_and_keeps_class_shares():
    labels = ["a"] * 70 + ["b"] * 20 + ["c"] * 9 + ["alone"]
    held_out = set()
    for seed in range(20):
        data = kd.from_dict({"x": np.arange(100), "y": labels}, label="y", seed=seed)
        train, val = data.split(0.2)
        assert sorted([*whole(train)[0], *whole(val)[0]]) == list(range(100))
        assert np.array_equal(whole(data.split(0.2)[1])[0], whole(val)[0])
        counts = Counter(val.to_dict()["y"])
        assert val.num_rows == 20
        assert counts["alone"] == 0
        assert abs(counts["a"] - 14) <= 1
        assert abs(counts["b"] - 4) <= 1
        held_out.add(tuple(whole(val)[0]))
    assert len(held_out) == 20


@pytest.mark.parametrize("fraction", [0, 1, 20, 0.001])
def test_split_refuses_an_empty_part(fraction):
    with pytest.raises(ValueError, match=r"fraction|empty"):
        numbered(10).split(fraction)


def test_select_and_filter():
    data = numbered(10)
    assert flat(ids(data.select([7, -1, 2]))) == [7, 9, 2]
    assert flat(ids(data.select(slice(1, 8, 3)).select([True, False, True]))) == [1, 7]
    odd = data.filter(lambda rows: np.array(rows["x"].to_pylist())[:, 0] % 2 == 1)
    assert flat(ids(odd)) == [1, 3, 5, 7, 9]
    with pytest.raises(IndexError, match="Row 10"):
        data.to_arrow([10])


@pytest.mark.skipif(BACKEND != "tensorflow", reason="tf.data")
def test_tf_dataset_gives_the_same_batches_and_a_new_order_each_time():
    data = numbered(21)
    dataset = data.to_tf_dataset(4, shuffle=True)
    assert dataset.cardinality() == 6
    for epoch in range(2):
        assert ids(dataset.as_numpy_iterator()) == ids(data.batches(4, True, epoch))
