"""Paths, patterns, gzip and text decoding."""

import codecs
import glob
import gzip
import os
import re
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa

from keras_dataio.arrays import TEXT
from keras_dataio.errors import DataError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

GZIP_MAGIC = b"\x1f\x8b"
_SCAN_BYTES = 1 << 20


def expand(paths: Paths) -> list[Path]:
    """The files that a path, a pattern or a list of them names. An existing name is no pattern."""
    found: list[Path] = []
    for item in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(item).expanduser()
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Name its files, as in '{path / '*'}'.")
        names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        files = [Path(name) for name in sorted(names, key=_natural) if not Path(name).is_dir()]
        if not files:
            raise FileNotFoundError(f"No file matches {str(item)!r}.")
        found += files
    if not found:
        raise ValueError("The list of files is empty.")
    return found


def _natural(name: str) -> list[str | int]:
    """Sorts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def describe(paths: list[Path]) -> str:
    return str(paths[0]) if len(paths) == 1 else f"{paths[0]} (and {len(paths) - 1} more files)"


def decompress(path: Path, data: bytes) -> bytes:
    """Unpacks GZIP or ZLIB data."""
    try:
        return gzip.decompress(data) if data.startswith(GZIP_MAGIC) else zlib.decompress(data)
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def read_utf8(path: Path, encoding: str | None) -> bytes:
    """The text of a plain or gzipped file as UTF-8, without a byte-order mark."""
    data = path.read_bytes()
    if data.startswith(GZIP_MAGIC):
        data = decompress(path, data)
    remedy = "Pass `encoding=`, such as 'cp1252' or 'utf-16'."
    try:
        if encoding or not _is_utf8(data):
            data = data.decode(encoding or "utf-8").encode()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise DataError(
            f"{path}, line {line}: byte {data[error.start]:#04x} is not {error.encoding}. {remedy}"
        ) from None
    if b"\0" in data:
        raise DataError(f"{path} holds zero bytes: it is not {encoding or 'utf-8'} text. {remedy}")
    return data.removeprefix(codecs.BOM_UTF8)


def _is_utf8(data: bytes) -> bool:
    """Unlike `decode`, it copies nothing and releases the GIL."""
    try:
        _as_strings(data, np.array([0, len(data)])).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _as_strings(data: bytes, bounds: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(bounds.astype(np.int64, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(TEXT, len(bounds) - 1, buffers)


def read_lines(path: Path, encoding: str | None) -> pa.Array:
    """The lines of a file, each with its LF, as a view of the text.

    They end at LF or CRLF only, and a blank one keeps its place.
    """
    data = read_utf8(path, encoding)
    if b"\r" in data:
        if b"\n" not in data and b"\r" in data[:-1]:
            raise DataError(f"{path} ends its lines with CR alone. Save it with LF or CRLF.")
        data = data.replace(b"\r\n", b"\n")
    text = np.frombuffer(data, np.uint8)
    starts = range(0, len(text), _SCAN_BYTES)
    ends = [np.flatnonzero(text[at : at + _SCAN_BYTES] == ord("\n")) + (at + 1) for at in starts]
    last = [] if data[-1:] in (b"", b"\n") else [[len(data)]]
    return _as_strings(data, np.concatenate([[0], *ends, *last]))
