"""The image files below a folder, with the folder at the top as each one's class."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import files
from keras_dataio.arrays import TEXT
from keras_dataio.errors import DataError, listed, shown
from keras_dataio.sources.memory import MemorySource

IMAGE, LABEL, PATH = "image", "label", "path"

# Some cannot be decoded. They then raise, and are not lost unseen.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".gif", ".bmp", ".webp", ".tif", ".tiff", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".jp2", ".heic", ".heif", ".jxl"),
)
_LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")
_SPLITS = {"train", "training", "val", "valid", "validation", "dev", "eval", "test", "testing"}
_SIGNATURE_BYTES = 16


class ImageFolder(MemorySource):
    """The full paths, the classes if there are subfolders, and the paths within the folder.

    Args:
        labelled: Whether the classes will be used, so that the layout must make sense as such.
    """

    def __init__(self, directory: files.PathLike, labelled: bool) -> None:
        root = Path(directory).expanduser().absolute()
        found = list(_walk(str(root), (), frozenset()))
        if not found:
            raise FileNotFoundError(f"The folder {root} holds no images.")
        classes = [folders[0] if folders else None for _, folders in found]
        if labelled and any(classes):
            _check_layout(root, found)
        try:
            columns = {IMAGE: pa.array([path for path, _ in found], TEXT)}
        except UnicodeEncodeError as error:
            raise DataError(
                f"The name {shown(error.object, 300)} is not UTF-8. Rename it."
            ) from None
        columns |= {LABEL: pa.array(classes, TEXT)} if any(classes) else {}
        columns[PATH] = pc.utf8_slice_codeunits(columns[IMAGE], len(str(root / "_")) - 1)
        super().__init__(columns, str(root))
        self.index = (PATH,)


Found = tuple[str, tuple[str, ...]]  # A file's path, and the folders between the root and it.


def _walk(folder: str, above: tuple[str, ...], seen: frozenset[str]) -> Iterator[Found]:
    """In the order of the names. Links are followed, but not in a circle."""
    if (real := os.path.realpath(folder)) in seen:
        return
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith(".") or entry.name in _LITTER:
            continue
        if entry.is_dir():
            yield from _walk(entry.path, (*above, entry.name), seen | {real})
        elif entry.name.lower().endswith(_SUFFIXES) or _starts_like_image(entry):
            yield entry.path, above


def _starts_like_image(entry: os.DirEntry[str]) -> bool:
    """For downloads, whose names may end in anything."""
    if not entry.is_file():
        return False
    with Path(entry).open("rb") as file:
        return files.is_encoded_image(file.read(_SIGNATURE_BYTES))


def _check_layout(root: Path, found: list[Found]) -> None:
    if stray := [path for path, folders in found if not folders]:
        raise DataError(
            f"{shown(stray[0], 300)} lies beside the folders of the classes, and so has none. Move "
            "such images, or pass `label=None` to read all of them without classes."
        )
    tops = sorted({folders[0] for _, folders in found})
    below = {folders[1] for _, folders in found if folders[1:]}
    words = [set(re.findall("[a-z]+", top.lower())) for top in tops]
    named = {frozenset(own & _SPLITS) for own in words} - {frozenset()}
    # Without folders of their own, `bullet train` and `test tube` are classes.
    are_splits = len(named) > 1 and bool(below or all(own & _SPLITS for own in words))
    if are_splits or (len(tops) == 1 and len(below) > 1):
        raise DataError(
            f"The classes of {root} would be {listed(tops)}. Name the folder that holds one "
            f"folder for each class, such as {str(root / tops[-1])!r}, or pass `label=None`."
        )
