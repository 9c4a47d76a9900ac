"""Joins small PNG files into one tall one. A decoder takes longer to start than to read one."""

import struct
import zlib
from collections.abc import Sequence

import pyarrow as pa

LINES_BETWEEN = 2

_MARK = b"\xa7\x13\xe2\x5c\x99"
_SIZE, _INTERLACE, _PIXELS = 16, 28, 33  # Places in the header, and the chunk after it.
_CHUNK_HEAD = struct.Struct(">I4s")
_END = b"\0\0\0\0IEND\xaeB`\x82"
_DATA = slice(_PIXELS + _CHUNK_HEAD.size, -4 - len(_END))
_MAX_LINES = 1_000_000  # libpng's limit.


def stacked(files: Sequence[memoryview], shape: Sequence[int]) -> bytes | None:
    """Each image below `LINES_BETWEEN` others: a mark, and the black that its filters assume.

    `None` unless all have the header of the first, of 8 bits and `shape`, and one sound chunk.
    """
    (height, width, channels), header = shape, bytes(files[0][:_PIXELS])
    lines, line = len(files) * (LINES_BETWEEN + height), 1 + width * channels
    overhead = _DATA.start - _DATA.stop
    if (
        header[_INTERLACE]
        or header[8:] != _chunk(b"IHDR", header[_SIZE:-4])
        or lines > _MAX_LINES
        or not all(
            len(own) > overhead
            and own[: _DATA.start] == header + _CHUNK_HEAD.pack(len(own) - overhead, b"IDAT")
            and own[-len(_END) :] == _END
            for own in files
        )
    ):
        return None
    between = b"\0" + (_MARK * line)[: line - 1] + bytes(line)
    streams = zlib.compress(between).join([b"", *(own[_DATA] for own in files)])
    try:  # Arrow reads streams end to end, and verifies the checksum of each.
        filtered = pa.CompressedInputStream(pa.py_buffer(streams), "gzip").read(lines * line + 1)
    except OSError:
        return None
    # A file with too many lines or too few moves the marks after it.
    starts = range(0, lines * line, (LINES_BETWEEN + height) * line)
    if len(filtered) != lines * line or not all(filtered.startswith(between, at) for at in starts):
        return None
    taller = struct.pack(">II", width, lines) + header[_SIZE + 8 : -4]
    chunks = (_chunk(b"IHDR", taller), _chunk(b"IDAT", zlib.compress(filtered, 0)))
    return b"".join([header[:8], *chunks, _END])


def _chunk(kind: bytes, data: bytes) -> bytes:
    checksum = zlib.crc32(data, zlib.crc32(kind))
    return _CHUNK_HEAD.pack(len(data), kind) + data + checksum.to_bytes(4)
