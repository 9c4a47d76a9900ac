"""Applies to each image its own pick of the 16 operations."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from keras import ops

from keras_dataio.layers.arguments import number
from keras_dataio.layers.base import ImageLayer
from keras_dataio.layers.functional import operations
from keras_dataio.layers.functional.affine import Affine
from keras_dataio.layers.functional.dispatch import Branch, Lottery, dispatch
from keras_dataio.layers.functional.levels import from_levels, to_levels
from keras_dataio.layers.functional.operations import CUTOUT, GREY, NAMES, RECOLORINGS, WARPS
from keras_dataio.layers.functional.tensors import Tensor, real, size_of, take_rows
from keras_dataio.layers.functional.warp import Warp, resample
from keras_dataio.layers.sample import IMAGES, Sample, move_targets

MAX_LEVEL = 10
STEP_DRAWS = 3


def family(name: str) -> int:
    """Operations of one family are computed together. The warps are family 0."""
    return max(NAMES.index(name) - len(WARPS) + 1, 0)


class Menu:
    """Which operation each outcome of a lottery stands for, in one step."""

    def __init__(self, lottery: Lottery, names: Sequence[str]) -> None:
        self.operations = [NAMES.index(name) for name in names]
        self.families = [family(name) for name in names]
        self.spans = {
            name: lottery.spans(at for at, own in enumerate(self.families) if own == family(name))
            for name in NAMES
        }
        self.warp_spans = self.spans[WARPS[0]]
        self.other_spans = lottery.spans(at for at, own in enumerate(self.families) if own)


class OperationLayer(ImageLayer):
    """Base of `RandAugment`, `TrivialAugment` and `AutoAugment`.

    Images keep their dtype, but in training they are clipped to `value_range` and rounded to 256
    levels. Warps take the nearest pixel, and fill with mid grey. Alpha moves like a mask.

    Args:
        translate: The shift at level 10, as a share of the image's side.
        cutout: The side of the cutout at level 10, as a share of the image's side.
        mask_fill: What masks hold where a warp moved nothing to.
    """

    reads_colors = True
    channel_counts = (1, 3, 4)
    uses_value_range = True

    def __init__(
        self,
        *,
        translate: float = 100 / 224,
        cutout: float = 80 / 224,
        mask_fill: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.translate = number("translate", translate, 0, 1)
        self.cutout = number("cutout", cutout, 0, 1)
        self.mask_fill = number("mask_fill", mask_fill)

    def operate(self, sample: Sample) -> Sample:
        """`augment` for uint8 images: draws, and calls `step`."""
        raise NotImplementedError

    def augment(self, sample: Sample) -> Sample:
        images = sample[IMAGES]
        sample = self.operate({**sample, IMAGES: to_levels(images, self.black, self.white)})
        return {**sample, IMAGES: from_levels(sample[IMAGES], images, self.black, self.white)}

    def step(
        self, sample: Sample, menu: Menu, outcomes: Tensor, levels: Tensor, draws: Tensor
    ) -> Sample:
        """One operation for each image, with `STEP_DRAWS` draws for its sign and its place."""
        images, strength = sample[IMAGES], levels / MAX_LEVEL
        size, extents = size_of(images), operations.Extents(self.translate, self.cutout / 2)
        picks = take_rows(ops.convert_to_tensor(menu.operations, "int32"), outcomes)
        families = take_rows(ops.convert_to_tensor(menu.families, "int32"), outcomes)
        signed = strength * (2.0 * real(draws[:, 0] < 0.5) - 1.0)
        matrices = operations.warps(picks, signed, size, extents)
        warp = Warp(matrices, size, False, "constant", GREY, self.mask_fill)
        entries = ops.stack(list(matrices), axis=1)

        def warping(warp: Warp) -> Branch:
            return Branch(partial(_warp_rows, warp), menu.warp_spans, (entries,))

        def move(masks: Tensor, warps: Sequence[Warp]) -> Tensor:
            branches = [warping(warps[0]), Branch(lambda own: own, menu.other_spans)]
            return dispatch(ops.minimum(families, 1), branches, masks)

        if menu.warp_spans:
            sample = move_targets(sample, [warp], self.bounding_box_format, move)
        cutout = partial(operations.cutout, extents=extents)
        branches = [  # One for each family, in order.
            warping(warp),
            Branch(cutout, menu.spans[CUTOUT], (strength, draws[:, 1:])),
            *(Branch(work, menu.spans[name], (strength,)) for name, work in RECOLORINGS.items()),
        ]
        if images.shape[3] != 4:
            return {**sample, IMAGES: dispatch(families, branches, images)}
        alpha = images[..., 3:]
        alpha = move(alpha, [warp._replace(fill_value=0)]) if menu.warp_spans else alpha
        colors = dispatch(families, branches, images[..., :3])
        return {**sample, IMAGES: ops.concatenate([colors, alpha], axis=3)}


def _warp_rows(warp: Warp, images: Tensor, entries: Tensor) -> Tensor:
    return resample(images, [warp._replace(affine=Affine(*ops.unstack(entries, 6, axis=1)))])
