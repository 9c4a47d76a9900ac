"""Encoded images and arrays of pixels."""

import os
import re
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import BadValue, check_choice, check_count, shown
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec

Images = np.ndarray | list[memoryview]

_SIGNATURE = re.compile(
    rb"\xff\xd8\xff|\x89PNG\r\n|GIF8[79]a|RIFF....WEBP|BM....\0\0\0\0", re.DOTALL
)


def is_encoded_image(data: pa.Buffer) -> bool:
    return _SIGNATURE.match(memoryview(data)) is not None


@dataclass
class Image(Field):
    """Image files, their bytes, or uint8 arrays, as uint8 pixels: (height, width, channels).

    Args:
        size: One number for a square, or (height, width). By default images keep their size,
            which must then be the same for all.
        crop: `None` stretches the whole image to `size`. `"center"` takes the largest centred
            window of that shape. `"random"` takes a window of random size and place in training
            passes, and the centred one otherwise.
        min_area: The smallest random window, as a share of the area of the largest.
        channels: 1 or 3, for encoded images. By default 3, but 1 for grey images with no `size`.
        root: The folder that a column of relative paths starts from. By default that of the
            table's file, or else the working folder. It is not saved in the codebook, as other
            data may have other images of the same names.
    """

    size: int | tuple[int, int] | None = None
    _: KW_ONLY
    crop: str | None = None
    min_area: float = 0.35
    channels: int | None = None
    root: str | os.PathLike[str] | None = None

    learns_from_sample = True
    draws_per_row = 3

    def __post_init__(self) -> None:
        check_choice("crop", self.crop, [None, "center", "random"])
        check_choice("channels", self.channels, [None, 1, 3])
        if not 0 < self.min_area <= 1:
            raise ValueError(f"`min_area` must be in (0, 1]. Received: min_area={self.min_area}")
        if self.size is not None:
            height, width = np.broadcast_to(self.size, 2).tolist()
            check_count("size", height)
            check_count("size", width)
            self.size = (height, width)

    def prepare(self, column: pa.Array) -> Images:
        if column.null_count:
            row = arrays.first_row(arrays.to_mask(column.is_null()))
            raise BadValue(row, "the image is missing. Drop such rows with `filter`.")
        if column.type == arrays.BYTES:
            return [memoryview(value.as_buffer()) for value in column]
        shape = arrays.row_shape(column.type)
        if (
            arrays.element_type(column.type) != pa.uint8()
            or None in shape
            or len(shape) not in (2, 3)
        ):
            raise BadValue(
                0,
                "`kd.Image` takes paths, encoded bytes or equally sized uint8 arrays, but the "
                f"column holds {shown(column[0].as_py(), 40)}.",
            )
        images, _ = arrays.to_numpy(column)
        return images if images.ndim == 4 else images[..., None]

    def summarise(self, prepared: Images) -> list[int]:
        if isinstance(prepared, np.ndarray):
            height, width, channels = prepared.shape[1:]
        elif self.size is not None:
            height, width, channels = 0, 0, 3
        else:
            from keras_dataio.fields import pixels  # OpenCV is slow to import.

            found = [pixels.count_channels(data, row) for row, data in enumerate(prepared)]
            channels = max(found)
            height, width = pixels.decode(prepared[0], channels, 0).shape[:2]
        size = self.size if isinstance(self.size, tuple) else (height, width)
        return [*size, self.channels or channels]

    def merge(self, summaries: list[list[int]]) -> dict[str, Any]:
        return {"shape": summaries[0]}

    def encode(self, prepared: Images, draws: np.ndarray | None = None) -> dict[str, Encoded]:
        from keras_dataio.fields import pixels

        height, width, channels = shape = tuple(self.learned["shape"])
        random = self.crop == "random" and draws is not None
        if isinstance(prepared, np.ndarray):
            if prepared.shape[3] != channels:
                raise BadValue(0, f"expected {channels} channel(s), found {prepared.shape[3]}.")
            if prepared.shape[1:] == shape and not random:
                return {MAIN: prepared}
        out = np.empty((len(prepared), *shape), np.uint8)
        for row, item in enumerate(prepared):
            is_encoded = isinstance(item, memoryview)
            image = self._decode(item, row) if isinstance(item, memoryview) else item
            if self.size is None and image.shape[:2] != (height, width):
                raise BadValue(
                    row,
                    f"the image is {image.shape[0]}x{image.shape[1]}, but others are "
                    f"{height}x{width}. Give the column a size, as in `kd.Image(224)`.",
                )
            if self.crop is not None:
                area, down, across = draws[row] if random and draws is not None else (1, 0.5, 0.5)
                area = self.min_area + area * (1 - self.min_area)
                image = pixels.crop(image, (height, width), area, down, across)
            image = pixels.resize(image, (height, width))
            out[row] = (pixels.to_rgb(image) if is_encoded and channels == 3 else image).reshape(
                shape
            )
        return {MAIN: out}

    def _decode(self, data: memoryview, row: int) -> np.ndarray:
        from keras_dataio.fields import pixels

        channels = self.learned["shape"][2]
        if pixels.count_channels(data, row) > channels and self.channels is None:
            raise BadValue(
                row, "the image has colour, but others are grey. Pass `kd.Image(channels=)`."
            )
        return pixels.decode(data, channels, row)

    def options(self) -> dict[str, Any]:
        return {key: value for key, value in super().options().items() if key != "root"}

    def accepts(self, declared: Field) -> bool:
        # Validation data may say "center" where training said "random": there the two agree.
        if isinstance(declared, Image) and (declared.crop, self.crop) == ("center", "random"):
            declared = replace(declared, crop="random")
        return super().accepts(declared)

    @property
    def specs(self) -> dict[str, Spec]:
        return {MAIN: Spec(tuple(self.learned["shape"]), "uint8")}

    @property
    def depends_on_training_rows(self) -> bool:
        return False
