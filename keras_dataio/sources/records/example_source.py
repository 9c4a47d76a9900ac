"""Records as columns: the features of `Example` and `SequenceExample`, or else their bytes."""

from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa

from keras_dataio import arrays, splits
from keras_dataio.errors import BadValue, DataError, shown
from keras_dataio.sources.base import Rows, Selection, Source, row_list
from keras_dataio.sources.memory import take
from keras_dataio.sources.records import cells
from keras_dataio.sources.records import example_wire as wire
from keras_dataio.sources.records.cells import Key
from keras_dataio.sources.records.shards import Shards
from keras_dataio.sources.records.survey import Contents, Verifier, survey

_KIND_NAMES = {wire.BYTES: "bytes", wire.FLOAT: "floats", wire.INT64: "integers"}
_RAW = "record"


class RecordSource(Source):
    """Opening verifies every checksum.

    Attributes:
        optional: The columns that some record has no value for.
    """

    optional: Collection[str] = ()

    def __init__(self, shards: Shards, skips: bool) -> None:
        self.name, self._shards = shards.name, shards
        self._verifier = Verifier(shards, skips)

    def __len__(self) -> int:
        return len(self._shards)

    def locate(self, row: int, column: str = "") -> str:
        return self._shards.locate(row)

    def without_bad_records(self) -> Source:
        bad = self._verifier.bad
        source = Selection(self, splits.rows_of(bad, False)) if bad.any() else self
        source.skipped = self._shards.skipped + int(bad.sum())
        return source


class RawSource(RecordSource):
    """One column with each record's bytes."""

    def __init__(self, shards: Shards, skips: bool) -> None:
        super().__init__(shards, skips)
        self.schema = {_RAW: arrays.BYTES}
        for _ in self._verifier.all(lambda records, row: None):
            pass

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        rows = row_list(rows, len(self))
        if not (columns and len(rows)):
            return dict.fromkeys(columns, pa.array([], arrays.BYTES))
        return {_RAW: arrays.as_strings(*self._shards.read(rows).packed())}


class ExampleSource(RecordSource):
    """Opening also infers the schema from every record.

    A feature with one value is a scalar, one with k values in every record a vector, and any
    other a list. A feature list is a list of these. A record without a value has a null.

    Args:
        names: The only features to look at. One that no record has is a column of nulls.
    """

    def __init__(self, shards: Shards, skips: bool, names: Collection[str] | None = None) -> None:
        super().__init__(shards, skips)
        found, self._kept = survey(shards, self._verifier, names)
        if names is None and not any(contents.most for contents in found.values()):
            raise DataError(
                f"{self.name}: its records hold no values of a `tf.train.Example`. For other "
                "messages pass `raw=True`."
            )
        self._keys: dict[str, Key] = {}
        for key in sorted(found):
            name = self._decoded(key.name)
            if name not in self._keys:
                self._keys[name] = key
            elif found[key].places:  # A feature list may share its name with the context.
                is_taken = found[self._keys[name]].most
                self._keys[f"feature_lists/{name}" if is_taken else name] = key
        self._keys = dict(sorted(self._keys.items()))
        self._types = {
            key: own.type if key.section == wire.FEATURES else pa.large_list(own.type)
            for key, own in found.items()
        }
        self.schema = {name: self._types[key] for name, key in self._keys.items()}
        self.optional = [
            name
            for name, key in self._keys.items()
            if key.section == wire.FEATURES and found[key].filled < len(shards)
        ]
        self._mixed = {key: own for key, own in found.items() if len(own.first_of_kind) > 1}

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        keys = {name: self._keys[name] for name in columns}
        for name, key in keys.items():
            if key in self._mixed:
                raise self._mixed_kinds(name, self._mixed[key])
        rest = {key: self._types[key] for key in keys.values() if key not in self._kept}
        parsed = self._parse(row_list(rows, len(self)), rest) if rest else {}
        return {
            name: parsed[key] if key in rest else take(self._kept[key], rows)
            for name, key in keys.items()
        }

    def _parse(self, rows: np.ndarray, types: dict[Key, pa.DataType]) -> dict[Key, pa.Array]:
        if not len(rows):
            return {key: pa.array([], kind) for key, kind in types.items()}
        parts = []
        for piece in self._shards.pieces(rows, len(types)):
            records = self._shards.read(piece)
            try:
                parts.append(cells.parse(records, types))
            except BadValue as error:
                raise DataError(f"{self.locate(piece[error.position])}: {error}") from None
        if len(parts) == 1:
            return parts[0]
        return {key: pa.concat_arrays([part[key] for part in parts]) for key in types}

    def _mixed_kinds(self, name: str, contents: Contents) -> DataError:
        kinds = " but ".join(
            f"{_KIND_NAMES[kind]} in {self.locate(row)}"
            for kind, row in contents.first_of_kind.items()
        )
        return DataError(
            f"Feature {shown(name)} holds {kinds}. Write it with one kind, or leave it out with "
            "`exclude=`."
        )

    def _decoded(self, name: bytes) -> str:
        try:
            return name.decode()
        except UnicodeDecodeError:
            raise DataError(
                f"{self.name}: the feature name {shown(name)} is not UTF-8, so the records are "
                "not `tf.train.Example`. For other messages pass `raw=True`."
            ) from None
