"""Knows which memory is a map of which file, so that another process can map the same."""

import bisect
import contextlib
import mmap
import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from keras_dataio import cache
from keras_dataio.errors import DataError

# An entry's name nearly fixes its contents, and a checksum at its end does the rest.
_SEAL_BYTES = 12
_PROBES, _PROBE_BYTES = 16, 256


class File(NamedTuple):
    """A file as it was at one moment.

    Attributes:
        is_entry: Whether it is in the cache, where its time only says when it was last used.
        which: Differs for another file of the same name.
        version: Differs once it has been written to.
    """

    path: Path
    is_entry: bool
    which: object
    version: object

    @classmethod
    def at(cls, path: Path, is_entry: bool) -> "File":
        with path.open("rb") as file:
            status = os.fstat(file.fileno())
            if not is_entry:
                return cls(
                    path.absolute(), False, status.st_ino, (status.st_size, status.st_mtime_ns)
                )
            file.seek(max(status.st_size - _SEAL_BYTES, 0))
            return cls(path.absolute(), True, (status.st_size, file.read()), None)

    @classmethod
    def becoming(cls, unfinished: Path, entry: Path) -> "File":
        """An entry before it has its name, as another process may then evict it."""
        return cls.at(unfinished, True)._replace(path=entry.absolute())

    def now(self) -> "File | None":
        """`None` if it has been deleted or replaced."""
        try:
            found = File.at(self.path, self.is_entry)
        except OSError:
            return None
        return found if found.which == self.which else None

    def open(self) -> np.ndarray:
        """Its bytes, if they are still the same."""
        with contextlib.suppress(OSError):
            data = cache.mapped(self.path)
            if self.now() == self:
                return note(data, self)
        raise self.lost()

    def lost(self) -> DataError:
        if self.is_entry:
            return DataError(
                f"This adapter was pickled with its rows in the cache, and {self.path} is no "
                "longer there. Open the data again. If workers were starting, raise "
                "KERAS_DATAIO_CACHE_GB."
            )
        return DataError(
            f"{self.path} has changed or gone since the adapter was opened. Open it again."
        )


class Map(NamedTuple):
    """The addresses `start` to `stop` hold `file` from `offset` on. It may have no name."""

    start: int
    stop: int
    file: File | None
    offset: int


_maps: dict[int, Map] = {}


def address(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def note(data: np.ndarray, file: File | None, offset: int = 0) -> np.ndarray:
    """Notes where `data` comes from, for as long as it or a view of it lives."""
    start = address(data)
    if data.size and start not in _maps:
        _maps[start] = Map(start, start + data.nbytes, file, offset)
        weakref.finalize(data, _maps.pop, start, None)
    return data


def mapped(path: os.PathLike[str]) -> np.ndarray:
    """A file's bytes, read-only."""
    local = Path(path)
    return note(cache.mapped(local), File.at(local, cache.is_entry(local)))


def written(unfinished: Path, entry: Path | None) -> np.ndarray:
    """The bytes of a file that is about to become this entry of the cache, or to lose its name."""
    return note(cache.mapped(unfinished), File.becoming(unfinished, entry) if entry else None)


def note_memmap(array: Any) -> None:
    """Notes the file behind `array`, if it is a view of an `np.memmap` that has no own changes."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    is_map = isinstance(array, np.memmap) and isinstance(array.base, mmap.mmap)
    if is_map and array.filename and array.mode != "c":
        with contextlib.suppress(OSError):
            if _is_still_named(array):
                note(array, File.at(Path(array.filename), False), array.offset)


def _is_still_named(array: Any) -> bool:
    """NumPy keeps only the name, which may by now be another file's."""
    own = np.ndarray(array.nbytes, np.uint8, array.base, array.offset % mmap.ALLOCATIONGRANULARITY)
    named = cache.mapped(array.filename)[array.offset :]
    parts = (slice(at, min(at + _PROBE_BYTES, len(own))) for at in _spread(len(own)))
    return all(np.array_equal(own[part], named[part]) for part in parts)


def _spread(size: int) -> list[int]:
    return np.linspace(0, max(size - _PROBE_BYTES, 0), _PROBES, dtype=np.int64).tolist()


def finder() -> Callable[[int, int], Map | None]:
    """Gives the map that holds all of a range of addresses, among those that exist now."""
    known = [own for _, own in sorted(_maps.copy().items())]
    starts = [own.start for own in known]

    def find(start: int, stop: int) -> Map | None:
        at = bisect.bisect_right(starts, start)
        return known[at - 1] if at and stop <= known[at - 1].stop else None

    return find
