"""Groups rows of like length, so that their batches need little padding."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from keras_dataio import cache, order, splits
from keras_dataio.errors import check_count
from keras_dataio.order import Order, Span, Widths

_MOST_AUTOMATIC = 12
# Automatic buckets are the fewest that pad this share of all positions more than the finest would.
_SPARE_PADDING = 0.06
_MAX_CANDIDATES = 256


@dataclass(frozen=True)
class Buckets:
    """How training passes group rows by length, for `buckets=`.

    A bucket's last batch is filled up with shorter rows. So each bucket has one shape, and only
    one batch of a pass is short.

    Args:
        boundaries: `[a, b]` gives lengths below a, from a to below b, and from b on. A number gives
            the best that many buckets. By default they are the fewest that leave little padding.
        batch_sizes: One for each bucket of a list of `boundaries`.
        tokens: Gives each bucket the rows that fit this many positions of its widest column.
        by: The column whose length counts, or a function from a dict of all columns' lengths to
            one array. By default a row's longest. Lengths include `<BOS>` and `<EOS>`.
    """

    boundaries: Sequence[int] | int | None = None
    _: KW_ONLY
    batch_sizes: Sequence[int] | None = None
    tokens: int | None = None
    by: str | Callable[[dict[str, np.ndarray]], Any] | None = None

    def __post_init__(self) -> None:
        for name in ("boundaries", "batch_sizes", "tokens"):
            if (value := getattr(self, name)) is not None:
                for own in np.ravel(value).tolist():
                    check_count(name, own)
                object.__setattr__(self, name, tuple(value) if np.ndim(value) else int(value))
        listed = self.boundaries if isinstance(self.boundaries, tuple) else None
        if listed is not None and list(listed) != sorted(set(listed)):
            raise ValueError(f"`boundaries` must rise. Received: {listed}")
        if self.batch_sizes is not None:
            if self.tokens is not None:
                raise ValueError("Pass `batch_sizes` or `tokens`, not both.")
            if listed is None or np.shape(self.batch_sizes) != (len(listed) + 1,):
                raise ValueError("`batch_sizes` needs a list of `boundaries`, and one more entry.")

    @classmethod
    def of(cls, given: Any) -> "Buckets | None":
        if given is None or isinstance(given, Buckets | bool):
            return cls() if given is True else given or None
        return cls(given)

    @property
    def has_own_sizes(self) -> bool:
        return self.batch_sizes is not None or self.tokens is not None


@dataclass(frozen=True)
class Bucket:
    rows: np.ndarray
    batch_size: int
    widths: Widths


def sort_rows(
    buckets: Buckets,
    lengths: np.ndarray,
    extents: Mapping[str, np.ndarray],
    batch_size: int,
    ranks: int,
) -> tuple[Bucket, ...]:
    """The buckets that have rows, the longest first.

    Args:
        lengths: What each row is sorted by.
        extents: For each padded array, the size of each row along each padded axis.
    """
    # For each length: its rows, and the widths that hold those and all shorter ones.
    counts = np.zeros(int(lengths.max()) + 1, np.int64)
    widest = {key: np.ones((own.shape[1], len(counts)), own.dtype) for key, own in extents.items()}
    for rows in splits.stretches(len(lengths)):
        counts += np.bincount(lengths[rows], minlength=len(counts))
        for key, own in extents.items():
            for axis, table in enumerate(widest[key]):
                np.maximum.at(table, lengths[rows], own[rows, axis])
    widest = {key: np.maximum.accumulate(own, axis=1).T for key, own in widest.items()}
    boundaries = buckets.boundaries
    if not isinstance(boundaries, Sequence):
        costs = np.sum([own.prod(axis=1) for own in widest.values()], axis=0)
        boundaries = _best_boundaries(counts, costs, boundaries)
    bucket_of_length = np.searchsorted(boundaries, np.arange(len(counts)), "right")
    numbers = cache.per_row(len(lengths), np.min_scalar_type(len(boundaries)))
    for rows in splits.stretches(len(lengths)):
        numbers[rows] = bucket_of_length[lengths[rows]]
    found = []
    for number in np.unique(bucket_of_length[counts > 0])[::-1].tolist():
        longest = np.flatnonzero(bucket_of_length == number)[-1]
        widths = {key: tuple(own[longest].tolist()) for key, own in widest.items()}
        size = buckets.batch_sizes[number] if buckets.batch_sizes else batch_size
        if buckets.tokens:
            positions = max(int(np.prod(own)) for own in widths.values())
            size = max(buckets.tokens // positions // ranks, 1) * ranks
        found.append(Bucket(splits.rows_of(numbers, number), size, widths))
    return tuple(found)


def _best_boundaries(counts: np.ndarray, costs: np.ndarray, wanted: int | None) -> list[int]:
    """Those that give the fewest positions. `costs` has a row's, in a bucket up to each length."""
    ends = np.flatnonzero(counts)
    if len(ends) > _MAX_CANDIDATES:  # Evenly spread in ratio, so that rare long rows have some.
        picks = np.geomspace(ends[0] + 1, ends[-1] + 1, _MAX_CANDIDATES).round() - 1
        ends = np.unique(ends[ends.searchsorted(picks)])
    below, width = counts.cumsum()[ends], costs[ends].astype(float)
    finest = (np.diff(below, prepend=0) * width).sum()
    # One more bucket, for the lengths after `ends[i]` up to `ends[j]`.
    extra = (below - below[:, None]) * width
    extra[np.tril_indices(len(ends))] = np.inf
    best, choices = below * width, []
    for _ in range(min(wanted or _MOST_AUTOMATIC, len(ends)) - 1):
        if wanted is None and finest >= (1 - _SPARE_PADDING) * best[-1]:
            break
        totals = best[:, None] + extra
        best = totals.min(axis=0)
        choices.append(totals.argmin(axis=0))
    last, boundaries = len(ends) - 1, []
    for choice in reversed(choices):
        last = choice[last]
        boundaries.append(int(ends[last]) + 1)
    return boundaries[::-1]


@dataclass(frozen=True)
class BucketedOrder(Order):
    """Training passes over buckets.

    The buckets are shuffled and laid end to end, the longest first, and that line is cut at fixed
    places. So a batch may run on into shorter rows, which fit its widths. A row that is left out
    gives its place to one from the end of the line, and a short batch comes last, so that the
    other rows have the same batches on any number of ranks.
    """

    buckets: tuple[Bucket, ...] = ()

    def _sizes(self) -> list[int]:
        return [own.batch_size for own in self.buckets]

    def settings(self) -> dict[str, Any]:
        return super().settings() | {"buckets": self._ends.tolist()}

    @functools.cached_property
    def _ends(self) -> np.ndarray:
        return np.cumsum([len(own.rows) for own in self.buckets])

    @functools.cached_property
    def _cuts(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the batches on the line, and the bucket of each."""
        counts, at = [], 0
        for end, size in zip(self._ends.tolist(), self._sizes(), strict=True):
            counts.append(max(-(-(end - at) // size), 0))
            at += counts[-1] * size
        owners = np.repeat(np.arange(len(counts)), counts)
        bounds = np.append(0, np.cumsum(np.repeat(self._sizes(), counts)))
        if at > self.num_rows:
            rest = self.num_rows - bounds[-2]
            bounds[-1] = bounds[-2] + (0 if self.drop_remainder else rest - rest % self.replicas)
        return (bounds, owners) if bounds[-1] > bounds[-2] else (bounds[:-1], owners[:-1])

    @property
    def rows_per_pass(self) -> int:
        return int(self._cuts[0][-1])

    @property
    def batches_per_pass(self) -> int:
        return len(self._cuts[1])

    def _spans(self, epoch: int, first: int, last: int, batches_per_span: int) -> Iterator[Span]:
        """One batch in each, as their shapes differ."""
        (bounds, owners), rng = self._cuts, order.generator(self.seed, order.SHUFFLE, epoch)
        spare, stand_ins = self._stand_ins(epoch)
        shuffles = [
            order.shuffler(len(own.rows), rng) if self.shuffle else None for own in self.buckets
        ]

        def rows_at(places: np.ndarray) -> np.ndarray:
            cuts, parts = np.append(0, places.searchsorted(self._ends)), []
            for number in np.flatnonzero(np.diff(cuts)).tolist():
                rows, shuffle = self.buckets[number].rows, shuffles[number]
                own = places[cuts[number] : cuts[number + 1]] - self._ends[number] + len(rows)
                parts.append(rows[shuffle(own) if shuffle else own])
            return np.concatenate(parts)

        full = len(owners) - int(bounds[-1] - bounds[-2] < self.buckets[owners[-1]].batch_size)
        if self.shuffle:
            turns = rng.permutation(full)
        else:
            turns = rows_at(bounds[:full]).argsort() if full else np.arange(0)
        for batch in np.append(turns, full)[first:last].tolist():
            places = np.arange(bounds[batch], bounds[batch + 1])
            if (gaps := (spare >= places[0]) & (spare <= places[-1])).any():
                places = np.append(np.setdiff1d(places, spare), stand_ins[gaps])
            rows = rows_at(np.sort(places))
            span = self._share(epoch, rows.take, range(len(rows)), len(rows))
            yield span._replace(widths=self.buckets[owners[batch]].widths)

    def _stand_ins(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """The places of the rows that a pass leaves out, in order, and of those that fill them."""
        rng, end = order.generator(self.seed, order.SPARE, epoch), self.rows_per_pass
        spare = np.sort(rng.choice(self.num_rows, self.num_rows - end, False))
        return spare[spare < end], np.setdiff1d(np.arange(end, self.num_rows), spare)
