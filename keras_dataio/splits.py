"""Which part each row goes to. Part 0 is the rest, and part k has the k-th fraction.

Arrays with one number a row may be on disk, so the work is done a stretch at a time.
"""

from collections.abc import Sequence

import numpy as np

from keras_dataio import cache
from keras_dataio.order import SPLIT, generator

_STRETCH = 1 << 20


def stretches(rows: int) -> list[slice]:
    return [slice(start, min(start + _STRETCH, rows)) for start in range(0, rows, _STRETCH)]


def counts_of(classes: np.ndarray, count: int) -> np.ndarray:
    """The rows in each of `count` classes."""
    counts = np.zeros(count, np.int64)
    for rows in stretches(len(classes)):
        counts += np.bincount(classes[rows], minlength=count)
    return counts


def sizes_of(rows: int, fractions: Sequence[float]) -> list[int]:
    """The rows that each fraction stands for."""
    if not (fractions and all(0 < fraction < 1 for fraction in fractions) and sum(fractions) < 1):
        raise ValueError(
            "Each fraction, and their sum, must lie between 0 and 1: the first part is the rest. "
            f"Received: {list(fractions)}"
        )
    sizes = [round(rows * fraction) for fraction in fractions]
    if not all(sizes) or sum(sizes) >= rows:
        raise ValueError(f"Splitting {list(fractions)} off {rows} rows leaves one part empty.")
    return sizes


def at_random(classes: np.ndarray, sizes: Sequence[int], seed: int) -> np.ndarray:
    """Divides every class in the same proportions, keeping at least one of its rows in the rest."""
    rng = generator(seed, SPLIT)
    count = int(classes.max()) + 1
    left = counts_of(classes, count)
    quotas = _quotas(left, sizes, rng)
    parts = cache.per_row(len(classes), np.uint8)
    for rows in stretches(len(classes)):
        here = np.bincount(classes[rows], minlength=count)
        # How many of each class's rows in this stretch a fair draw from all of them would hit.
        free, pool, shares = here.copy(), left.copy(), []
        for quota in quotas:
            shares.append(rng.hypergeometric(quota, pool - quota, free))
            pool, free = pool - quota, free - shares[-1]
            quota -= shares[-1]
        left -= here
        queue = rng.permutation(rows.stop - rows.start)
        narrow = classes[rows].astype(np.min_scalar_type(count))  # Narrow ids sort by radix.
        queue = queue[np.argsort(narrow[queue], kind="stable")]
        numbers = np.tile(np.arange(len(sizes) + 1), count)
        parts[rows][queue] = np.repeat(numbers, np.stack([free, *shares], 1).ravel())
    return parts


def _quotas(counts: np.ndarray, sizes: Sequence[int], rng: np.random.Generator) -> list[np.ndarray]:
    room, quotas = np.maximum(counts - 1, 0), []
    if room.sum() < sum(sizes):
        raise ValueError(
            "Too many classes have too few rows to keep one of each in the first part. Split off "
            "less, or pass `stratify=False`."
        )
    for size in sizes:
        fair = counts * (size / counts.sum())
        quota = np.minimum(fair.astype(np.int64), room)
        while lacking := size - quota.sum():
            able = rng.permutation(np.flatnonzero(quota < room))
            quota[able[np.argsort((quota - fair)[able], kind="stable")[:lacking]]] += 1
        quotas.append(quota)
        room = room - quota
    return quotas


def in_order(keys: np.ndarray, sizes: Sequence[int]) -> np.ndarray | None:
    """Gives later parts the greater keys. Equal keys stay together; `None` if too few differ."""
    ordered = cache.per_row(len(keys), keys.dtype)
    ordered[:] = keys
    ordered.sort()
    earliest = [0]  # Each part needs one key of its own.
    for _ in sizes:
        earliest.append(int(ordered.searchsorted(ordered[earliest[-1]], "right")))
        if earliest[-1] == len(keys):
            return None
    firsts: list[int] = []
    stop = wanted = len(keys)
    for size, least in zip(sizes[::-1], earliest[:0:-1], strict=True):
        wanted -= size
        key = ordered[np.clip(wanted, least, stop - 1)]
        before, after = ordered.searchsorted(key, "left"), ordered.searchsorted(key, "right")
        stop = int(after if after < stop and after - wanted < wanted - before else before)
        firsts.insert(0, stop)
    parts = cache.per_row(len(keys), np.uint8)
    for rows in stretches(len(keys)):
        parts[rows] = ordered[firsts].searchsorted(keys[rows], "right")
    return parts


def rows_of(parts: np.ndarray, part: int) -> np.ndarray:
    """The numbers of the rows in one part, in order."""
    counts = [int(np.count_nonzero(parts[rows] == part)) for rows in stretches(len(parts))]
    found, at = cache.per_row(sum(counts), np.int64), 0
    for rows, count in zip(stretches(len(parts)), counts, strict=True):
        found[at : at + count] = np.flatnonzero(parts[rows] == part) + rows.start
        at += count
    return found
