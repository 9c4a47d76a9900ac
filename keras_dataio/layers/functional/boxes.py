"""Moves bounding boxes with their image."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_dataio import box_formats
from keras_dataio.layers.functional.tensors import Size, Tensor, dtype_of, real
from keras_dataio.layers.functional.warp import Warp


def move_boxes(entry: Any, box_format: str, size: Size, warps: Sequence[Warp]) -> Any:
    """Each box becomes the one around its moved corners, cut off at the image's edges.

    `entry` is a tensor of shape [batch, 4] or [batch, boxes, 4], or a dict with one as `"boxes"`.
    A box that leaves the image becomes zeros, with the class -1. Empty ones are padding.
    """
    given = real(entry["boxes"] if isinstance(entry, dict) else entry)
    if len(given.shape) not in (2, 3) or given.shape[-1] != 4:
        raise ValueError(
            "Boxes must have the shape (batch, 4) or (batch, boxes, 4). "
            f"Received: shape={tuple(given.shape)}"
        )
    boxes = given[:, None] if len(given.shape) == 2 else given
    x, y = _to_edges(boxes, box_format, size)
    is_padding = _is_empty(x, y)
    is_lost = is_padding
    for warp in warps:
        corners = ops.concatenate([x, x], -1), ops.concatenate([y, ops.flip(y, -1)], -1)
        x, y = warp.affine.inverse().apply(*corners)
        x, y = _extent(x, warp.size[1]), _extent(y, warp.size[0])
        is_lost = is_lost | _is_empty(x, y)
    moved = ops.where(is_lost, 0, _from_edges(x, y, box_format, warps[-1].size))
    moved = ops.reshape(ops.where(is_padding, boxes, moved), ops.shape(given))
    if not isinstance(entry, dict):
        return moved
    result = {**entry, "boxes": moved}
    for key in box_formats.CLASS_KEYS:
        if key in entry and tuple(entry[key].shape)[len(given.shape) - 1 :] in ((), (1,)):
            classes = entry[key]
            classes = ops.cast(classes, "int32") if dtype_of(classes) == "uint8" else classes
            left = ops.reshape(is_lost & ~is_padding, ops.shape(classes))
            result[key] = ops.where(left, ops.cast(-1, dtype_of(classes)), classes)
    return result


def _extent(points: Tensor, side: Tensor) -> Tensor:
    return ops.clip(ops.stack([ops.min(points, -1), ops.max(points, -1)], -1), 0, real(side))


def _is_empty(x: Tensor, y: Tensor) -> Tensor:
    return (x[..., 1:] <= x[..., :1]) | (y[..., 1:] <= y[..., :1])


def _to_edges(boxes: Tensor, box_format: str, size: Size) -> tuple[Tensor, Tensor]:
    """(left, right) and (top, bottom) of each box, in pixels."""
    edges = ops.stack(box_formats.to_corners(boxes, box_format), -1)
    x, y = edges[:, :, 0], edges[:, :, 1]
    if box_formats.is_y_first(box_format):
        x, y = y, x
    if box_formats.is_relative(box_format):
        x, y = x * real(size[1]), y * real(size[0])
    return x, y


def _from_edges(x: Tensor, y: Tensor, box_format: str, size: Size) -> Tensor:
    if box_formats.is_relative(box_format):
        x, y = x / real(size[1]), y / real(size[0])
    edges = ops.stack([y, x] if box_formats.is_y_first(box_format) else [x, y], -2)
    return ops.concatenate(box_formats.from_corners(edges[..., 0], edges[..., 1], box_format), -1)
