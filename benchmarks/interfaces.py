"""The ways to consume one epoch. Each run opens the files anew and returns the rows that it saw."""

from collections.abc import Callable
from dataclasses import dataclass

import keras
import tensorflow as tf
from keras import ops

from benchmarks.jobs import Job

Run = Callable[[], int]


@dataclass
class Contest:
    ours: Run
    peers: dict[str, Run]
    no_input: Run | None = None  # The same consumer on batches that are ready in memory.


def loop(batches):
    return sum(batch[1].shape[0] for batch in batches)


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


def fitter(steps_per_execution):
    model = Touch()
    model.compile(steps_per_execution=steps_per_execution)

    def fit(data, **options):
        model.rows.assign(0)
        model.fit(data, verbose=0, **options)
        return int(model.rows.numpy())

    return fit


def fit_contest(job: Job, steps_per_execution: int) -> Contest:
    ours, peer, alone = (fitter(steps_per_execution) for _ in range(3))
    ready = job.ours().to_tf_dataset(job.batch_size).cache().prefetch(tf.data.AUTOTUNE)
    return Contest(
        lambda: ours(job.ours(), batch_size=job.batch_size),
        {name: lambda make=make: peer(make(), shuffle=False) for name, make in job.peers.items()},
        lambda: alone(ready, shuffle=False),
    )


def contests(job: Job) -> dict[str, Contest]:
    peers = {
        f"{name}, {consume.__name__}": lambda make=make, consume=consume: consume(make())
        for name, make in job.peers.items()
        for consume in (loop, drain)
    }
    size = job.batch_size
    return {
        # The same run twice. The first follows the peers, so the memory that it takes is new to
        # the process, and on some virtual machines that costs as much as the work.
        "`batches`, new memory": Contest(lambda: loop(job.ours().batches(size, True)), peers),
        "`batches`": Contest(lambda: loop(job.ours().batches(size, True)), peers),
        "`to_tf_dataset`": Contest(lambda: drain(job.ours().to_tf_dataset(size, True)), peers),
        "`fit`": fit_contest(job, 1),
        "`fit`, 64 steps a call": fit_contest(job, 64),
    }
