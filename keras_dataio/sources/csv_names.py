"""What the columns of a CSV file are called."""

from collections.abc import Sequence
from typing import NamedTuple

from keras_dataio.errors import DataError, shown
from keras_dataio.sources.base import Reading
from keras_dataio.sources.csv_file import CsvFile


class Names(NamedTuple):
    """A name for each position. The `spare` ones are dropped if all their cells are empty."""

    all: list[str]
    spare: set[str]


def name_columns(file: CsvFile, like: Reading, labels: Sequence[str]) -> Names:
    """`like` and `labels` are the training file's, which name the columns of one with no header."""
    layout = file.layout
    given = layout.names
    if given is None:
        used = _used_width(file)
        if like.get("header") is not False:
            names = list(map(str, range(layout.width)))
            return Names(names, set(names[used:]))
        given = _as_in_training(file, used, like["columns"], labels)
    names = [name or f"Unnamed: {position}" for position, name in enumerate(given)]
    if len(set(names)) < len(names):
        twice = next(name for position, name in enumerate(names) if name in names[:position])
        raise DataError(
            f"{file.path}: the header names two columns {shown(twice)}. Rename one, pass "
            "`header=False` if the first row is data, or `title_rows=` if the header comes later."
        )
    return Names(names, set(names) - set(given))


def visible_names(file: CsvFile, names: Names) -> list[str]:
    """Without the spare columns that are empty in the first rows."""
    rows = file.layout.body.rows
    pairs = enumerate(names.all)
    return [name for i, name in pairs if name not in names.spare or any(row[i] for row in rows)]


def _used_width(file: CsvFile) -> int:
    rows = file.layout.body.rows
    widths = range(file.layout.width, 0, -1)
    return next((width for width in widths if any(row[width - 1] for row in rows)), 1)


def _as_in_training(
    file: CsvFile, used: int, trained: list[str], labels: Sequence[str]
) -> list[str]:
    """The file must have the training file's columns, or those less the labels."""
    width, unlabelled = file.layout.width, [name for name in trained if name not in labels]
    # Empty last columns may be trailing separators, or columns that have only gaps.
    fitting = [names for names in (trained, unlabelled) if used <= len(names) <= width]
    if not fitting or fitting[0][: len(fitting[-1])] != fitting[-1]:
        empty = f", the last {width - used} empty," if used < width else ""
        raise DataError(
            f"{file.path} has {width} columns{empty} and no header, but the training file had "
            f"{len(trained)}. Give it the same columns, with or without the label, or a header."
        )
    names = next((names for names in fitting if len(names) == used), fitting[0])
    return names + [""] * (width - len(names))
