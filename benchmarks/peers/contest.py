"""Our way to do something once, and the peers' ways."""

import functools
import itertools
import os
import shutil
from collections.abc import Callable
from typing import NamedTuple

Run = Callable[[], int]  # Returns the rows that it saw.
Side = Callable[[], Run]  # Its preparation is not timed, but counts as memory.


class Contest(NamedTuple):
    """The fastest of `peers` is the one compared."""

    title: str
    ours: Side
    peers: dict[str, Side]
    target: float | None = None


def loop(batches):
    return sum(batch[1].shape[0] for batch in batches)


def first_epoch(make, consume=loop):
    """Each run opens the files anew, with an empty cache folder."""

    def run():
        shutil.rmtree(os.environ["KERAS_DATAIO_CACHE"], ignore_errors=True)
        return consume(make())

    return lambda: run


def later_epochs(make, consume=loop):
    """The preparation fills the caches, so that the peak memory spans a later epoch too."""

    def side():
        run = functools.partial(consume, make())
        run()
        return run

    return side


def shuffled(batch_size):
    """Consumes an adapter, each time in another order."""
    epochs = itertools.count()
    return lambda data: loop(data.batches(batch_size, True, next(epochs)))
