"""Cropping."""

from typing import Any

from keras import ops

from keras_dataio.errors import check_choice, check_count
from keras_dataio.layers.arguments import Range, interval, output_size
from keras_dataio.layers.base import register
from keras_dataio.layers.functional import draws
from keras_dataio.layers.functional.affine import Affine, entry, showing
from keras_dataio.layers.functional.tensors import Size, Tensor, real
from keras_dataio.layers.functional.warp import Warp
from keras_dataio.layers.geometric import GeometricLayer
from keras_dataio.layers.sample import Sample


@register
class CenterCrop(GeometricLayer):
    """Crops the centre, in training too. An odd pixel is cut from the bottom or the right.

    Args:
        height: Height of the result.
        width: Width of the result. Defaults to `height`.
    """

    def __init__(self, height: int, width: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.height, self.width = output_size(height, width)

    def draw_warp(self, sample: Sample, size: Size) -> Warp:
        return self.fixed_warp(size)

    def fixed_warp(self, size: Size) -> Warp:
        return center_crop(size, (self.height, self.width))


@register
class RandomCrop(GeometricLayer):
    """Crops each image at its own random place; at the centre outside training.

    Args:
        height: Height of the result.
        width: Width of the result. Defaults to `height`.
        padding: Rows and columns of `fill_value` to add on every side first.
    """

    def __init__(
        self, height: int, width: int | None = None, *, padding: int = 0, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        check_count("padding", padding, minimum=0)
        self.height, self.width = output_size(height, width)
        self.padding = int(padding)

    def draw_warp(self, sample: Sample, size: Size) -> Warp:
        crop, numbers = (self.height, self.width), self.uniform(sample, 2)
        top, left = (
            draws.below(numbers[:, axis], slack + 1) - self.padding
            for axis, slack in enumerate(_slack(size, crop, self.padding))
        )
        fill_mode = "constant" if self.padding or not _is_known(size) else None
        return Warp(Affine(c=entry(left), f=entry(top)), crop, fill_mode=fill_mode)

    def fixed_warp(self, size: Size) -> Warp:
        return center_crop(size, (self.height, self.width), self.padding)


@register
class RandomResizedCrop(GeometricLayer):
    """Stretches a random window of each image to one size, without antialiasing.

    Outside training the window is the largest at the centre with the shape of the result.

    Args:
        height: Height of the result.
        width: Width of the result. Defaults to `height`.
        area: The range of the window's share of the image, drawn uniformly.
        ratio: The range of the window's width / height, drawn log-uniformly.
        interpolation: `"bilinear"` or `"nearest"`. Masks always take the nearest pixel.
    """

    def __init__(
        self,
        height: int,
        width: int | None = None,
        *,
        area: Range = (0.08, 1.0),
        ratio: Range = (3 / 4, 4 / 3),
        interpolation: str = "bilinear",
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_choice("interpolation", interpolation, ("bilinear", "nearest"))
        self.height, self.width = output_size(height, width)
        self.area = interval("area", area, 0, 1)
        self.ratio = interval("ratio", ratio, 1e-3, 1e3)
        self.interpolation = interpolation

    def draw_warp(self, sample: Sample, size: Size) -> Warp:
        crop, numbers = (self.height, self.width), self.uniform(sample, draws.WINDOW_DRAWS)
        top, left, height, width = draws.window(numbers, size, self.area, self.ratio)
        return Warp(showing(top, left, height, width, crop), crop, self.interpolation == "bilinear")

    def fixed_warp(self, size: Size) -> Warp | None:
        return center_resize(size, (self.height, self.width), self.interpolation == "bilinear")


def center_crop(size: Size, crop: tuple[int, int], padding: int = 0) -> Warp:
    top, left = (slack // 2 - padding for slack in _slack(size, crop, padding))
    moved = Affine(c=entry(left), f=entry(top))
    if not _is_known(size) or min(top, left) < 0:
        return Warp(moved, crop, fill_mode="constant")

    def cut(images: Tensor) -> Tensor:
        return images[:, top : top + crop[0], left : left + crop[1]]

    return Warp(moved, crop, shortcut=cut)


def center_resize(size: Size, crop: tuple[int, int], bilinear: bool = True) -> Warp | None:
    if _is_known(size) and tuple(size) == crop:
        return None
    rows, columns = map(real, size)
    scale = (min if _is_known(size) else ops.minimum)(rows / crop[0], columns / crop[1])
    height, width = scale * crop[0], scale * crop[1]
    window = showing((rows - height) / 2.0, (columns - width) / 2.0, height, width, crop)
    return Warp(window, crop, bilinear)


def _is_known(size: Size) -> bool:
    return all(isinstance(side, int) for side in size)


def _slack(size: Size, crop: tuple[int, int], padding: int) -> Size:
    """How far a crop can move down and right."""
    slack = (size[0] + 2 * padding - crop[0], size[1] + 2 * padding - crop[1])
    if any(isinstance(room, int) and room < 0 for room in slack):
        raise ValueError(
            f"Cannot crop {crop[0]}x{crop[1]} out of {size[0]}x{size[1]} images with "
            f"padding={padding}. Ask for a smaller crop, or check `data_format`."
        )
    return slack
