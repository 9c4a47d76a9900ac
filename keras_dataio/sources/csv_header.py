"""Whether the first row of a table holds names."""

import enum
import itertools
from collections.abc import Collection

from keras_dataio.sources.csv_notes import is_gap, kind_of, usual_kind
from keras_dataio.sources.csv_records import Record

# Columns that the caller expects, by name or position.
Known = Collection[str | int]

# In a wide table these columns are evidence enough.
_MAX_COLUMNS = 64


class Header(enum.IntEnum):
    NO = 0
    LIKELY = 1
    SURE = 2


def find_header(rows: list[Record], known: Known) -> Header:
    first = rows[0].cells
    if has_known_name(first, known):
        return Header.SURE
    body = [row.cells for row in rows[1:] if len(row.cells) == len(first)]
    columns = [
        (name, [cells[place] for cells in body if not is_gap(cells[place])])
        for place, name in enumerate(first)
        if min(place, len(first) - place) < _MAX_COLUMNS // 2
    ]
    typed = [
        (name, cells, kind) for name, cells in columns if (kind := usual_kind(cells)) != "text"
    ]
    like_data = [(name, cells) for name, cells, kind in typed if kind_of(name) == kind]
    unlike_data = sum(not is_gap(name) for name, _, _ in typed) - len(like_data)
    stands_out = any(_stands_out(name, cells) for name, cells in like_data)
    # One word may be a stray in a row of data, but not beside numbers that are names.
    if unlike_data and (unlike_data > len(like_data) or stands_out or _is_series(like_data)):
        return Header.SURE
    if _is_index(*columns[0]) or (stands_out and _is_series(like_data)):
        return Header.SURE
    if like_data or any(is_gap(name) for name, _, _ in typed[first[0] == "" :]):
        return Header.NO
    if not (body or are_words(first)):
        return Header.NO
    return _among_words(columns, known)


def has_known_name(cells: list[str], known: Known) -> bool:
    return any(isinstance(name, str) and not name.isdigit() and name in cells for name in known)


def are_words(cells: list[str]) -> bool:
    return all(kind_of(cell) == "text" for cell in cells)


def _among_words(columns: list[tuple[str, list[str]]], known: Known) -> Header:
    """A name does not come back as a value of its own column."""
    names = [name for name, _ in columns]
    if any(name in cells for name, cells in columns):
        return Header.NO
    if any(isinstance(key, str) and key.isdigit() and key not in names for key in known):
        return Header.NO
    has_categories = any(2 * len(set(cells)) <= len(cells) > 0 for _, cells in columns)
    by_position = any(not isinstance(key, str) for key in known)
    return Header.NO if by_position and not has_categories else Header.LIKELY


def _is_index(name: str, cells: list[str]) -> bool:
    return not name and cells == list(map(str, range(len(cells)))) != []


def _is_series(columns: list[tuple[str, list[str]]]) -> bool:
    """Names such as `0,1,2`, `900,902,904` or `2010,2005`."""
    if len(columns) < 2 or not all(name.isdecimal() for name, _ in columns):
        return False
    numbers = [int(name) for name, _ in columns]
    steps = {b - a for a, b in itertools.pairwise(numbers)}
    if all(map(_is_year, numbers)):
        return min(steps) > 0 or max(steps) < 0
    return steps == {1} or (len(steps) == 1 < len(numbers) - 1 and 0 not in steps)


def _stands_out(name: str, cells: list[str]) -> bool:
    """Whether a whole number is unlike the cells below: in its digits, or as the one year."""
    if not name.isdecimal():
        return False
    alike = [int(cell) for cell in cells if cell.isdecimal() and len(cell) == len(name)]
    return not alike or (_is_year(int(name)) and 2 * sum(map(_is_year, alike)) < len(cells))


def _is_year(number: int) -> bool:
    return 1900 <= number <= 2100
