import numpy as np
import pandas as pd
import pytest

import keras_dataio as kd


def frames(parts):
    return [part.to_arrow().to_pandas() for part in parts]


@pytest.mark.parametrize("seed", range(20))
def test_three_parts_are_disjoint_exact_and_stratified(seed):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(100, 3000))
    labels = rng.choice(list("abcd"), rows, p=[0.7, 0.2, 0.095, 0.005])
    data = kd.from_dict({"x": np.arange(rows), "y": labels}, label="y", seed=seed)
    parts = data.split(0.2, 0.1)
    train, val, test = frames(parts)
    assert sorted([*train.x, *val.x, *test.x]) == list(range(rows))
    assert set(train.y) == set(labels)
    for part, fraction in ((val, 0.2), (test, 0.1)):
        assert len(part) == round(rows * fraction) and part.x.is_monotonic_increasing
        for name in "abcd":
            assert abs((part.y == name).sum() - (labels == name).sum() * fraction) < 1.5
    assert frames(data.split([0.2, 0.1]))[2].equals(test)
    assert not frames(data.split(0.2, 0.1, seed=99))[2].equals(test)
    assert parts[2].codebook.fields["x"].learned["mean"] == pytest.approx([train.x.mean()])


def test_every_row_is_equally_likely_to_be_held_out():
    data = kd.from_dict({"x": np.arange(10), "y": list("aaaaaaabbb")}, label="y")
    held = np.concatenate([data.split(0.3, seed=seed)[1].to_dict()["x"] for seed in range(600)])
    np.testing.assert_allclose(np.bincount(held) / 600, 0.3, atol=0.07)


def test_stratifying_by_another_column():
    data = kd.from_dict({"x": np.arange(100.0), "site": ["a"] * 90 + ["b"] * 10}, label="x")
    for seed in range(5):
        assert (data.split(0.2, stratify="site", seed=seed)[1].to_dict()["site"] == "b").sum() == 2


@pytest.mark.parametrize("seed", range(10))
def test_a_group_stays_in_one_part_whatever_the_order_of_the_rows(seed):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"who": rng.integers(0, 100, 2000), "x": rng.random(2000)})
    found = [
        [set(part.who) for part in frames(kd.from_dict(f).split(0.2, 0.1, group="who", seed=seed))]
        for f in (frame, frame[::-1])
    ]
    assert found[0] == found[1] and sum(map(len, found[0])) == frame.who.nunique()
    shares = [frame.who.isin(groups).mean() for groups in found[0]]
    assert shares == pytest.approx([0.7, 0.2, 0.1], abs=0.02)
    assert found[0][2] != set(frames(kd.from_dict(frame).split(0.2, 0.1, group=0, seed=50))[2].who)


def test_the_groups_of_a_split_are_no_input():
    train, val = kd.from_dict({"who": list("aabbccdd"), "x": np.arange(8)}).split(0.25, group="who")
    with pytest.warns(UserWarning, match="'who' .the groups of the split"):
        assert list(train.codebook.fields) == ["x"]
    assert val[0].tolist() == val.index.tolist()


def test_three_uneven_groups_make_three_parts():
    data = kd.from_dict({"who": ["a"] * 98 + ["b", "c"]})
    for seed in range(6):
        assert sorted(p.num_rows for p in data.split(0.2, 0.2, group="who", seed=seed)) == [
            1,
            1,
            98,
        ]


@pytest.mark.parametrize("spell", [int, float, np.datetime64, lambda day: f"{day:%d/%m/%Y}"])
def test_later_parts_are_later_and_one_time_is_never_divided(spell):
    days = np.random.default_rng(0).permutation(np.repeat(np.arange(50), 7))
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")
    times = [spell(value) for value in (days if spell in (int, float) else dates)]
    parts = kd.from_dict({"t": np.array(times), "day": days}).split(0.21, 0.1, time="t")
    assert [(f.day.min(), f.day.max()) for f in frames(parts)] == [(0, 33), (34, 44), (45, 49)]


@pytest.mark.parametrize(
    ("fractions", "options", "message"),
    [
        ((0.8, 0.1, 0.1), {}, "the first part is the rest"),
        ((0.01,), {}, "one part empty"),
        ((0.5,), {"group": "a", "time": "a"}, "only one"),
        ((0.5,), {"time": ["a", "same"]}, "names one column"),
        ((0.5,), {"group": "sam"}, "Did you mean 'same'"),
        ((0.5,), {"group": "same"}, "too few values differ"),
        ((0.5,), {"time": "a"}, "row 1, column 'a': the value is missing"),
        ((0.5,), {"time": "same"}, "'u' is not a date"),
    ],
)
def test_a_split_that_cannot_be_made_says_why(fractions, options, message):
    with pytest.raises(ValueError, match=message):
        kd.from_dict({"a": [1, None, 3, 4], "same": ["u"] * 4}).split(*fractions, **options)
