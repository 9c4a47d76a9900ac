"""Finds a data set that TFDS has prepared, and opens the files of one of its splits."""

import os
from pathlib import Path
from typing import Any

from keras_dataio import files
from keras_dataio.errors import DataError, listed
from keras_dataio.sources.records.array_record import ArrayRecordFile
from keras_dataio.sources.records.record_file import SKIP_HINT, open_files
from keras_dataio.sources.records.shards import Shard, Shards

_INFO = "dataset_info.json"


def import_tfds() -> Any:
    try:
        import tensorflow_datasets
    except ImportError as error:
        raise ImportError("Reading TFDS data needs `pip install keras_dataio[tfds]`.") from error
    return tensorflow_datasets


def find_info(name: files.PathLike, data_dir: files.PathLike | None, download: bool) -> Any:
    """The `DatasetInfo`. Only a download opens a connection."""
    tfds, path = import_tfds(), Path(name).expanduser()
    if data_dir is None and (found := _prepared_in(path)):
        return tfds.builder_from_directory(found).info
    if isinstance(name, os.PathLike) or path.is_absolute() or name.startswith("."):
        if data_dir is not None:
            raise ValueError("Pass a name and `data_dir`, or else the prepared folder alone.")
        raise FileNotFoundError(f"{path} holds no {_INFO}, so TFDS has prepared nothing there.")
    where = {} if data_dir is None else {"data_dir": str(Path(data_dir).expanduser())}
    if download:
        builder = tfds.builder(name, **where)
        if not builder.is_prepared():
            builder.download_and_prepare()
        return tfds.builder_from_directory(builder.data_dir).info
    try:  # Unlike `tfds.builder`, this never asks the community's index.
        return tfds.core.read_only_builder.builder_from_files(name, **where).info
    except tfds.core.DatasetNotFoundError:
        folders = listed(map(str, tfds.core.utils.file_utils.list_data_dirs(where.get("data_dir"))))
        raise FileNotFoundError(
            f"TFDS has not prepared {name!r} in {folders}. Pass `download=True`, or `data_dir=`."
        ) from None


def _prepared_in(path: Path) -> Path | None:
    """The folder itself, or the only version or config below it."""
    for pattern in (_INFO, f"*/{_INFO}", f"*/*/{_INFO}"):
        found = [own.parent for own in path.glob(pattern) if "incomplete" not in own.parent.name]
        if len(found) > 1:
            raise DataError(f"{path} holds several data sets. Name one: {listed(map(str, found))}.")
        if found:
            return found[0]
    return None


def open_split(info: Any, split: Any, skips: bool) -> Shards:
    """`split` is an expression such as `"train[:10%]+test"`."""
    name = f"{info.full_name}, split {str(split)!r}"
    if split is None or isinstance(split, list | tuple | dict):
        raise TypeError(f"`split` is one expression, such as 'train+test'. Received: {split!r}")
    try:
        instructions = info.splits[split].file_instructions
    except (KeyError, ValueError, AssertionError) as error:
        raise DataError(
            f"{name}: {str(error).splitlines()[0]} The splits are {listed(info.splits)}."
        ) from None
    counts = {Path(own.filename): own.examples_in_shard for own in instructions}
    if not counts:
        raise DataError(f"{name} has no rows.")
    for path in counts:
        if not path.is_file():
            raise FileNotFoundError(f"{name}: {path} is missing. Copy or prepare the data again.")
    opened = dict(zip(counts, _open(info, list(counts), skips), strict=True))
    for path, file in opened.items():
        if (lacking := counts[path] - len(file.sizes)) < 0 or (lacking and not skips):
            raise DataError(
                f"{path} has {len(file.sizes)} records, but {_INFO} says {counts[path]}. Copy or "
                f"prepare the data again. {SKIP_HINT if lacking > 0 else ''}"
            )
        file.skipped = lacking
    parts = [
        (opened[Path(own.filename)], slice(own.skip, own.skip + own.take)) for own in instructions
    ]
    return Shards(name, parts)


def _open(info: Any, paths: list[Path], skips: bool) -> list[Shard]:
    kind = info.file_format.value if info.file_format else "tfrecord"
    if kind == "array_record":
        return list(map(ArrayRecordFile, paths))
    if kind != "tfrecord":
        raise DataError(f"{info.data_dir} holds {kind}. Prepare it as tfrecord or array_record.")
    return list(open_files(paths, skips))
