"""A column that lies in many Arrow arrays, read at any rows without joining them."""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from keras_dataio.sources.base import Rows


class Pieces:
    """Arrow's own `take` would first copy all pieces into one.

    Args:
        kind: The type that each piece is cast to, as it is read.
        finish: A last step for whatever is read.
    """

    def __init__(
        self,
        pieces: Sequence[pa.Array],
        kind: pa.DataType,
        finish: Callable[[pa.Array], pa.Array] | None = None,
    ) -> None:
        self._pieces, self._kind, self._finish = pieces, kind, finish
        self._bounds = np.cumsum([0, *map(len, pieces)])

    def __len__(self) -> int:
        return int(self._bounds[-1])

    def take(self, rows: Rows) -> pa.Array:
        column = self._slice(rows) if isinstance(rows, slice) else self._gather(rows)
        return self._finish(column) if self._finish else column

    def _slice(self, rows: slice) -> pa.Array:
        start, stop, _ = rows.indices(len(self))
        first, last = self._bounds.searchsorted([start, stop - 1], "right") - 1
        return self._join(
            [
                self._pieces[i][max(start - self._bounds[i], 0) : stop - self._bounds[i]]
                for i in (range(first, last + 1) if stop > start else ())
            ]
        )

    def _gather(self, rows: np.ndarray) -> pa.Array:
        if len(self._pieces) == 1:
            return self._join([self._pieces[0].take(rows)])
        if (rows[1:] < rows[:-1]).any():
            order = rows.argsort()
            back = np.empty_like(order)
            back[order] = np.arange(len(order))
            return self._gather(rows[order]).take(back)
        cuts = rows.searchsorted(self._bounds)
        return self._join(
            [
                self._pieces[i].take(rows[cuts[i] : cuts[i + 1]] - self._bounds[i])
                for i in np.flatnonzero(np.diff(cuts)).tolist()
            ]
        )

    def _join(self, parts: list[pa.Array]) -> pa.Array:
        parts = [self._cast(part) for part in parts] or [pa.nulls(0, self._kind)]
        return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)

    def _cast(self, part: pa.Array) -> pa.Array:
        if isinstance(part, pa.DictionaryArray):
            part = part.dictionary_decode()
        if part.type == self._kind:
            return part
        if part.null_count == len(part):
            return pa.nulls(len(part), self._kind)
        return part.cast(self._kind, safe=not pa.types.is_floating(self._kind))
