"""Sources that add to another: groups of its columns, and the files that a column names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import DataError, no_such_column, shown
from keras_dataio.sources.base import Reading, Rows, Source, View

Groups = Mapping[str, Sequence[str]]


class Grouped(View):
    """Each group of k columns of numbers is one more column, of k numbers a row."""

    def __init__(self, source: Source, groups: Groups) -> None:
        super().__init__(source)
        self._groups, self.has_own_arrays = groups, False
        self.schema = source.schema | {
            name: pa.list_(self._element_type(name), len(members))
            for name, members in groups.items()
        }

    def _element_type(self, group: str) -> pa.DataType:
        schema = self._source.schema
        for name in self._groups[group]:
            if name not in schema:
                raise no_such_column(name, schema, self.name, f"in the group {group!r}")
            if not (arrays.is_number(schema[name]) or schema[name] == pa.null()):
                raise DataError(
                    f"{self.name}, column {name!r}: the group {group!r} takes one number a row, "
                    f"but the column holds {schema[name]}."
                )
        kinds = [schema[name] for name in self._groups[group]]
        return pa.float64() if any(map(pa.types.is_floating, kinds)) else pa.int64()

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        needed = dict.fromkeys(m for name in columns for m in self._groups.get(name, [name]))
        found = self._source.read(rows, list(needed))
        return {
            name: self._stack(name, found) if name in self._groups else found[name]
            for name in columns
        }

    def _stack(self, group: str, found: Mapping[str, pa.Array]) -> pa.Array:
        kind = self.schema[group].value_type
        members = [found[name].cast(kind, safe=kind == pa.int64()) for name in self._groups[group]]
        across = np.arange(len(members) * len(members[0])).reshape(len(members), -1).T
        return arrays.nest(pa.concat_arrays(members).take(across.ravel()), (len(members),))

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        return Grouped(self._source.conform(reading, labels), self._groups)


class FileContents(View):
    """Columns of paths, as the bytes of those files.

    Args:
        roots: For each column, the folder that relative paths start from. With `None` it is the
            folder of the table's own file, or else the working folder.
    """

    def __init__(self, source: Source, roots: Mapping[str, str | os.PathLike[str] | None]) -> None:
        super().__init__(source)
        self._roots = roots
        self._working_folder = Path.cwd()
        self.schema = source.schema | dict.fromkeys(roots, arrays.BYTES)

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        return {
            name: self._contents(name, rows, column) if name in self._roots else column
            for name, column in self._source.read(rows, columns).items()
        }

    def _contents(self, name: str, rows: Rows, paths: pa.Array) -> pa.Array:
        root, tables = self._roots[name], self.folders(rows)
        contents = []
        for position, path in enumerate(paths.to_pylist()):
            folders = [Path(root or "").expanduser()]
            if root is None and tables:
                folders.insert(0, tables[position])
            try:
                contents.append(None if path is None else self._read_first(folders, path))
            except (OSError, ValueError) as error:
                row = (rows.start or 0) + position if isinstance(rows, slice) else rows[position]
                raise DataError(
                    f"{self.locate(int(row), name)}, column {name!r}: {error}. Mend the path, or "
                    "name its folder in `kd.Image(root=)`."
                ) from None
        return pa.array(contents, arrays.BYTES)

    def _read_first(self, folders: list[Path], path: str) -> bytes:
        for folder in folders:
            if (full := self._working_folder / folder / path).is_file():
                return full.read_bytes()
        raise FileNotFoundError(
            f"there is no such file in {' or '.join(repr(str(f)) for f in folders)}"
        )

    def locate(self, row: int, column: str) -> str:
        where = super().locate(row, column)
        if column not in self._roots:
            return where
        return (
            f"{where} ({shown(self._source.column(column, slice(row, row + 1))[0].as_py(), 200)})"
        )
