"""Which rows go into which batch: pure functions of seed, epoch, batch size and shard."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_dataio.arrays import places, scramble
from keras_dataio.errors import check_count

# Independent random streams from one seed.
SHUFFLE, SPLIT, _DRAWS, PACK, SPARE, SAMPLE, CHAIN = range(7)
# More rows than this are shuffled by a function, as a list of them would fill the memory.
_MAX_LISTED_ROWS = 1 << 22
_ROUNDS = 3


Widths = Mapping[str, tuple[int, ...]]
# From some places in a pass to the rows that are there.
RowsAt = Callable[[np.ndarray], np.ndarray]


class Span(NamedTuple):
    """Consecutive batches of one pass. Batch `i` holds `rows[bounds[i] : bounds[i + 1]]`.

    Attributes:
        widths: What to pad each array to, if less than the longest of all rows will do.
        packs: How many of `rows` are joined into each row of a batch. `bounds` then count those.
        whole: Gives the batches of all ranks together, without filler, if these are not them.
        places: Those of `rows` in their pass, if it may hold a row more than once.
    """

    epoch: int
    rows: np.ndarray
    bounds: np.ndarray
    widths: Widths | None = None
    packs: np.ndarray | None = None
    whole: Callable[[], "Span"] | None = None
    places: np.ndarray | None = None

    def changed(self, change: Callable[["Span"], "Span"]) -> "Span":
        """Applies `change` to it and to its `whole`."""
        whole = self.whole
        return change(self)._replace(whole=whole and (lambda: change(whole())))


@dataclass(frozen=True)
class Order:
    """An endless series of passes over `num_rows` rows, each cut into the same number of batches.

    Attributes:
        batch_size: Rows in a batch, over all ranks.
        training: Only a training pass may leave rows out.
        shard: `(rank, count)`. Every rank gets its own slice of every batch.
        devices: Those of each rank. In training they all get equally many rows.
        filler: How often the last row of a pass is repeated, for the caller to discount.
    """

    num_rows: int
    batch_size: int
    seed: int = 0
    shuffle: bool = False
    training: bool = False
    drop_remainder: bool = False
    shard: tuple[int, int] = (0, 1)
    devices: int = 1
    filler: int = 0

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)
        rank, count = self.shard
        if not 0 <= rank < count:
            raise ValueError(f"`shard` must be (rank, count), rank < count. Received: {self.shard}")
        if self.training:
            self.check_shares()
        if self.num_rows and not self.rows_per_pass:
            raise ValueError(
                f"{self.num_rows} rows do not fill one batch (batch_size={self.batch_size}, "
                f"drop_remainder={self.drop_remainder}, {self.replicas} rank(s) or device(s))."
            )

    def check_shares(self) -> None:
        for size in self._sizes():
            if size % self.replicas:
                raise ValueError(
                    f"{self.replicas} {'ranks' if self.devices == 1 else 'devices'} cannot take "
                    f"equal shares of batch_size={size}. Use a multiple of {self.replicas}."
                )

    @property
    def replicas(self) -> int:
        return self.shard[1] * self.devices

    def settings(self) -> dict[str, Any]:
        """What a saved position depends on, as JSON values under the names that users know.

        Ranks and devices are not among them: they only change the few rows that a pass leaves out.
        """
        sizes = [int(size) for size in self._sizes()]
        return {
            "batch_size": sizes if len(set(sizes)) > 1 else sizes[0],
            "seed": int(self.seed),
            "shuffle": bool(self.shuffle),
            "drop_remainder": bool(self.drop_remainder),
        }

    def visits(self, rows: slice) -> np.ndarray:
        """How often a pass draws each of the rows, on average."""
        return np.ones(rows.stop - rows.start)

    def _sizes(self) -> list[int]:
        return [self.batch_size]

    @property
    def rows_per_pass(self) -> int:
        if not self.training:
            return self.num_rows
        multiple = self.batch_size if self.drop_remainder else self.replicas
        return self.num_rows - self.num_rows % multiple

    @property
    def batches_per_pass(self) -> int:
        return int(-(-self.rows_per_pass // self.batch_size))

    def position(self, epoch: int, batch: int) -> int:
        """The place of a pass's batch in the series. On fewer ranks the pass may have had more."""
        return epoch * self.batches_per_pass + min(batch, self.batches_per_pass)

    def _rows(self, epoch: int) -> RowsAt:
        if self.shuffle:
            return shuffler(self.num_rows, generator(self.seed, SHUFFLE, epoch))
        # The rows left out move on each epoch, so that none is left out for good.
        spare = self.num_rows - self.rows_per_pass
        gap = (self.rows_per_pass - epoch * spare) % self.num_rows
        wrapped = max(gap + spare - self.num_rows, 0)

        def in_order(places: np.ndarray) -> np.ndarray:
            rows = places + wrapped
            return rows + spare * (rows >= gap) if spare else rows

        return in_order

    def spans(self, start: int, steps: int, batches_per_span: int) -> Iterator[Span]:
        """Batches `start` to `start + steps` of the series, at most `batches_per_span` a time."""
        while steps > 0:
            epoch, first = divmod(start, self.batches_per_pass)
            last = min(first + steps, self.batches_per_pass)
            yield from self._spans(epoch, first, last, batches_per_span)
            start += last - first
            steps -= last - first

    def _spans(self, epoch: int, first: int, last: int, batches_per_span: int) -> Iterator[Span]:
        """Batches `first` to `last` of one pass."""
        rows, size = self._rows(epoch), self.batch_size
        for batch in range(first, last, batches_per_span):
            stop = min(min(batch + batches_per_span, last) * size, self.rows_per_pass)
            yield self._share(epoch, rows, range(batch * size, stop), size)

    def _share(self, epoch: int, rows_at: RowsAt, stretch: range, batch_size: int) -> Span:
        """This rank's part of the batches in a stretch of a pass. Only its rows are looked up."""
        bounds = np.append(np.arange(0, len(stretch), batch_size), len(stretch))

        def whole() -> Span:
            return Span(epoch, rows_at(np.arange(stretch.start, stretch.stop)), bounds)

        rank, count = self.shard
        filler = self.filler if stretch.stop == self.rows_per_pass else 0
        if count == 1 and not filler:
            return whole()
        sizes = np.diff(bounds)
        sizes[-1] += filler
        skipped = -(-sizes * rank // count)
        shares = -(-sizes * (rank + 1) // count) - skipped
        picks = np.repeat(stretch.start + bounds[:-1] + skipped, shares) + places(shares)
        rows = rows_at(np.minimum(picks, stretch.stop - 1))
        return Span(epoch, rows, np.append(0, np.cumsum(shares)), whole=whole)


def shuffler(count: int, rng: np.random.Generator, most_listed: int = _MAX_LISTED_ROWS) -> RowsAt:
    """Gives the numbers at some places of a random permutation."""
    return _permutation(count, rng) if count > most_listed else rng.permutation(count).take


def _permutation(count: int, rng: np.random.Generator) -> RowsAt:
    """A Feistel network with random tables for round functions, of the root of `count` in size."""
    bits = count.bit_length() // 2
    lows, highs = 1 << bits, -(-count >> bits)
    tables = [
        (rng.integers(highs, size=lows), rng.integers(lows, size=highs)) for _ in range(_ROUNDS)
    ]
    wrap = np.arange(2 * highs) % highs

    def permute(places: np.ndarray) -> np.ndarray:
        high, low = places >> bits, places & (lows - 1)
        for by_low, by_high in tables:
            high = wrap.take(high + by_low.take(low))
            low ^= by_high.take(high)
        rows = high << bits | low
        # The network permutes a few numbers too many. Going on from one leads back into range.
        if (outside := rows >= count).any():
            rows[outside] = permute(rows[outside])
        return rows

    return permute


def draws(seed: int, epoch: int, rows: np.ndarray, count: int) -> np.ndarray:
    """`count` numbers in [0, 1) for each row, whatever batch, rank or thread the row is in."""
    counters = rows.astype(np.uint64)[:, None] * count + np.arange(count, dtype=np.uint64)
    return (
        scramble(counters, generator(seed, _DRAWS, epoch).bit_generator.random_raw()) >> 11
    ) / 2.0**53


def generator(seed: int, stream: int, epoch: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, epoch)))
