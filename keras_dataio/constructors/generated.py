"""Adapters over rows that are made up."""

import dataclasses
from typing import Unpack

import numpy as np

from keras_dataio.adapter import DataAdapter
from keras_dataio.constructors.assembly import assemble, with_defaults
from keras_dataio.constructors.options import Options, find_like, make_recipe
from keras_dataio.errors import check_count
from keras_dataio.fields import Image, Label
from keras_dataio.sources.counting import Counting
from keras_dataio.sources.image_folder import IMAGE, LABEL
from keras_dataio.sources.memory import MemorySource


def synthetic(
    num_rows: int = 1024,
    *,
    image_size: int | tuple[int, int] = 224,
    channels: int = 3,
    num_classes: int = 1000,
    **options: Unpack[Options],
) -> DataAdapter:
    """Black images of class 0, as `"image"` and `"label"`, to time a model without its input.

    Args:
        **options: As for `from_dict`.
    """
    for name, count in (
        ("num_rows", num_rows),
        ("channels", channels),
        ("num_classes", num_classes),
    ):
        check_count(name, count)
    like, image = find_like(options), Image(image_size, channels=channels)
    # Every row is a view of the same zeros.
    columns = {
        IMAGE: np.zeros((*np.broadcast_to(image_size, 2), channels), np.uint8),
        LABEL: np.zeros((), np.int32),
    }
    columns = {name: np.broadcast_to(own, (num_rows, *own.shape)) for name, own in columns.items()}
    recipe = make_recipe("arrays", with_defaults(options, like, label=LABEL), list(columns))
    hints = {IMAGE: image, LABEL: Label(classes=list(range(num_classes)), numbered_from=0)}
    recipe = dataclasses.replace(recipe, hints=hints, aside=(LABEL,))
    return assemble(MemorySource(columns, "the synthetic data"), recipe, like)


def from_range(size: int, **options: Unpack[Options]) -> DataAdapter:
    """Rows with one column, `"index"`, in which row i holds i. The source takes no memory.

    With `map` it gives shuffled, sharded batches of anything that can be fetched by number.

    Args:
        **options: As for `from_dict`.
    """
    check_count("size", size)
    source = Counting(int(size))
    return assemble(source, make_recipe("arrays", options, list(source.schema)), find_like(options))
