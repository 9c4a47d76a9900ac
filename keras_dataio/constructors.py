"""The `from_*` functions. Each opens a source and hands it to `DataAdapter`."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict, Unpack

import numpy as np

from keras_dataio import arrays, files
from keras_dataio.adapter import DataAdapter, Recipe, scan
from keras_dataio.adapter.recipe import Origin
from keras_dataio.errors import DataError
from keras_dataio.fields import Codebook, Field, Text
from keras_dataio.like import Like, codebook_of
from keras_dataio.sources.base import Reading, Selection, Source
from keras_dataio.sources.csv import CsvSource
from keras_dataio.sources.csv_file import CsvOptions
from keras_dataio.sources.lines import LinesSource
from keras_dataio.sources.memory import MemorySource, to_columns

Names = str | int | Sequence[str | int]


class Options(TypedDict, total=False):
    """The keywords that every constructor takes.

    Attributes:
        label: The column to predict, or several.
        weight: A column of sample weights.
        columns: The inputs to keep, in this order. By default all other columns.
        exclude: Columns that are not inputs.
        fields: A field for some columns, in place of the inferred one.
        like: An adapter, a model, a codebook or a saved file, whose codebook, label and reading
            options to use.
        pack: Whether scalar columns share the matrices `"numeric"` and `"categorical"`. True by
            default for CSV files and frames.
        batch_size: Used where a call gives none. 32 by default.
        seed: Fixes splits, orders and random crops. 0 by default.
        drop_remainder: Whether training passes leave out the rows of a last short batch.
    """

    label: Names | None
    weight: str | int | None
    columns: Names | None
    exclude: Names | None
    fields: Mapping[Any, Field] | None
    like: Like | None
    pack: bool | None
    batch_size: int
    seed: int
    drop_remainder: bool


def from_dict(data: Any, **options: Unpack[Options]) -> DataAdapter:
    """Rows from a dict of arrays or lists, a pandas or polars frame, or an Arrow table.

    Args:
        data: Columns of equal length. Arrays may have any number of axes, and are not copied.
        **options: `label`, `weight`, `columns`, `exclude`, `fields`, `like`, `pack`,
            `batch_size`, `seed` and `drop_remainder`.
    """
    is_dict = isinstance(data, Mapping)
    recipe, like = _read_options("arrays" if is_dict else "table", options)
    return _assemble(
        MemorySource(to_columns(data), "the dict" if is_dict else "the table"), recipe, like
    )


def from_csv(
    paths: files.Paths,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    missing: Iterable[str | float] | str | float | None = None,
    total_row: bool | None = None,
    **options: Unpack[Options],
) -> DataAdapter:
    """Rows from CSV files, plain or gzipped. A column's type is decided by all of its rows.

    Args:
        paths: A path, a pattern, or a list of them.
        header: Whether the first row holds names. Inferred by default. Without a header the
            columns are named "0", "1", ...
        delimiter: Inferred by default, among comma, semicolon, tab and bar.
        encoding: UTF-8 by default.
        decimal: The decimal mark, `"."` or `","`. Inferred by default.
        missing: The spellings or numbers that mean a gap, beside an empty cell. By default `NA`,
            `n/a`, `null`, `?` and the like.
        total_row: Whether a last row that starts with "Total" is dropped or is data. By default
            such a row raises.
        **options: As for `from_dict`.
    """
    recipe, like = _read_options("table", options)
    reading = _reading(recipe, like)
    if isinstance(missing, str) or not isinstance(missing, Iterable | None):
        missing = [missing]
    gaps = None if missing is None else list(map(str, missing))
    given = dataclasses.asdict(CsvOptions(header, delimiter, encoding, decimal, gaps, total_row))
    csv = CsvOptions(
        **reading.get("options", {}) | {k: v for k, v in given.items() if v is not None}
    )
    texts = [(path, files.read_utf8(path, csv.encoding)) for path in files.expand(paths)]
    names = [name for name, _ in recipe.mentions()]
    return _assemble(
        CsvSource(texts, csv, names, reading, like.labels if like else ()), recipe, like
    )


def from_tfrecords(paths: files.Paths, **options: Unpack[Options]) -> DataAdapter:
    """Rows from TFRecord files of `tf.train.Example`, plain, GZIP or ZLIB, without TensorFlow.

    Opening reads every record once, to verify its checksums and infer the schema.

    Args:
        paths: A path, a pattern, or a list of them.
        **options: As for `from_dict`.
    """
    from keras_dataio.sources.tfrecord import TFRecordSource  # Numba is slow to import.

    recipe, like = _read_options("records", options)
    return _assemble(TFRecordSource(files.expand(paths)), recipe, like)


def from_aligned_text(
    parts: Mapping[str, files.Paths], *, encoding: str | None = None, **options: Unpack[Options]
) -> DataAdapter:
    """Rows from text files, plain or gzipped, in which line k of each part belongs to row k.

    A label of sentences gives teacher forcing: it is also an input, `y` holds its next tokens,
    and the weights mask the padding.

    Args:
        parts: A column name for each path, pattern or list of them.
        encoding: UTF-8 by default.
        **options: As for `from_dict`.
    """
    if not isinstance(parts, Mapping):
        raise TypeError(
            f"Name each part, as in {{'src': 'train.en', 'tgt': 'train.de'}}. Received: {parts!r}"
        )
    recipe, like = _read_options("lines", options)
    reading = _reading(recipe, like)
    encoding = encoding or reading.get("options", {}).get("encoding")
    return _assemble(LinesSource.open(parts, encoding, reading), recipe, like)


def _read_options(origin: Origin, options: Options) -> tuple[Recipe, Codebook | None]:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(
            f"Unknown keyword {sorted(unknown)[0]!r}. The shared ones are "
            f"{', '.join(Options.__annotations__)}."
        )
    weight, columns, like = options.get("weight"), options.get("columns"), options.get("like")
    recipe = Recipe(
        origin,
        labels=_names(options.get("label")),
        weight=None if weight is None else str(weight),
        columns=None if columns is None else _names(columns),
        exclude=_names(options.get("exclude")),
        fields={str(name): field for name, field in (options.get("fields") or {}).items()},
        pack=options.get("pack"),
        batch_size=options.get("batch_size", Recipe.batch_size),
        seed=options.get("seed", Recipe.seed),
        drop_remainder=options.get("drop_remainder", Recipe.drop_remainder),
    )
    return recipe, None if like is None else codebook_of(like)


def _names(names: Names | None) -> tuple[str, ...]:
    if names is None:
        return ()
    return tuple(dict.fromkeys(map(str, [names] if isinstance(names, str | int) else names)))


def _reading(recipe: Recipe, like: Codebook | None) -> Reading:
    """How to read untyped text: as in training, and never as numbers where `Text` is asked for."""
    reading = like.reading if like else {}
    text: Reading = {name: [] for name, field in recipe.fields.items() if isinstance(field, Text)}
    return {**reading, "text": text | reading.get("text", {})}


def _assemble(source: Source, recipe: Recipe, like: Codebook | None) -> DataAdapter:
    if not len(source):
        raise DataError(f"{source.name} has no rows.")
    recipe.check(source)
    if like and not recipe.labels and all(label in source.schema for label in like.labels):
        recipe = dataclasses.replace(recipe, labels=like.labels)
    data = DataAdapter(_discard_overflow(source, recipe), recipe, like)
    if like:
        data.encoder(like)  # Refuses options that contradict it.
    return data


def _discard_overflow(source: Source, recipe: Recipe) -> Source:
    fits = np.ones(len(source), bool)
    for name, field in recipe.fields.items():
        if isinstance(field, Text) and field.overflow == "discard":
            for rows in scan.chunks(source, [name]):
                with scan.located(source, name, rows):
                    tokens = field.split(source.read(rows, [name])[name])
                fits[rows] &= arrays.list_lengths(tokens) <= (field.max_length or 0)
    if fits.all():
        return source
    warnings.warn(
        f"{source.name}: discarded {np.sum(~fits)} of {len(source)} rows longer than `max_length`.",
        stacklevel=4,
    )
    return Selection(source, np.flatnonzero(fits))
