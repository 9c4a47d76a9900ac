"""Ties masks and boxes to the image whose crop they follow, and boxes to their classes."""

from dataclasses import replace
from typing import Any

from keras_dataio import arrays, box_formats
from keras_dataio.adapter.recipe import Recipe
from keras_dataio.errors import DataError, listed
from keras_dataio.fields import Boxes, Field, Image, Label, Mask
from keras_dataio.fields.boxes import BoxClasses
from keras_dataio.sources.base import Source

Fields = dict[str, Field]


def tie(fields: Fields, source: Source, recipe: Recipe) -> Fields:
    """The unlearned fields, with each follower naming its image."""
    fields = dict(fields)
    images = [n for n, own in fields.items() if isinstance(own, Image) and n not in recipe.labels]
    moving = [n for n in images if any(fields[n].options()[key] for key in ("size", "crop"))]
    for name in fields if moving else ():
        if name not in recipe.fields and not isinstance(fields[name], Image | Mask | Boxes):
            fields[name] = _follower(name, fields[name], source, moving, name in recipe.labels)
    for name, field in fields.items():
        if isinstance(field, Mask | Boxes):
            if (field.image or (images[0] if len(images) == 1 else None)) not in images:
                raise ValueError(
                    f"{name!r} must name the input of images that it belongs to, in "
                    f"`kd.{type(field).__name__}(image=)`. Those are: {listed(images) or 'none'}."
                )
            fields[name] = replace(field, image=field.image or images[0])
    for name, field in fields.items():
        if isinstance(field, Boxes):
            fields |= _with_classes(name, field, fields, source, recipe)
    return fields


def _follower(name: str, field: Field, source: Source, images: list[str], is_label: bool) -> Field:
    """An inferred field that would stay put while its image moves is a mask, or lacks a format."""
    shape = arrays.row_shape(source.schema[name])
    is_named = name in box_formats.BOX_KEYS or name.endswith(("bbox", "box", "boxes"))
    if is_named and shape[-1:] == (4,):
        return Boxes()
    sizes = [arrays.row_shape(source.schema[image])[:2] for image in images]
    # The size of an encoded image is not known yet. `Mask` raises if it differs.
    is_alike = shape[:2] in sizes or (is_label and () in sizes)
    is_numbers = arrays.is_number(arrays.element_type(source.schema[name]))
    return Mask() if len(shape) in (2, 3) and is_alike and is_numbers else field


def _with_classes(
    name: str, field: Boxes, fields: Fields, source: Source, recipe: Recipe
) -> Fields:
    if field.format is None:
        raise DataError(
            f"{source.name}, column {name!r}: to follow their image, boxes need a format, as in "
            f"`kd.Boxes('xyxy')`. The formats are {listed(box_formats.FORMATS)}."
        )
    has_several = len(arrays.row_shape(source.schema[name])) > 1
    beside = [own for own in fields if (own in recipe.labels) == (name in recipe.labels)]
    usual = [key for key in reversed(box_formats.CLASS_KEYS) if key in beside and has_several]
    if field.classes not in fields and getattr(recipe.fields.get(name), "classes", None):
        raise ValueError(f"The classes of {name!r}, {field.classes!r}, are no label and no input.")
    classes = field.classes if field.classes in fields else next(iter(usual), None)
    if classes is None:
        return {name: replace(field, classes=None)}
    given = recipe.fields.get(classes) or recipe.hints.get(classes) or Label()
    if not isinstance(given, Label):
        raise ValueError(f"The classes of boxes, {classes!r}, take `kd.Label`. Received: {given!r}")
    options: Any = given.options() | {"multi": False, "boxes": name}
    return {name: replace(field, classes=classes), classes: BoxClasses(**options)}


def sized(fields: Fields) -> Fields:
    """The learned fields, with each follower told the shape of what it follows."""
    fields = dict(fields)
    for name, field in fields.items():
        if isinstance(field, Mask | Boxes):
            height, width, _ = fields[field.image or ""].learned["shape"]
            fields[name] = field.resized_to((height, width))
        elif isinstance(field, BoxClasses):
            width = fields[field.boxes].learned["shape"][:-1]
            fields[name] = field.with_learned(field.learned | {"width": width})
    return fields
