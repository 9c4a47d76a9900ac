"""Resizing the window of one image or mask. Pixel centres lie at halves, as in Keras."""

import cv2
import numpy as np
import PIL.Image

from keras_dataio.fields.visual import Frame, Size

# Pillow would weigh the colours of RGBA by their alpha.
_MODES = {1: "L", 3: "RGB", 4: "CMYK"}


def cut(pixels: np.ndarray, frame: Frame) -> np.ndarray:
    """`pixels` may be a reduced form of the frame's image."""
    (height, width), top, left, rows, columns = frame
    bottom, right = top + rows, left + columns
    if pixels.shape[:2] != frame.size:
        down, across = pixels.shape[0] / height, pixels.shape[1] / width
        top, bottom = round(top * down), round(bottom * down)
        left, right = round(left * across), round(right * across)
    return pixels[top:bottom, left:right]


def bilinear(pixels: np.ndarray, out: np.ndarray, antialias: bool) -> None:
    """Like `tf.image.resize`, to the size of `out`."""
    (height, width, channels), size = pixels.shape, (out.shape[1], out.shape[0])
    if pixels.shape == out.shape:
        out[:] = pixels
    elif antialias:
        image = PIL.Image.frombytes(_MODES[channels], (width, height), pixels.tobytes())
        out[:] = np.asarray(image.resize(size, PIL.Image.Resampling.BILINEAR)).reshape(out.shape)
    else:
        cv2.resize(pixels, size, out, interpolation=cv2.INTER_LINEAR)


def nearest(values: np.ndarray, size: Size) -> np.ndarray:
    """For any dtype and any further axes."""
    for axis, count in enumerate(size):
        if values.shape[axis] != count:
            places = np.arange(1, 2 * count, 2) * values.shape[axis] // (2 * count)
            values = values.take(places, axis)
    return values
