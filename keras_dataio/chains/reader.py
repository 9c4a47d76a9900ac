"""The host's part of a chain: from row numbers to whole caches of encoded batches."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from keras_dataio.adapter import DataAdapter
from keras_dataio.adapter.batcher import Batcher
from keras_dataio.adapter.mapped import MappedBatcher
from keras_dataio.errors import listed
from keras_dataio.fields import Image
from keras_dataio.fields.codebook import batch_key
from keras_dataio.order import Order, Span
from keras_dataio.threads import parallel_map


class Reader:
    """Reads an adapter's plain rows: unbucketed, unpacked, and padded to the widths that fit all.

    Attributes:
        random_crops: The image columns that a training pass crops anew each time.
    """

    def __init__(self, data: DataAdapter, exclude: str | Iterable[str]) -> None:
        self.batcher = _batcher(data, [exclude] if isinstance(exclude, str) else list(exclude))
        encoder = self.batcher.encoder
        self.num_rows = len(encoder.source)
        self.specs: list[Any] = self.batcher.specs  # No width is left open.
        keys = [*self.batcher.keys, *self.batcher.label_keys.values()]
        self.decodes_images = encoder.decodes_images(keys)
        fields = {
            name: data.codebook.fields[name] for k in keys for name in encoder.slots[k].columns
        }
        self.random_crops = [
            name for name, own in fields.items() if isinstance(own, Image) and own.crop == "random"
        ]

    def cache(self, rows: np.ndarray, first_draw: int | None) -> list[np.ndarray]:
        """An array [count, batch, ...] for each of `specs`, from `rows` [count, batch].

        Args:
            first_draw: Makes them training batches. Batch `i` crops as epoch `first_draw + i`.
        """
        return [
            own.reshape(*rows.shape, *own.shape[1:])
            for own in self._read(rows.ravel(), rows.shape[1], first_draw)
        ]

    def everything(self, batch_size: int) -> list[np.ndarray]:
        return self._read(np.arange(self.num_rows), batch_size, None)

    def _read(self, rows: np.ndarray, size: int, first_draw: int | None) -> list[np.ndarray]:
        found = [np.empty((len(rows), *spec.shape), spec.dtype) for spec in self.specs]
        # A block of images has one draw and one thread, and a cache may hold only a few batches.
        batches = 1 if self.decodes_images else self.batcher.batches_per_block(Order(0, size))

        def fill(start: int) -> None:
            own = rows[start : start + batches * size]
            bounds = np.append(np.arange(0, len(own), size), len(own))
            span = Span((first_draw or 0) + start // size, own, bounds)
            block = self.batcher.block(span, training=first_draw is not None)
            for whole, part in zip(found, block.arrays, strict=True):
                whole[start : start + len(own)] = part

        parallel_map(fill, range(0, len(rows), batches * size))
        return found


def _batcher(data: DataAdapter, exclude: list[str]) -> Batcher:
    encoder = data.encoder(data.codebook)
    encoder.check_labels()
    with_targets = encoder.has_labels or not encoder.label_keys
    mapped = MappedBatcher(encoder, with_targets=with_targets) if data.recipe.functions else None
    keys = list(mapped.inputs if mapped else data.codebook.inputs)
    for name in exclude:
        if name not in keys and batch_key(str(name)) not in keys:
            raise ValueError(
                f"`exclude` names {name!r}, but the keys of `x` are {listed(keys)}. To leave out "
                "a column, pass `exclude=` where the data is opened."
            )
    kept = [key for key in keys if key not in {*exclude, *map(batch_key, exclude)}]
    if exclude and not kept:
        raise ValueError(f"`exclude` must leave a key of `x`. Received: exclude={exclude!r}")
    if mapped is None:
        return Batcher(encoder, with_targets=with_targets, keys=kept, bare=len(keys) == 1)
    if exclude:
        mapped.choose(kept, bare=False)
    return mapped
