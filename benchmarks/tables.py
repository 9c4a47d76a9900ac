"""Prints how many times faster than pandas and polars a table's first shuffled epoch is.

The peers are told the dialect and the types, and check nothing. Like us they fill gaps, find means
and deviations, number the categories, take dates apart, and cut shuffled batches.
"""

import argparse
import functools
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl

import keras_dataio as kd
from benchmarks.timing import median_seconds

BATCH = 256
NUMBERS = [f"f{i}" for i in range(12)] + [f"i{i}" for i in range(3)]
WORDS = [f"s{i}" for i in range(3)]
GERMAN = "%d.%m.%Y"


def make_table(rows, rng):
    """12 float columns, 2 of them with gaps; 3 integer, 3 string and 1 date column; a label."""
    columns = {name: rng.normal(0, 100, rows).round(4) for name in NUMBERS[:12]}
    for name in NUMBERS[:2]:
        columns[name][rng.random(rows) < 0.05] = np.nan
    columns |= {name: rng.integers(0, 10_000, rows) for name in NUMBERS[12:]}
    for name, count in zip(WORDS, (5, 50, 2000), strict=True):
        columns[name] = pl.Series([f"kind, no. {i}" for i in range(count)])[
            rng.integers(0, count, rows)
        ]
    columns["day"] = rng.integers(15_000, 19_000, rows).astype("datetime64[D]")
    columns["y"] = rng.integers(0, 2, rows)
    return pl.DataFrame(columns, nan_to_null=True)


def epoch(numbers, ids, labels):
    order = np.random.default_rng(0).permutation(len(labels))
    arrays = [np.ascontiguousarray(array).take(order, 0) for array in (numbers, ids, labels)]
    batches = ([array[at : at + BATCH] for array in arrays] for at in range(0, len(order), BATCH))
    return sum(len(batch[2]) for batch in batches)


def with_pandas(read, date_format):
    frame = read()
    day = pd.to_datetime(frame["day"], format=date_format).dt
    numbers = frame[NUMBERS].assign(
        year=day.year, month=day.month, day=day.day, week=day.day_of_week
    )
    mean, _ = numbers.mean(), numbers.std()
    numbers = pd.concat([numbers.fillna(mean), frame[NUMBERS[:2]].isna()], axis=1)
    ids = np.stack([pd.factorize(frame[name], sort=True)[0] for name in WORDS], 1, dtype="int32")
    return epoch(numbers.to_numpy("float32"), ids, frame["y"].to_numpy("int32"))


def with_polars(read, date_format):
    frame = read()
    day = (pl.col("day").str.to_date(date_format) if date_format else pl.col("day")).dt
    numbers = frame.select(
        pl.col(NUMBERS).cast(pl.Float32).fill_null(strategy="mean"),
        pl.col(NUMBERS[:2]).is_null().name.suffix("_missing"),
        year=day.year(),
        month=day.month(),
        day=day.day(),
        week=day.weekday(),
    ).cast(pl.Float32)
    numbers.mean(), numbers.std()
    ids = frame.select(pl.col(WORDS).cast(pl.Categorical).to_physical())
    return epoch(numbers.to_numpy(order="c"), ids.to_numpy(order="c"), frame["y"].to_numpy())


def with_ours(open_table):
    return sum(len(y) for _, y in open_table(label="y").batches(BATCH, shuffle=True))


def jobs(table, folder):
    """For each form of the table: our reader, pandas's, polars's, and the format of text dates."""
    plain, german, parquet = folder / "plain.csv", folder / "german.csv", folder / "table.parquet"
    table.write_csv(plain)
    table.write_csv(german, separator=";", decimal_comma=True, null_value="NA", date_format=GERMAN)
    table.write_parquet(parquet)
    frame, bind = table.to_pandas(), functools.partial
    engines = ("c", "pyarrow")
    yield (
        "CSV, quoted",
        bind(kd.from_csv, plain),
        [bind(pd.read_csv, plain, engine=e) for e in engines],
        bind(pl.read_csv, plain),
        "%Y-%m-%d",
    )
    yield (
        "CSV, German",
        bind(kd.from_csv, german),
        [bind(pd.read_csv, german, sep=";", decimal=",", engine=e) for e in engines],
        bind(pl.read_csv, german, separator=";", decimal_comma=True, null_values="NA"),
        GERMAN,
    )
    yield (
        "Parquet",
        bind(kd.from_parquet, parquet),
        [bind(pd.read_parquet, parquet, to_pandas_kwargs={"date_as_object": False})],
        bind(pl.read_parquet, parquet),
        None,
    )
    yield (
        "pandas frame",
        bind(kd.from_dict, frame),
        [lambda: frame],
        bind(pl.from_pandas, frame),
        None,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[20_000, 1_000_000])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print(
        "| Table | Rows | Ours, rows/s | Against pandas | Against polars |\n|---|--:|--:|--:|--:|"
    )
    for rows in arguments.rows:
        table = make_table(rows, np.random.default_rng(arguments.seed))
        with tempfile.TemporaryDirectory() as folder:
            for name, ours, pandas, polars, date_format in jobs(table, Path(folder)):
                runs = [
                    functools.partial(with_ours, ours),
                    functools.partial(with_polars, polars, date_format),
                ]
                runs += [functools.partial(with_pandas, read, date_format) for read in pandas]
                own, fast, *usual = median_seconds(runs, rows, arguments.repeats).values()
                ratios = f"{min(usual) / own:.2f}x | {fast / own:.2f}x"
                print(f"| {name} | {rows:,} | {rows / own:,.0f} | {ratios} |", flush=True)


if __name__ == "__main__":
    main()
