"""From encoded rows to the batches that Keras gets: structure, padding and weights."""

import itertools
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np

from keras_dataio.adapter.encoder import WEIGHT_KEY, Encoder
from keras_dataio.adapter.padding import Padder, packed
from keras_dataio.arrays import Ragged, Shape
from keras_dataio.buckets import BucketedOrder
from keras_dataio.errors import DataError
from keras_dataio.fields import Spec
from keras_dataio.fields.base import Encoded
from keras_dataio.fields.codebook import batch_key
from keras_dataio.order import Order, Span
from keras_dataio.threads import Prefetcher

Batch = Any
# From a block's targets, its span and the padded width to a factor for each row.
Reweigh = Callable[[Encoded, Span, int], np.ndarray]

_BLOCK_BYTES = 2**21
_MAX_RESIZED_PER_BLOCK, _MAX_IMAGES_PER_BLOCK = 256, 1024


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
        shapes: Those of the model's inputs. Where they leave a width open, it is the longest row's.

    Attributes:
        padders: One for each column whose rows vary in length, by its slot.
        reweigh: Scales the rows' weights, if set.
        stacks_labels: Whether several labels of one number a row are the columns of one `y`.
        widens_target: Whether a padded `y` gets a last axis of 1.
        keeps_labels: Whether `y` holds the labels as their fields encode them.
    """

    stacks_labels = widens_target = False
    keeps_labels = True

    def __init__(
        self,
        encoder: Encoder,
        *,
        with_targets: bool,
        keys: list[str] | None = None,
        bare: bool | None = None,
        shapes: Mapping[str, Shape] | None = None,
    ) -> None:
        codebook = encoder.codebook
        self.encoder = encoder
        self.keys = list(codebook.inputs) if keys is None else keys
        self._bare = len(self.keys) == 1 if bare is None else bare
        self.label_keys = encoder.label_keys if with_targets else {}
        self.reweigh: Reweigh | None = None
        self._is_repeated = with_targets  # Unlike `predict`.
        weight = [WEIGHT_KEY] if self.label_keys and WEIGHT_KEY in encoder.slots else []
        self._weighs = bool(weight)
        slots = [*self.keys, *self.label_keys.values()]
        # Each array that comes of padding, with the slot that is padded.
        self._padded = {key: own for key in slots if (own := encoder.padded_key(key))}
        self._needed = list(dict.fromkeys(self._padded.get(key, key) for key in (*slots, *weight)))
        if not len(encoder.source):
            raise DataError(f"{encoder.source.name} has no rows.")
        encoder.load(self._needed)
        self.padders = {
            key: Padder(encoder, key, (shapes or {}).get(key, ()))
            for key in dict.fromkeys(self._padded.values())
        }
        self.pads_target = any(key in self.padders for key in self.label_keys.values())
        if self.pads_target and len(self.label_keys) > 1:
            raise ValueError("A label of varying length must be the only label.")

    def spec(self, key: str) -> Spec:
        """With the widths that fit all rows."""
        spec = self.encoder.slots[key].spec
        if key not in self._padded:
            return spec
        widths = iter(self.padders[self._padded[key]].widths)
        return spec._replace(shape=tuple(size or next(widths) for size in spec.shape))

    @property
    def specs(self) -> list[Spec]:
        """One for each of a block's arrays."""
        specs = [self.spec(key) for key in (*self.keys, *self.label_keys.values())]
        if self.stacks_labels:
            specs[len(self.keys) :] = [Spec((len(self.label_keys),), "float32")]
        if self.widens_target:
            specs[-1] = specs[-1]._replace(shape=(*specs[-1].shape, 1))
        if self.pads_target or self.reweigh or self._weighs:
            specs.append(Spec(specs[-1].shape[:1] if self.pads_target else (), "float32"))
        return specs

    def specs_in(self, order: Order) -> list[Spec]:
        """`specs` for the batches of `order`. A trial at two widths tells which axes vary."""
        if type(order) is Order:
            return self.specs
        span = next(order.spans(0, 1, 1))
        trials = [self.block(span, training=False).arrays] * 2
        if span.widths:
            wider = {
                key: tuple(
                    fixed or own + 1
                    for fixed, own in zip(self.padders[key].fixed, widths, strict=True)
                )
                for key, widths in span.widths.items()
            }
            trials[1] = self.block(span._replace(widths=wider), training=False).arrays
        return [
            Spec(
                tuple(n if n == m else None for n, m in zip(a.shape[1:], b.shape[1:], strict=True)),
                a.dtype.name,
            )
            for a, b in zip(*trials, strict=True)
        ]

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
        epoch, keeps = span.epoch if training else None, training or self._is_repeated
        taken: dict[str, Any] = self.encoder.take(
            span.rows, self._needed, epoch, keeps, span.places
        )
        widths = span.widths or {
            key: own.widths if span.packs is None else (own.fixed[0] or own.room or 0,)
            for key, own in self.padders.items()
        }
        found = dict(taken)
        for key, padder in self.padders.items():
            suffixes = [own[len(key) :] for own in self.keys if self._padded.get(own) == key]
            made = padder.inputs(taken[key], suffixes, widths[key], span.packs)
            found |= {key + suffix: made[suffix] for suffix in suffixes}
        arrays, weights = [found[key] for key in self.keys], taken.get(WEIGHT_KEY)
        for key in self.label_keys.values():
            if key in self.padders:
                y, weights = self._padded_target(key, taken[key], weights, widths[key][0], span)
            else:
                y = taken[key]
                if self.reweigh:
                    factors = self.reweigh(y, span, 1).astype(np.float32)
                    weights = factors if weights is None else weights * factors
            arrays.append(y)
        if self.stacks_labels:
            arrays[len(self.keys) :] = [
                np.column_stack(arrays[len(self.keys) :]).astype(np.float32)
            ]
        return Block(arrays if weights is None else [*arrays, weights], span.bounds)

    def _padded_target(
        self, key: str, rows: Ragged, weights: Any, width: int, span: Span
    ) -> tuple[np.ndarray, np.ndarray]:
        """`y`, and a weight for each of its positions."""
        rows = self.padders[key].target(rows)
        target = packed(rows, span.packs)
        if weights is None:
            mask = target.mask(width, np.float32)
        else:
            mask = Ragged.from_lengths(weights.repeat(rows.lengths), target.lengths).pad(width)
        if self.reweigh:
            mask *= self.reweigh(target, span, width).astype(np.float32)[:, None]
        y = target.pad(width, self.padders[key].fill)
        return y[..., None] if self.widens_target else y, mask

    def batches_per_block(self, order: Order) -> int:
        if isinstance(order, BucketedOrder):
            return 1
        row_bytes = sum(spec.row_bytes for spec in self.specs)
        # Many small arrays cost a Python call each, so they get longer blocks.
        rows = _BLOCK_BYTES * max(len(self.specs) // 8, 1) // row_bytes
        if self.encoder.decodes_images(self.keys):
            resizes = self.encoder.resizes_images(self.keys)
            rows = min(rows, _MAX_RESIZED_PER_BLOCK if resizes else _MAX_IMAGES_PER_BLOCK)
        return max(rows * order.shard[1] // order.batch_size, 1)

    def blocks(self, order: Order, start: int, steps: int) -> Prefetcher[Span, Block]:
        """Starts on batches `start` to `start + steps` of `order`. The caller closes it."""
        spans = order.spans(start, steps, self.batches_per_block(order))
        return Prefetcher(lambda span: self.block(span, order.training), spans)

    def cut(self, block: Block) -> Iterator[Batch]:
        for start, stop in itertools.pairwise(block.bounds.tolist()):
            yield self.structure([array[start:stop] for array in block.arrays])

    def batches(self, order: Order, start: int, steps: int) -> Generator[Batch, None, None]:
        with closing(self.blocks(order, start, steps)) as blocks:
            for block in blocks:
                yield from self.cut(block)
