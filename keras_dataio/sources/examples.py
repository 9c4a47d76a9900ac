"""From serialised `tf.train.Example` records to a schema and Arrow columns."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from keras_dataio.arrays import BYTES
from keras_dataio.errors import BadValue
from keras_dataio.sources import example_wire as wire
from keras_dataio.sources.framing import copy_spans

MAX_FEATURES = 50_000

_TYPES = {wire.BYTES: BYTES, wire.FLOAT: pa.float32(), wire.INT64: pa.int64()}
_PARSED_AS = {pa.float32(): "uint32", pa.int64(): "int64"}  # A float comes as its bits.
_PROBLEMS = {
    wire.MALFORMED: "this is not a `tf.train.Example`, the only message that can be read.",
    wire.HAS_FEATURE_LISTS: (
        "this is a `SequenceExample` or another message; only `tf.train.Example` can be read."
    ),
}
_NEW_NAMES_PER_PASS = 1024
_MAX_KEPT_SCALARS = 2**26


@dataclass(frozen=True)
class Records:
    """Serialised records, as spans of one read-only buffer."""

    data: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def locate(self, names: list[bytes], others: int = 0) -> tuple[np.ndarray, set[bytes]]:
        """The cells of `names`, which come from `in_order`, and some of the other names met."""
        cells = np.zeros((len(names), len(self.starts), wire.CELL_SIZE), np.int64)
        spans = np.empty((others, 2), np.int64)
        joined = np.frombuffer(b"".join(names), np.uint8)
        bounds = np.cumsum([0, *map(len, names)], dtype=np.int64)
        scratch = np.zeros(len(bounds) + 2, np.int64)
        status, record, found = wire.locate(
            self.data, self.starts, self.ends, joined, bounds, scratch, cells, spans
        )
        if status != wire.DONE:
            raise BadValue(record, _PROBLEMS[status])
        return cells, {self.data[start:end].tobytes() for start, end in spans[:found].tolist()}


def in_order(names: Iterable[bytes]) -> list[bytes]:
    """Sorts names as the parser's search expects."""
    return sorted(names, key=lambda name: (len(name), name))


@dataclass
class Feature:
    """What the records seen so far hold under one name, not counting those without a value."""

    first_of_kind: dict[int, int]  # The first row of each kind.
    fewest: int
    most: int

    def merge(self, later: "Feature") -> "Feature":
        return Feature(
            later.first_of_kind | self.first_of_kind,
            min(self.fewest, later.fewest),
            max(self.most, later.most),
        )

    @property
    def type(self) -> pa.DataType:
        if not self.most:
            return pa.null()
        element = _TYPES[min(self.first_of_kind)]
        if self.most == 1:
            return element
        return pa.list_(element, self.most) if self.fewest == self.most else pa.large_list(element)


class Scalars:
    """The first values that a survey meets, kept so that scalar numbers are parsed only once.

    It keeps those of `features` that look like scalar numbers, unless that takes too much memory.
    """

    def __init__(self, features: dict[bytes, Feature], rows: int) -> None:
        self._groups = {}
        for kind, dtype in _PARSED_AS.items():
            names = [name for name, feature in features.items() if feature.type == kind]
            if 0 < len(names) * rows <= _MAX_KEPT_SCALARS:
                shape = (len(names), rows)
                self._groups[kind] = (names, np.empty(shape, dtype), np.empty(shape, bool))

    def note(self, names: list[bytes], cells: np.ndarray, first_row: int) -> None:
        position = {name: i for i, name in enumerate(names)}
        for kept, values, present in self._groups.values():
            wanted = np.array([position[name] for name in kept], np.int64)
            wire.copy_first(cells, wanted, values, present, first_row)

    def columns(self, features: dict[bytes, Feature]) -> dict[str, pa.Array]:
        """Those that are still scalars after all records are noted."""
        return {
            name.decode(): pa.Array.from_buffers(
                kind, len(values), [_validity(present), pa.py_buffer(values)]
            )
            for kind, group in self._groups.items()
            for name, values, present in zip(*group, strict=True)
            if features[name].type == kind
        }


def survey(
    records: Records, known: Iterable[bytes], first_row: int, scalars: Scalars | None
) -> dict[bytes, Feature]:
    """Every feature of the records. `known` names only save the time to discover them."""
    names = in_order(known)
    cells, others = records.locate(names, _NEW_NAMES_PER_PASS + len(names))
    while others:
        names = in_order([*names, *others])
        if len(names) > MAX_FEATURES:
            raise BadValue(0, f"the records from here on have over {MAX_FEATURES} feature names.")
        cells, others = records.locate(names, _NEW_NAMES_PER_PASS + len(names))
    if scalars:
        scalars.note(names, cells, first_row)
    found = np.tile(np.array([2**62, 0, -1, -1, -1, -1], np.int64), (len(names), 1))
    wire.summarise(cells, found)
    return {
        name: Feature({k: first_row + firsts[k] for k in _TYPES if firsts[k] >= 0}, fewest, most)
        for name, (fewest, most, *firsts) in zip(names, found.tolist(), strict=True)
    }


def parse(records: Records, schema: dict[str, pa.DataType]) -> dict[str, pa.Array]:
    """The columns of `schema`, which a survey of these records gave."""
    names = in_order(name.encode() for name in schema)
    cells = dict(zip(names, records.locate(names)[0], strict=True))
    return {
        name: _column(records.data, cells[name.encode()], kind) for name, kind in schema.items()
    }


def _column(data: np.ndarray, cells: np.ndarray, kind: pa.DataType) -> pa.Array:
    if kind == pa.null():
        return pa.nulls(len(cells))
    element = getattr(kind, "value_type", kind)
    ragged = pa.types.is_large_list(kind)
    size = 0 if ragged else getattr(kind, "list_size", 1)
    wire_kind = next(number for number, other in _TYPES.items() if other == element)
    places = np.empty(len(cells) + 1, np.int64)
    present = np.empty(len(cells), bool)
    changed = wire.allot(cells, wire_kind, size, places, present)
    if changed >= 0:
        raise BadValue(changed, "the record has changed since the file was opened. Open it again.")
    count = int(places[-1])
    out = np.zeros(2 * count if element == BYTES else count, np.int64)
    wire.decode(data, cells, places, out)

    if element == BYTES:
        starts, ends = out[::2].copy(), out[1::2].copy()
        offsets = np.append(0, np.cumsum(ends - starts))
        strings = np.empty(offsets[-1], np.uint8)
        copy_spans(data, starts, ends, strings, offsets)
        buffers = [pa.py_buffer(offsets), pa.py_buffer(strings)]
    else:
        buffers = [pa.py_buffer(out.astype(_PARSED_AS[element], copy=False))]
    valid = _validity(present)
    if kind == element:
        return pa.Array.from_buffers(kind, len(cells), [valid, *buffers])
    values = pa.Array.from_buffers(element, count, [None, *buffers])
    own = [valid, pa.py_buffer(places)] if ragged else [valid]
    return pa.Array.from_buffers(kind, len(cells), own, children=[values])


def _validity(present: np.ndarray) -> pa.Buffer | None:
    return None if present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))
