"""Puts adapters end to end: one source, one recipe and one codebook for all their rows."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.adapter import DataAdapter, Recipe
from keras_dataio.adapter.inference import holds_image_paths, holds_images
from keras_dataio.constructors.assembly import assemble
from keras_dataio.constructors.options import Options, asked_of_text, find_like, make_recipe
from keras_dataio.errors import DataError, listed, no_such_column, shown, warn
from keras_dataio.fields import Codebook, Field, Image, Label, Mask
from keras_dataio.sampling import Mixture
from keras_dataio.sources import agreement
from keras_dataio.sources.base import Source
from keras_dataio.sources.concatenated import Concatenated
from keras_dataio.sources.derived import FileContents
from keras_dataio.sources.named import Named, class_names

# The kind of data that parts of several kinds are treated as: the first of these that one has.
_ORIGINS = ("lines", "table", "records", "tfds", "arrays")
_BATCHING = ("batch_size", "seed", "buckets", "drop_remainder")
_NOT_LEARNED = (*_BATCHING, "max_rows")


def join(
    parts: Sequence[DataAdapter], options: Options, mixture: Mixture | None = None
) -> DataAdapter:
    like = find_like(options) or _agreed("like", (own.like for own in parts))
    recipe = dataclasses.replace(_recipe(parts, options, like), sampling=mixture)
    sources = _with_files([_as_asked(own, recipe) for own in parts], parts, recipe)
    sources, hints = _with_hints(sources, parts, recipe)
    source = Concatenated(agreement.agreed(sources), [own.source for own in parts])
    _warn_of_ids_beside_names(sources, recipe)
    _check_columns(source, parts, recipe)
    _warn_of_widths(sources, recipe, recipe.known_fields(like).keys() | hints.keys())
    recipe = dataclasses.replace(_without_lost(recipe, source, parts), hints=hints)
    if like:
        source = source.conform(like.reading, like.label_columns)
    data = assemble(source, recipe, like)
    # Added last, as each part has told of its own.
    data.source.skipped += sum(own.skipped_rows for own in parts)
    data.source.discarded += sum(own.discarded_rows for own in parts)
    teacher = None if like else _teacher(parts, options)
    return data if teacher is None else DataAdapter(data.source, data.recipe, None, teacher)


def _teacher(parts: Sequence[DataAdapter], options: Options) -> DataAdapter | None:
    """Parts that were all split off learn from the parts that they were split from."""
    teachers = list(dict.fromkeys(own.teacher for own in parts if own.teacher is not None))
    if any(own.teacher is None for own in parts):
        return None
    learned: Any = {key: value for key, value in options.items() if key not in _NOT_LEARNED}
    return join(teachers, learned) if learned or len(teachers) > 1 else teachers[0]


def _agreed(keyword: str, values: Iterable[Any], about: str = "") -> Any:
    """The one value that the parts give, not counting those that give none."""
    given = [value for value in values if value is not None]
    for other in given[1:]:
        if other != given[0]:
            raise DataError(
                f"The parts differ in `{keyword}=`{about}: {shown(given[0], 200)} and "
                f"{shown(other, 200)}. Open them alike, or pass `{keyword}=` when combining them."
            )
    return next(iter(given), None)


def _recipe(parts: Sequence[DataAdapter], options: Options, like: Codebook | None) -> Recipe:
    recipes = [own.recipe for own in parts]
    if any(own.functions != recipes[0].functions for own in recipes):
        raise ValueError("The parts differ in their `map`. Give it to the combined data instead.")
    inherited: Any = {"exclude": _all(own.exclude for own in recipes)}
    for key in _BATCHING:
        default, values = getattr(Recipe, key), (getattr(own, key) for own in recipes)
        inherited[key] = next((value for value in values if value != default), default)
    # No label or weight is a choice too, which only a codebook's overrides.
    blank: Any = None if like else []
    stated: dict[str, list[Any]] = {
        "label": [list(own.labels) or blank for own in recipes],
        "weight": [own.weight or blank for own in recipes],
        "columns": [own.columns for own in recipes],
        "index": [own.index or None for own in recipes],
        "crosses": [own.crosses or None for own in recipes],
        "pack": [own.pack for own in recipes],
    }
    for key in stated.keys() - options.keys():
        inherited[key] = _agreed(key, _in_one_order(stated[key]))
    if "label" not in options and like and not all(own.labels for own in recipes):
        inherited["label"] = None  # `assemble` takes the codebook's, if all parts have it.
    groups = _merged("groups", [own.groups for own in recipes], options.get("groups") or {})
    origin: Any = min((own.origin for own in recipes), key=_ORIGINS.index)
    columns = _all(own.columns for own in parts)
    given: Any = inherited | options | {"groups": groups | dict(options.get("groups") or {})}
    recipe = make_recipe(origin, given, columns)
    fields = [{n: _rootless(field) for n, field in own.fields.items()} for own in recipes]
    # The field of a former label would make it an input.
    changed = set(_all(own.labels for own in recipes)) - set(recipe.labels)
    asked = {*(recipe.columns or ()), *recipe.fields}
    if "columns" in options and "exclude" not in options:
        recipe = dataclasses.replace(recipe, exclude=())
    aside = _all([*own.aside, *own.labels, *filter(None, [own.weight])] for own in recipes)
    return dataclasses.replace(
        recipe,
        fields=_merged("fields", fields, {*recipe.fields, *changed}) | recipe.fields,
        origins={name: kind for own in recipes for name, kind in own.origins.items()},
        aside=tuple(name for name in aside if name not in asked),
        withholds_labels=any(own.withholds_labels for own in recipes),
        split_by=_all(own.split_by for own in recipes),
        functions=recipes[0].functions,
    )


def _all(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for group in groups for name in group))


def _in_one_order(values: list[Any]) -> list[Any]:
    """Lists of the same names count as the first of them."""
    first: dict[frozenset[Any], Any] = {}
    return [
        first.setdefault(frozenset(own), own) if isinstance(own, list | tuple) else own
        for own in values
    ]


def _merged(
    keyword: str, tables: Sequence[Mapping[str, Any]], settled: Collection[str]
) -> dict[str, Any]:
    return {
        name: _agreed(keyword, (own.get(name) for own in tables), f" for {name!r}")
        for name in _all(tables)
        if name not in settled
    }


def _rootless(field: Field) -> Field:
    """`_with_files` has each part read from its own folder."""
    return dataclasses.replace(field, root=None) if isinstance(field, Image | Mask) else field


def _as_asked(part: DataAdapter, recipe: Recipe) -> Source:
    """A field decides how a file's cells are read, also if it was given to another part."""
    new = {name: own for name, own in recipe.fields.items() if name not in part.recipe.fields}
    asked = asked_of_text(dataclasses.replace(recipe, fields=new), [])
    return agreement.as_asked(part.source, asked) if new else part.source


def _with_files(
    sources: list[Source], parts: Sequence[DataAdapter], recipe: Recipe
) -> list[Source]:
    """Paths become their files where a part names its own folder, or another holds bytes."""
    known = [own.recipe.known_fields(own.like) | recipe.fields for own in parts]
    roots: list[dict[str, Any]] = [{} for _ in parts]
    for name in _all(own.schema for own in sources):
        paths = [k for k, own in enumerate(sources) if own.schema.get(name) == arrays.TEXT]
        stored = [own for own in sources if own.schema.get(name) == arrays.BYTES]
        given = getattr(recipe.fields.get(name), "root", None)
        folders = {
            k: given or getattr(parts[k].recipe.fields.get(name), "root", None) for k in paths
        }
        if not (paths and (stored or (any(folders.values()) and not given))):
            continue
        if any(isinstance(own.get(name), Image | Mask) for own in known) or (
            holds_images(stored[0], name) and holds_image_paths(sources[paths[0]], name)
        ):
            for k, folder in folders.items():
                roots[k][name] = folder
    return [
        FileContents(s, own, recipe.skip_bad_rows) if own else s
        for s, own in zip(sources, roots, strict=True)
    ]


def _with_hints(
    sources: list[Source], parts: Sequence[DataAdapter], recipe: Recipe
) -> tuple[list[Source], dict[str, Field]]:
    """What the parts' descriptions agree on. Classes that they number apart go by their names."""
    hints: dict[str, Field] = {}
    for name in _all(own.recipe.hints for own in parts):
        if not all(name in own.schema for own in sources):
            continue
        each = [own.recipe.hints.get(name) for own in parts]
        given = [hint for hint in each if hint is not None]
        is_text = any(_holds_text(own.schema[name]) for own in sources)
        if any(map(class_names, each)) and (is_text or any(own != given[0] for own in given)):
            if name in recipe.groups:
                raise DataError(f"The parts number the classes of {name!r} differently.")
            sources = [_named(own, name, hint) for own, hint in zip(sources, each, strict=True)]
            lists = [getattr(hint, "classes", None) for hint in each]
            classes = list(_all(filter(None, lists))) if all(lists) else None
            hints[name] = Label(classes=classes, multi=arrays.is_list(sources[0].schema[name]))
        elif all(own == given[0] for own in given):
            hints[name] = given[0]
        elif all(isinstance(own, Image | Label) and type(own) is type(given[0]) for own in given):
            hints[name] = _in_common(given)
        elif name in (*recipe.candidates([name]), *recipe.labels) and name not in recipe.fields:
            _agreed("fields", given, f" for {name!r}")
    return sources, hints


def _in_common(hints: Sequence[Field]) -> Field:
    """With the options that all have."""
    pairs = hints[0].options().items()
    return type(hints[0])(**{k: v for k, v in pairs if all(h.options()[k] == v for h in hints)})


def _holds_text(kind: pa.DataType) -> bool:
    return arrays.element_type(kind) in (arrays.TEXT, arrays.BYTES)


def _named(source: Source, name: str, hint: Field | None) -> Source:
    if _holds_text(source.schema[name]):
        return source
    if not (names := class_names(hint)):
        raise DataError(
            f"{source.name}, column {name!r}: the other parts name their classes, each in its own "
            "way, so these numbers could mean any. Write the names in their place."
        )
    return Named(source, {name: names})


def _warn_of_ids_beside_names(sources: Sequence[Source], recipe: Recipe) -> None:
    for label in set(recipe.labels) - set(recipe.fields):
        kinds = [(own.name, own.schema.get(label, pa.null())) for own in sources]
        numbered = [where for where, kind in kinds if pa.types.is_integer(kind)]
        if numbered and any(_holds_text(kind) for _, kind in kinds):
            warn(
                f"The label {label!r} holds integers in {numbered[0]}, and text in another part. "
                "Each integer is then a class of its own, and not the id of a name. If that is "
                "right, give the label `kd.Label()` in `fields=`."
            )


def _warn_of_widths(sources: Sequence[Source], recipe: Recipe, settled: Collection[str]) -> None:
    """Vectors of two widths are more often two sets of features than sequences."""
    for name in recipe.candidates(agreement.shared_columns(sources)):
        kinds = [own.schema[name] for own in sources]
        widths = {arrays.row_shape(kind) for kind in kinds}
        are_vectors = all(len(own) == 1 and own[0] for own in widths) and all(
            pa.types.is_floating(arrays.element_type(kind)) for kind in kinds
        )
        if are_vectors and len(widths) > 1 and name not in settled:
            warn(
                f"The parts give {name!r} the row shapes {listed(sorted(map(str, widths)))}, so it "
                "is padded with zeros. If that is right, give it `kd.Sequence()` in `fields=`."
            )


def _check_columns(source: Source, parts: Sequence[DataAdapter], recipe: Recipe) -> None:
    """An input of one part must be in all."""
    lost = [name for name in _all(own.columns for own in parts) if name not in source.schema]
    unasked = {*recipe.aside, *(name for own in parts for name in own.source.index)}
    inputs = [n for n in recipe.candidates(lost) if recipe.columns or n not in unasked]
    for name in (*recipe.labels, *filter(None, [recipe.weight]), *inputs):
        if name in lost and name not in recipe.groups:
            lacking = next(own for own in parts if name not in own.columns)
            role = "another part has it; leave it out with `exclude=`"
            role = role if name in inputs else "the label or weight of another part"
            raise no_such_column(name, lacking.columns, lacking.source.name, role)


def _without_lost(recipe: Recipe, source: Source, parts: Sequence[DataAdapter]) -> Recipe:
    """A column that is in only some parts, and that nobody needs, is gone."""
    lost = set(_all(own.columns for own in parts)) - {*source.schema, *recipe.groups}
    return dataclasses.replace(
        recipe,
        exclude=tuple(name for name in recipe.exclude if name not in lost),
        index=tuple(name for name in recipe.index if name not in lost),
        fields={name: field for name, field in recipe.fields.items() if name not in lost},
    )
