"""The cache folder: disposable files for what is too large for memory."""

import contextlib
import hashlib
import json
import math
import mmap
import os
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import platformdirs
import pyarrow as pa

# Part of every key. Raise it when the layout of a file, or how cells are read, changes.
FORMAT = 1

_ENTRY, _UNFINISHED = ".kdcache", ".kdpart"
_ABANDONED_AFTER_SECONDS = 3600


def memory_budget() -> int:
    """The bytes of one table that may stay in memory."""
    return int(float(os.environ.get("KERAS_DATAIO_MEMORY_MB", 256)) * 2**20)


def size_limit() -> int:
    return int(float(os.environ.get("KERAS_DATAIO_CACHE_GB", 20)) * 2**30)


def folder() -> Path:
    default = platformdirs.user_cache_dir("keras_dataio")
    return Path(os.environ.get("KERAS_DATAIO_CACHE") or default).expanduser()


def entry(key: object) -> Path:
    """Where the file for `key`, any JSON value, is or would be."""
    return folder() / (hashlib.sha256(json.dumps([FORMAT, key]).encode()).hexdigest() + _ENTRY)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """For code that writes to the folder, which may be full or read-only."""
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot write to the cache folder {folder()}: {error.strerror}. Free some space, or "
            "name another folder in the environment variable KERAS_DATAIO_CACHE.",
        ) from None


@contextlib.contextmanager
def writing(path: Path | None) -> Iterator[IO[bytes]]:
    """A file that appears at `path` whole or not at all, so processes may race to write it.

    Without a `path` it is deleted in the end, and lives on only where it is mapped.
    """
    with explained():
        folder().mkdir(0o700, parents=True, exist_ok=True)
        descriptor, unfinished = tempfile.mkstemp(_UNFINISHED, dir=folder())
        os.close(descriptor)
    try:
        with Path(unfinished).open("wb") as file:
            try:
                yield file
            finally:
                with explained():
                    file.close()
        if path:
            Path(unfinished).replace(path)
            _evict(path)
    finally:
        with contextlib.suppress(OSError):  # Windows keeps a mapped file, for `_evict` to find.
            Path(unfinished).unlink()


def _evict(newest: Path) -> None:
    """Removes the entries used longest ago. A process that has one mapped can still read it."""
    found = []
    for path in newest.parent.iterdir():
        with contextlib.suppress(OSError):  # Another process may be clearing up too.
            status = path.stat()
            if path.suffix == _ENTRY:
                found.append((path == newest, status.st_mtime, status.st_size, path))
            elif (
                path.suffix == _UNFINISHED
                and time.time() - status.st_mtime > _ABANDONED_AFTER_SECONDS
            ):
                path.unlink()
    total = 0
    for is_newest, _, size, path in sorted(found, reverse=True):
        total += size
        if total > size_limit() and not is_newest:
            with contextlib.suppress(OSError):
                path.unlink()


def scratch(shape: tuple[int, ...], dtype: Any, on_disk: bool) -> np.ndarray:
    """An array to fill. On disk it is a map of a nameless file, which goes when the array does."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if not on_disk or not size:
        return np.empty(shape, dtype)
    with explained():
        folder().mkdir(0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder()) as file:
            file.truncate(size)
            if hasattr(os, "posix_fallocate"):  # Or a full disk would kill the process later.
                os.posix_fallocate(file.fileno(), 0, size)
            return np.ndarray(shape, dtype, mmap.mmap(file.fileno(), size))


class Spool(contextlib.ExitStack):
    """Bytes that are added piece by piece. Beyond `budget` they go to a nameless file."""

    def __init__(self, budget: float) -> None:
        super().__init__()
        self._budget, self._held = budget, bytearray()
        self._file: IO[bytes] | None = None

    def add(self, piece: bytes | memoryview) -> None:
        if self._file is None and len(self._held) + len(piece) <= self._budget:
            self._held += piece
            return
        self._file = self._file or self.enter_context(writing(None))
        with explained():
            self._file.writelines([self._held, piece])
        self._held.clear()

    def finish(self) -> np.ndarray:
        """All of them, read-only."""
        if self._file is None:
            return np.frombuffer(memoryview(self._held).toreadonly(), np.uint8)
        with explained():
            self._file.flush()
        return mapped(Path(self._file.name))


def mapped(path: Path) -> np.ndarray:
    """A file's bytes, read-only. Unlike Python's own map, this holds no descriptor open."""
    with pa.memory_map(str(path)) as file:
        data = np.frombuffer(file.read_buffer(), np.uint8)
    data.flags.writeable = False
    return data


def per_row(rows: int, dtype: Any) -> np.ndarray:
    """An array to fill with one number a row, on disk if there are very many."""
    return scratch((rows,), dtype, rows * np.dtype(dtype).itemsize > memory_budget() // 8)
