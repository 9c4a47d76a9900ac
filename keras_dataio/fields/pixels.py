"""Decoding, cropping and resizing one image. OpenCV releases the GIL for all three."""

import io

import cv2
import numpy as np
import PIL.Image

from keras_dataio.errors import BadValue

MAX_PIXELS = 2**27
_GREY_MODES = ("1", "L", "LA", "I", "I;16")


def count_channels(encoded: memoryview, row: int) -> int:
    """1 or 3, from the header alone. Refuses an image too large to decode safely."""
    too_large = BadValue(row, f"the image has more than {MAX_PIXELS:,} pixels. Shrink it first.")
    try:
        with PIL.Image.open(io.BytesIO(encoded)) as header:
            if header.width * header.height > MAX_PIXELS:
                raise too_large
            return 1 if header.mode in _GREY_MODES else 3
    except PIL.Image.DecompressionBombError:
        raise too_large from None
    except (OSError, ValueError):
        raise BadValue(row, "the bytes are not an image. Mend or filter out the row.") from None


def decode(encoded: memoryview, channels: int, row: int) -> np.ndarray:
    """Upright uint8 pixels, grey or in OpenCV's order, BGR."""
    mode = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR
    image = cv2.imdecode(np.frombuffer(encoded, np.uint8), mode)
    if image is None:
        raise BadValue(row, "the image is cut short or damaged. Mend or filter out the row.")
    return image


def crop(
    image: np.ndarray, size: tuple[int, int], area: float, down: float, across: float
) -> np.ndarray:
    """A window shaped like `size`, with `area` times the area of the largest that fits.

    `down` and `across`, in [0, 1), place it.
    """
    full_height, full_width = image.shape[:2]
    scale = min(full_height / size[0], full_width / size[1]) * area**0.5
    height, width = max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)
    top, left = int(down * (full_height - height + 1)), int(across * (full_width - width + 1))
    return image[top : top + height, left : left + width]


def resize(image: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Bilinear without antialiasing, like `tf.image.resize` and Keras's `Resizing`."""
    if image.shape[:2] == size:
        return image
    return cv2.resize(image, size[::-1], interpolation=cv2.INTER_LINEAR)


def to_rgb(image: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(image, cv2.COLOR_BGR2RGB)
