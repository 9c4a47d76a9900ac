"""Blocks as a `tf.data.Dataset` of batches."""

import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np

from keras_dataio.adapter.batcher import Batcher, Block
from keras_dataio.adapter.planning import make_order
from keras_dataio.order import Order


def epochs_as_dataset(batcher: Batcher, batch_size: int | None, shuffle: bool, context: Any) -> Any:
    import tensorflow as tf

    context = context or tf.distribute.InputContext()
    shard = (context.input_pipeline_id, context.num_input_pipelines)
    devices, rest = divmod(max(context.num_replicas_in_sync, shard[1]), shard[1])
    if rest:
        raise ValueError(f"The input pipelines need equally many replicas. Received: {context}")
    order = make_order(
        batcher, batch_size, shuffle=shuffle, training=shuffle, shard=shard, devices=devices
    )
    steps, epochs = order.batches_per_pass, itertools.count()

    def blocks() -> Iterator[Block]:
        with closing(batcher.blocks(order, next(epochs) * steps, steps)) as running:
            yield from running

    dataset = to_tf_dataset(batcher, blocks, order, per_device=True)
    return dataset.apply(tf.data.experimental.assert_cardinality(steps * devices))


def to_tf_dataset(
    batcher: Batcher, blocks: Callable[[], Iterator[Block]], order: Order, per_device: bool = False
) -> Any:
    """Each iteration calls `blocks`. TensorFlow cuts the batches: a Python call each is slow.

    Args:
        per_device: Whether to give each batch in as many parts as the order has devices.
    """
    import tensorflow as tf

    specs = [tf.TensorSpec((None, *spec.shape), spec.dtype) for spec in batcher.specs_in(order)]
    quiet = tf.autograph.experimental.do_not_convert

    def generated(element: Callable[[Block], Any], signature: Any) -> Any:
        made = tf.data.Dataset.from_generator(
            lambda: map(element, blocks()), output_signature=signature
        )
        return made.prefetch(1)

    # Block by block, so that the short batch at the end of a pass stays a batch of its own.
    def cut_evenly(*arrays: Any) -> Any:
        whole = tf.data.Dataset.from_tensors(batcher.structure(list(arrays)))
        return whole.rebatch(order.batch_size)

    def cut_at(bounds: Any, *arrays: Any) -> Any:
        def part(start: Any, stop: Any) -> Any:
            return batcher.structure([array[start:stop] for array in arrays])

        return tf.data.Dataset.from_tensor_slices((bounds[:-1], bounds[1:])).map(quiet(part))

    if per_device and order.replicas > 1:
        signature = (tf.TensorSpec([None], "int64"), *specs)
        bounded = generated(
            lambda own: (_divided(own.bounds, order.devices), *own.arrays), signature
        )
        return bounded.flat_map(quiet(cut_at))
    if batcher.batches_per_block(order) == 1:
        return generated(lambda own: batcher.structure(own.arrays), batcher.structure(specs))
    return generated(lambda own: tuple(own.arrays), tuple(specs)).flat_map(quiet(cut_evenly))


def _divided(bounds: np.ndarray, devices: int) -> np.ndarray:
    starts = bounds[:-1, None] - (-np.diff(bounds)[:, None] * np.arange(devices) // devices)
    return np.append(starts, bounds[-1])
