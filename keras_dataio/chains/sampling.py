"""The rows of a chain's batches, as a pure function of its seed and their positions."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from keras_dataio.arrays import scramble
from keras_dataio.errors import check_choice, check_count
from keras_dataio.order import CHAIN, generator, shuffler
from keras_dataio.sampling import SampledOrder

ORDERS = ("random", "shuffled", "epochs", "ordered")

# From some places in a pass to their rows.
Pass = Callable[[np.ndarray], np.ndarray]

# Each running chain keeps the order of its pass. These bound that memory, and the cost of a miss.
_MOST_KEPT_PASSES = 64
_MOST_LISTED_ROWS = 1 << 16


class Sampling:
    """One of `ORDERS`, over `num_rows` rows. Positions count batches, and are Python integers.

    Attributes:
        passes: Those of mixed or balanced data. They stand in for permutations, with any seed.
    """

    def __init__(
        self, num_rows: int, batch_size: int, order: str, passes: SampledOrder | None = None
    ) -> None:
        check_count("batch_size", batch_size)
        check_choice("order", order, ORDERS)
        if batch_size > num_rows:
            raise ValueError(
                f"`batch_size` must be at most the number of rows, {num_rows}. "
                f"Received: batch_size={batch_size}"
            )
        self.num_rows, self.batch_size, self.order = num_rows, int(batch_size), order
        self.passes = passes
        self._rows_per_pass = passes.num_rows if passes and order != "ordered" else num_rows
        self.batches_per_pass = -(-self._rows_per_pass // self.batch_size)
        self._kept: Callable[[int], dict[str, tuple[int, Pass]]] = functools.lru_cache(
            _MOST_KEPT_PASSES
        )(lambda seed: {})

    def settings(self) -> dict[str, Any]:
        """What a saved position depends on."""
        sampled = self.passes.sampling_settings() if self.passes and self.order != "ordered" else {}
        return sampled | {"batch_size": self.batch_size, "order": self.order}

    def rows(self, seed: int, position: int, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The rows of `count` batches, and a mask that is false on filler: both [count, batch]."""
        size, total = self.batch_size, self._rows_per_pass
        start, wanted = position * size, count * size
        rows, mask = np.zeros(wanted, np.int64), np.ones(wanted, bool)
        if self.order == "random":
            rows[:] = self._at_random(seed, start, wanted)
        else:
            length = total if self.order == "shuffled" else self.batches_per_pass * size
            for epoch in range(start // length, -(-(start + wanted) // length)):
                ahead = epoch * length - start
                own = slice(max(ahead, 0), min(ahead + length, wanted))
                places = np.arange(own.start - ahead, own.stop - ahead)
                mask[own] = places < total
                if self.order == "ordered":
                    rows[own] = places % total
                else:
                    rows[own][mask[own]] = self._drawn(seed, epoch, places[mask[own]])
        return rows.reshape(count, size), mask.reshape(count, size)

    def _at_random(self, seed: int, start: int, count: int) -> np.ndarray:
        keys = generator(seed, CHAIN).bit_generator.random_raw(2)
        counters = np.arange(count, dtype=np.uint64) + np.uint64(start % 2**64)
        numbers = scramble(counters, keys[0])
        if self.passes is None:
            return numbers % np.uint64(self.num_rows)
        strata = self.passes.strata
        ends = strata.shares.cumsum()
        ids = (ends / ends[-1]).searchsorted((scramble(counters, keys[1]) >> 11) / 2.0**53, "right")
        return strata.rows_at(ids, (numbers >> 1).astype(np.int64) % strata.sizes[ids])

    def _drawn(self, seed: int, epoch: int, places: np.ndarray) -> np.ndarray:
        """The rows at consecutive places of a pass."""
        if self.passes is None:
            return self._pass(seed, epoch)(places)
        draw = dataclasses.replace(self.passes, seed=seed).drawer(epoch)
        return draw(int(places[0]), int(places[-1]) + 1)

    def _pass(self, seed: int, epoch: int) -> Pass:
        kept = self._kept(seed)
        known, found = kept.get("latest", (-1, None))
        if found is not None and known == epoch:
            return found
        if found is None or known != epoch - 1:
            # A pass opens according to how the last one ended. Under two batches a pass, that
            # end can depend in turn on how it opened.
            first = epoch - bool(self._carried(epoch))
            while self._carried(first + 1) + self.batch_size > self.num_rows and self._carried(
                first
            ):
                first -= 1
            known, found = first, self._shuffled(seed, first, None)
        for later in range(known + 1, epoch + 1):
            found = self._shuffled(seed, later, found)
        kept["latest"] = epoch, found
        return found

    def _carried(self, epoch: int) -> int:
        """How many rows of the pass before it share a batch with this one's first."""
        return epoch * self.num_rows % self.batch_size if self.order == "shuffled" else 0

    def _shuffled(self, seed: int, epoch: int, before: Pass | None) -> Pass:
        """Rows that end the pass `before` wait for the second batch, so that none has one twice."""
        permute = shuffler(self.num_rows, generator(seed, CHAIN, epoch), _MOST_LISTED_ROWS)
        if before is None or not self._carried(epoch):
            return permute
        ending = before(np.arange(self.num_rows - self._carried(epoch), self.num_rows))
        opening = permute(np.arange(self.batch_size))
        opening = opening[np.argsort(np.isin(opening, ending), kind="stable")]
        return lambda places: np.where(
            places < len(opening), opening.take(places, mode="clip"), permute(places)
        )
