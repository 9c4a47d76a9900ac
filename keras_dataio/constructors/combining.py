"""Adapters that are made of others."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from keras_dataio.adapter import DataAdapter, Recipe
from keras_dataio.adapter.strata import mixture_of
from keras_dataio.constructors.assembly import assemble
from keras_dataio.constructors.joining import join
from keras_dataio.constructors.options import Options, find_like, make_recipe
from keras_dataio.errors import shown
from keras_dataio.sources.aligned import Aligned
from keras_dataio.sources.base import Source

Part = tuple[str, Source, Recipe]


def concat(*parts: DataAdapter | Iterable[DataAdapter], **options: Unpack[Options]) -> DataAdapter:
    """Adapters end to end, as if their rows were in one file. They may be of different formats.

    Columns are matched by name, and one codebook is learned from all rows.

    Args:
        *parts: Adapters, or a list of them.
        **options: As for `from_dict`. By default those of the parts, which must then agree.
    """
    found = _adapters("concat", parts)
    for data in found:
        _refuse_sampled(data, "`concat`", "Combine it with `kd.mix`, or sample after `concat`.")
    return join(found, options)


def mix(
    *parts: DataAdapter | Iterable[DataAdapter] | Sequence[float],
    weights: Sequence[float] | None = None,
    rows_per_epoch: int | None = None,
    **options: Unpack[Options],
) -> DataAdapter:
    """`concat`, with training passes in which each part has a set share of the rows.

    A part goes through all of its rows before it repeats one, across epochs too. `evaluate`,
    `predict` and indexing still see each row once, in order.

    Args:
        *parts: Adapters, or a list of them, which `weights` may follow.
        weights: One for each part, in proportion to its share. Equal by default.
        rows_per_epoch: The rows of a training pass. By default as many as the parts have together.
        **options: As for `concat`.
    """
    given: Any = parts
    if weights is None and len(given) > 1 and _are_numbers(given[-1]):
        *given, weights = given
    found = _adapters("mix", given)
    inner = [(own.source, own.recipe.sampling) for own in found]
    return join(found, options, mixture_of(inner, weights, rows_per_epoch))


def _are_numbers(values: Any) -> bool:
    is_list = isinstance(values, list | tuple | np.ndarray)
    return is_list and not any(isinstance(own, DataAdapter) for own in values)


def _adapters(function: str, parts: Iterable[Any]) -> list[DataAdapter]:
    found = []
    for own in parts:
        is_list = isinstance(own, Iterable) and not isinstance(own, DataAdapter | str | Mapping)
        found += [_adapter(function, data) for data in (own if is_list else [own])]
    if not found:
        raise ValueError(f"`{function}` needs at least one adapter.")
    return found


def _adapter(function: str, data: Any) -> DataAdapter:
    if not isinstance(data, DataAdapter):
        raise TypeError(
            f"`{function}` takes adapters, such as `kd.from_dict(...)`. Received: {shown(data)}"
        )
    return data


def _refuse_sampled(data: DataAdapter, function: str, remedy: str) -> None:
    if data.recipe.sampling:
        raise ValueError(f"{data!r} is mixed or balanced, which {function} would undo. {remedy}")


def align(
    *parts: DataAdapter | Mapping[str, DataAdapter], **options: Unpack[Options]
) -> DataAdapter:
    """Adapters side by side: row k of each belongs to row k. They need equally many rows.

    Each keeps its inputs, labels, weight and fields, unless `options` give others.

    Args:
        *parts: Adapters, or dicts of them, whose columns are then named like `"key/column"`.
        **options: As for `from_dict`. Those that choose rows or make batches are not taken from
            the parts.
    """
    named = [
        (f"{key}/" if key != "" else "", data)
        for own in parts
        for key, data in (own.items() if isinstance(own, Mapping) else [("", own)])
    ]
    if not named:
        raise ValueError("`align` needs at least one adapter.")
    return assemble_parts([part_of(prefix, data) for prefix, data in named], options)


def part_of(prefix: str, data: Any) -> Part:
    _refuse_sampled(_adapter("align", data), "`align`", "Align first, and then mix or balance.")
    if data.skipped_rows or data.discarded_rows:
        raise ValueError(
            f"{data!r} has lost rows, so the rest would meet the wrong ones. Give `skip_bad_rows`, "
            "or the field that discards, to the aligned data instead."
        )
    if data.like or data.recipe.functions:
        raise ValueError(f"{data!r} has `like=` or `map`. Give that to the aligned data instead.")
    return prefix, data.source, data.recipe


def assemble_parts(parts: Sequence[Part], options: Options) -> DataAdapter:
    like, source = find_like(options), Aligned([(prefix, own) for prefix, own, _ in parts])

    _check_same_rows([own for _, own, _ in parts])

    def names(attribute: str) -> tuple[str, ...]:
        return tuple(p + name for p, _, own in parts for name in getattr(own, attribute))

    def table(attribute: str) -> dict[str, Any]:
        return {p + k: v for p, _, own in parts for k, v in getattr(own, attribute).items()}

    weights = [prefix + own.weight for prefix, _, own in parts if own.weight]
    inherited: Any = {"label": None if like else names("labels"), "weight": weights}
    inherited["crosses"] = [[p + n for n in c] for p, _, own in parts for c in own.crosses]
    is_table = all(own.origin == "table" for _, _, own in parts)
    recipe = make_recipe(
        "table" if is_table else "arrays", inherited | options, list(source.schema)
    )
    origins: dict[str, Any] = {}
    aside = [*names("aside"), *names("labels"), *weights]
    for prefix, own, made in parts:
        used = set(made.candidates(own.schema))
        aside += [prefix + name for name in own.schema if name not in used]
        # Columns that were asked for are not judged again.
        origins |= {
            prefix + n: "arrays" if made.columns and made.origin != "lines" else made.origin_of(n)
            for n in own.schema
        }
    asked = {prefix + name for prefix, _, own in parts for name in own.columns or ()}
    fields = {k: v for k, v in table("fields").items() if k in recipe.labels or k not in aside}
    recipe = dataclasses.replace(
        recipe,
        fields=fields | recipe.fields,
        hints=table("hints"),
        aside=tuple(name for name in aside if name not in asked),
        index=recipe.index or names("index"),
        origins=origins,
    )
    return assemble(source, recipe, like)


def _check_same_rows(sources: Sequence[Source]) -> None:
    everything = np.arange(len(sources[0]))
    numbers = [own.row_numbers(slice(0, len(own))) for own in sources]
    chosen = [own for own in numbers if not np.array_equal(own, everything)]
    if any(not np.array_equal(own, chosen[0]) for own in chosen):
        raise ValueError(
            "The parts hold different rows of their sources. Align first, and then split or filter."
        )
