"""TFRecord files of `tf.train.Example`, read at random without TensorFlow."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from keras_dataio import files
from keras_dataio.errors import BadValue, DataError, shown
from keras_dataio.sources import examples, framing
from keras_dataio.sources.base import Rows, Source, find_part
from keras_dataio.sources.examples import Feature, Records, Scalars
from keras_dataio.sources.memory import take
from keras_dataio.sources.record_file import RecordFile
from keras_dataio.threads import parallel_map

# Records are parsed a piece at a time, so that a piece and its cells stay in the processor's cache.
_PIECE_BYTES = 1 << 22
_PIECE_CELLS = 1 << 16
_FIRST_PIECE_ROWS = 64
_KIND_NAMES = {1: "bytes", 2: "floats", 3: "integers"}


class TFRecordSource(Source):
    """Opening verifies every checksum and infers the schema from every record.

    A feature with one value is a scalar, one with k values in every record a vector, and any
    other a list. A record without a value has a null.
    """

    def __init__(self, paths: list[Path]) -> None:
        self.name = files.describe(paths)
        self._files = parallel_map(RecordFile, paths)
        self._counts = [len(file) for file in self._files]
        self._file_ends = np.cumsum(self._counts)
        self._starts = np.concatenate([file.starts for file in self._files])
        self._ends = np.concatenate([file.ends for file in self._files])
        features, scalars = self._survey_all()
        self.schema = dict(self._entry(name, features[name]) for name in sorted(features))
        self._kept = scalars.columns(features)

    def __len__(self) -> int:
        return len(self._starts)

    def locate(self, row: int, column: str = "") -> str:
        part, record = find_part(self._counts, row)
        return self._files[part].locate(record)

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        rest = {name: self.schema[name] for name in columns if name not in self._kept}
        parsed = self._parse(rows, rest) if rest else {}
        return {
            name: parsed[name] if name in rest else take(self._kept[name], rows) for name in columns
        }

    def _parse(self, rows: Rows, schema: dict[str, pa.DataType]) -> dict[str, pa.Array]:
        if isinstance(rows, slice):
            rows = np.arange(*rows.indices(len(self)))
        if not len(rows):
            return {name: pa.array([], kind) for name, kind in schema.items()}
        parts = []
        for piece in self._pieces(rows, len(schema)):
            try:
                parts.append(examples.parse(self._records(piece), schema))
            except BadValue as error:
                raise DataError(f"{self.locate(piece[error.position])}: {error}") from None
        if len(parts) == 1:
            return parts[0]
        return {name: pa.concat_arrays([part[name] for part in parts]) for name in schema}

    def _pieces(self, rows: np.ndarray, width: int) -> Iterator[np.ndarray]:
        sizes = np.cumsum(self._ends[rows] - self._starts[rows])
        start = 0
        while start < len(rows):
            stop = int(np.searchsorted(sizes, sizes[start] + _PIECE_BYTES))
            stop = min(stop, start + 1 + _PIECE_CELLS // max(width, 1))
            yield rows[start:stop]
            start = stop

    def _records(self, rows: np.ndarray) -> Records:
        """The records in place if one file has them all, and otherwise copied together."""
        starts, ends = self._starts[rows], self._ends[rows]
        parts = np.searchsorted(self._file_ends, rows, side="right")
        if parts.min() == parts.max():
            return Records(self._files[parts[0]].data(), starts, ends)
        bounds = np.append(0, np.cumsum(ends - starts))
        data = np.empty(bounds[-1], np.uint8)
        by_file = np.argsort(parts, kind="stable")
        for own in np.split(by_file, np.flatnonzero(np.diff(parts[by_file])) + 1):
            file = self._files[parts[own[0]]]
            framing.copy_spans(file.data(), starts[own], ends[own], data, bounds[own])
        data.flags.writeable = False  # Numba would compile a second parser for a writable array.
        return Records(data, bounds[:-1], bounds[1:])

    def _survey(
        self, rows: np.ndarray, known: list[bytes], scalars: Scalars | None = None
    ) -> dict[bytes, Feature]:
        records = self._records(rows)
        try:
            corrupt = framing.first_corrupt(records.data, records.starts, records.ends)
            if corrupt >= 0:
                raise BadValue(
                    corrupt, "the data fails its checksum: the file is corrupt. Copy it again."
                )
            return examples.survey(records, known, int(rows[0]), scalars)
        except BadValue as error:
            raise DataError(f"{self.locate(rows[error.position])}: {error}") from None

    def _survey_all(self) -> tuple[dict[bytes, Feature], Scalars]:
        # No piece crosses files: checksums are verified in place.
        by_file = [rows for rows in np.split(np.arange(len(self)), self._file_ends) if len(rows)]
        if not by_file:
            raise DataError(f"{self.name} holds no records.")
        features = self._survey(by_file[0][:_FIRST_PIECE_ROWS], [])
        known, scalars = list(features), Scalars(features, len(self))
        pieces = [piece for rows in by_file for piece in self._pieces(rows, len(known))]
        for found in parallel_map(lambda piece: self._survey(piece, known, scalars), pieces):
            for name, feature in found.items():
                features[name] = features[name].merge(feature) if name in features else feature
        if not features:
            raise DataError(f"{self.name}: its records hold no `tf.train.Example` features.")
        return features, scalars

    def _entry(self, name: bytes, feature: Feature) -> tuple[str, pa.DataType]:
        if len(feature.first_of_kind) > 1:
            kinds = " but ".join(
                f"{_KIND_NAMES[kind]} in {self.locate(row)}"
                for kind, row in feature.first_of_kind.items()
            )
            raise DataError(
                f"Feature {shown(name.decode(errors='replace'))} holds {kinds}. "
                "Write it with one kind."
            )
        try:
            return name.decode(), feature.type
        except UnicodeDecodeError:
            raise DataError(
                f"{self.name}: the feature name {shown(name)} is not UTF-8, so the records are "
                "not `tf.train.Example`."
            ) from None
