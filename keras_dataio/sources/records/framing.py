"""The TFRecord container, in Numba.

A record is its length (8 bytes), that length's checksum (4), the data, and the data's checksum
(4), all little-endian. Numba checks no bounds, so every offset is checked before it is read.
"""

from typing import Any

import numba
import numpy as np

HEADER = 12
FOOTER = 4

# No kernel allocates, so reference counting is off: it took most of the time of each small call.
_OPTIONS: dict[str, Any] = {"nogil": True, "cache": True, "_nrt": False}
kernel = numba.njit(**_OPTIONS)
inlined = numba.njit(**_OPTIONS, forceinline=True)


def _crc_tables() -> np.ndarray:
    """Tables for CRC-32C, eight bytes a step: row k is for a byte followed by k zeros."""
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = (table >> 1) ^ ((table & 1) * np.uint32(0x82F63B78))
    rows = [table]
    for _ in range(7):
        rows.append((rows[-1] >> 8) ^ table[rows[-1] & 0xFF])
    return np.stack(rows)


_TABLES = _crc_tables()


@kernel
def word(data: np.ndarray, at: int) -> int:
    """The 32-bit integer at `at`. Unsigned indices let the compiler make this one load."""
    value = np.int64(0)
    for i in range(4):
        value |= np.int64(data[np.uint64(at) + np.uint64(i)]) << (8 * i)
    return int(value)


@kernel
def checksum(data: np.ndarray, start: int, end: int) -> int:
    """The masked CRC-32C of `data[start:end]`, as TFRecord stores it."""
    crc = 0xFFFFFFFF
    while end - start >= 8:
        low, high = word(data, start) ^ crc, word(data, start + 4)
        crc = 0
        for i in range(4):
            crc ^= _TABLES[3 - i, (high >> (8 * i)) & 0xFF]
        for i in range(4):
            crc ^= _TABLES[7 - i, (low >> (8 * i)) & 0xFF]
        start += 8
    for at in range(start, end):
        crc = (crc >> 8) ^ _TABLES[0, (crc ^ data[at]) & 0xFF]
    crc ^= 0xFFFFFFFF
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


@kernel
def has_header(data: np.ndarray, at: int) -> bool:
    """Whether a length with the right checksum starts at `at`."""
    return len(data) - at >= HEADER and checksum(data, at, at + 8) == word(data, at + 8)


@kernel
def index(data: np.ndarray, at: int, ends: np.ndarray) -> int:
    """Fills `ends` with the offset past each record from `at` on, and returns how many.

    Stops early at the end of the data, or at a header that is damaged or promises too much.
    """
    for count in range(len(ends)):
        if not has_header(data, at):
            return count
        length = word(data, at) | (word(data, at + 4) << 32)
        if length < 0 or length > len(data) - at - HEADER - FOOTER:
            return count
        at += HEADER + length + FOOTER
        ends[count] = at
    return len(ends)


@kernel
def next_header(data: np.ndarray, at: int) -> int:
    """The first header from `at` on, or the end of the data."""
    while at < len(data) and not has_header(data, at):
        at += 1
    return at


@kernel
def mark_corrupt(data: np.ndarray, starts: np.ndarray, ends: np.ndarray, bad: np.ndarray) -> None:
    """Notes for each record whether its data fails its checksum."""
    for record in range(len(starts)):
        bad[record] = checksum(data, starts[record], ends[record]) != word(data, ends[record])


@kernel
def stamp(data: np.ndarray, bounds: np.ndarray) -> None:
    """Fills in the header and the footer of each `data[bounds[k] : bounds[k + 1]]`."""
    for record in range(len(bounds) - 1):
        at, end = bounds[record], bounds[record + 1] - FOOTER
        _put(data, at, 8, end - at - HEADER)
        _put(data, at + 8, 4, checksum(data, at, at + 8))
        _put(data, end, 4, checksum(data, at + HEADER, end))


@inlined
def _put(data: np.ndarray, at: int, size: int, value: int) -> None:
    for i in range(size):
        data[at + i] = (value >> (8 * i)) & 0xFF


@kernel
def copy_spans(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    """Copies each `data[start:end]` into `out` at its place."""
    for span in range(len(starts)):
        start, place = np.uint64(starts[span]), np.uint64(places[span])
        for i in range(np.uint64(ends[span] - starts[span])):
            out[place + i] = data[start + i]
