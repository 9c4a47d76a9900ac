"""Leaves out the rows that the user asked to lose, and says how many they are."""

import functools

import numpy as np

from keras_dataio import arrays
from keras_dataio.adapter import scan
from keras_dataio.adapter.recipe import Recipe
from keras_dataio.errors import warn
from keras_dataio.fields import Codebook, Field, Label, Text
from keras_dataio.sources.base import Source


def screened(source: Source, recipe: Recipe, like: Codebook | None) -> Source:
    if recipe.skip_bad_rows:
        source = _without_missing_targets(source, recipe, like)
    if source.skipped:
        total = len(source) + source.skipped
        warn(f"{source.name}: skipped {source.skipped} bad rows of {total}.")
    limited = {
        name: field
        for name, field in recipe.fields.items()
        if isinstance(field, Text) and field.overflow == "discard"
    }
    if not limited:
        return source
    kept = scan.keep_rows(source, list(limited), functools.partial(_fit, source, limited))
    if lost := len(source) - len(kept):
        warn(f"{source.name}: discarded {lost} of {len(source)} rows longer than `max_length`.")
    return kept if lost else source


def _fit(source: Source, fields: dict[str, Text], rows: slice) -> np.ndarray:
    fits = []
    for name, field in fields.items():
        with scan.located(source, name, rows):
            tokens = field.split(source.column(name, rows))
        fits.append(arrays.list_lengths(tokens) <= (field.max_length or 0))
    return np.all(fits, 0)


def _without_missing_targets(source: Source, recipe: Recipe, like: Codebook | None) -> Source:
    fields: dict[str, Field] = (like.fields if like else {}) | recipe.fields
    weight = recipe.weight or (like.weight if like else None)
    # With a separator, an empty cell is a row with none of the classes.
    names = [
        name
        for name in dict.fromkeys(filter(None, [*recipe.labels, weight]))
        if name in source.schema
        and not (isinstance(field := fields.get(name), Label) and field.separator)
    ]

    def are_whole(rows: slice) -> np.ndarray:
        return ~np.any([arrays.rows_with_gaps(c) for c in source.read(rows, names).values()], 0)

    kept = scan.keep_rows(source, names, are_whole)
    kept.skipped += len(source) - len(kept)
    return kept if len(kept) < len(source) else source
