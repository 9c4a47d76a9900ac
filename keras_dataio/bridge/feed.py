"""Hands one call's batches to Keras, in the form that each backend wants."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras.src.trainers.data_adapters import data_adapter, data_adapter_utils

from keras_dataio.adapter.batcher import Batch, Batcher, Block
from keras_dataio.adapter.tf_dataset import to_tf_dataset
from keras_dataio.order import Order, Span
from keras_dataio.threads import Prefetcher

_SPLIT_AT_ONCE = 64


class Feed(data_adapter.DataAdapter):
    """A finite iterator for each epoch, from the position that the last `start` gave.

    Keras opens iterators to peek and to throw away, differently on each backend, so opening one
    never moves the position.

    Attributes:
        error: What a worker raised. TensorFlow would pass on only its text.
        options: The arguments of `fit` that shape the batches, as JSON values.
        epoch_iterator: Keras's, which asks for `num_batches` only once.
        needs_dataset: Whether TensorFlow must get a `tf.data.Dataset`, which is slow to start.
        super_batch: How many batches Keras asked for at a time, on JAX.
    """

    def __init__(self, batcher: Batcher, order: Order, steps: int | None) -> None:
        self.batcher, self.order = batcher, order
        self.whole_passes = steps is None
        self.error: Exception | None = None
        self._steps = steps or order.batches_per_pass
        self.options: dict[str, Any] = {"steps_per_epoch": steps and int(steps)}
        self.epoch_iterator: Any = None
        self.needs_dataset = True
        self.super_batch = 1
        self._position = self._skipped = 0
        self._ready: Prefetcher[Span, Block] | None = None
        self._open: set[Prefetcher[Span, Block]] = set()
        self._closed = False

    @property
    def num_batches(self) -> int:
        return self._steps

    @property
    def batch_size(self) -> int:
        return self.order.batch_size

    @property
    def has_partial_batch(self) -> bool:
        return self.partial_batch_size is not None

    @property
    def partial_batch_size(self) -> int | None:
        return self.order.rows_per_pass % self.batch_size or None

    def start(self, position: int, skipped: int = 0) -> None:
        """Ends what is running and starts work on the epoch that begins at batch `position`."""
        self._stop()
        self._position, self._skipped = position, skipped
        if self.epoch_iterator is not None:
            self.epoch_iterator._num_batches = self._steps - skipped
            self.epoch_iterator._current_iterator = None  # It keeps one under a cap on the steps.
        self._ready = self._prefetch()

    def close(self) -> None:
        self._closed, self.epoch_iterator = True, None
        self._stop()

    def _stop(self) -> None:
        self._ready = None
        while self._open:
            self._open.pop().close()

    def _prefetch(self) -> Prefetcher[Span, Block]:
        start, steps = self._position + self._skipped, self._steps - self._skipped
        blocks = self.batcher.blocks(self.order, start, steps)
        self._open.add(blocks)
        return blocks

    def _blocks(self) -> Iterator[Block]:
        if self._closed:
            return
        blocks, self._ready = self._ready or self._prefetch(), None
        try:
            # Left for `_stop` to close: a TensorFlow thread that joined ours would stay for good
            # in `threading.enumerate()`.
            yield from iter(blocks.__next__, None)
        except Exception as error:
            if blocks in self._open:  # Not merely cancelled by `_stop`.
                self.error = error
                raise

    def get_numpy_iterator(self) -> Iterator[Batch]:
        for block in self._blocks():
            yield from self.batcher.cut(block)

    def get_jax_iterator(self, super_batch: int | None = None) -> Iterator[Batch]:
        batches = self.get_numpy_iterator()
        if not super_batch:
            return batches
        # Only the Keras versions that have this helper ask for it.
        grouped, self.super_batch = data_adapter_utils.super_batch_iterator, super_batch
        if not self.order.filler:
            return grouped(batches, super_batch)
        # The batch with filler must not be stacked, so the last group is made to look short.
        whole = itertools.islice(batches, (self._steps - 1) // super_batch * super_batch)
        return itertools.chain(grouped(whole, super_batch), grouped(batches, super_batch + 1))

    def get_torch_dataloader(self) -> Iterator[Batch]:
        import torch

        def moved(array: np.ndarray) -> Any:
            """Keras would copy a NumPy array first."""
            return keras.ops.convert_to_tensor(
                torch.from_numpy(np.require(array, None, ["C", "W"]))
            )

        for block in self._blocks():
            yield from self.batcher.cut(block._replace(arrays=list(map(moved, block.arrays))))

    def get_tf_dataset(self) -> Any:
        if not self.needs_dataset:
            return _Tensors(self.batcher, self._blocks)
        return to_tf_dataset(self.batcher, self._blocks, self.order)

    def symbolic_batch(self) -> Batch:
        return self.batcher.structure(
            [keras.KerasTensor((self.batch_size, *s.shape), s.dtype) for s in self.batcher.specs]
        )


class _Tensors:
    """Keras's steps on TensorFlow take any iterable in place of a `tf.data.Dataset`."""

    def __init__(self, batcher: Batcher, blocks: Callable[[], Iterator[Block]]) -> None:
        self._batcher, self._blocks = batcher, blocks

    def __iter__(self) -> Iterator[Batch]:
        import tensorflow as tf

        def parts(array: np.ndarray, bounds: np.ndarray) -> list[Any]:
            rows = tf.constant(array[bounds[0] : bounds[-1]])
            if len(bounds) == 2:
                return [rows]
            with tf.device("CPU"):  # For small batches, several times as fast as converting each.
                return list(tf.split(rows, np.diff(bounds)))

        for block in self._blocks():
            for first in range(0, len(block.bounds) - 1, _SPLIT_AT_ONCE):
                bounds = block.bounds[first : first + _SPLIT_AT_ONCE + 1]
                for flat in zip(*(parts(own, bounds) for own in block.arrays), strict=True):
                    yield self._batcher.structure(list(flat))
