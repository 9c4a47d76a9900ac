"""Several sources side by side: row k of each belongs to row k."""

from collections.abc import Sequence

import pyarrow as pa

from keras_dataio.errors import DataError
from keras_dataio.files import Folder
from keras_dataio.sources.base import Reading, Rows, Source


class Aligned(Source):
    """Each part comes with what to put before the names of its columns."""

    def __init__(self, parts: Sequence[tuple[str, Source]]) -> None:
        self._parts = parts
        self.name = " beside ".join(source.name for _, source in parts)
        if len({len(source) for _, source in parts}) > 1:
            sizes = (getattr(own, "sizes", f"{own.name} has {len(own)}") for _, own in parts)
            raise DataError(f"Aligned parts need the same number of rows, but {', '.join(sizes)}.")
        self._owners: dict[str, tuple[Source, str]] = {}
        for prefix, source in parts:
            for name in source.schema:
                if prefix + name in self._owners:
                    raise DataError(
                        f"{self._owners[prefix + name][0].name} and {source.name} both have the "
                        f"column {prefix + name!r}. Name the parts, as in "
                        f"`align({{'a': a, 'b': b}})`."
                    )
                self._owners[prefix + name] = (source, name)
        self.schema = {key: source.schema[name] for key, (source, name) in self._owners.items()}
        self.index = tuple(prefix + name for prefix, own in parts for name in own.index)
        self.categories = frozenset(p + name for p, own in parts for name in own.categories)
        self.on_disk = any(source.on_disk for _, source in parts)
        self.has_own_arrays = any(source.has_own_arrays for _, source in parts)
        self.working_folder = parts[0][1].working_folder

    def __len__(self) -> int:
        return len(self._parts[0][1])

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        found: dict[str, pa.Array] = {}
        wanted = set(columns)
        for prefix, source in self._parts:
            if names := [name for name in source.schema if prefix + name in wanted]:
                found |= {prefix + name: own for name, own in source.read(rows, names).items()}
        return {key: found[key] for key in columns}

    def locate(self, row: int, column: str) -> str:
        source, name = self._owners.get(column) or next(iter(self._owners.values()))
        return source.locate(row, name)

    def folders(self, rows: Rows, column: str) -> list[Folder] | None:
        source, name = self._owners[column]
        return source.folders(rows, name)

    @property
    def reading(self) -> Reading:
        parts = [
            {"columns": [prefix + name for name in own.schema], "reading": own.reading}
            for prefix, own in self._parts
        ]
        return super().reading | {"parts": parts}

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        """Each part is read like the part of the training data that had its columns."""
        parts = []
        for prefix, source in self._parts:
            columns = {prefix + name for name in source.schema}
            alike = (
                own for own in reading.get("parts", ()) if columns.intersection(own["columns"])
            )
            trained = next((own["reading"] for own in alike), None if prefix else reading)
            own_labels = [name.removeprefix(prefix) for name in labels if name.startswith(prefix)]
            parts.append((prefix, source.conform(trained, own_labels) if trained else source))
        is_same = all(new is old for (_, new), (_, old) in zip(parts, self._parts, strict=True))
        return self if is_same else Aligned(parts)
