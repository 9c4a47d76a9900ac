"""Tells the titles, footnotes and totals round a table from its rows."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from keras_dataio.dates import looks_like_date
from keras_dataio.sources.amounts import looks_like_number
from keras_dataio.sources.csv_records import Record
from keras_dataio.spelling import GAP_MARKERS, WEAK_GAP_MARKERS

_NOTE = re.compile(
    r"(?i)[*#©†]+ |[^\W\d][\w ]{0,30}: |\(?\d+ (rows?|records?|row\(s\))\b"
    r"|(sources?|notes?|quelle|copyright|generated|exported|downloaded|last updated|end of)\b"
)
_LONE_NOTE = re.compile(r"[*#©†]|```|-{3}|={3}")
_TOTAL = re.compile(
    r"(?i)((grand |sub)?totals?|sum|average|mean|summe|gesamt|totaal|totale|итого|合计|合計):?"
)


def is_gap(cell: str) -> bool:
    return not any(map(str.isalnum, cell)) or cell.lower() in GAP_MARKERS + WEAK_GAP_MARKERS


def kind_of(cell: str) -> str:
    if looks_like_number(cell):
        return "number"
    if cell.lower() in ("true", "false"):
        return "boolean"
    return "date" if looks_like_date(cell) else "text"


def usual_kind(cells: Sequence[str]) -> str:
    """What most of a column's first cells are."""
    kinds = [kind_of(cell) for cell in cells[:10]]
    return next((kind for kind in kinds if 2 * kinds.count(kind) > len(kinds)), "text")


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
        text = next(filter(None, row.cells))
        full = (cells for cells in self.rows if cells != row.cells and any(cells[1:]))
        firsts = [cells[0] for cells in full if not is_gap(cells[0])]
        if self.width == 1 or not row.cells[0] or text.lower() in GAP_MARKERS + WEAK_GAP_MARKERS:
            return False
        set_apart &= not self.spaced
        out_of_place = usual_kind(firsts) != "text" and kind_of(text) == "text"
        is_marked = _NOTE.match(text) and not any(map(_NOTE.match, firsts))
        if row.filled > 1 and len(row.cells) == self.width:
            return bool(is_marked and (out_of_place or set_apart) and self.width <= 3)
        if is_marked or (_LONE_NOTE.match(text) and not any(map(_LONE_NOTE.match, firsts))):
            return True
        words = len(text.split())
        if out_of_place:
            return words > 1 or (row.filled == 1 and text.isalpha())
        is_wordy = words > 2 + max((len(cell.split()) for cell in firsts), default=0)
        is_alone = row.filled == 1 and (words > 1 or len(row.cells) == 1)
        return kind_of(text) == "text" and (is_wordy or (set_apart and is_alone))

    def count_notes(self, last_rows: list[Record]) -> int:
        """How many of a file's last rows, blank ones left out, are a footer."""
        notes = 0
        for count, row in enumerate(reversed(last_rows[1:]), 1):
            is_full = row.filled > 1 and len(row.cells) == self.width
            if self.is_note(row, set_apart=last_rows[-count - 1].end < row.start):
                notes = count
            elif is_full or kind_of(row.cells[0]) != "text":
                break
        return notes

    def count_totals(self, last_rows: list[Record]) -> int:
        """How many of them start with a word such as "Total" that no row above has."""
        for count, row in enumerate(reversed(last_rows[1:])):
            place, word = next((i, cell) for i, cell in enumerate(row.cells) if cell)
            above = [other.cells for other in last_rows[: -count - 1]]
            above += [cells for cells in self.rows if cells != row.cells]
            has_number = any(map(looks_like_number, row.cells))
            if not (_TOTAL.fullmatch(word) and has_number) or [word] in (
                cells[place : place + 1] for cells in above
            ):
                return count
        return max(len(last_rows) - 1, 0)
