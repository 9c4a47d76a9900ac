"""An adapter as three pickles in a row: its options and codebook, its source, and its batcher.

Only the first holds the user's own objects. The arrays of the other two never change, so processes
can share them. The last is a convenience, and is made anew if its file has gone.
"""

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from keras_dataio import workers
from keras_dataio.adapter.array_pickle import ArrayPickler, ArrayUnpickler
from keras_dataio.adapter.sharing import place_in_map
from keras_dataio.errors import DataError
from keras_dataio.sources.base import Reading, Rows, Source

_APART = ("source", "_batcher")


class _Pickler(ArrayPickler):
    """Notes the adapters that it meets, since a function given to `map` may hold more."""

    def __init__(self, kind: type) -> None:
        super().__init__()
        self._kind = kind
        self.adapters: list[Any] = []
        self.holds_only_copy = False

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Source):
            self.holds_only_copy |= value.is_only_copy
        if self.shares_memory or not isinstance(value, self._kind):
            return super().reducer_override(value)
        self.adapters.append(value)
        state = {name: own for name, own in vars(value).copy().items() if name not in _APART}
        if (teacher := copy.copy(state["_teacher"])) is not None:  # Only its codebook is wanted.
            vars(teacher).pop("_batcher", None)
        return object.__new__, (type(value),), state | {"_encoders": {}, "_teacher": teacher}


def reduce(adapter: Any, kind: type) -> tuple[Any, ...]:
    """For `__reduce__`. `kind` is the class of all adapters."""
    is_for_worker, pickler = workers.is_starting_one(), _Pickler(kind)
    pickler.dump(adapter)
    adapters = pickler.adapters
    pickler.dump([(own, _Lost(own.source)) for own in adapters])
    pickler.shares_memory = True
    pickler.dump([own.source for own in adapters])
    # A pickle may be kept, so what no file holds must not be left to a cache.
    own_keys = set(pickler.chunks) if pickler.holds_only_copy and not is_for_worker else set()
    pickler.dump([vars(own).get("_batcher") for own in adapters])

    chunks = pickler.chunks
    places = adapter._shared.places({k: own for k, own in chunks.items() if k not in own_keys})
    places |= {key: place for key in own_keys if (place := place_in_map(chunks[key]))}
    handed = [
        (own.array.nbytes, places[key]) if key in places else own.as_bytes()
        for key, own in chunks.items()
    ]
    return _load, (pickler.out.getvalue(), handed, is_for_worker)


def _load(data: bytes, chunks: Sequence[Any], is_for_worker: bool) -> Any:
    unpickler = ArrayUnpickler(data, chunks)
    adapter, stand_ins = unpickler.load(), unpickler.load()
    try:
        sources = unpickler.load()
    except DataError as error:
        if not is_for_worker:
            raise
        # Of an error at its start, torch reports only that the worker has died.
        for own, lost in stand_ins:
            own.source, lost.problem = lost, str(error)
        return adapter
    adapters = [own for own, _ in stand_ins]
    for own, source in zip(adapters, sources, strict=True):
        own.source = source
    with contextlib.suppress(DataError):
        for own, batcher in zip(adapters, unpickler.load(), strict=True):
            if batcher is not None:
                own._batcher, own._encoders = batcher, {own.codebook: batcher.encoder}
    return adapter


class _Lost(Source):
    """Stands for a source whose files have gone, and says so at any attempt to read it."""

    problem = ""

    def __init__(self, source: Source) -> None:
        self.name, self.schema, self._size = source.name, source.schema, len(source)

    def __len__(self) -> int:
        return self._size

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        raise DataError(self.problem)

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        raise DataError(self.problem)
