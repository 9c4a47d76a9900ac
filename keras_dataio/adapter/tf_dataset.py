"""Blocks as a `tf.data.Dataset` of batches."""

from collections.abc import Callable, Iterator
from typing import Any

from keras_dataio.adapter.batcher import Batcher, Block
from keras_dataio.order import Order


def to_tf_dataset(
    batcher: Batcher, blocks: Callable[[], Iterator[Block]], order: Order, steps: int
) -> Any:
    """Each iteration calls `blocks`. TensorFlow cuts the batches: a Python call each is slow."""
    import tensorflow as tf

    specs = [tf.TensorSpec((None, *spec.shape), spec.dtype) for spec in batcher.specs_in(order)]
    are_batches = batcher.batches_per_block(order) == 1
    pack: Callable[[list[Any]], Any] = batcher.structure if are_batches else tuple

    def generate() -> Iterator[Any]:
        for block in blocks():
            yield pack(block.arrays)

    # Block by block, so that the short batch at the end of a pass stays a batch of its own.
    @tf.autograph.experimental.do_not_convert
    def cut(*arrays: Any) -> Any:
        return tf.data.Dataset.from_tensors(batcher.structure(list(arrays))).rebatch(
            order.batch_size
        )

    dataset = tf.data.Dataset.from_generator(generate, output_signature=pack(specs)).prefetch(1)
    dataset = dataset if are_batches else dataset.flat_map(cut)
    return dataset.apply(tf.data.experimental.assert_cardinality(steps))
