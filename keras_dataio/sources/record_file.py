"""One TFRecord file, mapped into memory and indexed."""

import os
from pathlib import Path

import numpy as np
import pyarrow as pa

from keras_dataio import files
from keras_dataio.errors import DataError
from keras_dataio.sources import framing

_INDEX_STEP = 1 << 16
_ZLIB_MAGICS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")


class RecordFile:
    """The bytes of a plain, GZIP or ZLIB file, and where its records start and end.

    A plain file is mapped and holds no descriptor open. A compressed one is unpacked in memory.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self._absolute = path.absolute()
        self._status: os.stat_result | None = path.stat()
        with pa.memory_map(str(path)) as mapped:
            self._data = np.frombuffer(mapped.read_buffer(), np.uint8)
        self._data.flags.writeable = False
        # A plain file can start like a compressed one, so the checksum decides.
        magic = self._data[:2].tobytes()
        if magic in (files.GZIP_MAGIC, *_ZLIB_MAGICS) and not self._has_header(0):
            self._data = np.frombuffer(files.decompress(path, self._data.tobytes()), np.uint8)
            self._status = None
        bounds = self._index()
        self.starts = bounds[:-1] + framing.HEADER
        self.ends = bounds[1:] - framing.FOOTER

    def __len__(self) -> int:
        return len(self.starts)

    def data(self) -> np.ndarray:
        """The bytes, if unchanged: touching the map of a shortened file would kill the process."""
        if self._status is not None:
            try:
                now = self._absolute.stat()
            except FileNotFoundError:  # The map keeps a deleted or replaced file whole.
                return self._data
            then = self._status
            changed = (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns)
            if changed and now.st_ino == then.st_ino:
                raise DataError(f"{self.path} has changed since it was opened. Open it again.")
        return self._data

    def locate(self, record: int) -> str:
        return self._place(record, self.starts[record] - framing.HEADER)

    def _place(self, record: int, offset: int) -> str:
        return f"{self.path}, record {record} (byte {offset})"

    def _has_header(self, at: int) -> bool:
        return len(self._data) - at >= framing.HEADER and (
            framing.checksum(self._data, at, at + 8) == framing.word(self._data, at + 8)
        )

    def _index(self) -> np.ndarray:
        parts, at = [np.zeros(1, np.int64)], 0
        while at < len(self._data):
            ends = np.empty(_INDEX_STEP, np.int64)
            count = framing.index(self._data, at, ends)
            if not count:
                raise self._broken(sum(map(len, parts)) - 1, at)
            parts.append(ends[:count])
            at = int(ends[count - 1])
        return np.concatenate(parts)

    def _broken(self, record: int, at: int) -> DataError:
        if self._has_header(at) or (at and len(self._data) - at < framing.HEADER):
            problem = "the file is truncated in the middle of this record. Copy or write it again."
        elif at:
            problem = (
                "the record's length fails its checksum, so the file is corrupt. Copy it again."
            )
        else:
            problem = "this is not a TFRecord file, or its first checksum is corrupt."
        return DataError(f"{self._place(record, at)}: {problem}")
