"""Several sources end to end."""

import collections
import functools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from keras_dataio import arrays, cache, splits
from keras_dataio.errors import BadValue, DataError, shown
from keras_dataio.files import Folder
from keras_dataio.sources import agreement
from keras_dataio.sources.base import Reading, Rows, Source, find_part, located, row_list

_MAX_NAMED_PARTS = 3


class Concatenated(Source):
    """The columns that all parts have, in the first one's order, each in one type.

    A column on whose type the parts cannot agree raises when it is read, so that `exclude=` helps.

    Args:
        parts: Those to read, once they agree.
        opened: The same rows as the user opened them.
    """

    def __init__(self, parts: Sequence[Source], opened: Sequence[Source]) -> None:
        for new, old in zip(parts, opened, strict=True):
            if len(new) != len(old):  # A mix knows its parts by their numbers of rows.
                raise DataError(
                    f"{old.name} has other rows when it is read like the other parts, or like the "
                    "training data. Open it with `like=` or `fields=` before combining it."
                )
        self._opened = opened
        self._parts, self._counts = parts, list(map(len, parts))
        self._bounds = np.cumsum([0, *self._counts])
        names = [own.name for own in parts]
        self._are_names_clear = len(set(names)) == len(names)
        rest = [f"{len(names) - 1} more"] if len(names) > _MAX_NAMED_PARTS else names[1:]
        self.name = " + ".join([names[0], *rest])
        self.schema, self._problems = {}, {}
        for name in agreement.shared_columns(parts):
            try:
                self.schema[name] = agreement.type_of(parts, name)
            except TypeError as error:
                self.schema[name], self._problems[name] = arrays.TEXT, str(error)
        self.index = tuple(name for name in parts[0].index if name in self.schema)
        self.categories = frozenset(name for own in parts for name in own.categories)
        self.on_disk = any(own.on_disk for own in parts)
        self.has_own_arrays = any(own.has_own_arrays for own in parts)

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        for name in self._problems.keys() & set(columns):
            raise DataError(
                f"The parts disagree about the column {name!r}: {self._problems[name]} Convert "
                "one of them, or leave the column out with `exclude=`."
            )
        shares, back = self._divide(rows)
        pieces = [self._read_part(part, own, columns) for part, own in shares]
        if len(pieces) == 1:
            return pieces[0]
        joined = ((name, pa.concat_arrays([own.pop(name) for own in pieces])) for name in columns)
        return {name: column if back is None else column.take(back) for name, column in joined}

    def _divide(self, rows: Rows) -> tuple[list[tuple[int, Rows]], np.ndarray | None]:
        """Each part's own rows, and where each of `rows` is among those, if not in its place."""
        shares: list[tuple[int, Rows]]
        back = None
        if isinstance(rows, slice):
            ends = np.array(rows.indices(len(self))[:2])[:, None]
            starts, stops = np.clip(ends - self._bounds[:-1], 0, self._counts).tolist()
            shares = [
                (part, slice(start, stop))
                for part, (start, stop) in enumerate(zip(starts, stops, strict=True))
                if start < stop
            ]
        else:
            owners = self._bounds[1:].searchsorted(rows, "right")
            if (owners[1:] < owners[:-1]).any():
                # Narrow numbers sort by radix.
                turns = owners.astype(np.min_scalar_type(len(self._parts))).argsort(kind="stable")
                rows, back = rows[turns], np.empty_like(turns)
                back[turns] = np.arange(len(turns))
            cuts = np.append(0, np.bincount(owners).cumsum())
            shares = [
                (k, rows[cuts[k] : cuts[k + 1]] - self._bounds[k])
                for k in np.flatnonzero(np.diff(cuts)).tolist()
            ]
        # Reading no rows is how callers ask whether a column can be read.
        return shares or [(part, slice(0, 0)) for part in range(len(self._parts))], back

    def _read_part(self, part: int, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        found = self._parts[part].read(rows, columns)
        for name, column in found.items():
            if column.type != self.schema[name]:
                with located(self, name, row_list(rows, self._counts[part]) + self._bounds[part]):
                    found[name] = _cast(column, self.schema[name])
        return found

    def locate(self, row: int, column: str) -> str:
        part, row = find_part(self._counts, row)
        where = self._parts[part].locate(row, column)
        return where if self._are_names_clear else f"part {part + 1}, {where}"

    def folders(self, rows: Rows, column: str) -> list[Folder]:
        shares, back = self._divide(rows)
        found: list[Folder] = []
        for part, own in shares:
            count = len(row_list(own, self._counts[part]))
            found += self._parts[part].folders(own, column) or [Path()] * count
        return found if back is None else [found[place] for place in back.tolist()]

    @functools.cached_property
    def reading(self) -> Reading:
        return agreement.joint_reading(self._parts, self.schema, self._opened)

    def conform(self, reading: Reading, labels: Sequence[str]) -> "Concatenated":
        if reading == self.reading:
            return self
        parts = [own.conform(reading, labels) for own in self._parts]
        is_same = all(new is old for new, old in zip(parts, self._parts, strict=True))
        return self if is_same else Concatenated(parts, self._opened)

    def roots(self) -> Iterator[Source]:
        """The sources that the rows first came from, once for each part that draws on them."""
        for root in (own.root for own in self._opened):
            yield from root.roots() if isinstance(root, Concatenated) else [root]

    def trace(self, rows: Rows) -> Iterator[tuple[Source, np.ndarray]]:
        """Which rows of `roots` these are."""
        for part, own in self._divide(rows)[0]:
            root, numbers = self._opened[part].root, self._opened[part].row_numbers(own)
            yield from root.trace(numbers) if isinstance(root, Concatenated) else [(root, numbers)]


def repeated_source(source: Source) -> Source | None:
    """If the rows are of a concatenation, a source that has given it some row more than once."""
    joined = source.root
    if not isinstance(joined, Concatenated):
        return None
    shared = [root for root, count in collections.Counter(joined.roots()).items() if count > 1]
    seen, counts = (
        {root: cache.per_row(len(root), bool) for root in shared},
        dict.fromkeys(shared, 0),
    )
    for marks in seen.values():
        marks[:] = False
    for rows in splits.stretches(len(source) if shared else 0):
        for root, numbers in joined.trace(source.row_numbers(rows)):
            if root in seen:
                seen[root][numbers] = True
                counts[root] += len(numbers)
    return next((root for root in shared if np.count_nonzero(seen[root]) < counts[root]), None)


def _cast(column: pa.Array, kind: pa.DataType) -> pa.Array:
    if column.null_count == len(column):
        return pa.nulls(len(column), kind)
    if kind == arrays.BYTES:
        column = column.cast(arrays.TEXT) if pa.types.is_integer(column.type) else column
    try:
        return column.cast(kind)
    except pa.ArrowInvalid:
        row = arrays.first_uncastable(column, kind)
        raise BadValue(
            row,
            f"{shown(column[row].as_py())} does not fit {kind}, which another part needs. If the "
            "values are names, make them text, as `kd.Categorical()` does for a CSV file.",
        ) from None
