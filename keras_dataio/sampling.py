"""Training passes that give each stratum, a part of a mix or a class, a set share of the rows."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from keras_dataio import arrays, cache, order, splits
from keras_dataio.order import Order, Span, Widths

# A share that is no whole number of rows is rounded up in some passes and down in others. These
# offsets decide which. Their step is near the golden section, so that the two take turns.
_PERIOD = 256
_OFFSETS = (_PERIOD // 2 + 159 * np.arange(_PERIOD)) % _PERIOD
_ROUNDS = 6
_MIN_DRAWN = 4096  # A draw has a fixed cost, and one for each stratum.
_POOL_BATCHES = 256


@dataclass(frozen=True, eq=False)
class Mixture:
    """What `mix` asks for. Rows from `starts[k]` on, numbered before any split, are in `ids[k]`."""

    starts: np.ndarray
    ids: np.ndarray
    weights: np.ndarray
    names: tuple[str, ...]
    rows_per_epoch: int | None

    @property
    def method(self) -> str:
        return "mix"

    def ids_at(self, row_numbers: np.ndarray) -> np.ndarray:
        return self.ids[self.starts.searchsorted(row_numbers, "right") - 1]


@dataclass(frozen=True)
class Balance:
    """What `balanced` asks for. The keys of `weights` are the values of `by` as text, or `None`."""

    by: str
    weights: Mapping[str | None, float]
    rows_per_epoch: int | None

    @property
    def method(self) -> str:
        return f"balanced(by={self.by!r})"


Sampling: TypeAlias = Mixture | Balance


@dataclass(frozen=True)
class Strata:
    """Rows in groups.

    Attributes:
        sizes: The rows that each has.
        shares: Of a pass. They add up to 1, and an empty stratum has none.
        ids: The stratum of each row, unless the strata lie end to end.
    """

    sizes: np.ndarray
    shares: np.ndarray
    ids: np.ndarray | None = None

    def ids_at(self, rows: slice) -> np.ndarray:
        if self.ids is not None:
            return self.ids[rows]
        return self._starts.searchsorted(np.arange(rows.start, rows.stop), "right") - 1

    def rows_at(self, ids: np.ndarray, places: np.ndarray) -> np.ndarray:
        """The rows at these places within their strata."""
        places = self._starts[ids] + places
        return places if self._members is None else self._members[places]

    @functools.cached_property
    def _starts(self) -> np.ndarray:
        return self.sizes.cumsum() - self.sizes

    @functools.cached_property
    def _members(self) -> np.ndarray | None:
        """The rows by stratum: a counting sort, as both arrays may be on disk."""
        if self.ids is None:
            return None
        members, filled = cache.per_row(len(self.ids), np.int64), self._starts.copy()
        for rows in splits.stretches(len(members)):
            own = self.ids[rows].astype(np.min_scalar_type(len(filled)))
            counts = np.bincount(own, minlength=len(filled))
            places = filled.repeat(counts) + arrays.places(counts)
            members[places] = own.argsort(kind="stable") + rows.start
            filled += counts
        return members


@dataclass(frozen=True)
class SampledOrder(Order):
    """Training passes of `num_rows` rows, drawn from strata.

    A stratum is an endless line of rounds through all of its rows, and each pass takes the next
    stretch of it. The k-th of the n rows that it gives a pass is due between the times k / n and
    (k + 1) / n, and the pass is all rows in the order in which they are due.

    Attributes:
        method: How a user asked for it.
    """

    strata: Strata = field(kw_only=True)
    method: str = field(kw_only=True)

    def __post_init__(self) -> None:
        super().__post_init__()
        shares = self.strata.shares
        if ((np.diff(self._bounds) == 0) & (shares > 0)).any():
            raise ValueError(
                f"A share of {shares[shares > 0].min():.2g} is too small for epochs of "
                f"{self.num_rows} rows. Give it more weight, or none, or raise `rows_per_epoch`."
            )

    def settings(self) -> dict[str, Any]:
        return super().settings() | self.sampling_settings()

    def sampling_settings(self) -> dict[str, Any]:
        return {
            "sampling": self.method,
            "weights": self.strata.shares.round(12).tolist(),
            "rows_per_epoch": int(self.num_rows),
            "rows in each part or class": self.strata.sizes.tolist(),
        }

    def visits(self, rows: slice) -> np.ndarray:
        each = self.num_rows * self.strata.shares / np.maximum(self.strata.sizes, 1)
        return each[self.strata.ids_at(rows)]

    @functools.cached_property
    def _bounds(self) -> np.ndarray:
        """The strata's rows in `_PERIOD` passes, laid end to end."""
        ends = self.strata.shares.cumsum()
        return np.append(0, ends / ends[-1] * (self.num_rows * _PERIOD)).round().astype(np.int64)

    def _taken(self, epoch: int) -> np.ndarray:
        """How many rows each stratum gives to all passes before `epoch`."""
        periods, rest = divmod(epoch, _PERIOD)
        late = sum((self._bounds + offset) // _PERIOD for offset in _OFFSETS[:rest])
        return np.diff(periods * self._bounds + late)

    def drawer(self, epoch: int) -> Callable[[int, int], np.ndarray]:
        """Gives the rows between two places in one pass."""
        taken = self._taken(epoch)
        quotas = self._taken(epoch + 1) - taken
        count = len(quotas)
        keys = order.generator(self.seed, order.SAMPLE).bit_generator.random_raw((2, count))

        def draw(start: int, stop: int) -> np.ndarray:
            # No stratum is more than one row ahead of its time, or behind it.
            early, late = (start - count - 1) / self.num_rows, (stop + count + 1) / self.num_rows
            firsts = (max(early, 0) * quotas).astype(np.int64)
            lengths = np.ceil(min(late, 1) * quotas).astype(np.int64) - firsts
            ids = np.arange(count).repeat(lengths)
            turns = firsts.repeat(lengths) + arrays.places(lengths)
            on_line = turns + taken.repeat(lengths)
            delays = _hash(on_line, keys[0, ids]) / 2.0**64 if self.shuffle else 0.5
            due = ((turns + delays) / quotas.repeat(lengths)).argsort(kind="stable")
            picks = due[start - firsts.sum() : stop - firsts.sum()]
            ids = ids[picks]
            sizes = self.strata.sizes[ids]
            rounds, places = np.divmod(on_line[picks], sizes)
            if self.shuffle:
                places = _permuted(places, sizes, _hash(rounds, keys[1, ids]))
            return self.strata.rows_at(ids, places)

        return draw

    def _rows(self, epoch: int) -> order.RowsAt:
        """Batches are cut and shared out as places, and `_filled` then puts in their rows."""
        return np.asarray

    def _spans(self, epoch: int, first: int, last: int, batches_per_span: int) -> Iterator[Span]:
        draw, start, stop = self.drawer(epoch), 0, 0
        ahead = _MIN_DRAWN + len(self.strata.sizes)
        for span in super()._spans(epoch, first, last, batches_per_span):
            places = (span.whole() if span.whole else span).rows
            if places[-1] >= stop:
                start = int(places[0])
                stop = min(start + max(len(places), ahead), self.num_rows)
                rows = draw(start, stop)
            yield _filled(span, rows, start)


@dataclass(frozen=True)
class PooledOrder(SampledOrder):
    """The same passes in batches of like length.

    Each pass draws other lengths, so its buckets have no fixed sizes. Instead each pool of
    consecutive batches is sorted by bucket and cut anew.

    Attributes:
        buckets: That of each row. The longest rows are in bucket 0.
        widths: Those of each bucket, which also fit all later ones.
    """

    buckets: np.ndarray = field(kw_only=True)
    widths: tuple[Widths, ...] = field(kw_only=True)

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"buckets": np.bincount(self.buckets).cumsum().tolist()}

    def _spans(self, epoch: int, first: int, last: int, batches_per_span: int) -> Iterator[Span]:
        """One batch in each, as their shapes differ."""
        draw, size = self.drawer(epoch), self.batch_size
        key = order.generator(self.seed, order.SHUFFLE, epoch).bit_generator.random_raw()
        for head in range(first - first % _POOL_BATCHES, last, _POOL_BATCHES):
            start = head * size
            rows = draw(start, min(start + _POOL_BATCHES * size, self.num_rows))
            # A short batch stays last and as it is, since ranks may cut it.
            full = len(rows) - len(rows) % size
            batches = self.buckets[rows[:full]].argsort(kind="stable").reshape(-1, size)
            turns = _hash(head + np.arange(len(batches)), key) if self.shuffle else batches[:, 0]
            picks = np.append(batches[turns.argsort()], np.arange(full, len(rows)))
            rows = rows[picks]
            for batch in range(max(head, first), min(head + _POOL_BATCHES, last)):
                places = range(batch * size, min((batch + 1) * size, self.rows_per_pass))
                widths = self.widths[self.buckets[rows[places.start - start :][:size]].min()]
                span = self._share(epoch, np.asarray, places, size)
                yield _filled(span, rows, start)._replace(widths=widths)


def _filled(span: Span, rows: np.ndarray, start: int) -> Span:
    """A span of places, with `rows` from place `start` on."""
    return span.changed(lambda own: own._replace(rows=rows[own.rows - start], places=own.rows))


def _hash(numbers: np.ndarray, keys: Any) -> np.ndarray:
    return arrays.scramble(numbers.astype(np.uint64), keys)


def _permuted(places: np.ndarray, sizes: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """For each item, the number at its place in the permutation of its size that its key picks.

    `order.shuffler` sets up one permutation at a time, and a block may touch thousands. This is a
    Feistel network on a square, with a hash for its round function.
    """
    sides = np.sqrt(sizes - 1).astype(np.int64) + 1
    high, low = np.divmod(places, sides)
    for step in range(_ROUNDS):
        shifts = (_hash(low * _ROUNDS + step, keys) >> 32).view(np.int64) * sides >> 32
        shifts += high
        high, low = low, shifts - sides * (shifts >= sides)
    found = high * sides + low
    # The square has a few numbers too many. Going on from one leads back into range.
    if (outside := found >= sizes).any():
        found[outside] = _permuted(found[outside], sizes[outside], keys[outside])
    return found
