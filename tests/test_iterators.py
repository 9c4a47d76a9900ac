"""Custom loops: saved positions, and named iterators."""

import itertools
import json
import threading

import numpy as np
import pytest
from helpers import encode_image, flat, ids, numbered

import keras_dataio as kd


def stored(state):
    return json.loads(json.dumps(state))


def sentences(field=None, **options):
    rng = np.random.default_rng(0)
    lines = [" ".join(["w"] * rng.integers(1, 9)) + f" n{row}" for row in range(43)]
    return kd.from_dict({"line": lines}, fields={"line": field or kd.Text()}, **options)


def crops():
    pixels = np.random.default_rng(0).integers(256, size=(7, 12, 12, 3), dtype="uint8")
    images = {"image": list(map(encode_image, pixels))}
    return kd.from_dict(images, fields={"image": kd.Image(4, crop="random")})


def test_the_shuffle_order_is_pinned():
    batches = ids(numbered(10).batches(4, shuffle=True, epochs=2))
    assert batches == [[1, 7, 9, 0], [6, 4, 5, 8], [2, 3], [2, 0, 3, 1], [9, 8, 4, 7], [6, 5]]
    huge = kd.from_range(10**7, seed=3).batches(4, shuffle=True, epoch=1)
    assert next(huge).tolist() == [6369958, 7190618, 1805068, 9579738]


@pytest.mark.parametrize(
    "make",
    [
        lambda: numbered(11),
        crops,
        lambda: sentences(buckets=3),
        lambda: sentences(kd.Text(pack_to=16)),
        lambda: kd.mix([numbered(3), numbered(8)], weights=[2, 1]),
    ],
    ids=["plain", "crops", "buckets", "packs", "mix"],
)
def test_a_state_from_any_step_gives_the_rest(make):
    running = make().batches(4, shuffle=True, epoch=3, epochs=2)
    states, expected = [stored(running.get_state())], []
    for batch in running:
        expected.append(batch)
        states.append(stored(running.get_state()))
    assert len(expected) == 2 * make().training_steps(4)
    resumed = make().batches(4, shuffle=True, epochs=2)
    for done, state in enumerate(states):
        resumed.set_state(state)
        np.testing.assert_equal(list(resumed), expected[done:])


@pytest.mark.parametrize("buckets", [None, 3])
@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1), (2, 4), (4, 1)])
def test_a_state_serves_another_number_of_ranks(buckets, before, after):
    data = sentences(buckets=buckets)

    def rows(batches):
        return [int(row[row > 0][-2]) for batch in batches for row in batch]

    for done in range(data.training_steps(8)):
        first = [data.batches(8, True, shard=(rank, before)) for rank in range(before)]
        seen = flat(rows(itertools.islice(own, done)) for own in first)
        for rank in range(after):
            rest = data.batches(8, True, shard=(rank, after))
            rest.set_state(first[0].get_state())
            seen += rows(rest)
        # Only the rows that either number of ranks leaves out can be missed or repeated.
        spare = 43 % before + 43 % after
        assert len(set(seen)) >= 43 - spare
        assert len(seen) - len(set(seen)) <= (spare if buckets else 0)


def test_a_state_goes_by_contents_and_names_what_changed(write):
    text = "name,age,y\n" + "".join(f"n{n % 3},{n},{n % 2}\n" for n in range(20))
    state = kd.from_csv(write(text), label="y").batches(4, shuffle=True).get_state()
    moved = kd.from_csv(write(text, "moved.csv"), label="y", in_memory=False)
    moved.batches(4, shuffle=True).set_state(state)
    with pytest.raises(kd.DataError, match=r"differ: batch_size \(4 against 5\)\."):
        moved.batches(5, shuffle=True).set_state(state)
    edited = kd.from_csv(write(text.replace("n1,7,", "n2,7,"), "edited.csv"), label="y")
    with pytest.raises(kd.DataError, match="differ: the values of 'name'"):
        edited.batches(4, shuffle=True).set_state(state)


def test_an_endless_iterator_stops_its_threads_when_it_is_dropped():
    before = threading.active_count()
    endless = numbered(5).batches(2, shuffle=True, epochs=None)
    assert sorted(flat(ids(itertools.islice(endless, 31)))[:50]) == sorted([*range(5)] * 10)
    assert (endless.epoch, endless.step) == (10, 1)
    del endless
    assert threading.active_count() == before


def named(**options):
    return kd.Iterators(train=numbered(6), val=numbered(5), batch_size=2, **options)


def test_switching_restarts_and_training_gets_a_new_order():
    iterators = named()
    for epoch in range(3):
        assert ids(iterators.switch("train")) == ids(numbered(6).batches(2, True, epoch))
        iterators.switch("val")
        assert ids([next(iterators), next(iterators)]) == [[0, 1], [2, 3]]


def test_switching_resumes_until_a_restart():
    iterators = named(resume=True, epochs=2)
    trained, validated = [], []
    for _ in range(3):
        trained += ids(itertools.islice(iterators.switch("train"), 2))
        validated += ids([next(iterators.switch("val"))])
    assert trained == ids(numbered(6).batches(2, True, epochs=2))
    assert validated == [[0, 1], [2, 3], [4]]
    assert list(iterators.switch("train")) == list(iterators.switch("val")) == []
    iterators.restart("val")
    assert (len(list(iterators.switch("train"))), len(list(iterators.switch("val")))) == (0, 3)
    iterators.restart()
    assert ids(iterators.switch("train")) == ids(numbered(6).batches(2, True, 2, epochs=2))


def test_a_restored_loop_finishes_the_pass_that_it_was_in():
    first, second = named(), named()
    list(first.switch("train"))
    next(first.switch("train"))
    with pytest.raises(ValueError, match="Expected what"):
        second.set_state(first.get_state()["positions"]["train"])
    second.set_state(stored(first.get_state()))
    assert ids(second.switch("train")) == ids(numbered(6).batches(2, True, 1))[1:]
    assert ids(second.switch("train")) == ids(numbered(6).batches(2, True, 2))


def test_all_are_encoded_like_the_training_data():
    train = kd.from_dict({"x": [1.0, 2.0, 3.0], "y": ["ant", "bee", "cat"]}, label="y")
    test = kd.from_dict({"x": [1.0], "y": ["cat"]}, label="y")
    ((_, y),) = kd.Iterators({"test": test, "train": train}).switch("test")
    assert y.tolist() == [2]
    with pytest.raises(kd.DataError, match="another codebook"):
        kd.Iterators(train=train, test=kd.from_dict({"x": [1.0], "y": ["cat"]}, like=test))


def test_names_are_checked():
    assert ids(kd.Iterators(numbered(3)).switch()) == ids(kd.Iterators(numbered(3))) == [[0, 1, 2]]
    for mistake in (
        kd.Iterators,
        lambda: kd.Iterators([numbered(3)]),
        lambda: named().switch("test"),
        lambda: named().switch(),
        lambda: named().restart("test"),
        lambda: next(named()),
        lambda: named(training="test"),
    ):
        with pytest.raises(ValueError, match=r"train"):
            mistake()
