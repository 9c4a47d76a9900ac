"""Text files in which line k of every file belongs to row k."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import files
from keras_dataio.arrays import TEXT
from keras_dataio.errors import DataError
from keras_dataio.sources.base import Reading, Rows, Source, find_part
from keras_dataio.sources.cells import to_numbers
from keras_dataio.sources.memory import MemorySource
from keras_dataio.sources.pieces import Pieces
from keras_dataio.threads import parallel_map

Part = list[tuple[Path, pa.Array]]


class LinesSource(MemorySource):
    """One column for each part. A part whose every line is a number is a column of numbers."""

    def __init__(self, parts: dict[str, Part], encoding: str | None, like: Reading) -> None:
        self._parts, self._encoding = parts, encoding
        counts = {name: sum(len(lines) for _, lines in part) for name, part in parts.items()}
        if len(set(counts.values())) > 1:
            sizes = ", ".join(
                f"{path} has {len(lines)}" for part in parts.values() for path, lines in part
            )
            raise DataError(
                f"Aligned parts need the same number of lines, but {sizes}. "
                "Look for a lost line, or a blank one at the end."
            )
        columns = {}
        for name, part in parts.items():
            lines = Pieces([lines for _, lines in part], TEXT)
            numbers = None if name in like.get("text", {}) else _numbers(lines)
            columns[name] = lines if numbers is None else numbers
        super().__init__(columns, files.describe([path for p in parts.values() for path, _ in p]))

    @classmethod
    def open(
        cls, parts: Mapping[str, files.Paths], encoding: str | None, like: Reading
    ) -> "LinesSource":
        def read(paths: files.Paths) -> Part:
            return [(path, files.read_lines(path, encoding)) for path in files.expand(paths)]

        read_parts = parallel_map(read, parts.values())
        return cls(dict(zip(map(str, parts), read_parts, strict=True)), encoding, like)

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        return {
            name: pc.ascii_rtrim(column, "\n") if column.type == TEXT else column
            for name, column in super().read(rows, columns).items()
        }

    @property
    def reading(self) -> Reading:
        return {**super().reading, "options": {"encoding": self._encoding}}

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        if all(self.schema.get(name, TEXT) == TEXT for name in reading["text"]):
            return self
        return LinesSource(self._parts, self._encoding, reading)

    def locate(self, row: int, column: str) -> str:
        part, line = find_part([len(lines) for _, lines in self._parts[column]], row)
        return f"{self._parts[column][part][0]}, line {line + 1}"


def _numbers(lines: Pieces) -> pa.Array | None:
    if to_numbers(lines.take(slice(100))) is None:
        return None
    numbers = to_numbers(lines.take(slice(None)))
    return None if numbers is None or numbers.null_count == len(numbers) else numbers
