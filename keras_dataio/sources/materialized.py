"""A copy of another source's rows, in memory or in the cache folder."""

from collections.abc import Sequence

import pyarrow as pa

from keras_dataio.progress import Progress
from keras_dataio.sources.base import Reading, Rows, Source, View
from keras_dataio.sources.pieces import Pieces
from keras_dataio.sources.store import Add, store
from keras_dataio.threads import stream_map


class Materialized(View):
    """Messages still point to where the rows came from.

    Args:
        columns: Those to copy. Any other is still read from `source`.
        chunks: The ranges in which to read all rows.
    """

    def __init__(
        self,
        source: Source,
        columns: Sequence[str],
        chunks: Sequence[slice],
        in_memory: bool | None,
    ) -> None:
        super().__init__(source)
        self.has_own_arrays = False

        def copy(rows: slice) -> pa.RecordBatch:
            # A slice may be a view of the user's arrays, or of a mapped file.
            found = source.read(rows, columns)
            return pa.record_batch({name: pa.concat_arrays([own]) for name, own in found.items()})

        def convert(add: Add) -> None:
            with (
                Progress("Materializing", len(source), " rows") as progress,
                stream_map(copy, chunks) as blocks,
            ):
                for block in blocks:
                    add(block)
                    progress.advance(len(block))

        blocks, _, self.on_disk = store(None, convert, in_memory)
        self.is_only_copy = not self.on_disk
        self._columns = {
            name: Pieces([block[name] for block in blocks], self.schema[name]) for name in columns
        }

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        return {
            name: self._columns[name].take(rows)
            if name in self._columns
            else self._source.column(name, rows)
            for name in columns
        }

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        source = self._source.conform(reading, labels)
        return self if source is self._source else source
