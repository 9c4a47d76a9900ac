"""Adapters over tables and arrays."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, Unpack

from keras_dataio import files
from keras_dataio.adapter import DataAdapter
from keras_dataio.adapter.recipe import resolve
from keras_dataio.constructors.assembly import assemble
from keras_dataio.constructors.options import (
    Options,
    asked_of_text,
    find_like,
    make_recipe,
    mentioned,
)
from keras_dataio.errors import no_such_column
from keras_dataio.sources.csv import CsvSource
from keras_dataio.sources.csv_options import CsvOptions
from keras_dataio.sources.csv_request import CsvHeads, CsvRequest
from keras_dataio.sources.memory import from_memory

Gaps = Iterable[str | float] | str | float


def from_dict(data: Any, **options: Unpack[Options]) -> DataAdapter:
    """Rows from a dict of arrays or lists, a pandas or polars frame, or an Arrow table.

    Args:
        data: Columns of equal length. Arrays may have any number of axes, and are not copied. A
            nested dict gives columns named by their path, as in `"user/age"`.
        **options: `label`, `weight`, `columns`, `exclude`, `index`, `fields`, `groups`, `crosses`,
            `like`, `pack`, `skip_bad_rows`, `max_rows`, `batch_size`, `buckets`,
            `seed` and `drop_remainder`.
    """
    like, source = find_like(options), from_memory(data)
    origin: Any = "arrays" if isinstance(data, Mapping) else "table"
    return assemble(source, make_recipe(origin, options, list(source.schema)), like)


def from_csv(
    paths: files.Paths,
    *,
    header: bool | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    quotes: bool | None = None,
    title_rows: int | None = None,
    footer_rows: int | None = None,
    total_row: bool | None = None,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    missing: Gaps | Mapping[Any, Gaps] | None = None,
    in_memory: bool | None = None,
    **options: Unpack[Options],
) -> DataAdapter:
    """Rows from CSV files, plain or gzipped. A column's type is decided by all of its rows.

    Args:
        paths: A path, a URL, a pattern, or a list of them.
        header: Whether the first row holds names. Inferred by default. Without a header the
            columns are named "0", "1", ...
        delimiter: Inferred by default, among comma, semicolon, tab and bar.
        encoding: UTF-8 by default.
        quotes: False reads `"` as plain text.
        title_rows: The lines above the table, blank ones included. Inferred by default.
        footer_rows: The rows below the table, blank ones not counted. Inferred by default.
        total_row: Whether a last row that looks like a total is dropped or is data. By default
            such a row raises.
        decimal: The decimal mark, `"."` or `","`. Inferred by default.
        dayfirst: Whether `01/02/2020` is in February. Inferred by default.
        missing: The spellings or numbers that mean a gap, beside an empty cell, or a dict of them
            by column. Among numbers and dates `NA`, `null`, `?` and the like are gaps too, unless
            the list is empty.
        in_memory: Whether the typed rows stay in memory or go to the cache folder, from where they
            are read as needed. By default only large tables go there.
        **options: As for `from_dict`.
    """
    like = find_like(options)
    trained = like.reading if like else {}
    given = CsvOptions(
        header=header,
        delimiter=delimiter,
        encoding=encoding,
        quotes=quotes,
        title_rows=title_rows,
        footer_rows=footer_rows,
        total_row=total_row,
        decimal=decimal,
        dayfirst=dayfirst,
        skip_bad_rows=options.get("skip_bad_rows"),
    )
    request = CsvRequest(
        texts=[files.TextFile(path) for path in files.expand(paths)],
        options=given.over(trained.get("options", {})),
        in_memory=in_memory,
        known=mentioned(options),
        asked={},
        like=trained,
        labels=like.label_columns if like else (),
    )
    heads = CsvHeads(request)
    recipe = make_recipe("table", options, heads.columns)
    recipe.check([*heads.names[0].all, *recipe.groups], heads.name)  # Before a long read.
    request = dataclasses.replace(
        request,
        options=CsvOptions(missing=_gaps(missing, heads)).over(dataclasses.asdict(request.options)),
        asked=asked_of_text(recipe, heads.names[0].all),
    )
    return assemble(CsvSource(request, heads), recipe, like)


def _gaps(missing: Any, heads: CsvHeads) -> Any:
    if not isinstance(missing, Mapping):
        is_one = isinstance(missing, str) or not isinstance(missing, Iterable)
        return None if missing is None else list(map(str, [missing] if is_one else missing))
    by_name = {name: gaps for key, gaps in missing.items() for name in resolve(key, heads.columns)}
    for name in set(by_name) - set(heads.names[0].all):
        raise no_such_column(name, heads.columns, heads.name, "named in `missing=`")
    return {name: _gaps(gaps, heads) for name, gaps in by_name.items()}


def from_parquet(
    paths: files.Paths, *, in_memory: bool | None = None, **options: Unpack[Options]
) -> DataAdapter:
    """Rows from Parquet files, with their own types, missing values and categories.

    Args:
        paths: A path, a URL, a pattern, a list of them, or a folder. Its `column=value`
            subfolders give columns too.
        in_memory: As for `from_csv`.
        **options: As for `from_dict`.
    """
    from keras_dataio.sources.parquet import ParquetSource  # Slow to import.

    like, source = find_like(options), ParquetSource(paths, in_memory)
    return assemble(source, make_recipe("table", options, list(source.schema)), like)
