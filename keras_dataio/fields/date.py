"""Dates and times of day, as the parts of the calendar."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays, dates
from keras_dataio.errors import BadValue, check_choice, check_count, shown
from keras_dataio.fields.base import Encoded, Field, Spec
from keras_dataio.fields.lookup import as_text
from keras_dataio.fields.measure import MISSING, Measure, Scaling
from keras_dataio.fields.statistics import Moments
from keras_dataio.spelling import GAP_MARKERS

# After how many steps each part comes round. The year does not.
_PERIODS = {
    "year": 0,
    "month": 12,
    "day": 31,
    "weekday": 7,
    "hour": 24,
    "day_of_year": 366,
    "minute": 60,
}
_USUAL_PARTS = ("year", "month", "day", "weekday", "hour")
_CLOCK_PARTS = ("hour", "minute")
_MINUTE = dates.DAY // (24 * 60)
# What stands for a time zone in a column that needs none.
_DATE_ONLY, _CLOCK_ONLY = "date", "clock"


class Calendar(NamedTuple):
    """The value of each part in each row, and the column's time zone."""

    parts: dict[str, np.ndarray]
    gaps: np.ndarray | None
    zone: str | None


class _Summary(NamedTuple):
    moments: Moments
    has_gaps: bool
    zone: str | None


@dataclass
class Date(Measure):
    """Dates and times of day, as one number for each part: `<name>_year`, `<name>_month` and so on.

    Inside the model, `preprocessor()` standardises the year and makes every other part a sine and
    a cosine, so that December lies beside January. Gaps are filled and flagged as in `Numeric`.

    Args:
        parts: Any of `"year"`, `"month"`, `"day"`, `"weekday"`, `"hour"`, `"day_of_year"` and
            `"minute"`. By default those of the first five that vary in the training rows.
        format: How the text is spelled, as for C's `strptime`. The usual spellings need none.
        dayfirst: Whether `01/02/2020` is in February. By default the column's other dates decide.
        first_year: The earliest year that a year of two digits can stand for.
    """

    parts: Sequence[str] | None = None
    _: KW_ONLY
    format: str | None = None
    dayfirst: bool | None = None
    first_year: int | None = None

    def __post_init__(self) -> None:
        check_choice("dayfirst", self.dayfirst, [None, True, False])
        if self.first_year is not None:
            check_count("first_year", self.first_year, minimum=100)
            if self.format is not None:
                raise ValueError("`first_year` does not apply to a `format`: `%y` starts in 1969.")
        if self.parts is not None:
            self.parts = list(
                dict.fromkeys([self.parts] if isinstance(self.parts, str) else self.parts)
            )
            for part in self.parts or [""]:
                check_choice("parts", part, _PERIODS)

    def to_moments(self, column: pa.Array) -> pa.Array:
        """A column of dates, or of text that spells them, as Arrow's dates or times."""
        if arrays.is_date(column.type):
            return column
        text = pc.utf8_trim_whitespace(as_text(column))
        is_gap = pc.is_in(pc.ascii_lower(text), pa.array(["", "nat", *GAP_MARKERS], text.type))
        text = pc.if_else(is_gap, None, text)
        if text.null_count == len(text):
            return pa.nulls(len(text), pa.date32())
        found = dates.read_dates(text, dates.DateOptions(self.format, self.first_year))
        orders = dates.ORDERS if self.dayfirst is None else [dates.order_of(self.dayfirst)]
        moments = min((found.moments[order] for order in orders), key=lambda m: m.null_count)
        if moments.null_count > text.null_count:
            if (clock := dates.read_clock(text)).null_count == text.null_count:
                return clock
            row = arrays.first_row(arrays.to_mask(pc.xor(text.is_null(), moments.is_null())))
            raise BadValue(
                row,
                f"{shown(text[row].as_py())} is not a date like the other values. Mend it, or give "
                "the column `kd.Date(format=)` or `kd.Categorical()`.",
            )
        self._refuse_doubts(text, found, moments)
        return moments.cast(pa.timestamp("us", "UTC")) if found.zoned.any() else moments

    def _refuse_doubts(self, text: pa.Array, found: dates.Dates, moments: pa.Array) -> None:
        rival = found.moments[dates.MONTH_FIRST]
        differs = arrays.to_mask(pc.not_equal(moments, rival))
        if self.dayfirst is None and rival.null_count == text.null_count and differs.any():
            row, remedy = (
                arrays.first_row(differs),
                "`kd.Date(dayfirst=True)`, or False, in `fields=`",
            )
            raise BadValue(row, dates.ambiguity(text[row].as_py(), dates.ORDERS[:2], remedy))
        some_zoned = 0 < found.zoned.sum() < len(text) - text.null_count
        if problem := dates.problem(found.short_years, pc.max(moments).value, some_zoned):
            raise BadValue(0, problem)

    def prepare(self, column: pa.Array) -> Calendar:
        column = self.to_moments(column)
        zone = _zone_of(column.type)
        if self.learned and column.null_count < len(column):
            column = self._as_in_training(column, zone)
        if getattr(column.type, "tz", None):
            column = pc.local_timestamp(column)
        column = column.cast(dates.CLOCK if zone == _CLOCK_ONLY else dates.MOMENT, safe=False)
        stamps, gaps = arrays.to_numpy(column.cast(pa.int64()))
        usual = ("hour",) if zone == _CLOCK_ONLY else _USUAL_PARTS
        names = self.learned.get("parts") or self.parts or usual
        if zone == _CLOCK_ONLY and set(names) - set(_CLOCK_PARTS):
            raise BadValue(0, "expected dates, but the column holds only times of day.")
        return Calendar(_take_apart(stamps, gaps, names), gaps, zone)

    def _as_in_training(self, column: pa.Array, zone: str | None) -> pa.Array:
        trained = self.learned["zone"]
        if zone == trained or {zone, trained} & {_DATE_ONLY, _CLOCK_ONLY}:
            return column
        if None in (zone, trained):
            raise BadValue(
                0,
                f"the dates have {zone or 'no'} time zone, but those in training had "
                f"{trained or 'none'}. Convert them.",
            )
        return column.cast(pa.timestamp(column.type.unit, trained))

    def summarise(self, prepared: Calendar) -> tuple[list[str], _Summary] | None:
        values, gaps = np.stack(list(prepared.parts.values())).T, prepared.gaps
        if gaps is not None and gaps.all():
            return None
        moments = Moments.of(values if gaps is None else values[~gaps], None)
        return list(prepared.parts), _Summary(moments, gaps is not None, prepared.zone)

    def merge(self, summaries: list[tuple[list[str], _Summary] | None]) -> dict[str, Any]:
        found = [summary for summary in summaries if summary is not None]
        if not found:
            raise BadValue(0, "every training row is empty here. Leave it out with `exclude=`.")
        names, parts = found[0][0], [part for _, part in found]
        total = Moments.total([part.moments for part in parts])
        varies = total.high > total.low
        kept = [i for i in range(len(names)) if self.parts or varies[i]] or [0]
        return {
            "parts": [names[i] for i in kept],
            "mean": total.mean[kept].tolist(),
            "std": np.where(varies, total.std, 0)[kept].tolist(),
            "flagged": len(found) < len(summaries) or any(part.has_gaps for part in parts),
            "zone": parts[0].zone,
        }

    def encode(self, prepared: Calendar) -> dict[str, Encoded]:
        encoded: dict[str, Encoded] = {}
        for name, mean in zip(self.learned["parts"], self.learned["mean"], strict=True):
            values = prepared.parts[name]
            values = values if prepared.gaps is None else np.where(prepared.gaps, mean, values)
            encoded[f"_{name}"] = values.astype(np.float32, copy=False)
        return encoded | self._flag(prepared.gaps, values.shape)

    def scaling(self, suffix: str) -> Scaling:
        if suffix == MISSING:
            return Scaling()
        place = self.learned["parts"].index(suffix[1:])
        mean, std, period = (
            self.learned["mean"][place],
            self.learned["std"][place],
            _PERIODS[suffix[1:]],
        )
        if period:
            return Scaling(factor=[2 * math.pi / period if std else 0], is_angle=True)
        return Scaling.dividing([mean], [std])

    def accepts(self, declared: Field) -> bool:
        # Another file may spell its dates otherwise.
        if isinstance(declared, Date):
            declared = Date(declared.parts)
        return super().accepts(declared)

    def adopt(self, declared: Field | None) -> "Date":
        """What was learned, with the spelling that `declared` gives, if it gives any."""
        if not isinstance(declared, Date) or declared == Date(declared.parts):
            return self
        return replace(declared, parts=self.parts).with_learned(self.learned)

    @property
    def specs(self) -> dict[str, Spec]:
        parts = {f"_{name}": Spec((), "float32") for name in self.learned["parts"]}
        return parts | self._flag_spec(())

    @property
    def depends_on_training_rows(self) -> bool:
        return self.parts is None or bool(self.learned["flagged"])


def _zone_of(kind: pa.DataType) -> str | None:
    if pa.types.is_timestamp(kind):
        return kind.tz
    return _CLOCK_ONLY if pa.types.is_time(kind) else _DATE_ONLY


def _take_apart(
    stamps: np.ndarray, gaps: np.ndarray | None, names: Iterable[str]
) -> dict[str, np.ndarray]:
    """Monday is 0, and days and months count from 1. Hours and minutes have fractions."""
    days = (stamps if gaps is None else np.where(gaps, stamps[gaps.argmin()], stamps)) // dates.DAY
    time = stamps - days * dates.DAY
    first, count = days.min(), np.ptp(days) + 1
    # Looking a day up is faster than the calendar's arithmetic.
    distinct, places = (
        (np.arange(count) + first, days - first) if count < len(days) else (days, ...)
    )
    calendar = pa.array(distinct.astype(np.int32), pa.date32())
    parts = {}
    for name in names:
        if name in _CLOCK_PARTS:
            steps = time / (60 * _MINUTE) if name == "hour" else time / _MINUTE % 60
            parts[name] = steps.astype(np.float32)
        else:
            kernel = getattr(pc, "day_of_week" if name == "weekday" else name)
            parts[name] = np.asarray(kernel(calendar), np.float32)[places]
    return parts
