"""Paths, patterns, gzip and text decoding."""

import codecs
import contextlib
import glob
import gzip
import hashlib
import io
import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from keras_dataio.arrays import TEXT, as_strings
from keras_dataio.errors import DataError

PathLike = str | os.PathLike[str]
Paths = PathLike | Iterable[PathLike]

GZIP_MAGIC = b"\x1f\x8b"
_PACKED_STEP, _UNPACKED_STEP = 1 << 18, 1 << 22
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_TRIAL_BYTES = 1 << 12
_MAX_HELD_BYTES = 1 << 23
_REMEDY = "Pass `encoding=`, such as 'cp1252' or 'utf-16'."
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or an Excel workbook. Unpack it, or save it as CSV.",
    b"\xd0\xcf\x11\xe0": "an Excel workbook. Save it as CSV.",
    b"\xfd7zX": "packed with xz. Unpack it, or pack it with gzip.",
    b"BZh9": "packed with bzip2. Unpack it, or pack it with gzip.",
    b"PAR1": "a Parquet file. Open it with `from_parquet`.",
}
_IMAGE_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0|II\*\0|MM\0\*|....ftypavif"
    rb"|P[1-6]\s(#|[0-9]+\s[0-9]+\s)|\0\0\0\x0cjP  ",
    re.DOTALL,
)


def is_encoded_image(data: pa.Buffer | bytes) -> bool:
    return _IMAGE_SIGNATURE.match(memoryview(data)) is not None


def expand(paths: Paths) -> list[Path]:
    """The files that a path, a pattern or a list of them names. An existing name is no pattern."""
    found: list[Path] = []
    for item in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = Path(item).expanduser()
        if path.is_dir():
            raise IsADirectoryError(f"{path} is a folder. Name its files, as in '{path / '*'}'.")
        names = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
        files = [Path(name) for name in sorted(names, key=natural_order) if not Path(name).is_dir()]
        if not files:
            raise FileNotFoundError(f"No file matches {str(item)!r}.")
        found += files
    if not found:
        raise ValueError("The list of files is empty.")
    return found


def natural_order(name: str) -> list[str | int]:
    """Sorts part-2 before part-10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split("([0-9]+)", name))]


def describe(paths: list[Path]) -> str:
    return str(paths[0]) if len(paths) == 1 else f"{paths[0]} (and {len(paths) - 1} more files)"


@contextlib.contextmanager
def unpacking(path: Path) -> Iterator[None]:
    try:
        yield
    except (EOFError, gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"{path} is cut short or damaged ({error}). Copy it again.") from None


def has_compression_magic(start: bytes) -> bool:
    """ZLIB's first two bytes name the method, 8, and are a multiple of 31."""
    number = int.from_bytes(start[:2])
    return start[:2] == GZIP_MAGIC or (number & 0x8F00 == 0x0800 and number % 31 == 0)


def _is_packed(start: bytes) -> bool:
    """Text can begin like ZLIB, as `x^2` does, so that must also unpack."""
    if start.startswith(GZIP_MAGIC) or not has_compression_magic(start):
        return start.startswith(GZIP_MAGIC)
    stream = zlib.decompressobj()
    try:
        stream.decompress(start[:_TRIAL_BYTES])
    except zlib.error:
        return False
    return stream.eof or len(start) >= _TRIAL_BYTES


def inflate(file: IO[bytes]) -> Iterator[bytes]:
    """GZIP or ZLIB streams end to end, in steps that are small however well they were packed."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    while rest := file.read(_PACKED_STEP):
        while rest := rest.lstrip(b"\0") if stream.eof else rest:
            stream = zlib.decompressobj(_GZIP_OR_ZLIB) if stream.eof else stream
            yield stream.decompress(rest, _UNPACKED_STEP)
            rest = stream.unused_data if stream.eof else stream.unconsumed_tail
    yield stream.flush()
    if not stream.eof:
        raise EOFError("its compressed data ends too early")


def _pieces(stream: IO[bytes], size: int) -> Iterator[bytes]:
    """The unpacked bytes, `size` at a time."""
    is_packed = _is_packed(stream.read(_TRIAL_BYTES))
    stream.seek(0)
    held = bytearray()
    for piece in inflate(stream) if is_packed else ():
        held += piece
        while len(held) >= size:
            yield bytes(memoryview(held)[:size])
            del held[:size]
    yield from filter(None, [bytes(held)]) if is_packed else iter(lambda: stream.read(size), b"")


def identity(path: Path) -> list[str | int]:
    """Differs whenever the file may have."""
    status = path.stat()
    return [str(path.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]


class TextFile:
    """A plain, GZIP or ZLIB file of text that can be read again, and is then the same.

    Attributes:
        size: Its bytes as stored.
        is_small: Whether its text is known to be no longer than that, and short.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._absolute, self.identity = path, path.absolute(), identity(path)
        self.size = path.stat().st_size
        # Holding a small file lets the user overwrite it, and lets a pipe be read twice.
        self._data = path.read_bytes() if self.size <= _MAX_HELD_BYTES else None
        if self._data is not None and not path.is_file():
            self.identity.append(hashlib.sha256(self._data).hexdigest())
            self.size = len(self._data)
        self.is_small = self._data is not None and not _is_packed(self._data)

    def chunks(self, encoding: str | None, size: int) -> Iterator[tuple[bytes, int]]:
        """The text as UTF-8, about `size` bytes at a time, each with the stored bytes it took."""
        self._check_unchanged()
        with self._absolute.open("rb") if self._data is None else io.BytesIO(self._data) as stream:
            done = 0
            for chunk in _utf8_chunks(self.path, stream, encoding, size):
                self._check_unchanged()
                yield chunk, stream.tell() - done
                done = stream.tell()
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        if self._data is None and identity(self._absolute) != self.identity:
            raise DataError(f"{self.path} has changed since it was opened. Open it again.")


def _utf8_chunks(path: Path, stream: IO[bytes], encoding: str | None, size: int) -> Iterator[bytes]:
    """Without a byte-order mark. Text that is said to be UTF-8 is left for `check_utf8`."""
    magic = stream.read(4)
    stream.seek(0)
    if magic in _OTHER_FORMATS:
        raise DataError(f"{path} is {_OTHER_FORMATS[magic]}")
    pieces = _pieces(stream, size)
    decoder = codecs.getincrementaldecoder(encoding)() if encoding else None
    mark = codecs.BOM_UTF8
    while True:
        with unpacking(path):
            stored = chunk = next(pieces, b"")
        try:
            chunk = decoder.decode(stored, final=not stored).encode() if decoder else stored
        except UnicodeError as error:
            raise DataError(f"{path} is not {encoding} text ({error}). {_REMEDY}") from None
        if b"\0" in chunk:
            raise DataError(
                f"{path} holds zero bytes: it is not {encoding or 'utf-8'} text. {_REMEDY}"
            )
        if chunk:
            yield chunk.removeprefix(mark)
        if not stored:
            return
        mark = b""


def check_utf8(data: bytes | memoryview, where: Callable[[int], str]) -> None:
    """`where` names the file and line of a byte."""
    try:  # Unlike `decode`, this copies nothing and releases the GIL.
        as_strings(data, np.array([0, len(data)]), TEXT).validate(full=True)
    except pa.ArrowInvalid:
        try:
            str(data, "utf-8")
        except UnicodeDecodeError as error:
            raise DataError(
                f"{where(error.start)}: byte {data[error.start]:#04x} is not utf-8. {_REMEDY}"
            ) from None


def count_lines(data: bytes) -> int:
    """The line ends of any kind."""
    return data.count(b"\n") + data.count(b"\r") - data.count(b"\r\n")


def read_utf8(path: Path, encoding: str | None) -> bytes:
    """The text of a plain or gzipped file as UTF-8, without a byte-order mark."""
    data = b"".join(_utf8_chunks(path, io.BytesIO(path.read_bytes()), encoding, _UNPACKED_STEP))
    check_utf8(data, lambda at: f"{path}, line {count_lines(data[:at]) + 1}")
    return data
