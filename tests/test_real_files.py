"""Public files, read beside independent readers. Skipped where the files are absent."""

import csv
import json
import random

import pandas as pd
import pytest

import keras_dataio as kd

TABLES = {
    "penguins": {},
    "titanic_train": {},
    "adult_train": {"header": None, "skipinitialspace": True, "na_values": "?"},
    "winequality-red": {"sep": ";"},
    "california_housing": {},
    "heart": {},
    "banking77_train": {},
    "seoul_bike": {},
    "oecd_bli_2015": {},
    "air_quality_uci": {"sep": ";", "decimal": ",", "usecols": range(15)},
}


@pytest.mark.parametrize("name", TABLES)
def test_a_table_reads_as_pandas_reads_it_when_told_how(shared, name):
    path = shared / "csv" / f"{name}.csv"
    expected = pd.read_csv(path, **TABLES[name]).dropna(how="all")
    if "Date" in expected:
        expected["Date"] = pd.to_datetime(expected["Date"], format="%d/%m/%Y").dt.date
    if "Time" in expected:
        expected["Time"] = pd.to_datetime(expected["Time"], format="%H:%M:%S").dt.time
    found = kd.from_csv(path).to_arrow().to_pydict()
    assert list(found) == [str(column) for column in expected]
    for values, (_, column) in zip(found.values(), expected.items(), strict=True):
        cells = [None if pd.isna(cell) else cell for cell in column]
        assert values == [cell.strip() if isinstance(cell, str) else cell for cell in cells]


def test_csv_spectrum(shared):
    paths = sorted((shared / "csv" / "csv-spectrum" / "csvs").glob("*.csv"))
    assert len(paths) == 11
    for path in paths:
        expected = json.loads((path.parents[1] / "json" / f"{path.stem}.json").read_bytes())
        with path.open(newline="", encoding="utf-8") as file:
            fields = dict.fromkeys(next(csv.reader(file)), kd.Text())
        found = kd.from_csv(path, fields=fields).to_arrow().to_pylist()
        assert found == [{k: cell or None for k, cell in row.items()} for row in expected], path


def test_a_corpus_decodes_to_its_own_lines(shared):
    paths = {side: shared / "text" / "multi30k" / f"train.{side}" for side in ("en", "de")}
    data = kd.from_aligned_text(paths)
    (batch,) = data.batches(data.num_rows)
    for side, path in paths.items():
        lines = [" ".join(line.split()) for line in path.read_text("utf-8").split("\n")[:-1]]
        assert list(map(data.vocabulary(side).decode, batch[side].tolist())) == lines


@pytest.mark.parametrize("name", ["titanic_train", "banking77_train", "penguins", "seoul_bike"])
@pytest.mark.parametrize("seed", range(8))
def test_a_sample_saved_in_another_form_reads_the_same(shared, write, name, seed):
    rng = random.Random(seed)
    frame = pd.read_csv(shared / "csv" / f"{name}.csv").sample(150, random_state=seed)
    if seed % 4 == 0:  # As in a file to predict from.
        frame[frame.columns[-1]] = None
    expected = kd.from_csv(write(frame.to_csv(index=False))).to_arrow()
    assert len(expected) == 150
    mark, header = rng.choice(",;\t|"), seed % 4 != 1 or name == "banking77_train"
    padding = mark * (frame.shape[1] - 1) * rng.randint(0, 1)
    text = frame.to_csv(
        index=False,
        sep=mark,
        header=header,
        decimal="," if mark == ";" else ".",
        na_rep=rng.choice(["", "NULL", "?"]),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    )
    if seed % 4:
        text = f"Table 1: a sample{padding}\n{padding}\n{text}{padding}\nSource: a test{padding}\n"
    found = kd.from_csv(write(text)).to_arrow()
    assert found.rename_columns(expected.column_names).to_pylist() == expected.to_pylist()
