"""Adapters that are made of others."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Unpack

import numpy as np

from keras_dataio.adapter import DataAdapter, Recipe
from keras_dataio.constructors.assembly import assemble
from keras_dataio.constructors.options import Options, find_like, make_recipe
from keras_dataio.sources.aligned import Aligned
from keras_dataio.sources.base import Source

Part = tuple[str, Source, Recipe]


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
    if not isinstance(data, DataAdapter):
        raise TypeError(f"`align` takes adapters, such as `kd.from_dict(...)`. Received: {data!r}")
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
