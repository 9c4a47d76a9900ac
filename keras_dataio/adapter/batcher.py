"""From encoded rows to the batches that Keras gets: structure, padding and weights."""

import itertools
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from keras_dataio.adapter.encoder import WEIGHT_KEY, Encoder
from keras_dataio.arrays import Ragged
from keras_dataio.errors import DataError
from keras_dataio.fields import Spec, Text
from keras_dataio.fields.base import Encoded
from keras_dataio.fields.codebook import batch_key
from keras_dataio.order import Order, Span
from keras_dataio.threads import Prefetcher

Batch = Any
# From a block's targets, its batches' bounds and the padded width to a factor for each row.
Reweigh = Callable[[Encoded, np.ndarray, int], np.ndarray]

_BLOCK_BYTES = 2**21
_MAX_IMAGES_PER_BLOCK = 256


class Block(NamedTuple):
    """Consecutive batches: the flat arrays of all their rows, and where each batch starts."""

    arrays: list[np.ndarray]
    bounds: np.ndarray


class Batcher:
    """Makes blocks of batches on threads.

    Args:
        keys: The inputs to put in `x`. All of them by default.
        bare: Whether `x` is the only input itself, not a dict.
        with_targets: Whether to add `y`, and weights if there are any.
        widths: The width to pad an input to. By default that of its longest row.

    Attributes:
        reweigh: Scales the rows' weights, if set.
        stacks_labels: Whether several labels of one number a row are the columns of one `y`.
        keeps_labels: Whether `y` holds the labels as their fields encode them.
    """

    stacks_labels = False
    keeps_labels = True

    def __init__(
        self,
        encoder: Encoder,
        *,
        with_targets: bool,
        keys: list[str] | None = None,
        bare: bool | None = None,
        widths: Mapping[str, int] | None = None,
    ) -> None:
        codebook = encoder.codebook
        self.encoder = encoder
        self.keys = list(codebook.inputs) if keys is None else keys
        self._bare = len(self.keys) == 1 if bare is None else bare
        self.label_keys = encoder.label_keys if with_targets else {}
        self.reweigh: Reweigh | None = None
        self._is_repeated = with_targets  # Unlike `predict`.
        weight = [WEIGHT_KEY] if self.label_keys and WEIGHT_KEY in encoder.slots else []
        self._needed = list(dict.fromkeys([*self.keys, *self.label_keys.values(), *weight]))
        self._shifted = {
            key
            for label, key in encoder.label_keys.items()
            if isinstance(codebook.fields[label], Text)
        }
        if not len(encoder.source):
            raise DataError(f"{encoder.source.name} has no rows.")
        encoder.load(self._needed)
        ragged = [key for key in self._needed if None in encoder.slots[key].spec.shape]
        self._widths = {key: self._width(key, (widths or {}).get(key)) for key in ragged}
        self.pads_target = any(key in ragged for key in self.label_keys.values())
        if self.pads_target and len(self.label_keys) > 1:
            raise ValueError("A label of varying length must be the only label.")

    def lengths(self, key: str) -> np.ndarray:
        """How many values each row of a padded array has in a batch."""
        return self.encoder.lengths(key) - (key in self._shifted)

    def _width(self, key: str, fixed: int | None) -> int:
        length, row = self.encoder.longest(key)
        longest = max(length - (key in self._shifted), 1)
        if fixed is not None and longest > fixed:
            column = self.encoder.slots[key].columns[0]
            raise DataError(
                f"{self.encoder.source.locate(row, column)}, column {column!r}: "
                f"the row needs {longest} positions, but the model's input has {fixed}. Give the "
                "field a `max_length`, or the input the shape `(None,)`."
            )
        return fixed or longest

    def spec(self, key: str) -> Spec:
        spec = self.encoder.slots[key].spec
        return (
            spec._replace(shape=(self._widths[key], *spec.shape[1:]))
            if key in self._widths
            else spec
        )

    @property
    def specs(self) -> list[Spec]:
        """One for each of a block's arrays."""
        specs = [self.spec(key) for key in (*self.keys, *self.label_keys.values())]
        if self.stacks_labels:
            specs[len(self.keys) :] = [Spec((len(self.label_keys),), "float32")]
        if self.pads_target or self.reweigh or WEIGHT_KEY in self._needed:
            specs.append(Spec(specs[-1].shape[:1] if self.pads_target else (), "float32"))
        return specs

    def structure(self, flat: list[Any]) -> Batch:
        """`x`, `(x, y)` or `(x, y, weights)`, from items in the order of `specs`."""
        x = flat[0] if self._bare else dict(zip(self.keys, flat, strict=False))
        if not self.label_keys:
            return x
        rest = flat[len(self.keys) :]
        if len(self.label_keys) == 1 or self.stacks_labels:
            return (x, *rest)
        y = dict(zip(map(batch_key, self.label_keys), rest, strict=False))
        return (x, y, *rest[len(y) :])

    def block(self, span: Span, training: bool) -> Block:
        taken = self.encoder.take(
            span.rows, self._needed, span.epoch if training else None, training or self._is_repeated
        )
        arrays = [self._dense(key, self._shift(key, taken[key], 0, 1)) for key in self.keys]
        weights: Any = taken.get(WEIGHT_KEY)
        for key in self.label_keys.values():
            target = self._shift(key, taken[key], 1, 0)
            arrays.append(self._dense(key, target))
            width = self._widths.get(key, 1)
            if self.reweigh:
                factors = self.reweigh(target, span.bounds, width).astype(np.float32)
                weights = factors if weights is None else weights * factors
            if isinstance(target, Ragged):
                mask = target.mask(width, np.float32)
                weights = mask if weights is None else mask * weights[:, None]
        if self.stacks_labels:
            arrays[len(self.keys) :] = [
                np.column_stack(arrays[len(self.keys) :]).astype(np.float32)
            ]
        return Block(arrays if weights is None else [*arrays, weights], span.bounds)

    def _shift(self, key: str, rows: Encoded, head: int, tail: int) -> Encoded:
        """Teacher forcing: the input lacks the last token and the target lacks the first."""
        return rows.trim(head, tail) if key in self._shifted and isinstance(rows, Ragged) else rows

    def _dense(self, key: str, rows: Encoded) -> np.ndarray:
        return rows.pad(self._widths[key]) if isinstance(rows, Ragged) else rows

    def batches_per_block(self, batch_size: int) -> int:
        row_bytes = sum(spec.row_bytes for spec in self.specs)
        # Many small arrays cost a Python call each, so they get longer blocks.
        rows = _BLOCK_BYTES * max(len(self.specs) // 8, 1) // row_bytes
        if self.encoder.decodes_images(self.keys):
            rows = min(rows, _MAX_IMAGES_PER_BLOCK)
        return max(rows // batch_size, 1)

    def blocks(self, order: Order, start: int, steps: int) -> Prefetcher[Span, Block]:
        """Starts on batches `start` to `start + steps` of `order`. The caller closes it."""
        spans = order.spans(start, steps, self.batches_per_block(order.batch_size))
        return Prefetcher(lambda span: self.block(span, order.training), spans)

    def cut(self, block: Block) -> Iterator[Batch]:
        for start, stop in itertools.pairwise(block.bounds.tolist()):
            yield self.structure([array[start:stop] for array in block.arrays])

    def batches(self, order: Order, start: int, steps: int) -> Iterator[Batch]:
        with closing(self.blocks(order, start, steps)) as blocks:
            for block in blocks:
                yield from self.cut(block)
