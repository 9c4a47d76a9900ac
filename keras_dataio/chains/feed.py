"""A chain's state, and the host function that fills it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_dataio.chains.reader import Reader
from keras_dataio.chains.sampling import Sampling


class State(NamedTuple):
    """Where a chain is. JAX has 32-bit integers by default, so large numbers are two words.

    Attributes:
        cache: A batch with a leading axis of `cache_size`. With the data on the device, the rows.
        mask: [cache_size, batch_size], false on filler.
        used: How many of the cached batches have been given out.
        end: The position of the batch that follows the cache.
    """

    cache: Any
    mask: Any
    used: Any
    end: Any
    seed: Any


@dataclass(frozen=True, eq=False)
class Feed:
    """Gives the state of any seed at any position, so it keeps no record of running chains."""

    reader: Reader
    sampling: Sampling
    cache_size: int
    on_device: bool

    def state(self, seed: int, position: int) -> State:
        rows, mask = self.sampling.rows(seed, position, self.cache_size)
        if self.on_device:
            cache = rows.astype(np.int32)
        else:
            first_draw = None if self.sampling.order == "ordered" else seed << 64 | position
            cache = self.reader.batcher.structure(self.reader.cache(rows, first_draw))
        return State(cache, mask, np.int32(0), to_words(position + self.cache_size), to_words(seed))

    def refill(self, seed: Any, end: Any) -> State:
        return self.state(from_words(seed), from_words(end))


def to_words(number: int) -> np.ndarray:
    return np.array(divmod(number, 2**32), np.uint32)


def from_words(words: Any) -> Any:
    """An integer, or a list of them for stacked states."""
    wide = np.asarray(words).astype(np.uint64)
    return (wide[..., 0] << np.uint64(32) | wide[..., 1]).tolist()
