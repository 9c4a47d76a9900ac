"""The protobuf wire format of `tf.train.Example`, in Numba.

    Example  { 1: Features }
    Features { 1: repeated Entry }
    Entry    { 1: name, 2: Feature }
    Feature  { 1: BytesList | 2: FloatList | 3: Int64List }
    *List    { 1: repeated value, packed or not }

Numba checks no bounds. Every read goes through `_varint` or lies inside a span that `_field` has
checked against the end of its message.
"""

import numpy as np

from keras_dataio.sources.framing import inlined, kernel, word

# A feature's kind is the number of its field.
NO_KIND, BYTES, FLOAT, INT64 = range(4)
# The columns of a cell: where a record's Feature lies, its kind, its number of values, the first.
START, END, KIND, COUNT, FIRST = range(5)
CELL_SIZE = 5
# Why `locate` stopped.
DONE, MALFORMED, HAS_FEATURE_LISTS = range(3)

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = (1 << 3) | _DELIMITED, (2 << 3) | _DELIMITED
_BAD = -1


@inlined
def _byte(data: np.ndarray, at: int) -> int:
    """An unsigned index spares the test for a negative one."""
    return int(np.int64(data[np.uint64(at)]))


@inlined
def _varint(data: np.ndarray, at: int, end: int) -> tuple[int, int]:
    """The varint at `at`, and the offset past it or `_BAD`."""
    value = shift = 0
    while at < end and shift < 70:
        byte = _byte(data, at)
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    return 0, _BAD


@inlined
def _field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    """The tag of the field at `at`, or `_BAD`, and the start and end of its payload."""
    if end - at >= 2:  # Nearly all fields have a one-byte tag and a one-byte length.
        tag, size = _byte(data, at), _byte(data, at + 1)
        if tag & 0x87 == _DELIMITED and tag > 7 and size < 0x80 and size <= end - at - 2:
            return tag, at + 2, at + 2 + size
    return _any_field(data, at, end)


@kernel
def _any_field(data: np.ndarray, at: int, end: int) -> tuple[int, int, int]:
    tag, at = _varint(data, at, end)
    if at == _BAD or not 8 <= tag < 1 << 32:
        return _BAD, end, end
    wire = tag & 7
    if wire == _VARINT:
        size = _varint(data, at, end)[1] - at
    elif wire == _DELIMITED:
        size, at = _varint(data, at, end)
    else:
        size = 4 if wire == _FIXED32 else 8 if wire == _FIXED64 else _BAD
    if at == _BAD or not 0 <= size <= end - at:
        return _BAD, end, end
    return tag, at, at + size


@inlined
def _values(
    data: np.ndarray, at: int, end: int, out: np.ndarray, place: int, room: int
) -> tuple[int, int]:
    """The kind of the Feature in `data[at:end]`, or `_BAD`, and how many values it has.

    The first `room` values go to `out` from `place` on: an integer as it is, a float as its bits,
    and a string as two numbers, its start and end.
    """
    kind, count = NO_KIND, 0
    while at < end:
        tag, item, at = _field(data, at, end)
        number = tag >> 3
        if tag == _BAD:
            return _BAD, 0
        if tag & 7 != _DELIMITED or number > INT64:
            continue
        if kind != NO_KIND and kind != number:
            return _BAD, 0
        kind = number
        while item < at:
            tag, start, item = _field(data, item, at)
            if tag == _BAD:
                return _BAD, 0
            if kind == BYTES and tag == _FIRST:
                if count < room:
                    out[2 * (place + count)], out[2 * (place + count) + 1] = start, item
                count += 1
            elif kind == FLOAT and (tag == _FIRST or tag == (1 << 3) | _FIXED32):
                if (item - start) & 3:
                    return _BAD, 0
                for i in range(min((item - start) >> 2, room - count)):
                    out[np.uint64(place + count + i)] = word(data, start + 4 * i)
                count += (item - start) >> 2
            elif kind == INT64 and (tag == _FIRST or tag == (1 << 3) | _VARINT):
                while start < item:
                    value, start = _varint(data, start, item)
                    if start == _BAD:
                        return _BAD, 0
                    if count < room:
                        out[np.uint64(place + count)] = value
                    count += 1
    return kind, count


@inlined
def _compare(data: np.ndarray, start: int, end: int, names: np.ndarray, at: int, stop: int) -> int:
    """Orders `data[start:end]` against `names[at:stop]`: by length, then by bytes."""
    if end - start != stop - at:
        return (end - start) - (stop - at)
    for i in range(end - start):
        difference = _byte(data, start + i) - _byte(names, at + i)
        if difference:
            return difference
    return 0


@inlined
def _find(
    data: np.ndarray, start: int, end: int, names: np.ndarray, bounds: np.ndarray, guess: int
) -> int:
    """Which of the sorted names is `data[start:end]`, or -1. Bisects, starting at `guess`."""
    low, high = 0, len(bounds) - 1
    while low < high:
        order = _compare(data, start, end, names, bounds[guess], bounds[guess + 1])
        if order == 0:
            return guess
        low, high = (low, guess) if order < 0 else (guess + 1, high)
        guess = (low + high) >> 1
    return -1


@kernel
def locate(
    data: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    names: np.ndarray,
    bounds: np.ndarray,
    scratch: np.ndarray,
    cells: np.ndarray,
    others: np.ndarray,
) -> tuple[int, int, int]:
    """Fills `cells[name, record]`, which starts as zeros, for each of the sorted names.

    The start and end of other names go to `others`, as long as there is room. `scratch` holds
    `len(bounds) + 2` zeros. Returns why it stopped, at which record, and how many others it wrote.
    """
    found = 0
    # Writers keep to one order, so the name that came next last time is a good guess.
    first, guesses = scratch[:2], scratch[2:]
    for record in range(len(starts)):
        previous = -1
        at = starts[record]
        while at < ends[record]:
            tag, entry, at = _field(data, at, ends[record])
            if tag in (_BAD, _SECOND):
                return MALFORMED if tag == _BAD else HAS_FEATURE_LISTS, record, found
            while tag == _FIRST and entry < at:
                entry_tag, part, entry = _field(data, entry, at)
                if entry_tag == _BAD:
                    return MALFORMED, record, found
                if entry_tag != _FIRST:
                    continue
                name_start = name_end = start = end = 0
                while part < entry:
                    part_tag, payload, part = _field(data, part, entry)
                    if part_tag == _BAD or (part_tag == _SECOND and end):
                        return MALFORMED, record, found
                    if part_tag == _FIRST:
                        name_start, name_end = payload, part
                    elif part_tag == _SECOND:
                        start, end = payload, part
                name = _find(data, name_start, name_end, names, bounds, guesses[previous + 1])
                if name >= 0:
                    guesses[previous + 1] = name
                    previous = name
                    kind, count = _values(data, start, end, first, 0, 1)
                    if kind == _BAD:
                        return MALFORMED, record, found
                    cells[name, record, START], cells[name, record, END] = start, end
                    cells[name, record, KIND], cells[name, record, COUNT] = kind, count
                    cells[name, record, FIRST] = first[0]
                elif found < len(others):
                    others[found, 0], others[found, 1] = name_start, name_end
                    found += 1
    return DONE, len(starts), found


@kernel
def decode(data: np.ndarray, cells: np.ndarray, places: np.ndarray, out: np.ndarray) -> None:
    """Writes the values of one name's cells to `out`, each record's at its place."""
    for record in range(len(cells)):
        start, end, count = cells[record, START], cells[record, END], cells[record, COUNT]
        _values(data, start, end, out, places[record], count)


@kernel
def allot(cells: np.ndarray, kind: int, size: int, places: np.ndarray, present: np.ndarray) -> int:
    """Gives each of one name's cells room for `size` values, or for its own if `size` is 0.

    Returns the first record that does not fit the kind and size, or -1.
    """
    places[0] = 0
    for record in range(len(cells)):
        count = cells[record, COUNT]
        if count and (cells[record, KIND] != kind or (size and count != size)):
            return record
        present[record] = count > 0 or (size == 0 and cells[record, KIND] != NO_KIND)
        places[record + 1] = places[record] + (size if size else count)
    return -1


@kernel
def summarise(cells: np.ndarray, out: np.ndarray) -> None:
    """For each name: the fewest and the most values, then the first record of each kind."""
    for name in range(cells.shape[0]):
        for record in range(cells.shape[1] - 1, -1, -1):
            count = cells[name, record, COUNT]
            if count:
                out[name, 0], out[name, 1] = min(out[name, 0], count), max(out[name, 1], count)
                out[name, 2 + cells[name, record, KIND]] = record


@kernel
def copy_first(
    cells: np.ndarray, names: np.ndarray, values: np.ndarray, present: np.ndarray, row: int
) -> None:
    """Writes the first values of `cells[names[k]]` to `values[k]`, from `row` on."""
    for k in range(len(names)):
        for record in range(cells.shape[1]):
            values[k, row + record] = cells[names[k], record, FIRST]
            present[k, row + record] = cells[names[k], record, COUNT] > 0
