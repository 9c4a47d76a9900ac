"""Tells the titles, footnotes and totals round a table from its rows.

A row that could be data is data. Kept wrongly, it shows as a gap or an error; dropped, it is gone.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from keras_dataio.dates import looks_like_date
from keras_dataio.sources.amounts import looks_like_number
from keras_dataio.sources.csv_records import Record
from keras_dataio.spelling import GAP_MARKERS, WEAK_GAP_MARKERS

_MARKED = re.compile(
    r"(?i)(data )?(sources?|notes?|footnotes?|quellen?|last updated)( ?:|$)|copyright |©"
    r"|(generated|exported|downloaded|printed)( ?:| (on|at|by|from) )"
    r"|\(?\d+ (rows?|records?|row\(s\))\b|[*#†]+ |\d\) |```|[-_=]{3,}$"
)
_TOTAL = re.compile(
    r"(?i)(grand |sub)?totals?\b.*"
    r"|(all|overall|sum|average|mean|median|sd|std|summe|(ins)?gesamt|totaal|totale|итого|合计|合計):?"
)
_MAX_NOTES = 30


def is_gap(cell: str) -> bool:
    """For judging the layout, so also a dash or the like, which `missing=` may name."""
    return not any(map(str.isalnum, cell)) or cell.lower() in GAP_MARKERS + WEAK_GAP_MARKERS


def kind_of(cell: str) -> str:
    if looks_like_number(cell):
        return "number"
    if cell.lower() in ("true", "false"):
        return "boolean"
    return "date" if looks_like_date(cell) else "text"


def usual_kind(values: Sequence[str]) -> str:
    """What nine in ten of a column's values are."""
    kind = kind_of(values[len(values) // 2]) if values else "text"
    strays = (value for value in values if kind != "text" and kind_of(value) != kind)
    return "text" if any(10 * count > len(values) for count, _ in enumerate(strays, 1)) else kind


@dataclass(frozen=True)
class Body:
    """Some of a table's first rows, to compare other rows with.

    Attributes:
        spaced: Whether blank lines lie between them, so that one says nothing.
    """

    width: int
    rows: list[list[str]]
    spaced: bool

    def is_note(self, row: Record, set_apart: bool) -> bool:
        """`set_apart` says whether a blank line lies between the row and the table."""
        place, text = row.first
        fills_row = len(row.cells) == self.width
        is_marked = _MARKED.match(text) is not None
        if self.width == 1 or (fills_row and row.filled > 1 + is_marked):
            return False
        others = [cells for cells in self.rows if cells != row.cells]
        data = [cells for cells in others if any(cells[place + 1 :]) and cells[place][-1:] != ":"]
        set_apart &= not self.spaced
        blends_in = fills_row and not set_apart and 3 * len(data) < max(len(others), 1)
        if blends_in or any(any(cells[:place]) for cells in data):  # Notes start where rows do.
            return False
        above = [cells[place] for cells in data if not is_gap(cells[place])]
        is_word = kind_of(text) == "text" and not is_gap(text)
        among_values = is_word and usual_kind(above) != "text"
        if is_marked and not any(map(_MARKED.match, above)):
            return row.filled == 1 or not fills_row or among_values or set_apart or text[-1] == ":"
        words = len(text.split())
        if among_values:
            return words > 1 or (row.filled == 1 and text.isalpha())
        # Below text, only a sentence that stands alone where several values are always given.
        always_filled = sum(map(all, list(zip(*data, strict=True))[place + 1 :]))
        stands_alone = is_word and row.filled == 1 and (not fills_row or always_filled > 1)
        is_long = words > 2 + max((len(cell.split()) for cell in above), default=words)
        return stands_alone and (is_long or (set_apart and (words > 1 or not fills_row)))

    def count_notes(self, last_rows: list[Record]) -> int:
        """How many of a file's last rows, blank ones left out, are a footer."""
        notes = 0
        for count in range(1, min(len(last_rows), _MAX_NOTES)):
            row, before = last_rows[-count], last_rows[-count - 1]
            set_apart = before.end < row.start
            if self.is_note(row, set_apart):
                notes = count if set_apart or self._is_data(before) or count == 1 else notes
            elif self._is_data(row):
                break
        return notes

    def _is_data(self, row: Record) -> bool:
        is_full = row.filled > 1 and len(row.cells) >= self.width
        return is_full or kind_of(row.first[1]) != "text"

    def count_totals(self, last_rows: list[Record]) -> int:
        """How many of them start with a word such as "Total" that no row above has."""
        for count, row in enumerate(reversed(last_rows[1:])):
            place, word = row.first
            if not (_TOTAL.fullmatch(word) and any(map(looks_like_number, row.cells))):
                return count
            above = [other.cells for other in last_rows[: -count - 1]]
            above += [cells for cells in self.rows if cells != row.cells]
            if any(cells[place : place + 1] == [word] for cells in above):
                return count
        return max(len(last_rows) - 1, 0)
