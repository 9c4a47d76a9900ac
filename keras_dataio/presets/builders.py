"""Opens the rows that a config names, and fills in what it leaves to be inferred."""

import re
from typing import Any

from keras_dataio import files
from keras_dataio.adapter import DataAdapter, scan
from keras_dataio.adapter.inference import ENCODED_IMAGE
from keras_dataio.constructors.generated import synthetic
from keras_dataio.constructors.records import from_tfrecords
from keras_dataio.constructors.tfds import from_tfds
from keras_dataio.errors import DataError, listed
from keras_dataio.fields import Image, Label
from keras_dataio.fields.image import shapes_of
from keras_dataio.presets.config import ImageDatasetConfig
from keras_dataio.remote.copies import Found
from keras_dataio.sources.base import Source, located

_RECORDS_LABEL = "image/class/label"
_SYNTHETIC_STEPS = 100
_SAMPLE_ROWS = 64
# What may follow a split's name: a shard's number or a suffix, but not more of a longer name.
_AFTER_SPLIT = r"([-_.]\d.*|\.(tfrecords?|tfrec|records?|gz|zlib|zz)\b.*)?"


def open_data(config: ImageDatasetConfig) -> DataAdapter:
    """One input, the images, and one label. They are cropped and resized, and nothing more."""
    data = {"tfds": _tfds, "records": _records, "synthetic": _synthetic}[config.builder](config)
    if config.num_examples not in (None, data.num_rows):
        raise DataError(f"{data!r} does not have num_examples={config.num_examples} rows.")
    name, label = _image_column(data, config), _label_column(data)
    size, channels = config.image_size, config.num_channels
    if size is None or channels is None:
        shapes = _sampled_shapes(data.with_files(), name)
        if size is None and len({shape[:2] for shape in shapes}) > 1:
            raise DataError(f"The images of {data!r} differ in size. Give an `image_size`.")
        described = getattr(data.recipe.hints.get(name), "channels", None)
        size = size or shapes[0][0]
        channels = channels or described or max(shape[2] for shape in shapes)
    crop = None if not config.crop else "random" if config.is_training else "center"
    image = Image(
        size, crop=crop, channels=channels, cache_mb=Image.cache_mb if config.cache else 0
    )
    return data.with_recipe(
        columns=(name,),
        fields={name: image, label: _label_field(data.recipe.hints.get(label), config)},
        batch_size=config.global_batch_size,
        drop_remainder=config.is_training,
        seed=config.seed,
    )


def _tfds(config: ImageDatasetConfig) -> DataAdapter:
    if config.name is None:
        raise ValueError("The builder 'tfds' needs a `name`.")
    label: Any = {"label": config.label_key} if config.label_key else {}
    where: Any = {"data_dir": config.data_dir, "download": config.download}
    return from_tfds(config.name, config.split, **where, **label)


def _records(config: ImageDatasetConfig) -> DataAdapter:
    paths = config.filenames or _files_of_split(config)
    image, label = config.image_key or ENCODED_IMAGE, config.label_key or _RECORDS_LABEL
    return from_tfrecords(paths, label=label, columns=[image])


def _files_of_split(config: ImageDatasetConfig) -> list[files.PathLike]:
    if config.data_dir is None:
        raise ValueError("The builder 'records' needs `filenames` or a `data_dir`.")
    if re.search(r"[\[+]", config.split):
        raise ValueError(
            f"The split {config.split!r} needs the builder 'tfds'. Records have names."
        )
    folder, pattern = files.place(config.data_dir), re.escape(config.split) + _AFTER_SPLIT
    inside = files.inside(folder, deep=False)
    paths = [own for name, own in inside.items() if re.fullmatch(pattern, name)]
    if not paths:
        raise FileNotFoundError(f"{folder} has no files like '{config.split}-00000-of-00128'.")
    return [own.url.text if isinstance(own, Found) else own for own in paths]


def _synthetic(config: ImageDatasetConfig) -> DataAdapter:
    if config.image_size is None or config.num_classes is None:
        raise ValueError("The builder 'synthetic' needs `image_size` and `num_classes`.")
    return synthetic(
        config.num_examples or _SYNTHETIC_STEPS * config.global_batch_size,
        image_size=config.image_size,
        channels=config.num_channels or 3,
        num_classes=config.num_classes,
    )


def _image_column(data: DataAdapter, config: ImageDatasetConfig) -> str:
    recipe = data.recipe
    images = [
        n for n, own in recipe.hints.items() if isinstance(own, Image) and n not in recipe.aside
    ]
    found = recipe.columns or (
        [config.image_key] if config.builder == "tfds" and config.image_key else images
    )
    if len(found) != 1 or found[0] not in data.columns:
        raise DataError(f"Name the images in `image_key`: one of {listed(data.columns)}.")
    return found[0]


def _sampled_shapes(source: Source, name: str) -> list[tuple[int, ...]]:
    rows = scan.sample_rows(source, _SAMPLE_ROWS)
    with located(source, name, rows):
        return shapes_of(Image().prepare(source.column(name, rows)))


def _label_column(data: DataAdapter) -> str:
    if len(data.recipe.labels) != 1:
        raise DataError(
            f"{data!r} does not have one label, or withholds it. Name it in `label_key`: one of "
            f"{listed(data.columns)}."
        )
    return data.recipe.labels[0]


def _label_field(described: Any, config: ImageDatasetConfig) -> Label:
    names = getattr(described, "classes", None)
    if config.num_classes is not None and len(names or ()) != config.num_classes:
        names = list(range(config.num_classes))
    return Label(
        classes=names, numbered_from=config.label_offset if config.builder == "records" else 0
    )
