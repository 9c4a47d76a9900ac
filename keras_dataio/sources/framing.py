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
def index(data: np.ndarray, at: int, ends: np.ndarray) -> int:
    """Fills `ends` with the offset past each record from `at` on, and returns how many.

    Stops early at the end of the data, or at a header that is damaged or promises too much.
    """
    for count in range(len(ends)):
        room = len(data) - at - HEADER - FOOTER
        if room < 0 or checksum(data, at, at + 8) != word(data, at + 8):
            return count
        length = word(data, at) | (word(data, at + 4) << 32)
        if length < 0 or length > room:
            return count
        at += HEADER + length + FOOTER
        ends[count] = at
    return len(ends)


@kernel
def first_corrupt(data: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> int:
    """The first record whose data does not match its checksum, or -1."""
    for record in range(len(starts)):
        if checksum(data, starts[record], ends[record]) != word(data, ends[record]):
            return record
    return -1


@kernel
def copy_spans(
    data: np.ndarray, starts: np.ndarray, ends: np.ndarray, out: np.ndarray, places: np.ndarray
) -> None:
    """Copies each `data[start:end]` into `out` at its place."""
    for span in range(len(starts)):
        start, place = np.uint64(starts[span]), np.uint64(places[span])
        for i in range(np.uint64(ends[span] - starts[span])):
            out[place + i] = data[start + i]
