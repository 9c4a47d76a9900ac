"""Parquet, data frames, Arrow tables and nested dicts."""

import datetime as dt
import decimal
import tracemalloc
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import whole

import keras_dataio as kd

FRAME = pd.DataFrame(
    {
        "count": pd.array([1, None, 3], "Int64"),
        "flag": pd.array([True, None, False], "boolean"),
        "land": pd.array(["NA", "US", None], "string"),
        "grade": pd.Categorical([10, 30, 10]),
        "day": pd.to_datetime(["2020-01-01", None, "2020-01-15"]),
        "wait": pd.to_timedelta([60, 90, 30], "s"),
    }
)
NUMERIC = [[1, 1, 1, 60, 0, 0, 0], [2, 0.5, 8, 90, 1, 1, 1], [3, 0, 15, 30, 0, 0, 0]]


def via_parquet(frame, path, **options):
    frame.to_parquet(path / "frame.parquet")
    return kd.from_parquet(path / "frame.parquet", **options)


@pytest.mark.parametrize("kind", ["pandas", "arrow", "chunked", "polars", "parquet"])
def test_a_frame_keeps_its_own_gaps_and_categories(kind, tmp_path):
    table = pa.table(FRAME)
    if kind == "parquet":
        data = via_parquet(FRAME, tmp_path)
    elif kind == "polars":
        grade = pl.Series("grade", ["10", "30", "10"], pl.Enum(["30", "10"]))
        data = kd.from_dict(pl.from_arrow(table.drop(["grade"])).with_columns(grade))
    else:
        chunked = pa.concat_tables([table[:1], table[1:1], table[1:]])
        data = kd.from_dict({"pandas": FRAME, "arrow": table, "chunked": chunked}[kind])
    x = whole(data.select([2, 0, 1]))
    assert x["numeric"].tolist() == [NUMERIC[i] for i in (2, 0, 1)]
    assert x["categorical"].tolist() == [[3, 1], [1, 1], [2, 2]]
    assert data.vocabulary("land") == ["<UNK>", "NA", "US", "<MISSING>"]


def test_intervals_periods_and_decimals():
    columns = {
        "band": pd.cut([1, 9], [0, 5, 10]),
        "month": pd.period_range("2020-01", periods=2, freq="M"),
        "price": [decimal.Decimal("1.25"), None],
        "key": [decimal.Decimal(10**20 + 1), decimal.Decimal(10**20 + 2)],
    }
    assert kd.from_dict(pd.DataFrame(columns)).to_arrow().to_pydict() == {
        "band": ["(0, 5]", "(5, 10]"],
        "month": [dt.datetime(2020, 1, 1), dt.datetime(2020, 2, 1)],
        "price": [1.25, None],
        "key": [str(10**20 + 1), str(10**20 + 2)],
    }


def test_a_mixed_column_can_be_excluded():
    frame = pd.DataFrame({"a": [1.0, 2.0], "mixed": [1, "x"]})
    assert whole(kd.from_dict(frame, exclude="mixed")).tolist() == [[1], [2]]
    with pytest.raises(kd.DataError, match="Column 'mixed'"):
        whole(kd.from_dict(frame))


@pytest.mark.parametrize("name", [None, "who"])
def test_the_index_of_a_frame_is_no_input(tmp_path, name):
    frame = pd.DataFrame({"a": [1.0, 2.0, 3.0]}, pd.Index([9, 4, 4], name=name))
    for data in [via_parquet(frame, tmp_path), *([kd.from_dict(frame)] if name else [])]:
        with pytest.warns(UserWarning, match="the index"):
            assert list(data.codebook.fields) == ["a"]
        assert data.select([2, 0]).index.tolist() == [4, 9]


def test_parquet_files_are_joined_by_name_and_type(tmp_path):
    pq.write_table(pa.table({"a": [1], "v": [[1, 2]], "s": [None]}), tmp_path / "part-2.parquet")
    pq.write_table(pa.table({"s": ["x"], "v": [[3]], "a": [2.5]}), tmp_path / "part-10.parquet")
    found = kd.from_parquet(tmp_path / "part-*").to_arrow().to_pydict()
    assert found == {"a": [1, 2.5], "v": [[1, 2], [3]], "s": [None, "x"]}
    pq.write_table(pa.table({"s": ["x"], "v": [[3]], "a": ["z"]}), tmp_path / "part-11.parquet")
    with pytest.raises(kd.DataError, match="column 'a': between the files"):
        whole(kd.from_parquet(tmp_path))
    rest = kd.from_parquet(tmp_path, exclude="a").filter(lambda rows: rows["s"].is_valid())
    assert rest.num_rows == 2


def test_a_partitioned_folder(tmp_path):
    table = pa.table({"x": [1.0, 2.0, np.inf], "zip": ["007", "007", "a b"], "year": [1, 2, 2]})
    pq.write_to_dataset(table, tmp_path, ["zip", "year"])
    (tmp_path / "_SUCCESS").touch()
    for paths in (tmp_path, tmp_path / "*/*/*.parquet", sorted(tmp_path.glob("zip=*"))):
        assert kd.from_parquet(paths).to_arrow().to_pydict() == table.to_pydict()
    with pytest.raises(kd.DataError, match=r"year=2/.*\.parquet, row 0, column 'x': inf"):
        whole(kd.from_parquet(tmp_path))


def test_bad_parquet_is_named(tmp_path, write):
    path = tmp_path / "data.parquet"
    pq.write_table(pa.table({"a": pa.array([], pa.int8())}), path)
    for content, message in (
        (path.read_bytes(), "no rows"),
        (path.read_bytes()[:-9], "cut short"),
        ("a,b\n", "not Parquet"),
    ):
        with pytest.raises(kd.DataError, match=f"data.parquet.*{message}"):
            kd.from_parquet(write(content, path.name))


def test_nested_dicts_and_structs_are_named_by_their_paths(tmp_path):
    nested = {
        "user": {"age": [1.0, 2.0], "home": {"x": [3.0, 4.0]}},
        "y": {"p": [0, 1], "q": [1, 0]},
    }
    rows = [
        {"user": {"age": 1.0 + i, "home": {"x": 3.0 + i}}, "y": {"p": i, "q": 1 - i}}
        for i in (0, 1)
    ]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "rows.parquet")
    for data in (
        kd.from_dict(nested, label="y"),
        kd.from_dict(pl.DataFrame(rows), label="y", pack=False),
        kd.from_parquet(tmp_path / "rows.parquet", label="y", pack=False),
    ):
        assert data.columns == ["user/age", "user/home/x", "y/p", "y/q"]
        expected = ({"user_age": [1, 2], "user_home_x": [3, 4]}, {"y_p": [0, 1], "y_q": [1, 0]})
        np.testing.assert_equal(whole(data), expected)


def test_arrays_and_arrow_columns_are_not_copied():
    matrix = np.ones((400_000, 8, 8), "float32")
    chunks = pa.chunked_array([np.ones(10**6)] * 4)
    before = pa.total_allocated_bytes()
    table = kd.from_dict(pa.table({"a": chunks}))
    assert (table.num_rows, pa.total_allocated_bytes()) == (
        4 * 10**6,
        pytest.approx(before, abs=1e5),
    )
    tracemalloc.start()
    train, _ = kd.from_dict({"inner": {"matrix": matrix}}).split(0.1)
    assert train[0].shape == (32, 8, 8)
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < matrix.nbytes / 10


def test_a_missing_vector_is_filled_and_flagged():
    vectors = [None, [1.0, 2.0], [3.0, 6.0]]
    for frame in (pd.DataFrame({"v": vectors}), pl.DataFrame({"v": vectors})):
        expected = {"v": [[2, 4], [1, 2], [3, 6]], "v_missing": [[1, 1], [0, 0], [0, 0]]}
        np.testing.assert_equal(whole(kd.from_dict(frame)), expected)


def test_objects_in_a_pandas_frame():
    columns = {
        "path": [Path("a.png"), None],
        "sparse": pd.arrays.SparseArray([0.0, 2.0], fill_value=0),
        "record": [{"p": 1}, {"p": 2}],
    }
    frame = pd.DataFrame(columns, pd.to_datetime(["2020-01-01", "2020-01-02"]))
    found = kd.from_dict(frame).to_arrow().to_pydict()
    assert found.pop("index") == list(frame.index)
    assert found == {"path": ["a.png", None], "sparse": [0, 2], "record/p": [1, 2]}


def test_strings_that_spell_measurements_are_numbers():
    frame = pd.DataFrame({"hp": ["90", " ?", "110"], "x": ["1.5", "2", "3"], "k": ["1", "2", "1"]})
    x = whole(kd.from_dict(frame))
    assert x["numeric"].tolist() == [[90, 1.5, 0], [100, 2, 1], [110, 3, 0]]
    assert x["categorical"].tolist() == [[1], [2], [1]]
    with pytest.raises(kd.DataError, match="dtype='float32'"):
        whole(kd.from_dict(frame, label="x"))


def test_a_file_and_a_frame_of_it_give_the_same_ids(write):
    path = write("job,zip,day\n a,02139,2020-01-01\n ?,10001,2020-01-02\n")
    fields = dict.fromkeys(["zip", "day"], kd.Categorical())
    sources = (kd.from_csv, path), (kd.from_dict, pd.read_csv(path, parse_dates=["day"]))
    for (first, training), (second, new) in (sources, sources[::-1]):
        train = first(training, fields=fields, columns=["job", "day"] if new is path else None)
        np.testing.assert_equal(whole(second(new, like=train)), whole(train))
    with pytest.warns(UserWarning, match="'job': most values are none of those in training"):
        whole(kd.from_dict({"job": [0, 1] * 10, "day": ["2020-01-01"] * 20}, like=train))


def test_nan_is_null_so_that_the_remedy_for_it_works():
    data = kd.from_dict(pl.DataFrame({"x": [1, 2], "y": [np.nan, 1.5]}), label="y")
    assert data.filter(lambda rows: rows["y"].is_valid()).index.tolist() == [1]


def test_ids_with_repeats_or_gaps_are_left_out():
    columns = {
        "id_client": [0, *range(89)],
        "key": [uuid.UUID(int=2**128 - 1 - i) for i in range(90)],
        "note": [None if i % 3 else f"a note on {i}" for i in range(90)],
        "x": np.arange(90.0),
    }
    with pytest.warns(UserWarning, match="'id_client'.*'key'.*'note'"):
        assert list(kd.from_dict(pd.DataFrame(columns)).codebook.fields) == ["x"]
