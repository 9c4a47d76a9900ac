import csv
import datetime as dt
import io
import random

import numpy as np
import pandas as pd
import pytest
from helpers import head, preprocessed, whole

import keras_dataio as kd

DAYS = [
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d/%m/%Y",
    "%m/%d/%Y",
    "%-m/%-d/%y",
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d-%m-%Y",
    "%-d %b %Y",
    "%d-%b-%y",
    "%d%b%Y",
    "%b %-d, %Y",
    "%A, %B %-dth, %Y",
    "%Y年%-m月%-d日",
]
CLOCKS = ["", " %H:%M:%S", "T%H:%M:%S.%f", ", %-I:%M:%S %p"]


def table(cells):
    text = io.StringIO()
    csv.writer(text).writerows([("a", "b"), *((cell, 1) for cell in cells)])
    return text.getvalue()


def column(path, **options):
    return kd.from_csv(path, **options).to_arrow()["a"].to_pylist()


@pytest.mark.parametrize("clock", CLOCKS)
@pytest.mark.parametrize("day", DAYS)
def test_the_usual_spellings_give_what_was_written(write, day, clock):
    rng = random.Random(day + clock)
    moments = [
        dt.datetime(1970, 1, 1) + dt.timedelta(seconds=rng.randrange(59 * 365 * 86400))
        for _ in range(60)
    ]
    moments = [m.replace(microsecond=m.second * 1001) if "%f" in clock else m for m in moments]
    cells = [moment.strftime(day + clock) for moment in moments] + ["n/a"]
    expected = [moment if clock else moment.date() for moment in moments] + [None]
    assert column(write(table(cells))) == expected
    spelled, typed = (kd.from_dict({"a": values}) for values in (cells, expected))
    np.testing.assert_equal(whole(spelled), whole(typed))


def test_zones_months_and_times_of_day(write):
    noon = dt.datetime(2020, 1, 2, 12, tzinfo=dt.UTC)
    for cells in (["2020-01-02T12:00:00Z", "2020-01-02 14:00+02"], ["2 Jan 2020 6:30 -0530"] * 2):
        assert column(write(table(cells))) == [noon, noon]
    assert column(write(table(["2020-03", "Mar 2020"]))) == [dt.date(2020, 3, 1)] * 2
    assert column(write(table(["12:05 AM", "18:00:01"]))) == [dt.time(0, 5), dt.time(18, 0, 1)]


@pytest.mark.parametrize(
    ("cells", "message", "options", "last"),
    [
        (
            ["01/01/2020", "01/02/2020"],
            "line 3.*'01/02/2020'.*dayfirst=",
            {"dayfirst": True},
            (2020, 2, 1),
        ),
        (["01/02/2020"], "day first or month first", {"dayfirst": False}, (2020, 1, 2)),
        (["13/01/45"], "first_year=", {"fields": {0: kd.Date(first_year=1920)}}, (1945, 1, 13)),
        (
            ["17/12/01", "17/12/25"],
            "year first.*format=",
            {"fields": {0: kd.Date(format="%y/%m/%d")}},
            (2017, 12, 25),
        ),
        (
            ["13/01/2020"] * 9 + ["31/02/2020"],
            "line 11.*'31/02/2020' is not a date",
            {"missing": "31/02/2020"},
            None,
        ),
        (
            ["13/01/2020"] * 2 + ["01/13/2020"],
            "line 4.*is not a date",
            {"missing": "01/13/2020"},
            None,
        ),
        (
            ["2020-01-02 10:00Z", "2020-01-02 11:00"],
            "time zone",
            {"missing": "2020-01-02 11:00"},
            None,
        ),
    ],
)
def test_a_doubt_names_the_option_that_settles_it(write, cells, message, options, last):
    path = write(table(cells))
    with pytest.raises(kd.DataError, match=message):
        column(path)
    assert column(path, **options)[-1] == (last and dt.date(*last))


def test_another_column_or_the_model_settles_the_order(write):
    assert column(write("a,b\n01/02/2020,13/02/2020\n")) == [dt.date(2020, 2, 1)]
    train = kd.from_csv(write("a,y\n13/01/2020,0\n01/02/2020,1\n"), label="y")
    model = head(train)
    expected = model.predict(train, verbose=0)[1:]
    for new in (
        kd.from_csv(write("a\n01/02/2020\n")),
        kd.from_csv(write("a\n2020-02-01\n")),
        kd.from_dict({"a": ["01/02/2020"]}),
        kd.from_dict({"a": ["02/01/2020"]}, fields={"a": kd.Date(dayfirst=False)}),
        kd.from_csv(write("a\n20200201\n"), fields={"a": kd.Date()}),
    ):
        np.testing.assert_allclose(model.predict(new, verbose=0), expected, 1e-5)


def test_strings_in_a_frame_are_as_doubtful_as_in_a_file():
    with pytest.raises(kd.DataError, match=r"row 0, column 'a'.*dayfirst="):
        whole(kd.from_dict({"a": ["01/02/2020"]}))
    with pytest.raises(kd.DataError, match=r"row 20, column 'a': 'soon' is not a date"):
        whole(kd.from_dict({"a": ["2020-01-02"] * 20 + ["soon"]}))
    late = kd.from_dict({"a": ["01/02/2020"] * 9000 + ["13/03/2020"]})
    assert whole(late)["a_month"][[0, -1]].tolist() == [2, 3]


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_parts_equal_those_of_pandas_and_are_cyclic_in_the_model(zone):
    seconds = np.random.default_rng(0).integers(-(10**9), 10**9, 500)
    moments = pd.Series(pd.to_datetime(seconds, unit="s", utc=bool(zone)))
    at = (moments.dt.tz_convert(zone) if zone else moments).dt
    data = kd.from_dict(pd.DataFrame({"t": at.tz_convert(zone) if zone else moments}))
    parts = np.c_[
        at.year, at.month, at.day, at.weekday, at.hour + at.minute / 60 + at.second / 3600
    ]
    assert data.codebook.names("numeric") == ["t_year", "t_month", "t_day", "t_weekday", "t_hour"]
    np.testing.assert_allclose(whole(data), parts, 1e-6)
    angles = 2 * np.pi * parts[:, 1:] / [12, 31, 7, 24]
    year = (parts[:, 0] - parts[:, 0].mean()) / parts[:, 0].std()
    expected = np.c_[year, np.sin(angles), np.cos(angles)]
    np.testing.assert_allclose(preprocessed(data), expected, atol=1e-4)
    if zone:
        np.testing.assert_equal(whole(kd.from_dict({"t": moments}, like=data)), whole(data))
        with pytest.raises(kd.DataError, match="no time zone"):
            whole(kd.from_dict({"t": moments.dt.tz_localize(None)}, like=data))


def test_only_parts_that_vary_are_inputs_and_a_gap_is_flagged():
    days = np.array(["2020-03-02", "NaT", "2020-03-16"], "datetime64[D]")
    x = whole(kd.from_dict({"d": days}))
    assert {k: v.tolist() for k, v in x.items()} == {"d_day": [2, 9, 16], "d_missing": [0, 1, 0]}
    chosen = kd.from_dict({"d": days[::2]}, fields={"d": kd.Date("day_of_year")})
    assert whole(chosen).tolist() == [62, 76]


@pytest.mark.parametrize("cells", [("20200131", "20200201"), ("43861", "43862.0")])
def test_numbers_are_dates_by_the_columns_name_or_by_training(write, cells):
    days = [dt.date(2020, 1, 31), dt.date(2020, 2, 1)]
    path = write("order_date,a\n" + "".join(f"{cell},{cell}\n" for cell in cells))
    found = kd.from_csv(path).to_arrow().to_pydict()
    assert found == {"order_date": days, "a": list(map(float, cells))}
    assert column(path, like=kd.from_csv(write(table(days), "train.csv"))) == days
    assert kd.from_csv(path, fields={0: kd.Numeric()}).to_dict()["order_date"][0] == int(cells[0])
