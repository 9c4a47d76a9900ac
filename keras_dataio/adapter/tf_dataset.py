"""Blocks as a `tf.data.Dataset` of batches."""

from collections.abc import Callable, Iterator
from typing import Any

from keras_dataio.adapter.batcher import Batcher, Block


def to_tf_dataset(
    batcher: Batcher, blocks: Callable[[], Iterator[Block]], batch_size: int, steps: int
) -> Any:
    """Each iteration calls `blocks`. TensorFlow cuts the batches: a Python call each is slow."""
    import tensorflow as tf

    signature = tuple(tf.TensorSpec((None, *spec.shape), spec.dtype) for spec in batcher.specs)

    def generate() -> Iterator[tuple[Any, ...]]:
        for block in blocks():
            yield tuple(block.arrays)

    # Block by block, so that the short batch at the end of a pass stays a batch of its own.
    @tf.autograph.experimental.do_not_convert
    def cut(*arrays: Any) -> Any:
        return tf.data.Dataset.from_tensors(batcher.structure(list(arrays))).rebatch(batch_size)

    dataset = tf.data.Dataset.from_generator(generate, output_signature=signature).prefetch(1)
    return dataset.flat_map(cut).apply(tf.data.experimental.assert_cardinality(steps))
