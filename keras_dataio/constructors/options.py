"""The keywords that all constructors share, and what they ask of a source."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypedDict

from keras_dataio.adapter.recipe import Key, Names, Origin, Recipe, keys_of, resolve
from keras_dataio.buckets import Buckets
from keras_dataio.fields import (
    Categorical,
    Codebook,
    Date,
    Field,
    Image,
    Label,
    Mask,
    Numeric,
    Text,
)
from keras_dataio.like import Like, codebook_of
from keras_dataio.sources.base import Reading


class Options(TypedDict, total=False):
    """The keywords that every constructor takes. A column is given by its name or its position.

    Attributes:
        label: The column to predict, or several.
        weight: A column of sample weights.
        columns: The inputs to keep, in this order. By default all other columns.
        exclude: Columns that are not inputs.
        index: The column that names the rows. It is no input, and `data.index` gives it.
        fields: A field for some columns, in place of the inferred one.
        groups: New columns, each made of a list of columns of numbers, which it replaces as inputs.
        crosses: Tuples of categorical or binned columns whose combinations the model also sees.
        like: An adapter, a model, a codebook or a saved file, whose codebook, label and reading
            options to use.
        pack: Whether scalar columns share the matrices `"numeric"` and `"categorical"`. True by
            default for CSV files, Parquet files and frames.
        skip_bad_rows: Leaves out, and counts, the rows without a label or weight. In a CSV file
            also those that are ragged, misquoted, or have stray text among numbers or dates. Also
            corrupt records and broken images.
        batch_size: Used where a call gives none. 32 by default.
        seed: Fixes splits, orders and random crops. 0 by default.
        buckets: Training batches of rows of like length: true, a list of boundaries, or `Buckets`.
        max_rows: Keeps only the first rows, counted after any are skipped or discarded.
        drop_remainder: Whether training passes leave out the rows of a last short batch.
    """

    label: Names | None
    weight: Key | None
    columns: Names | None
    exclude: Names | None
    index: Names | None
    fields: Mapping[Any, Field] | None
    groups: Mapping[str, Names] | None
    crosses: Iterable[Sequence[Key]] | None
    like: Like | None
    pack: bool | None
    skip_bad_rows: bool
    batch_size: int
    seed: int
    buckets: Buckets | Sequence[int] | int | bool | None
    max_rows: int | None
    drop_remainder: bool


def find_like(options: Options) -> Codebook | None:
    """Also refuses unknown keywords, before any file is read."""
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(
            f"Unknown keyword {sorted(unknown)[0]!r}. The shared ones are "
            f"{', '.join(Options.__annotations__)}."
        )
    like = options.get("like")
    return None if like is None else codebook_of(like)


def mentioned(options: Options) -> list[Key]:
    """The columns that the keywords name, as they were given."""
    groups = options.get("groups") or {}
    named: list[Any] = [
        options.get(key) for key in ("label", "weight", "columns", "exclude", "index")
    ]
    named += [list(options.get("fields") or ()), *groups.values()]
    return [key for names in named for key in keys_of(names) if key not in groups]


def make_recipe(origin: Origin, options: Options, columns: Sequence[str]) -> Recipe:
    """`columns` are those of the source."""
    groups = {str(k): resolve(v, columns) for k, v in (options.get("groups") or {}).items()}

    def names(given: Any) -> tuple[str, ...]:
        return tuple(dict.fromkeys(resolve(given, columns, groups)))

    declared = (options.get("fields") or {}).items()
    weight = names(options.get("weight"))
    if len(weight) > 1:
        raise ValueError(f"`weight` names one column. Received: {options['weight']!r}")
    return Recipe(
        origin,
        labels=names(options.get("label")),
        weight=next(iter(weight), None),
        columns=None if options.get("columns") is None else names(options["columns"]),
        exclude=names(options.get("exclude")),
        index=names(options.get("index")),
        fields={name: field for key, field in declared for name in names(key)},
        groups=groups,
        crosses=tuple(map(names, options.get("crosses") or ())),
        pack=options.get("pack"),
        skip_bad_rows=options.get("skip_bad_rows", False),
        batch_size=options.get("batch_size", Recipe.batch_size),
        buckets=Buckets.of(options.get("buckets")),
        max_rows=options.get("max_rows"),
        seed=options.get("seed", Recipe.seed),
        drop_remainder=options.get("drop_remainder", Recipe.drop_remainder),
    )


def asked_of_text(recipe: Recipe, columns: Sequence[str]) -> Reading:
    """How the recipe wants untyped columns read. See `sources.verdicts` for the keys."""
    members = [name for group in recipe.groups.values() for name in group]
    used = {*recipe.candidates(columns), *recipe.labels}
    kinds = {name: "any" for name in columns if name not in used}
    kinds |= dict.fromkeys([*members, *filter(None, [recipe.weight])], "number")
    asked: Reading = {"text": {}, "kinds": kinds, "dates": {}, "dayfirst": {}}
    for name, field in recipe.fields.items():
        if isinstance(field, Text | Image | Mask) or (isinstance(field, Label) and field.multi):
            asked["text"][name] = None if isinstance(field, Image | Mask) else []
        elif isinstance(field, Numeric) or (isinstance(field, Label) and field.dtype):
            kinds[name] = "number"
        elif isinstance(field, Categorical):
            kinds[name] = "names"
        elif isinstance(field, Label):
            kinds[name] = "any"
        elif isinstance(field, Date):
            kinds[name] = "date"
            asked["dates"][name] = {"format": field.format, "first_year": field.first_year}
            asked["dayfirst"] |= {} if field.dayfirst is None else {name: field.dayfirst}
    return asked
