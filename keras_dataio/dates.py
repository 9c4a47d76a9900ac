"""The usual spellings of dates and times of day."""

import datetime
import functools
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio.arrays import text_bytes, to_mask
from keras_dataio.errors import shown

MOMENT, CLOCK = pa.timestamp("us"), pa.time64("us")
DAY = 86_400_000_000  # Microseconds, like every duration here.
# The orders of three bare numbers. Any other spelling means the same under each.
ORDERS = DAY_FIRST, MONTH_FIRST, YEAR_FIRST = "day first", "month first", "year first"

# A two-digit year lies in the century from 1969 for C and Python, but from 1930 for Excel.
_FIRST_YEAR, _FIRST_DISPUTED = 1969, datetime.date(2030, 1, 1)
_EPOCH = datetime.date(1970, 1, 1)
_NO_DAY = -(10**6)  # Before the year 1.
_DISPUTED_FROM = (_FIRST_DISPUTED - _EPOCH).days * DAY

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {"sept": 9} | {
    spelling: number
    for number, name in enumerate(_MONTHS.split(), 1)
    for spelling in (name, name[:3])
}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? ")
_NAME, _NUMBER, _YEAR = r"(?P<m>[a-z]{3,9})\.?", r"(?P<d>\d\d?)(st|nd|rd|th|\.)?", r"(?P<y>\d{4})"
_PLAIN_DAYS = [
    re.compile(pattern, re.ASCII)
    for pattern in (
        rf"{_YEAR}(?P<mark>[-/.]) ?(?P<m>\d\d?|[a-z]{{3}})(?P=mark) ?(?P<d>\d\d?)\.?",
        rf"{_YEAR}[年년] ?(?P<m>\d\d?)[月월] ?(?P<d>\d\d?)[日일]",
        rf"{_YEAR}(?P<m>\d\d)(?P<d>\d\d)",
        rf"{_NUMBER}[-/ ]?{_NAME},?[-/ ]?(?P<y>\d{{4}}|\d\d)",
        rf"{_NAME}[-/ ]{_NUMBER},?[-/ ](?P<y>\d{{4}}|\d\d)",
        r"(?P<y>(19|20)\d\d)[-/](?P<m>\d\d)",
        r"(?P<m>\d\d|[a-z]{3,9})[-/ ](?P<y>(19|20)\d\d)",
    )
]
# `1.2.10` is a version, and `3-4-12` a score.
_THREE_NUMBERS = re.compile(
    r"\d\d?([-/.]) ?\d\d?\1 ?\d{4}|\d\d?/\d\d?/\d\d|\d\d([-.])\d\d\2\d\d", re.ASCII
)
_TIME = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d+))?)?"
    r"[ \x{202f}]?(?:(?P<half>[ap])\.?m\.?)?"
)
_ZONE = r"(?P<zone>(?:z|utc|gmt)?(?:(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?)?)"
_DATE_AND_TIME = rf"^(?P<day>.*?)(?:(?:t|,? +|,? at ){_TIME} ?{_ZONE})?$"
# A spreadsheet's count of days, from 1982 to 2064. It has 25,569 of them before 1970.
_SERIAL, _SERIAL_OF_1970 = r"^[345]\d{4}([.,]\d+)?$", 25_569
_DATE_NAME = re.compile(
    r"(?i:(^|(?<!to)[\W_])(date|datetime|datum|fecha)($|[\W_]))|[a-z](?<!To)Date"
)
_ISO = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class DateOptions:
    """How the user says that a column's dates are spelled. See `kd.Date`."""

    format: str | None = None
    first_year: int | None = None


class Dates(NamedTuple):
    """Cells read as dates.

    Attributes:
        moments: For each order, the timestamps, null where a cell is no date in that order.
        zoned: Which cells name a time zone. Their timestamps are in UTC.
        short_years: Whether any year has two digits, and no option says which century.
    """

    moments: dict[str, pa.Array]
    zoned: np.ndarray
    short_years: bool = False


def looks_like_date(cell: str) -> bool:
    """A quick test for one cell."""
    day = re.sub(r"(t|,? +|,? at )\d\d?:\d\d.*", "", cell[:80].lower())
    return max(_days(day, _FIRST_YEAR)[:-1]) != _NO_DAY


def is_date_name(name: str) -> bool:
    return _DATE_NAME.search(name) is not None


def are_numbered_days(cells: Sequence[str]) -> bool:
    """Whether numbers, such as 20200131 or a spreadsheet's 43861, could all be dates."""
    compact = all(re.fullmatch(r"(19|20)\d{6}", cell) and looks_like_date(cell) for cell in cells)
    return bool(cells) and (compact or all(re.match(_SERIAL, cell) for cell in cells))


def read_dates(text: pa.Array, options: DateOptions) -> Dates:
    """Reads trimmed cells, in which gaps are null."""
    if options.format is not None:
        moments = pc.strptime(text, options.format, "us", error_is_null=True)
        # `%Y` would take the `21` of `01/02/21` for a year in the first century.
        return _same_in_any_order(pc.if_else(pc.less(pc.year(moments), 100), None, moments))
    if (moments := _read_iso(text)) is not None:
        return _same_in_any_order(moments)
    # Never beside spelled dates: there a spreadsheet has read only some, and maybe wrongly.
    if all(
        pc.all(pc.match_substring_regex(part, _SERIAL), min_count=0).as_py()
        for part in (text[:100], text)
    ):
        days = pc.subtract(pc.replace_substring(text, ",", ".").cast(pa.float64()), _SERIAL_OF_1970)
        seconds = pc.round(pc.multiply(days, 86_400)).cast(pa.int64())
        return _same_in_any_order(seconds.cast(pa.timestamp("s")))
    day, time, is_valid, zoned = _split_off_time(pc.ascii_lower(text))
    # However many the rows are, their days are few.
    coded = day.fill_null("").dictionary_encode()
    first_year = options.first_year or _FIRST_YEAR
    found = np.array([_days(day, first_year) for day in coded.dictionary.to_pylist()])
    by_order = {}
    for order, days in zip(ORDERS, found[np.asarray(coded.indices)].T, strict=False):
        by_order[order] = pa.array(days * DAY + time, MOMENT, mask=(days == _NO_DAY) | ~is_valid)
    return Dates(by_order, zoned, options.first_year is None and bool(found[:, -1].any()))


def _split_off_time(text: pa.Array) -> tuple[pa.Array, Any, np.ndarray, np.ndarray]:
    """The days, the times in UTC, which of those are valid, and which name a zone."""
    if not (text_bytes(text)[0] == ord(":")).any():
        return text, 0, np.ones(len(text), bool), np.zeros(len(text), bool)
    parts = pc.extract_regex(text, _DATE_AND_TIME)
    offset = (_number(parts, "hours") * 60 + _number(parts, "minutes")) * 60_000_000
    time, is_valid = _time_of_day(parts)
    time -= np.where(_equals(parts, "sign", "-"), -offset, offset)
    return pc.struct_field(parts, "day"), time, is_valid, ~_equals(parts, "zone", "")


def read_clock(text: pa.Array) -> pa.Array:
    """Times of day without a date; null where a cell is none."""
    parts = pc.extract_regex(pc.ascii_lower(text), f"^{_TIME}$")
    time, is_valid = _time_of_day(parts)
    return pa.array(time % DAY, CLOCK, mask=~(is_valid & to_mask(parts.is_valid())))


def order_of(dayfirst: bool) -> str:
    return DAY_FIRST if dayfirst else MONTH_FIRST


def problem(short_years: bool, latest: int, some_zoned: bool) -> str | None:
    """Why dates that can all be read may yet be misread. `latest` is in microseconds."""
    if short_years and latest >= _DISPUTED_FROM:
        return (
            "a year of two digits from 30 to 68 may lie in either century. Give the earliest year "
            "that can occur: `kd.Date(first_year=1930)`, say, in `fields=`."
        )
    return (
        "some dates name a time zone and some do not. Give all of them one." if some_zoned else None
    )


def ambiguity(cell: str, orders: Sequence[str], remedy: str) -> str:
    year_first = ", or `kd.Date(format='%y/%m/%d')` or the like" if YEAR_FIRST in orders else ""
    return f"the date {shown(cell)} may be {' or '.join(orders)}. Pass {remedy}{year_first}."


def _same_in_any_order(moments: pa.Array) -> Dates:
    zoned = to_mask(moments.is_valid()) & (moments.type.tz is not None)
    return Dates(dict.fromkeys(ORDERS, moments.cast(MOMENT)), zoned)


def _read_iso(text: pa.Array) -> pa.Array | None:
    """Arrow's own parser, which is many times faster, if it takes every cell."""
    if _ISO.match(next(iter(text[:100].drop_null().to_pylist()), "")):
        for kind in (MOMENT, pa.timestamp("us", "UTC")):
            try:
                text[:100].cast(kind)
                return text.cast(kind)
            except pa.ArrowInvalid:
                continue
    return None


def _time_of_day(parts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    hour, minute, second = (_number(parts, name) for name in ("hour", "minute", "second"))
    has_half = ~_equals(parts, "half", "")
    is_valid = (hour < np.where(has_half, 13, 24)) & (minute < 60) & (second < 60)
    is_valid |= (hour == 24) & (minute + second == 0) & ~has_half
    hour = np.where(has_half, hour % 12 + 12 * _equals(parts, "half", "p"), hour)
    fraction = pc.utf8_slice_codeunits(pc.struct_field(parts, "fraction").fill_null(""), 0, 6)
    microseconds = np.asarray(pc.ascii_rpad(fraction, 6, "0").cast(pa.int64()))
    return ((hour * 60 + minute) * 60 + second) * 1_000_000 + microseconds, is_valid


def _number(parts: pa.Array, name: str) -> np.ndarray:
    digits = pc.ascii_lpad(pc.struct_field(parts, name).fill_null(""), 1, "0")
    return np.asarray(digits.cast(pa.int64()))


def _equals(parts: pa.Array, name: str, value: str) -> np.ndarray:
    return to_mask(pc.equal(pc.struct_field(parts, name).fill_null(""), value))


@functools.lru_cache(maxsize=1 << 16)
def _days(text: str, first_year: int) -> tuple[int, int, int, bool]:
    """The days since 1970 in each of the orders, and whether the year has two digits."""
    text = _WEEKDAY.sub("", text)
    if _THREE_NUMBERS.fullmatch(text):
        a, b, c = re.findall(r"\d+", text)
        year_first = _count(a, b, c, first_year) if len(a) == len(c) == 2 else _NO_DAY
        return _count(c, b, a, first_year), _count(c, a, b, first_year), year_first, len(c) == 2
    for pattern in _PLAIN_DAYS:
        if match := pattern.fullmatch(text):
            days = _count(match["y"], match["m"], match.groupdict().get("d", "1"), first_year)
            return days, days, days, len(match["y"]) == 2
    return _NO_DAY, _NO_DAY, _NO_DAY, False


def _count(year: str, month: str, day: str, first_year: int) -> int:
    full_year = first_year + (int(year) - first_year) % 100 if len(year) == 2 else int(year)
    try:
        date = datetime.date(full_year, int(_MONTH_NUMBERS.get(month, month)), int(day))
    except ValueError:
        return _NO_DAY
    return (date - _EPOCH).days
