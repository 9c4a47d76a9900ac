"""Leaves out the rows that the user asked to lose, and says how many they are."""

import numpy as np

from keras_dataio import arrays
from keras_dataio.adapter import scan
from keras_dataio.adapter.inference import holds_image_paths, holds_images
from keras_dataio.adapter.recipe import Recipe
from keras_dataio.box_formats import CLASS_KEYS
from keras_dataio.errors import DataError, warn
from keras_dataio.fields import Boxes, Codebook, Image, Label, Mask, Text
from keras_dataio.fields.image import is_broken
from keras_dataio.sources.base import Selection, Source, located


def screened(source: Source, recipe: Recipe, like: Codebook | None) -> Source:
    if recipe.skip_bad_rows:
        source = _without_missing_targets(source, recipe, like)
        source = _without_broken_images(source, recipe, like)
    if source.skipped:
        total = len(source) + source.skipped
        warn(f"{source.name}: skipped {source.skipped} bad rows of {total}.")
    source = _without_long_rows(source, recipe)
    is_capped = recipe.max_rows is not None and recipe.max_rows < len(source)
    return Selection(source, np.arange(recipe.max_rows or 0)) if is_capped else source


def _without_long_rows(source: Source, recipe: Recipe) -> Source:
    limited = {
        name: field
        for name, field in recipe.fields.items()
        if isinstance(field, Text) and field.overflow == "discard"
    }

    def fit(rows: slice) -> np.ndarray:
        fits = []
        for name, field in limited.items():
            with located(source, name, rows):
                fits.append(field.fits(source.column(name, rows)))
        return np.all(fits, 0)

    kept = scan.keep_rows(source, list(limited), fit, in_parallel=True) if limited else source
    if lost := len(source) - len(kept):
        kept.discarded = lost
        warn(f"{source.name}: discarded {lost} of {len(source)} rows longer than `max_length`.")
    return kept if lost else source


def _without_missing_targets(source: Source, recipe: Recipe, like: Codebook | None) -> Source:
    fields = recipe.known_fields(like)
    # An image may have no boxes.
    boxes = {name: field for name, field in fields.items() if isinstance(field, Boxes)}
    optional = {*boxes, *(own.classes for own in boxes.values()), *(CLASS_KEYS if boxes else ())}
    weight = recipe.weight or (like.weight if like else None)
    # With a separator, an empty cell is a row with none of the classes.
    names = [
        name
        for name in dict.fromkeys(filter(None, [*recipe.labels, weight]))
        if name in source.schema
        and not (name in optional and arrays.is_list(source.schema[name]))
        and not (isinstance(field := fields.get(name), Label) and field.separator)
    ]

    def are_whole(rows: slice) -> np.ndarray:
        return ~np.any([arrays.rows_with_gaps(c) for c in source.read(rows, names).values()], 0)

    return _counted(source, scan.keep_rows(source, names, are_whole)) if names else source


def _without_broken_images(source: Source, recipe: Recipe, like: Codebook | None) -> Source:
    """Decodes every image and mask once."""
    known = recipe.known_fields(like)
    candidates = recipe.candidates(source.schema)
    named = [n for n in candidates if n not in recipe.aside or recipe.columns or n in recipe.fields]
    reads_paths = {*recipe.labels, *(named if recipe.columns or recipe.origin == "arrays" else ())}
    fields = {name: known[name] for name in (*named, *recipe.labels) if name in known}
    for name in {*named, *recipe.labels} - known.keys() if len(source) else ():
        if holds_images(source, name) or (name in reads_paths and holds_image_paths(source, name)):
            fields[name] = Mask() if name in recipe.labels else Image()
    fields = {name: field for name, field in fields.items() if isinstance(field, Image | Mask)}
    files = recipe.with_image_files(source, fields, skips=True)

    def are_whole(rows: slice) -> np.ndarray:
        bad = np.zeros(rows.stop - rows.start, bool)
        for name, column in files.read(rows, list(fields)).items():
            if column.type == arrays.BYTES:
                bad |= [
                    is_broken(own, isinstance(fields[name], Mask)) for own in column.to_pylist()
                ]
            bad |= arrays.to_mask(column.is_null())
        return ~bad

    if not (fields and len(source)):
        return source
    whole = scan.keep_rows(files, list(fields), are_whole, in_parallel=True)
    return _counted(source, Selection(source, whole.rows))


def _counted(source: Source, kept: Source) -> Source:
    if not len(kept):
        raise DataError(f"{source.name}: every row is bad. To see why, leave `skip_bad_rows` out.")
    kept.skipped += len(source) - len(kept)
    return kept if len(kept) < len(source) else source
