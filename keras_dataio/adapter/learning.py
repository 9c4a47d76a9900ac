"""Learns a codebook from the training rows, in one pass over each column."""

from typing import Any

from keras_dataio.adapter import scan
from keras_dataio.adapter.inference import choose_fields
from keras_dataio.adapter.recipe import Recipe
from keras_dataio.errors import DataError
from keras_dataio.fields import Codebook, Field, Numeric
from keras_dataio.fields.codebook import packed_key
from keras_dataio.sources.base import Rows, Source
from keras_dataio.threads import parallel_map

Chunk = tuple[slice, dict[str, Any]]  # Rows, and their prepared columns.

_SAMPLE_ROWS = 64


def learn(source: Source, recipe: Recipe) -> tuple[Codebook, list[Chunk]]:
    """The codebook, and the columns worth keeping as they were prepared on the way."""
    if not len(source):
        raise DataError(f"{source.name} has no rows to learn from.")
    fields = choose_fields(source, recipe)
    kept = scan.worth_keeping(source, fields)
    sampled = [name for name, field in fields.items() if field.learns_from_sample]
    handled = {*kept, *sampled}
    streamed = [name for name in fields if name not in handled]

    summaries: dict[str, list[Any]] = {name: [] for name in fields}
    chunks: list[Chunk] = []
    for names in filter(None, (kept, streamed, sampled)):
        group = {name: fields[name] for name in names}
        parts: list[Any] = (
            [scan.sample_rows(source, _SAMPLE_ROWS)]
            if names is sampled
            else scan.chunks(source, names)
        )
        results = _summarise(source, group, parts, keep=names is kept)
        for rows, (found, prepared) in zip(parts, results, strict=True):
            for name in names:
                summaries[name].append(found[name])
            if prepared:
                chunks.append((rows, prepared))

    packed = recipe.origin == "table" if recipe.pack is None else recipe.pack

    def finish(name: str) -> Field:
        with scan.located(source, name, None):
            field = fields[name].with_learned(fields[name].merge(summaries[name]))
            if isinstance(field, Numeric):
                return field.settle(packed and packed_key(field) is not None)
            return field

    learned = dict(zip(fields, parallel_map(finish, fields), strict=True))
    codebook = Codebook(
        learned, labels=recipe.labels, weight=recipe.weight, packed=packed, reading=source.reading
    )
    return codebook, chunks


def _summarise(
    source: Source, fields: dict[str, Field], parts: list[Rows], keep: bool
) -> list[tuple[dict[str, Any], dict[str, Any]]]:
    def work(rows: Rows) -> tuple[dict[str, Any], dict[str, Any]]:
        prepared, summaries = scan.prepare(source, fields, rows), {}
        for name, field in fields.items():
            with scan.located(source, name, rows):
                summaries[name] = field.summarise(prepared[name])
        return summaries, prepared if keep else {}

    return parallel_map(work, parts)
