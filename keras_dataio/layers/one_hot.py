"""One-hot labels as a layer."""

from typing import Any

from keras import ops

from keras_dataio.errors import check_count
from keras_dataio.layers.arguments import number
from keras_dataio.layers.base import AugmentationLayer, register
from keras_dataio.layers.functional.labels import one_hot, smooth
from keras_dataio.layers.functional.tensors import Tensor, is_float
from keras_dataio.layers.sample import LABELS, Sample, mapped, tensors


@register
class OneHot(AugmentationLayer):
    """Turns class ids, alone or as a dict's `"labels"`, into float32 one-hot rows.

    A last axis of 1 is dropped first, and float rows that are `num_classes` wide are taken as they
    are. An id that is no class gives a row of NaN, never one of zeros.

    Args:
        num_classes: The width of the rows.
        label_smoothing: In training, the share of each label to spread evenly over the classes.
    """

    bare_key = LABELS

    def __init__(self, num_classes: int, *, label_smoothing: float = 0.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_count("num_classes", num_classes, minimum=2)
        self.num_classes = int(num_classes)
        self.label_smoothing = number("label_smoothing", label_smoothing, 0, 1)

    def transform(self, sample: Sample, training: bool) -> Sample:
        count = len(tensors(sample, [LABELS]))
        if training and not count:
            raise ValueError(f"OneHot got no {LABELS!r}. Received: {list(sample)}")

        def encode(labels: Tensor) -> Tensor:
            width = labels.shape[-1] if len(labels.shape) > 1 else None
            if not (is_float(labels) and width == self.num_classes):
                if is_float(labels) and count > 1:  # Another output's regression target.
                    return labels
                if is_float(labels) and width not in (None, 1):
                    raise ValueError(
                        f"num_classes={self.num_classes}, but the labels are rows of {width}."
                    )
                labels = one_hot(
                    ops.squeeze(labels, -1) if width == 1 else labels, self.num_classes
                )
            return smooth(labels, self.label_smoothing, self.num_classes) if training else labels

        return mapped(sample, [LABELS], encode)
