"""Tables of many blocks, and the cache. A small memory budget makes small files large."""

import csv
import datetime as dt
import gzip
import io
import os
import random
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet
import pytest
from helpers import flat, head, whole

import keras_dataio as kd

ROWS = 20_000


@pytest.fixture(autouse=True)
def _tiny_budget(monkeypatch):
    monkeypatch.setenv("KERAS_DATAIO_MEMORY_MB", "0.05")


@pytest.fixture
def path(write):
    return write("a,b,y\n" + "".join(f"{i},k{i % 7},{i % 2}\n" for i in range(ROWS)))


def column(path, **options):
    return kd.from_csv(path, **options).to_arrow()["a"].to_pylist()


@pytest.mark.parametrize("seed", range(24))
def test_blocks_are_cut_between_rows(write, seed):
    rng = random.Random(seed)
    pieces = ["a", "é", "漢", " ", ",", ";", "\n", "\r\n", '"', "1"]
    rows = [
        [f"x{''.join(rng.choices(pieces, k=rng.randint(0, 30)))}z", i, "5'10\"" if i % 9 else "6'"]
        for i in range(3000)
    ]
    rows[rng.randrange(3000)][0] = "long\n" * 9000 + "z"
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerows([["a", "b", "c"], *rows])
    content = text.getvalue()
    if seed % 3:  # Quotes that are text, and spaces before those that are not.
        content = content.replace('"5\'10"""', "5'10\"").replace(
            '\n"x', "\n" + " " * (seed % 3) + '"x'
        )
        rows = [
            [cell.strip() for cell in row]
            for row in csv.reader(io.StringIO(content, ""), skipinitialspace=True)
        ][1:]
    encoding = rng.choice([None, "utf-16", "gb18030"])
    data = (content + "Source: a test\r\n").encode(encoding or "utf-8-sig")
    found = kd.from_csv(write(gzip.compress(data) if seed % 2 else data), encoding=encoding)
    assert found.to_arrow().to_pylist() == [{"a": a, "b": int(b), "c": c} for a, b, c in rows]
    picks = rng.choices(range(3000), k=50)
    assert found.to_arrow(picks)["a"].to_pylist() == [rows[i][0] for i in picks]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("7", "2.5", [7, 2.5]),
        ("7.0", "007", ["7.0", "007"]),
        ("1.234", "1.234,5", [1234, 1234.5]),
        ("NA", "2", [None, 2]),
        ("NA", "US", ["NA", "US"]),
        ("", "x", [None, "x"]),
        ("true", "maybe", ["true", "maybe"]),
        ("01/02/2020", "01/13/2020", [dt.date(2020, 1, 2), dt.date(2020, 1, 13)]),
        ("2020-01-02", "2020-01-02 03:00", [dt.datetime(2020, 1, 2, h) for h in (0, 3)]),
    ],
)
def test_the_last_row_can_change_the_type(write, early, late, expected):
    path = write("a;b\n" + f"{early};x\n" * ROWS + f"{late};x\n")
    for _ in range(2):  # The second time from the cache.
        assert column(path) == [expected[0]] * ROWS + [expected[1]]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("1,2,3", ": expected 2"),
        ('1,"x', ": a quote is never"),
        ("1o,x", ", column 'a': '1o'"),
        ("inf,x", ", column 'a': inf"),
        ("1,\udcf6", ": byte 0xf6"),
    ],
)
def test_a_late_error_names_its_true_line(write, row, message):
    good = '1,"x\r\ny"\r\n\r\n,\r\n' * 5000
    path = write(f"a,b\r\n{good}{row}\r\n{good}".encode(errors="surrogateescape"))
    with pytest.raises(kd.DataError, match=f"line 20002{message}"):
        whole(kd.from_csv(path))
    if row[0] == "1" and row.isascii():
        with pytest.warns(UserWarning, match="skipped 1 bad rows of 10001"):
            assert column(path, skip_bad_rows=True) == [1] * 10000


def test_the_cache_changes_no_batch(path, cache_folder):
    def epoch(**options):
        train, _ = kd.from_csv(path, label="y", **options).split(0.1)
        return list(train.batches(500, shuffle=True))

    expected = epoch(in_memory=True)
    assert not list(cache_folder.iterdir())
    np.testing.assert_equal(epoch(), expected)
    (entry,) = cache_folder.iterdir()
    inode = entry.stat().st_ino
    np.testing.assert_equal(epoch(), expected)
    assert (entry.stat().st_ino, entry.stat().st_mode & 0o077) == (inode, 0)
    assert np.ptp(expected[0][0]["numeric"]) > 0.9 * ROWS
    model = head(kd.from_csv(path, label="y"))
    assert model.predict(kd.from_csv(path), 4096, verbose=0).shape == (ROWS, 1)


@pytest.mark.parametrize("place", [0, 5000, -20, -1, None])
def test_a_damaged_cache_file_is_made_again(path, cache_folder, place):
    kd.from_csv(path)
    (entry,) = cache_folder.iterdir()
    data = bytearray(entry.read_bytes())
    if place is not None:
        data[place] ^= 1
    entry.unlink()
    entry.write_bytes(b"" if place is None else data)
    assert column(path) == list(range(ROWS))


def test_an_edited_file_is_read_again_even_with_its_old_size_and_time(path):
    assert column(path)[1] == 1
    before = path.stat()
    path.write_text(path.read_text().replace("\n1,", "\n9,"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert column(path)[1] == 9


def test_a_failed_read_leaves_nothing_and_readers_may_race(path, write, cache_folder):
    with pytest.raises(kd.DataError):
        kd.from_csv(write(path.read_text() + "1,2\n3,k,0\n", "bad.csv"))
    assert not list(cache_folder.iterdir())
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(column, [path] * 4)) == [list(range(ROWS))] * 4
    assert len(list(cache_folder.iterdir())) == 1


def test_the_cache_is_bounded_and_an_open_table_outlives_its_file(path, cache_folder, monkeypatch):
    monkeypatch.setenv("KERAS_DATAIO_CACHE_GB", "0.0001")
    other = cache_folder / "notes.txt"
    other.write_text("Not ours.")
    first = kd.from_csv(path)
    kd.from_csv(path, missing="k0")
    assert len(set(cache_folder.iterdir()) - {other}) == 1 and other.exists()
    assert first.to_arrow()["a"].to_pylist() == list(range(ROWS))


def test_a_cache_folder_that_cannot_be_written_is_named(path, monkeypatch):
    monkeypatch.setenv("KERAS_DATAIO_CACHE", str(path / "below a file"))
    with pytest.raises(OSError, match="KERAS_DATAIO_CACHE"):
        kd.from_csv(path)


def test_a_terminal_gets_a_progress_bar_and_a_log_none(path, capsys, monkeypatch):
    monkeypatch.setattr("keras_dataio.progress._QUIET_SECONDS", 0)
    kd.from_csv(path, in_memory=True)
    assert not capsys.readouterr().err
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    kd.from_csv(path)
    assert "100%" in capsys.readouterr().err


def test_parquet_goes_through_the_cache_too(path, cache_folder):
    table, saved = pyarrow.csv.read_csv(path), path.with_suffix(".parquet")
    pyarrow.parquet.write_table(table, saved, row_group_size=3000)
    np.testing.assert_equal(whole(kd.from_parquet(saved)), whole(kd.from_dict(table)))
    assert len(list(cache_folder.iterdir())) == 1


def test_millions_of_rows_are_split_and_shuffled_without_a_list_of_them(tmp_path, monkeypatch):
    monkeypatch.setenv("KERAS_DATAIO_MEMORY_MB", "16")
    rows, path = 5_000_011, tmp_path / "long.parquet"
    numbers = np.arange(rows, dtype="int32")
    pyarrow.parquet.write_table(pa.table({"a": numbers, "y": numbers % 10 == 0}), path)
    train, val = kd.from_parquet(path, label="y", pack=False).split(0.1)
    assert whole(val)[1].sum() in (50_000, 50_001)
    first = [next(train.batches(2000, True, epoch))[0] for epoch in (0, 1)]
    tracemalloc.start()
    next(train.batches(2000, True, 2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * train.num_rows or len(os.sched_getaffinity(0)) > 2
    seen = np.concatenate([x for x, _ in train.batches(100_000, True)] + [whole(val)[0]])
    np.testing.assert_array_equal(np.sort(seen), numbers)
    assert abs(np.corrcoef(seen[: train.num_rows - 1], seen[1 : train.num_rows])[0, 1]) < 0.01
    assert np.histogram(first[0], 10, (0, rows))[0].min() > 140
    assert len(set(flat(first))) > 3990
