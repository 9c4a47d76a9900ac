"""The dict that layers pass on: a batch of images and what belongs to them."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from keras_dataio.layers.functional.boxes import move_boxes
from keras_dataio.layers.functional.tensors import Size, Tensor, could_equal, size_of
from keras_dataio.layers.functional.warp import Warp, resample

Sample = dict[str, Any]

IMAGES = "images"
TOKENS = "tokens"
FEATURES = "features"
LABELS = "labels"
WEIGHTS = "sample_weights"
MASKS = "segmentation_masks"
BOXES = "bounding_boxes"
KEYS = (IMAGES, TOKENS, FEATURES, LABELS, WEIGHTS, MASKS, BOXES)


def entries(sample: Sample, keys: Sequence[str] = KEYS) -> Sample:
    """Those of `keys` that the sample has a value for."""
    return {key: sample[key] for key in keys if sample.get(key) is not None}


def mapped(sample: Sample, keys: Sequence[str], function: Callable[[Tensor], Tensor]) -> Sample:
    """A copy with `function` applied to every tensor under `keys`, which may be nested."""
    return {**sample, **keras.tree.map_structure(_skipping_none(function), entries(sample, keys))}


def _skipping_none(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda values: None if values is None else function(values)


def tensors(sample: Sample, keys: Sequence[str]) -> list[Tensor]:
    found = keras.tree.flatten(list(entries(sample, keys).values()))
    return [values for values in found if values is not None]


def check_entries(sample: Sample, needed: str) -> None:
    """Refuses a dict whose entries would not stay together."""
    if not entries(sample):
        raise ValueError(f"A dict input needs the key {needed!r}. Received: {list(sample)}")
    for key, meant in {"boxes": BOXES, "mask": MASKS, "masks": MASKS}.items():
        if key in sample:
            raise ValueError(f"{key!r} would not move with the images. Name it {meant!r}.")
    counts = [tuple(values.shape)[:1] for values in tensors(sample, KEYS)]
    if not all(could_equal(count, counts[0]) for count in counts):
        raise ValueError(
            f"{list(entries(sample))} must have one row for each image. Received: {counts} rows"
        )


def count_rows(sample: Sample) -> Tensor:
    return ops.shape(tensors(sample, KEYS)[0])[0]


def is_per_pixel(weights: Tensor) -> bool:
    return len(weights.shape) > 2


def with_channels_last(
    sample: Sample, data_format: str, function: Callable[[Sample], Sample]
) -> Sample:
    """Applies a function of channels-last samples to one in `data_format`."""
    if data_format == "channels_last":
        return function(sample)
    return _transposed(function(_transposed(sample, (0, 2, 3, 1))), (0, 3, 1, 2))


def _transposed(sample: Sample, axes: tuple[int, ...]) -> Sample:
    return mapped(
        sample,
        (IMAGES, MASKS, WEIGHTS),
        lambda values: ops.transpose(values, axes) if len(values.shape) == 4 else values,
    )


def image_size(sample: Sample) -> Size:
    """The height and width of the images, after checking that the masks have them too."""
    shape = tuple(sample[IMAGES].shape) if IMAGES in sample else None
    if shape is None or len(shape) != 4:
        raise ValueError(
            f"Expected a batch of {IMAGES!r} with 4 axes; give grey images a channel axis. "
            f"Received: {list(sample) if shape is None else f'shape={shape}'}"
        )
    for masks in (*tensors(sample, [MASKS]), *filter(is_per_pixel, tensors(sample, [WEIGHTS]))):
        if len(masks.shape) > 4 or not could_equal(shape[:3], tuple(masks.shape)[:3]):
            raise ValueError(
                "Masks must have the batch size, height and width of their images. "
                f"Received: images of shape {shape}, masks of shape {tuple(masks.shape)}"
            )
    return size_of(sample[IMAGES])


def move_targets(
    sample: Sample,
    warps: Sequence[Warp],
    box_format: str | None,
    move: Callable[[Tensor, Sequence[Warp]], Tensor] = resample,
) -> Sample:
    """Warps masks, boxes and per-pixel weights. The images must not have moved yet."""
    for_masks, for_weights = ([warp.for_masks(fill) for warp in warps] for fill in (None, 0))
    sample = mapped(sample, [MASKS], lambda masks: move(masks, for_masks))
    sample = mapped(sample, [WEIGHTS], lambda w: move(w, for_weights) if is_per_pixel(w) else w)
    if sample.get(BOXES) is not None:
        if box_format is None:
            raise ValueError(
                "A layer that moves boxes must know their format. Pass it, for example as "
                "`bounding_box_format='xyxy'`."
            )
        if any(warp.fill_mode in ("reflect", "wrap") for warp in warps):
            raise ValueError("This `fill_mode` would copy objects without their boxes.")
        sample[BOXES] = move_boxes(sample[BOXES], box_format, size_of(sample[IMAGES]), warps)
    return sample
