"""Small tensor helpers that behave alike on every backend, and with sizes unknown at trace time."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

Tensor = Any
Size = tuple[Any, Any]


def dtype_of(values: Tensor) -> str:
    return keras.backend.standardize_dtype(values.dtype)


def is_float(values: Tensor) -> bool:
    return "float" in dtype_of(values)


def real(values: Tensor) -> Tensor:
    """As float32. A Python number stays one, and so costs no operation."""
    return float(values) if isinstance(values, int | float) else ops.cast(values, "float32")


def pixels_to_float(values: Tensor) -> Tensor:
    """uint8 as float32, since arithmetic on it would wrap. All else stays as it is."""
    return real(values) if values is not None and dtype_of(values) == "uint8" else values


def cast_like(values: Tensor, like: Tensor) -> Tensor:
    """Gives floats the dtype of `like`. For integers they are rounded, and must be in range."""
    if dtype_of(like) == "uint8":
        return ops.cast(values + 0.5, "uint8")
    return ops.cast(values if is_float(like) else ops.round(values), dtype_of(like))


def per_image(values: Tensor, like: Tensor) -> Tensor:
    """Reshapes one value per image so that it broadcasts against `like`."""
    return ops.reshape(values, (-1,) + (1,) * (len(like.shape) - 1))


def where_pixels(chosen: Tensor, first: Tensor, second: Tensor) -> Tensor:
    """`where` with one choice per pixel, for a `second` with or without a channel axis."""
    return ops.where(chosen[..., None] if len(second.shape) == 4 else chosen, first, second)


def constant(value: Tensor) -> Tensor:
    """For `keras.ops`: Keras tests the sign of 0.0, which breaks a `torch.compile` graph."""
    return 0 if isinstance(value, float) and not value else value


def fill_like(value: float, images: Tensor) -> Tensor:
    """`value` in the dtype of `images`. What does not fit, each backend would bend its own way."""
    dtype = dtype_of(images)
    if not is_float(images):
        bits = 1 if dtype == "bool" else int(dtype.split("int")[1])
        lowest = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
        if value != int(value) or not lowest <= value < lowest + 2**bits:
            raise ValueError(
                f"Cannot fill {dtype} with {value:g}. Check `fill_value`, `mask_fill`."
            )
    return ops.cast(constant(value), dtype)


def filled(chosen: Tensor, value: float, images: Tensor) -> Tensor:
    """Sets the `chosen` pixels to `value`, and keeps the dtype."""
    return where_pixels(chosen, fill_like(value, images), images)


def take_rows(values: Tensor, rows: Tensor) -> Tensor:
    """The `rows` of `values`, which must all exist."""
    # `ops.take` tests every index for its sign and range, which takes longer than the copy.
    if keras.backend.backend() == "torch":
        return values.index_select(0, rows)
    if keras.backend.backend() == "jax":
        return values.take(rows, axis=0, mode="clip")
    return ops.take(values, rows, axis=0)


def embedded(table: keras.Variable, ids: Tensor) -> Tensor:
    """The row of `table` for each id."""
    if keras.backend.backend() == "tensorflow":
        import tensorflow as tf

        # Once a table has been trained, `ops.take` would copy all of it in each step.
        return tf.gather(table.value, ids)
    return ops.take(table, ids, axis=0)


def count_values(values: Tensor, limit: Tensor) -> Tensor:
    """How often each integer below `limit` occurs in a vector."""
    if keras.backend.backend() == "torch":  # There `segment_sum` reads a size back to the host.
        return values.new_zeros(limit).index_add_(0, values, ops.ones_like(values))
    return ops.segment_sum(ops.ones_like(values), values, num_segments=limit)


def unfused(values: Tensor) -> Tensor:
    """The same values, which XLA must finish before it goes on: it cannot fuse a scatter.

    Fused into a lookup or a loop over channels, arithmetic runs for one value at a time.
    """
    if keras.backend.backend() == "torch" or values.shape[0] == 0:
        return values
    first = ops.reshape(values[(slice(0, 1),) * len(values.shape)], (1,))
    origin = ops.zeros((2, len(values.shape)), "int32")  # Once would become a fusible slice.
    return ops.scatter_update(values, origin, ops.tile(first, [2]))


def size_of(images: Tensor) -> Size:
    """Height and width; tensors where unknown at trace time."""
    height, width = ops.shape(images)[1:3]
    return height, width


def as_lines(images: Tensor) -> Tensor:
    """Joins width and channels. A CPU vectorises only the last axis, and 3 is too short for it."""
    count, height, width, channels = ops.shape(images)
    return ops.reshape(images, (count, height, width * channels))


def could_equal(first: Sequence[int | None], second: Sequence[int | None]) -> bool:
    """Whether two static shapes agree wherever both are known."""
    pairs = zip(first, second, strict=False)
    return len(first) == len(second) and all(a is None or b is None or a == b for a, b in pairs)


def rectangle(size: Size, top: Tensor, left: Tensor, bottom: Tensor, right: Tensor) -> Tensor:
    """For each image, true from its `top` and `left` up to, but not at, `bottom` and `right`."""
    y, x = (ops.arange(side, dtype="int32") for side in size)
    rows = (y >= top[:, None]) & (y < bottom[:, None])
    columns = (x >= left[:, None]) & (x < right[:, None])
    return rows[:, :, None] & columns[:, None, :]
