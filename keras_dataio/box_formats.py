"""How four numbers stand for a bounding box. The host and the layers share these names."""

from typing import Any

_LAYOUTS = ("xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw")
FORMATS = (*_LAYOUTS, *(f"rel_{layout}" for layout in _LAYOUTS))
BOX_KEYS = ("bounding_boxes", "boxes")
CLASS_KEYS = ("labels", "classes")  # Keras's name and KerasCV's.


def is_y_first(box_format: str) -> bool:
    return box_format.endswith(("yxyx", "yxhw"))


def is_relative(box_format: str) -> bool:
    return box_format.startswith("rel_")


def to_corners(boxes: Any, box_format: str) -> list[Any]:
    """The low and the high corner of an array or tensor of boxes, in their own order of axes."""
    first, second = boxes[..., :2], boxes[..., 2:]
    if "center" in box_format:
        first = first - second / 2.0
    return [first, first + second if "w" in box_format else second]


def from_corners(low: Any, high: Any, box_format: str) -> list[Any]:
    """The first two and the last two numbers of each box."""
    if "w" not in box_format:
        return [low, high]
    sides = high - low
    return [low + sides / 2.0 if "center" in box_format else low, sides]
