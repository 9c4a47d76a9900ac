"""Adapters over folders of images."""

import dataclasses
from typing import Unpack

from keras_dataio import files
from keras_dataio.adapter import DataAdapter
from keras_dataio.constructors.assembly import assemble, with_defaults
from keras_dataio.constructors.options import Options, find_like, make_recipe
from keras_dataio.fields import Image, Label
from keras_dataio.sources.image_folder import IMAGE, LABEL, PATH, ImageFolder


def from_image_folder(
    directory: files.PathLike,
    image_size: int | tuple[int, int] | None = None,
    *,
    crop: str | None = None,
    channels: int | None = None,
    **options: Unpack[Options],
) -> DataAdapter:
    """Rows from the images below a folder, in the order of their paths.

    The columns are `"image"`, `"label"`, the subfolder at the top, and `"path"`, the index. With
    no subfolders there is no label. Hidden files and files that are no images are ignored.

    Args:
        image_size, crop, channels: As for `kd.Image`. For its other options, give the column
            `"image"` a field in `fields=`.
        **options: As for `from_dict`.
    """
    like, fields = find_like(options), dict(options.get("fields") or {})
    if (image_size, crop, channels) != (None, None, None):
        given = fields.get(IMAGE, Image())
        own = {"size": image_size, "crop": crop, "channels": channels}
        own = {key: value for key, value in own.items() if value is not None}
        if not isinstance(given, Image) or any(getattr(given, key) is not None for key in own):
            raise ValueError(f"Give {' and '.join(own)} either as keywords or in `fields=`.")
        fields[IMAGE] = dataclasses.replace(given, **own)  # type: ignore[arg-type]
    source = ImageFolder(directory, labelled=options.get("label", LABEL) is not None)
    options = with_defaults(options, like, label=LABEL if LABEL in source.schema else None)
    recipe = make_recipe("arrays", {**options, "fields": fields}, list(source.schema))
    hints = {IMAGE: Image(), LABEL: Label()}
    return assemble(source, dataclasses.replace(recipe, hints=hints, aside=(LABEL, PATH)), like)
