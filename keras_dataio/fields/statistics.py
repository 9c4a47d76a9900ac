"""Summaries of numbers that add up over blocks, in bounded memory."""

from typing import NamedTuple

import numpy as np

# Quantiles are exact up to this many distinct values, and beyond that right to about 0.1%.
_SKETCH_VALUES = 4096


class Moments(NamedTuple):
    """For each position on the last axis, over the values that are present."""

    present: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # The sum of squared distances from the mean.
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray, gaps: np.ndarray | None) -> "Moments":
        """Values under `gaps` must be 0."""
        axes = tuple(range(max(values.ndim - 1, 1)))
        total = values.sum(axes, np.float64)
        count = np.full(total.shape, values.size // total.size)
        count = count if gaps is None else count - np.count_nonzero(gaps, axes)
        mean = total / np.maximum(count, 1)
        # The mean changes none of the rest, and masked reductions are several times slower.
        values = values if gaps is None else np.where(gaps, mean, values)
        low = np.where(count, values.min(axes), np.inf)
        high = np.where(count, values.max(axes), -np.inf)
        distances = np.subtract(values, mean, dtype=np.float64)
        return cls(count, mean, np.square(distances, out=distances).sum(axes), low, high)

    @classmethod
    def total(cls, parts: list["Moments"]) -> "Moments":
        present, mean, squares, low, high = map(np.array, zip(*parts, strict=True))
        count = present.sum(0)
        overall = (present * mean).sum(0) / np.maximum(count, 1)
        squares = (squares + present * (mean - overall) ** 2).sum(0)
        return cls(count, overall, squares, low.min(0), high.max(0))

    @property
    def std(self) -> np.ndarray:
        return np.sqrt(self.squares / np.maximum(self.present, 1))


class Sketch(NamedTuple):
    """Ascending values, each with how many values lie above the one before, up to itself."""

    values: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, values: np.ndarray) -> "Sketch":
        return cls(*np.unique(values, return_counts=True))._thinned()

    @classmethod
    def total(cls, parts: list["Sketch"]) -> "Sketch":
        return cls.exact(parts)._thinned()

    @classmethod
    def exact(cls, parts: list["Sketch"]) -> "Sketch":
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        distinct, places = np.unique(values, return_inverse=True)
        return cls(distinct, np.bincount(places, counts))

    def _thinned(self) -> "Sketch":
        if len(self.values) <= _SKETCH_VALUES:
            return self
        kept = self._quantiles(_SKETCH_VALUES)
        return Sketch(self.values[kept], np.diff(self.counts.cumsum()[kept], prepend=0))

    def _quantiles(self, count: int) -> np.ndarray:
        ranks = self.counts.cumsum()
        return np.unique(ranks.searchsorted(np.arange(1, count + 1) * ranks[-1] / count))

    def edges(self, bins: int) -> list[float]:
        """The greatest value of each bin but the last. Equal values share a bin."""
        if len(self.values) <= bins:
            return self.values[:-1].tolist()
        # The top value may fill several bins. It still gets one apart from all below it.
        places = np.minimum(self._quantiles(bins)[:-1], len(self.values) - 2)
        if self.counts[-1] * bins >= self.counts.sum():
            places = np.append(places, len(self.values) - 2)
        return self.values[np.unique(places)].tolist()
