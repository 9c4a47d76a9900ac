"""Decides what each column holds, from the evidence of all rows and what is known beforehand.

What is known comes as a `Reading`, from the user's fields or from the training file:

- `"text"`: columns that stay text, each with its spellings of a gap, or `None` to infer them.
- `"kinds"`: `"number"`, `"date"` or `"time"`, where any other cell is a stray. Or a kind that falls
  back on text: `"boolean"`, `"any"`, and `"names"`, which allows no fractions or dates.
- `"answers"`: how a column of yes and no spells the two.
- `"dayfirst"`: the order of a column's dates. `"orders"` and `"decimal"` only settle a doubt.
- `"units"`: the unit that a column's numbers had, or an empty string.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from keras_dataio import dates
from keras_dataio.arrays import TEXT
from keras_dataio.errors import listed
from keras_dataio.sources.base import Reading
from keras_dataio.sources.cells import MAX_OTHERS, READINGS, Evidence, letter_case
from keras_dataio.spelling import ANSWER_WORDS, BOOLEAN_WORDS, WEAK_GAP_MARKERS

# One typo must not turn a column of numbers into thousands of categories.
_MAX_STRAY_SHARE, _MIN_VALUES_BESIDE_ONE_STRAY = 0.1, 5
_FALL_BACK_ON_TEXT = ("boolean", "any", "names")
MAY_BE_CATEGORIES = ("na", "n/a")


@dataclass
class Verdict:
    """What a column holds.

    Attributes:
        kind: A key of `READINGS`, or `"empty"`.
        readings: For each file, the reading; several if nothing tells them apart.
        strays: How many cells the readings cannot read.
        problem: Any other reason why the column cannot be read as it is.
        gaps: The spellings of a gap in a text column.
        is_measure: Whether numbers have fractions, units or spelled gaps, unlike names.
        answers: The words for false and true, where the booleans are to stay words.
    """

    kind: str
    type: pa.DataType
    readings: list[tuple[str, ...]]
    strays: int = 0
    problem: str | None = None
    gaps: list[str] = field(default_factory=list)
    is_measure: bool = False
    answers: list[str] | None = None

    @property
    def is_ambiguous(self) -> bool:
        return any(len(readings) > 1 for readings in self.readings)


def likeliest_kind(total: Evidence) -> str:
    """The kind of all or nearly all values."""
    values = total.counts["values"]
    allowed = max(_MAX_STRAY_SHARE * values, values >= _MIN_VALUES_BESIDE_ONE_STRAY)
    are_names = "codes" in total.flags or len(total.units) > 1
    # However often it comes, a word or two among many numbers is no category beside them.
    if not are_names and "varied" in total.flags and len(total.others) < MAX_OTHERS:
        return "number"
    kinds = ("date", "time") if are_names else ("number", "date", "time")
    return next((k for k in kinds if values and values - total.counts[k] <= allowed), "text")


class Judge:
    """Weighs the columns of one table together: a clue in one settles a doubt in another.

    Args:
        evidence: For each column, that of each file.
        delimiters: That of each file.
        exact_gaps: The columns whose spellings of a gap the user has listed.
        decimal, dayfirst: What the user says of all columns.

    Attributes:
        decimal: The decimal mark, if the cells or the options show one.
        orders: The order of each date column that shows one.
    """

    def __init__(
        self,
        evidence: Mapping[str, Sequence[Evidence]],
        delimiters: Sequence[str],
        known: Reading,
        exact_gaps: Mapping[str, Sequence[str]],
        decimal: str | None = None,
        dayfirst: bool | None = None,
    ) -> None:
        self._evidence, self._delimiters = evidence, delimiters
        self._decimal, self._dayfirst = decimal, dayfirst
        self._known, self._exact_gaps = known, exact_gaps
        self.totals = {name: Evidence.total(parts) for name, parts in evidence.items()}
        self._kinds = {name: self._kind(name) for name in evidence}
        self._shown: dict[str, list[set[str]]] = {k: [set() for _ in delimiters] for k in READINGS}
        for name, kind in self._kinds.items():
            for part, own in enumerate(evidence[name] if kind in ("number", "date") else ()):
                if len(best := self._best(name, kind, own)) == 1:
                    self._shown[kind][part].update(best)
        self.decimal = decimal or _only(set().union(*self._shown["number"]))
        self.orders: dict[str, str] = {}

    def _hint(self, key: str, name: str) -> Any:
        return self._known.get(key, {}).get(name)

    def _kind(self, name: str) -> str:
        total, asked = self.totals[name], self._hint("kinds", name)
        values = total.counts["values"]
        if name in self._known.get("text", {}):
            return "text"
        if not values:
            return "text" if not asked and total.markers - set(self._gaps(name)) else "empty"
        if total.counts["boolean"] == values and self._are_booleans(name):
            return "boolean"
        if asked in ("number", "date", "time"):
            return "time" if asked == "date" and total.counts["time"] == values else str(asked)
        kind = likeliest_kind(total)
        has_commas = total.counts[","] > total.counts["."]
        return "text" if kind == "number" and has_commas and self._decimal == "." else kind

    def _are_booleans(self, name: str) -> bool:
        """`F` alone may be a sex, and `None` beside `Yes` and `No` a third answer."""
        total = self.totals[name]
        words = {word.lower() for word in total.words}
        if self._hint("kinds", name) in ("boolean", "number") or words <= {"true", "false"}:
            return True
        if words.intersection(ANSWER_WORDS) and total.markers - set(self._gaps(name, codes=False)):
            return False
        return {_truth(word) for word in words} == {False, True}

    def verdict(self, name: str) -> Verdict:
        kind, total, asked = self._kinds[name], self.totals[name], self._hint("kinds", name)
        if kind == "text":
            verdict = self._text(name)
            is_open = not asked and name not in self._known.get("text", {})
            are_numbers = total.counts["number"] == total.counts["values"]
            if is_open and are_numbers and {"codes", "fractions."} <= total.flags:
                verdict.problem = (
                    "some of these fractions have leading zeros or very many digits, so they may "
                    "be codes. Give the column `kd.Numeric()` or `kd.Categorical()` in `fields=`."
                )
            return verdict
        if kind == "empty":
            return Verdict(kind, pa.null(), [("boolean",)] * len(self._delimiters))
        readings = [self._settle(name, kind, part) for part in range(len(self._delimiters))]
        read = sum(e.counts[own[0]] for e, own in zip(self._evidence[name], readings, strict=True))
        verdict = Verdict(kind, dates.CLOCK, readings, total.counts["values"] - read)
        if kind == "number":
            self._finish_numbers(name, verdict)
        elif kind == "date":
            self._finish_dates(name, verdict)
        elif kind == "boolean":
            verdict.type, verdict.answers = pa.bool_(), self._answers(name)
        in_doubt = verdict.strays or verdict.problem or verdict.is_ambiguous
        # As numbers, the versions 1.1 and 1.10 would be one.
        may_merge = kind in ("date", "time") or self._has(name, "fractions", verdict)
        if (asked in _FALL_BACK_ON_TEXT and in_doubt) or (asked == "names" and may_merge):
            return self._text(name)
        return verdict

    def _has(self, name: str, flag: str, verdict: Verdict) -> bool:
        pairs = zip(self._evidence[name], verdict.readings, strict=True)
        return any(flag + readings[0] in own.flags for own, readings in pairs)

    def _text(self, name: str) -> Verdict:
        trained = self._hint("text", name)
        gaps = self._gaps(name) if trained is None or name in self._exact_gaps else trained
        return Verdict("text", TEXT, [("text",)] * len(self._delimiters), gaps=gaps)

    def _gaps(self, name: str, codes: bool = True) -> list[str]:
        """`NA` beside `US` is Namibia, and beside just one other spelling it may mean "none"."""
        if name in self._exact_gaps:
            return list(self._exact_gaps[name])
        total = self.totals[name]
        markers = sorted(m for m in total.markers if m.lower() not in WEAK_GAP_MARKERS)
        spellings = len({marker.lower() for marker in markers}) + bool(total.counts["blank"])
        return [
            marker
            for marker in markers
            if not (marker.lower() in MAY_BE_CATEGORIES and spellings == 2)
            and not (codes and marker.lower() == "na" and letter_case(marker) in total.flags)
        ]

    def _answers(self, name: str) -> list[str] | None:
        if self._hint("kinds", name) in ("boolean", "number"):
            return self._known.get("answers", {}).get(name)
        words = self.totals[name].words
        ranked = sorted(words, key=lambda word: (-words[word], word))
        if ranked[0].lower() not in ANSWER_WORDS:
            return None
        no, yes = (next(w for w in ranked if _truth(w) == truth) for truth in (False, True))
        # Class ids follow the sorted names, and `Yes` sorts before `no`.
        return [no, yes] if no < yes else [no.capitalize(), yes.capitalize()]

    def _best(self, name: str, kind: str, own: Evidence) -> tuple[str, ...]:
        """The readings that read the most cells."""
        most = max(own.counts[reading] for reading in READINGS[kind])
        best = tuple(reading for reading in READINGS[kind] if own.counts[reading] == most)
        if kind == "date" and dates.YEAR_FIRST in best[1:] and most:
            # Few write `17/12/01`, so it is a rival only if it brings the dates much closer.
            spans = [own.spans[order][1] - own.spans[order][0] for order in best]
            if 4 * spans[-1] >= min(spans[:-1]) and self._hint("orders", name) != best[-1]:
                return best[:-1]
        return best

    def _settle(self, name: str, kind: str, part: int) -> tuple[str, ...]:
        own = self._evidence[name][part]
        best = self._best(name, kind, own)
        if kind == "date":
            dayfirst = self._known.get("dayfirst", {}).get(name, self._dayfirst)
            if dayfirst is not None:
                best = (dates.order_of(dayfirst),)
            elif len(best) > 1 and kind not in own.flags and best[-1] != dates.YEAR_FIRST:
                return best[:1]
            trained = self._known.get("orders", {})
            clues = [self._shown[kind][part], set().union(*self._shown[kind])]
            best = _narrow(best, [*map(_only, clues), trained.get(name), _only(trained.values())])
            self.orders |= {name: best[0]} if len(best) == 1 else {}
            return best
        if kind != "number" or kind not in own.flags:
            return best[:1]
        # A file with another delimiter may come from another country.
        delimiter = self._delimiters[part]
        alike = (
            s for s, d in zip(self._shown[kind], self._delimiters, strict=True) if d == delimiter
        )
        trained = self._known.get("decimal") if self._known.get("delimiter") == delimiter else None
        if delimiter == "," and "floats," not in own.flags and self._shown[kind][part] == {","}:
            return _narrow(best, [self._decimal])  # A quoted `1,5` may be a list.
        # Three decimals in some cells and none in the others look more like thousands.
        usual = delimiter == "," or (delimiter != ";" and not {"floats,", "unmarked"} & own.flags)
        clues = [self._shown[kind][part], set().union(*alike)]
        return _narrow(best, [self._decimal, *map(_only, clues), trained, "." if usual else None])

    def _finish_numbers(self, name: str, verdict: Verdict) -> None:
        verdict.type = pa.float64() if self._has(name, "floats", verdict) else pa.int64()
        units, trained = self.totals[name].units, self._hint("units", name)
        verdict.is_measure = bool(units or self.totals[name].markers) or self._has(
            name, "fractions", verdict
        )
        if len(units) > 1:
            verdict.problem = f"the numbers have the units {listed(sorted(units))}. Use just one."
        elif trained is not None and ("%" in units) != (trained == "%"):
            verdict.problem = (
                "only one of this file and the training file writes `%`, so 5% may be 5 or 0.05. "
                "Write them alike."
            )
        elif units and trained and trained not in units:
            verdict.problem = (
                f"the numbers are in {listed(units)}, but in training they were in "
                f"{listed([trained])}. Convert them."
            )

    def _finish_dates(self, name: str, verdict: Verdict) -> None:
        total = self.totals[name]
        zoned = total.counts["zoned"]
        verdict.type = pa.timestamp("us", "UTC" if zoned else None)
        if "clock" not in total.flags:
            verdict.type = pa.date32()
        pairs = zip(self._evidence[name], verdict.readings, strict=True)
        latest = max(own.spans.get(readings[0], [0, 0])[1] for own, readings in pairs)
        verdict.problem = dates.problem(
            "short years" in total.flags, latest, 0 < zoned < total.counts["date"]
        )


def _truth(word: str) -> bool:
    return (BOOLEAN_WORDS + ANSWER_WORDS).index(word.lower()) % 2 == 1


def _only(values: Iterable[str]) -> str | None:
    distinct = set(values)
    return distinct.pop() if len(distinct) == 1 else None


def _narrow(readings: tuple[str, ...], clues: Iterable[str | None]) -> tuple[str, ...]:
    return next(((clue,) for clue in clues if clue in readings), readings)
