"""Chooses the order of a pass: plain, sampled, in buckets of like length, or packed."""

import dataclasses
from typing import Any

import numpy as np

from keras_dataio import cache, splits
from keras_dataio.adapter.batcher import Batcher
from keras_dataio.adapter.recipe import Recipe
from keras_dataio.buckets import Bucket, BucketedOrder, Buckets, sort_rows
from keras_dataio.errors import check_count, listed
from keras_dataio.order import Order
from keras_dataio.sampling import PooledOrder, SampledOrder, Sampling


def make_order(
    batcher: Batcher,
    batch_size: int | None,
    *,
    shuffle: bool,
    training: bool,
    shard: tuple[int, int] | None = None,
    devices: int = 1,
) -> Order:
    """Which rows each batch of each pass holds. Only training passes are other than plain."""
    recipe = batcher.encoder.recipe
    shared: dict[str, Any] = {
        "batch_size": recipe.batch_size if batch_size is None else batch_size,
        "seed": recipe.seed,
        "shuffle": shuffle,
        "training": training,
        "drop_remainder": recipe.drop_remainder,
        "shard": shard or (0, 1),
        "devices": devices,
    }
    # Read with a model's codebook, a file may have other rows than its adapter.
    count = len(batcher.encoder.source)
    if training and any(own.room for own in batcher.padders.values()):
        return _packed(batcher, recipe, shared)
    if training and recipe.sampling:
        return _sampled(batcher, recipe.sampling, shared)
    if not (training and recipe.buckets):
        return Order(count, **shared)
    if recipe.buckets.has_own_sizes and batch_size is not None:
        raise ValueError("The buckets set their own batch sizes. Leave `batch_size` out.")
    return BucketedOrder(count, **shared, buckets=_buckets(batcher, recipe.buckets, shared))


def _sampled(batcher: Batcher, sampling: Sampling, shared: dict[str, Any]) -> Order:
    encoder, size = batcher.encoder, shared["batch_size"]
    count = sampling.rows_per_epoch or len(encoder.source)
    check_count("batch_size", size)
    if shared["drop_remainder"] and count > size:  # Rows that are never drawn keep their turn.
        count -= count % size
    shared = shared | {"strata": encoder.strata, "method": sampling.method}
    if not (buckets := encoder.recipe.buckets):
        return SampledOrder(count, **shared)
    if buckets.has_own_sizes:
        raise ValueError(
            "Each pass over mixed or balanced data draws other lengths, so `Buckets(tokens=)` and "
            "`Buckets(batch_sizes=)` would give it no fixed number of steps. Use `batch_size`."
        )
    found = _buckets(batcher, buckets, shared)
    numbers = cache.per_row(len(encoder.source), np.min_scalar_type(len(found)))
    for number, bucket in enumerate(found):
        numbers[bucket.rows] = number
    return PooledOrder(count, **shared, buckets=numbers, widths=tuple(own.widths for own in found))


def _buckets(batcher: Batcher, buckets: Buckets, shared: dict[str, Any]) -> tuple[Bucket, ...]:
    extents = {key: own.extents for key, own in batcher.padders.items()}
    lengths = _lengths(batcher, buckets)
    replicas = shared["shard"][1] * shared["devices"]
    found = sort_rows(buckets, lengths, extents, shared["batch_size"], replicas)

    def respecting_fixed(key: str, widths: Any) -> tuple[int, ...]:
        return tuple(a or b for a, b in zip(batcher.padders[key].fixed, widths, strict=True))

    return tuple(
        dataclasses.replace(own, widths={k: respecting_fixed(k, w) for k, w in own.widths.items()})
        for own in found
    )


def _lengths(batcher: Batcher, buckets: Buckets) -> np.ndarray:
    """As `Text` counts them: before teacher forcing, and for utterances those of the longest."""
    padders = {own.column: own for own in batcher.padders.values()}
    if not padders:
        raise ValueError("`buckets` need an input of text, or of lists that vary in length.")
    if isinstance(buckets.by, str) and buckets.by not in padders:
        raise ValueError(f"`by` must be one of {listed(padders)}. Received: by={buckets.by!r}")

    def lengths(rows: slice) -> dict[str, np.ndarray]:
        return {name: own.extents[rows, -1] + own.is_shifted for name, own in padders.items()}

    if not callable(buckets.by):
        found = cache.per_row(len(batcher.encoder.source), np.int32)
        for rows in splits.stretches(len(found)):
            own = lengths(rows)
            found[rows] = own[buckets.by] if buckets.by else np.max(list(own.values()), axis=0)
        return found
    found = np.asarray(buckets.by(lengths(slice(None))))
    if (
        found.shape != (len(batcher.encoder.source),)
        or found.dtype.kind not in "iu"
        or found.min() < 0
    ):
        raise ValueError("`by` must return one whole number, 0 or more, for each row.")
    return found


def _packed(batcher: Batcher, recipe: Recipe, shared: dict[str, Any]) -> Order:
    from keras_dataio.packing import PackedOrder, Packs  # Numba is slow to import.

    slots, padders = batcher.encoder.slots, batcher.padders.values()
    used = {slots[key].columns[0] for key in (*batcher.keys, *batcher.label_keys.values())}
    if loose := used - {own.column for own in padders if own.room}:
        raise ValueError(
            f"Packing joins rows, so every input and label needs `kd.Text(pack_to=)`. "
            f"These lack it: {listed(sorted(loose))}."
        )
    if recipe.buckets:
        raise ValueError("Packed rows all have one width. Leave `buckets` out.")
    if recipe.sampling:
        raise ValueError(
            "Each pass over mixed or balanced data draws other lengths, so `kd.Text(pack_to=)` "
            "would give it no fixed number of steps. Use `buckets=True`, or pack a `kd.concat`."
        )
    lengths = np.hstack([own.extents for own in padders])
    room = np.array([min(own.room or 0, own.fixed[0] or own.room or 0) for own in padders])
    packs = Packs.of(lengths, room, recipe.seed)
    return PackedOrder(len(packs.bounds) - 1, **shared, packs=packs)
