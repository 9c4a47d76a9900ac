"""What the `tf.data` peers share, and the ways to consume them and us on TensorFlow.

A peer is told the types and vocabularies that we must infer and learn, shuffles only within a
buffer, and may reorder batches. It batches first, parses in parallel and prefetches.
"""

import keras
import tensorflow as tf
from keras import ops

from benchmarks.peers.contest import Contest, loop, shuffled

AUTO = tf.data.AUTOTUNE
PARALLEL = {"num_parallel_calls": AUTO, "deterministic": False}
SHUFFLE_BUFFER = 10_000
READ_BUFFER = 1 << 22


def lookup_table(words, first=1, unknown=0):
    ids = tf.range(first, first + len(words))
    return tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(words, ids), unknown)


def tunings(read, parse, batch_size, large=4096):
    """Parsing each batch, and parsing many at once and cutting them afterwards."""

    def pipeline(size):
        batches = read().shuffle(SHUFFLE_BUFFER).batch(size)
        if size == batch_size:
            return batches.map(parse, **PARALLEL).prefetch(AUTO)
        # In order, or a batch could span two blocks of text that are padded differently.
        blocks = batches.map(parse, num_parallel_calls=AUTO)
        return blocks.rebatch(batch_size).prefetch(AUTO)

    return {
        f"`tf.data`, {size} at once": lambda size=size: pipeline(size)
        for size in (batch_size, large)
    }


def drain(dataset):
    """Pulls every batch inside TensorFlow, which spares the data set a Python call for each."""
    return int(dataset.reduce(0, lambda rows, batch: rows + tf.shape(batch[1])[0]))


class Touch(keras.Model):
    """A step that does next to nothing, so that `fit` times the input."""

    def __init__(self):
        super().__init__()
        self.rows = self.add_weight(shape=(), initializer="zeros", dtype="int32", trainable=False)
        self.built = True

    def train_step(self, batch):
        self.rows.assign_add(ops.shape(batch[1])[0])
        return {"rows": self.rows.value}


def fitted(epoch, make, steps_per_execution, **options):
    def side():
        model = Touch()
        model.compile(steps_per_execution=steps_per_execution)

        def fit(data):
            model.rows.assign(0)
            model.fit(data, verbose=0, **options)
            return int(model.rows.numpy())

        return epoch(make, fit)()

    return side


def pulled(epoch, pipelines):
    return {
        f"{name}, {how}": epoch(make, consume)
        for name, make in pipelines.items()
        for how, consume in (("in a loop", loop), ("in the graph", drain))
    }


def contests(title, epoch, ours, pipelines, batch_size, target=None, others=None):
    """An `epoch` through each interface. The target, and `others`, are for `batches`."""
    peers = pulled(epoch, pipelines)
    yield Contest(title, epoch(ours, shuffled(batch_size)), peers | (others or {}), target)
    as_dataset = epoch(lambda: ours().to_tf_dataset(batch_size, True), drain)
    yield Contest(f"{title}, `to_tf_dataset`", as_dataset, peers)
    for steps, name in ((1, "`fit`"), (64, "`fit`, 64 steps a call")):
        yield Contest(
            f"{title}, {name}",
            fitted(epoch, ours, steps, batch_size=batch_size),
            {name: fitted(epoch, make, steps, shuffle=False) for name, make in pipelines.items()},
        )
