"""Adapters over files of text."""

from collections.abc import Mapping
from typing import Any, Unpack

from keras_dataio import files
from keras_dataio.adapter import DataAdapter, Recipe
from keras_dataio.constructors.assembly import assemble
from keras_dataio.constructors.combining import assemble_parts, part_of
from keras_dataio.constructors.options import Options, asked_of_text, find_like, make_recipe
from keras_dataio.errors import listed
from keras_dataio.sources import lines


def from_aligned_text(
    parts: Mapping[Any, files.Paths | DataAdapter] | files.PathLike,
    *,
    encoding: str | None = None,
    in_memory: bool | None = None,
    **options: Unpack[Options],
) -> DataAdapter:
    """Rows from text files, plain, GZIP or ZLIB, in which line k of each part belongs to row k.

    A label of sentences gives teacher forcing: it is also an input, `y` holds its next tokens,
    and the weights mask the padding.

    Args:
        parts: A column name for each path, pattern or list of them. A tuple of names reads
            tab-separated cells, and `None` in it passes over one. A part may be an adapter, as for
            `align`. One path alone gives the column `"text"`, or with tabs `"0"`, `"1"`, ...
        encoding: UTF-8 by default.
        in_memory: As for `from_csv`.
        **options: As for `from_dict`.
    """
    like = find_like(options)
    trained = like.reading if like else {}
    encoding = encoding or trained.get("options", {}).get("encoding")
    if isinstance(parts, list | tuple):
        raise TypeError(
            f"Name each part, as in {{'src': 'train.en', 'tgt': 'train.de'}}. Received: {parts!r}"
        )
    named: Mapping[Any, Any] = parts if isinstance(parts, Mapping) else {None: parts}
    others = [part_of(f"{k}/", own) for k, own in named.items() if isinstance(own, DataAdapter)]
    texts = []
    for key, paths in named.items():
        if not isinstance(paths, DataAdapter):
            found = [files.TextFile(path) for path in files.expand(paths)]
            texts.append((_names(key, found[0], encoding), found))
    names = [name for own, _ in texts for name in own if name is not None]
    if len(set(names)) < len(names) or not (names or others):
        raise ValueError(f"The parts need names that differ. Received: {listed(names) or 'none'}")
    if not texts:
        return assemble_parts(others, options)
    columns = [*names, *(prefix + name for prefix, own, _ in others for name in own.schema)]
    recipe = make_recipe("lines", options, columns)
    reading = {"text": asked_of_text(recipe, names)["text"] | trained.get("text", {})}
    source = lines.LinesSource(lines.read_parts(texts, encoding, in_memory), encoding, reading)
    if others:
        return assemble_parts([("", source, Recipe("lines")), *others], options)
    return assemble(source, recipe, like)


def _names(key: Any, first: files.TextFile, encoding: str | None) -> lines.Names:
    if key is None:
        count = lines.count_cells(first, encoding)
        return ("text",) if count == 1 else tuple(map(str, range(count)))
    return (
        tuple(own if own is None else str(own) for own in key)
        if isinstance(key, tuple)
        else (str(key),)
    )
