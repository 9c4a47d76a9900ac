"""Which rows go into which batch: pure functions of seed, epoch, batch size and shard."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from keras_dataio.errors import check_count

# Independent random streams from one seed.
_SHUFFLE, _SPLIT, _DRAWS = range(3)


class Span(NamedTuple):
    """Consecutive batches of one pass. Batch `i` holds `rows[bounds[i] : bounds[i + 1]]`."""

    epoch: int
    rows: np.ndarray
    bounds: np.ndarray


@dataclass(frozen=True)
class Order:
    """An endless series of passes over `num_rows` rows, each cut into the same number of batches.

    Attributes:
        batch_size: Rows in a batch, over all ranks.
        training: Only a training pass may leave rows out.
        shard: `(rank, count)`. Every rank gets its own slice of every batch.
    """

    num_rows: int
    batch_size: int
    seed: int = 0
    shuffle: bool = False
    training: bool = False
    drop_remainder: bool = False
    shard: tuple[int, int] = (0, 1)

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)
        rank, count = self.shard
        if not 0 <= rank < count:
            raise ValueError(f"`shard` must be (rank, count), rank < count. Received: {self.shard}")
        if self.training and self.batch_size % count:
            raise ValueError(
                f"{count} ranks cannot take equal shares of batch_size={self.batch_size}. "
                f"Use a multiple of {count}."
            )
        if self.num_rows and not self.rows_per_pass:
            raise ValueError(
                f"{self.num_rows} rows do not fill one batch (batch_size={self.batch_size}, "
                f"drop_remainder={self.drop_remainder}, {count} rank(s))."
            )

    @property
    def rows_per_pass(self) -> int:
        if not self.training:
            return self.num_rows
        multiple = self.batch_size if self.drop_remainder else self.shard[1]
        return self.num_rows - self.num_rows % multiple

    @property
    def batches_per_pass(self) -> int:
        return -(-self.rows_per_pass // self.batch_size)

    def rows(self, epoch: int) -> np.ndarray:
        """The rows of one pass, in order, for all ranks together."""
        if self.shuffle:
            rows = _generator(self.seed, _SHUFFLE, epoch).permutation(self.num_rows)
            return rows[: self.rows_per_pass]
        # The rows left out move on each epoch, so that none is left out for good.
        spare = self.num_rows - self.rows_per_pass
        left_out = (self.rows_per_pass - epoch * spare + np.arange(spare)) % max(self.num_rows, 1)
        return np.delete(np.arange(self.num_rows), left_out)

    def spans(self, start: int, steps: int, batches_per_span: int) -> Iterator[Span]:
        """Batches `start` to `start + steps` of the series, at most `batches_per_span` a time."""
        while steps > 0:
            epoch, first = divmod(start, self.batches_per_pass)
            last = min(first + steps, self.batches_per_pass)
            rows = self.rows(epoch)
            for batch in range(first, last, batches_per_span):
                stop = min(batch + batches_per_span, last)
                yield self._share(epoch, rows[batch * self.batch_size : stop * self.batch_size])
            start += last - first
            steps -= last - first

    def _share(self, epoch: int, rows: np.ndarray) -> Span:
        bounds = np.append(np.arange(0, len(rows), self.batch_size), len(rows))
        rank, count = self.shard
        if count == 1:
            return Span(epoch, rows, bounds)
        sizes = np.diff(bounds)
        skipped = -(-sizes * rank // count)
        shares = -(-sizes * (rank + 1) // count) - skipped
        own = np.append(0, np.cumsum(shares))
        picks = np.arange(own[-1]) + np.repeat(bounds[:-1] + skipped - own[:-1], shares)
        return Span(epoch, rows[picks], own)


def split(
    num_rows: int, fraction: float, seed: int, classes: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Divides the rows at random into (rest, fraction), each in source order.

    With `classes`, an id for each row, every class is divided in that proportion and keeps at
    least one row in the rest.
    """
    if not 0 < fraction < 1:
        raise ValueError(f"The fraction must lie between 0 and 1. Received: {fraction!r}")
    size = round(num_rows * fraction)
    if not 0 < size < num_rows:
        raise ValueError(f"Splitting {fraction} off {num_rows} rows leaves one part empty.")
    generator = _generator(seed, _SPLIT, 0)
    queue = generator.permutation(num_rows)
    if classes is not None:
        # Spread each class evenly along the queue, so that any head of it is a fair sample.
        queue = queue[np.argsort(classes[queue], kind="stable")]
        counts = np.bincount(classes)
        ids = classes[queue]
        rank = np.arange(num_rows) - (np.cumsum(counts) - counts)[ids]
        place = (rank + generator.random(len(counts))[ids]) / counts[ids]
        queue = queue[np.argpartition(place + (rank == counts[ids] - 1), size - 1)]
    held_out = np.zeros(num_rows, bool)
    held_out[queue[:size]] = True
    return np.flatnonzero(~held_out), np.flatnonzero(held_out)


def draws(seed: int, epoch: int, rows: np.ndarray, count: int) -> np.ndarray:
    """`count` numbers in [0, 1) for each row, whatever batch, rank or thread the row is in."""
    key = _generator(seed, _DRAWS, epoch).integers(2**64, dtype=np.uint64)
    counters = rows.astype(np.uint64)[:, None] * count + np.arange(count, dtype=np.uint64)
    # SplitMix64, whose n-th output is a plain function of n.
    bits: np.ndarray = key + counters * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return ((bits ^ (bits >> 31)) >> 11) / 2.0**53


def _generator(seed: int, stream: int, epoch: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, epoch)))
