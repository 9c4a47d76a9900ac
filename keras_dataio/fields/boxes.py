"""Bounding boxes, and the class of each."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from keras_dataio import arrays, box_formats
from keras_dataio.errors import BadValue, check_choice, check_count
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.label import Label
from keras_dataio.fields.numbers import narrow, read_numbers
from keras_dataio.fields.visual import Frame, Size, Visual

NO_CLASS = -1
_USUAL_WIDTH = 100
# Boxes may reach past the edge, but a share this large is a number of pixels.
_MAX_SHARE = 2
_SLIVER = 0.01  # In pixels. Rounding leaves less than this of a box that only touches the window.


@dataclass
class Boxes(Visual):
    """Boxes on the upright image, moved with its crop and cut off at the edges.

    They keep their format, and are padded with zeros to (`max_boxes`, 4). A box that the crop
    leaves out becomes zeros too. One box a row, as four numbers, stays (4,).

    Args:
        format: `"xyxy"`, `"yxyx"`, `"xywh"`, `"center_xywh"` or `"center_yxhw"` for pixels, and
            with `"rel_"` in front for shares of the image.
        image: The column of the images. By default the only one.
        classes: The column that lists each box's class. It is padded alike, with -1. By default
            one that is called `"classes"` or `"labels"`, or else the only other list of labels.
        max_boxes: A row with more raises. By default 100, or the most in a training row.
    """

    format: str | None = None
    _: KW_ONLY
    image: str | None = None
    classes: str | None = None
    max_boxes: int | None = None

    def __post_init__(self) -> None:
        check_choice("format", self.format, [None, *box_formats.FORMATS])
        if self.max_boxes is not None:
            check_count("max_boxes", self.max_boxes)

    def prepare(self, column: pa.Array) -> list[np.ndarray]:
        flat, counts = arrays.unnest(column)
        shape = arrays.row_shape(column.type)
        if shape[1:] == (None,):
            with arrays.blaming_rows(arrays.list_lengths(column)):
                if (bad := arrays.list_lengths(column.flatten()) != 4).any():
                    raise BadValue(arrays.first_row(bad), "each box must be four numbers.")
        if (bad := counts % 4 > 0).any() or shape[1:] not in ((), (4,), (None,)):
            raise BadValue(arrays.first_row(bad), "each box must be four numbers.")
        with arrays.blaming_rows(counts):
            values, gaps = read_numbers(flat)
            if len(flat) and gaps is not None:
                raise BadValue(arrays.first_row(gaps), "a box has a gap. Mend or remove it.")
            boxes = narrow(values, "float32", "Boxes").reshape(-1, 4)
        with arrays.blaming_rows(counts // 4):
            self._check(boxes)
        rows = np.split(boxes, counts.cumsum()[:-1] // 4)
        return [row.ravel() for row in rows] if shape == (4,) else rows

    def _check(self, boxes: np.ndarray) -> None:
        low, high = box_formats.to_corners(boxes, self._format)
        bad = high < low
        if box_formats.is_relative(self._format):
            bad |= (high > _MAX_SHARE) | (low < -_MAX_SHARE)
        bad &= (boxes != NO_CLASS).any(axis=1, keepdims=True)  # KerasCV pads with -1.
        if bad.any():
            row = arrays.first_row(bad)
            raise BadValue(row, f"{boxes[row].tolist()} is no box in the format {self.format!r}.")

    def summarise(self, prepared: list[np.ndarray]) -> tuple[bool, int, float]:
        values = np.concatenate([row.ravel() for row in prepared])
        return prepared[0].ndim == 1, max(row.size for row in prepared) // 4, values.max(initial=0)

    def merge(self, summaries: list[tuple[bool, int, float]]) -> dict[str, Any]:
        is_single, most, greatest = (max(own) for own in zip(*summaries, strict=True))
        if 0 < greatest <= _MAX_SHARE and not box_formats.is_relative(self._format):
            raise BadValue(
                0, f"no box passes {_MAX_SHARE}. For shares of the image use 'rel_{self.format}'."
            )
        width = self.max_boxes or max(most, _USUAL_WIDTH)
        return {
            "shape": [4] if is_single and not self.max_boxes else [width, 4],
            "dtype": "float32",
        }

    def resized_to(self, size: Size) -> "Boxes":
        return self.with_learned(self.learned | {"size": list(size)})

    def load(self, item: np.ndarray) -> np.ndarray:
        return item.reshape(-1, 4)

    def place(self, loaded: np.ndarray, frame: Frame, out: np.ndarray) -> None:
        out[:] = 0
        if loaded.size > out.size:
            raise BadValue(
                0,
                f"the row has {len(loaded)} boxes, but there is room for {out.size // 4}. Give the "
                "training data a greater `kd.Boxes(max_boxes=)`.",
            )
        measures = np.array([frame.size, frame[1:3], frame[3:], self.learned["size"]])
        size, corner, window, target = measures[
            :, :: 1 if box_formats.is_y_first(self._format) else -1
        ]
        before, after = (size, 1) if box_formats.is_relative(self._format) else (1, target)
        corners = [own * before for own in box_formats.to_corners(loaded, self._format)]
        if (beyond := (corners[0] > size).any(axis=1)).any():
            raise BadValue(
                0,
                f"the box {loaded[beyond][0].tolist()} lies outside its upright image of "
                f"{frame.size[0]}x{frame.size[1]}. Check the format, {self.format!r}.",
            )
        low, high = (np.clip((own - corner) / window, 0, 1) * after for own in corners)
        is_seen = (high - low) / after * window > _SLIVER
        moved = np.concatenate(box_formats.from_corners(low, high, self._format), axis=1)
        out.reshape(-1, 4)[: len(loaded)] = moved * is_seen.all(axis=1, keepdims=True)

    @property
    def _format(self) -> str:
        return self.format or ""


class Listed(NamedTuple):
    """The classes of all rows' boxes, as `Label` prepares them, and how many each row has."""

    classes: Any
    counts: np.ndarray
    is_class: np.ndarray  # Which of them are no padding.


@dataclass(kw_only=True)
class BoxClasses(Label):
    """What `Boxes(classes=)` makes of that column's `Label`. It learns the boxes' `"width"`."""

    boxes: str = ""

    def prepare(self, column: pa.Array) -> Any:
        flat, counts = arrays.unnest(column)
        is_class = np.ones(len(flat), bool)
        if arrays.is_number(flat.type):
            is_class = flat.to_numpy(zero_copy_only=False) != NO_CLASS
        with arrays.blaming_rows(counts), arrays.blaming_rows(is_class):
            classes = super().prepare(flat.filter(is_class)) if is_class.any() else None
        return Listed(classes, counts, is_class)

    def summarise(self, prepared: Any) -> Any:
        return None if prepared.classes is None else super().summarise(prepared.classes)

    def fold(self, summaries: list[Any]) -> list[Any]:
        filled = list(filter(None, summaries))
        return super().fold(filled) if filled else []

    def merge(self, summaries: list[Any]) -> dict[str, Any]:
        if not any(summaries):
            raise BadValue(0, "no training row has a box.")
        return super().merge(summaries)

    def encode(self, prepared: Any) -> dict[str, Encoded]:
        """Takes the prepared classes, the prepared boxes, and the boxes as they are encoded."""
        (classes, counts, is_class), stored, moved = prepared
        expected = np.array([row.size // 4 for row in stored])
        if (bad := counts != expected).any():
            row = arrays.first_row(bad)
            raise BadValue(row, f"the row has {counts[row]} classes for {expected[row]} boxes.")
        ids = np.full((len(counts), *self.learned["width"]), NO_CLASS, self.learned["dtype"])
        if classes is not None:
            flat = np.full(len(is_class), NO_CLASS, ids.dtype)
            with arrays.blaming_rows(counts), arrays.blaming_rows(is_class):
                flat[is_class] = super().encode(classes)[MAIN]
            rows = ids.reshape(len(counts), -1)
            rows[np.arange(rows.shape[1]) < counts[:, None]] = flat
        ids[~moved.any(axis=-1)] = NO_CLASS
        return {MAIN: ids}

    def accepts(self, declared: Field) -> bool:
        return isinstance(declared, Label) and super().accepts(BoxClasses(**declared.options()))

    @property
    def specs(self) -> dict[str, Spec]:
        return {MAIN: Spec(tuple(self.learned["width"]), self.learned["dtype"])}
