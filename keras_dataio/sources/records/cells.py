"""Finds where in each record the features lie, and reads them as Arrow columns."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import BadValue
from keras_dataio.sources.records import example_wire as wire
from keras_dataio.sources.records import tally
from keras_dataio.sources.records.shards import Records

TYPES = {wire.BYTES: arrays.BYTES, wire.FLOAT: pa.float32(), wire.INT64: pa.int64()}
PARSED_AS = {pa.float32(): "uint32", pa.int64(): "int64"}  # A float comes as its bits.
_CACHED_CELLS = 1 << 12


class Key(NamedTuple):
    """A feature's name, and which of a record's two maps holds it."""

    section: int
    name: bytes


class Malformed(BadValue):
    """Some records are no `Example`: those that `mask` marks."""

    def __init__(self, mask: np.ndarray) -> None:
        super().__init__(
            arrays.first_row(mask),
            "this is not a `tf.train.Example` or `SequenceExample`. For other messages pass "
            "`raw=True`.",
        )
        self.mask = mask


class Located(NamedTuple):
    """`found[k]` belongs to `names[k]`. `others` are some of the names that were not asked for."""

    names: list[bytes]
    found: np.ndarray
    others: set[bytes]
    has_lists: bool


class _Search:
    """The arrays that the parser needs to look for some names in records."""

    def __init__(self, records: Records, wanted: Iterable[bytes], others: int) -> None:
        self.names = sorted(wanted, key=lambda name: (len(name), name))  # As its search expects.
        bounds = np.cumsum([0, *map(len, self.names)], dtype=np.int64)
        joined = np.frombuffer(b"".join(self.names), np.uint8)
        self.spans = (records.data, records.starts, records.ends)
        self.index = (joined, bounds, np.zeros(len(bounds) + 2, np.int64))
        self.others, self.bad = np.empty((others, 2), np.int64), np.zeros(len(records.starts), bool)

    def cells(self, records: int) -> np.ndarray:
        return np.zeros((len(self.names), records, wire.CELL_SIZE), np.int64)

    def result(self, found: np.ndarray, others: int, has_lists: bool) -> Located:
        if self.bad.any():
            raise Malformed(self.bad)
        met = {self.spans[0][start:end].tobytes() for start, end in self.others[:others].tolist()}
        return Located(self.names, found, met, has_lists)


def locate(records: Records, section: int, wanted: Iterable[bytes], others: int = 0) -> Located:
    """Finds each name's cells."""
    search = _Search(records, wanted, others)
    cells = search.cells(len(records.starts))
    met = wire.locate(*search.spans, section, *search.index, cells, search.others, search.bad)
    return search.result(cells, *met)


def tally_features(
    records: Records,
    wanted: Iterable[bytes],
    others: int,
    firsts: Callable[[list[bytes]], list[tally.Firsts]],
    row: int,
) -> Located:
    """Finds each name's totals. `firsts` says where the first values of the sorted names go."""
    search = _Search(records, wanted, others)
    cells = search.cells(max(_CACHED_CELLS // max(len(search.names), 1), 1))
    totals = np.tile(np.array(tally.NO_TOTALS, np.int64), (len(search.names), 1))
    outputs = (cells, search.others, search.bad, totals, *firsts(search.names))
    return search.result(totals, *tally.features(*search.spans, *search.index, *outputs, row))


def tally_steps(data: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """From the cells of one feature list, the totals of its steps."""
    cells, totals = steps_of(data, lists), np.array([tally.NO_TOTALS], np.int64)
    tally.add_up(cells[None], len(cells), totals, 0)
    return np.asarray(totals[0])


def steps_of(data: np.ndarray, lists: np.ndarray) -> np.ndarray:
    """From the cells of one feature list, those of all its steps."""
    cells = np.zeros((lists[:, wire.COUNT].sum(), wire.CELL_SIZE), np.int64)
    bad = np.zeros(len(lists), bool)
    wire.locate_steps(data, lists, np.zeros(2, np.int64), cells, bad)
    if bad.any():
        raise Malformed(bad)
    return cells


def parse(records: Records, types: dict[Key, pa.DataType]) -> dict[Key, pa.Array]:
    """The columns of `types`, which a survey of these records gave."""
    columns = {}
    for section in {key.section for key in types}:
        found = locate(records, section, (key.name for key in types if key.section == section))
        read = _column if section == wire.FEATURES else _list_column
        for name, cells in zip(found.names, found.found, strict=True):
            key = Key(section, name)
            columns[key] = read(records.data, cells, types[key])
    return columns


def _list_column(data: np.ndarray, cells: np.ndarray, kind: pa.DataType) -> pa.Array:
    counts, step_cells = cells[:, wire.COUNT], steps_of(data, cells)
    with arrays.blaming_rows(counts):
        steps = _column(data, step_cells, kind.value_type)
    own = [validity(cells[:, wire.KIND] == wire.STEPS), pa.py_buffer(np.append(0, counts.cumsum()))]
    return pa.Array.from_buffers(kind, len(cells), own, children=[steps])


def _column(data: np.ndarray, cells: np.ndarray, kind: pa.DataType) -> pa.Array:
    if kind == pa.null():
        return pa.nulls(len(cells))
    element = getattr(kind, "value_type", kind)
    ragged = pa.types.is_large_list(kind)
    size = 0 if ragged else getattr(kind, "list_size", 1)
    wire_kind = next(number for number, other in TYPES.items() if other == element)
    places = np.empty(len(cells) + 1, np.int64)
    present = np.empty(len(cells), bool)
    changed = wire.allot(cells, wire_kind, size, places, present)
    if changed >= 0:
        raise BadValue(changed, "the record has changed since the file was opened. Open it again.")
    count = int(places[-1])
    out = np.zeros(2 * count if element == arrays.BYTES else count, np.int64)
    wire.decode(data, cells, places, out)

    if element == arrays.BYTES:
        strings, offsets = Records(data, out[::2].copy(), out[1::2].copy()).packed()
        buffers = [pa.py_buffer(offsets), pa.py_buffer(strings)]
    else:
        buffers = [pa.py_buffer(out.astype(PARSED_AS[element], copy=False))]
    valid = validity(present)
    if kind == element:
        return pa.Array.from_buffers(kind, len(cells), [valid, *buffers])
    values = pa.Array.from_buffers(element, count, [None, *buffers])
    own = [valid, pa.py_buffer(places)] if ragged else [valid]
    return pa.Array.from_buffers(kind, len(cells), own, children=[values])


def validity(present: np.ndarray) -> pa.Buffer | None:
    return None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
