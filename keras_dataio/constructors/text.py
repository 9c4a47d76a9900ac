"""Adapters over files of text."""

from collections.abc import Mapping
from typing import Unpack

from keras_dataio import files
from keras_dataio.adapter import DataAdapter
from keras_dataio.constructors.assembly import assemble
from keras_dataio.constructors.options import (
    Options,
    asked_of_text,
    find_like,
    make_recipe,
)
from keras_dataio.sources.lines import LinesSource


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
    like, names = find_like(options), list(map(str, parts))
    recipe = make_recipe("lines", options, names)
    trained = like.reading if like else {}
    encoding = encoding or trained.get("options", {}).get("encoding")
    reading = {"text": asked_of_text(recipe, names)["text"] | trained.get("text", {})}
    return assemble(LinesSource.open(parts, encoding, reading), recipe, like)
