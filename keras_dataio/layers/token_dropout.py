"""Word dropout."""

from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_dataio.errors import check_count
from keras_dataio.layers.arguments import number
from keras_dataio.layers.base import AugmentationLayer, register
from keras_dataio.layers.functional.tensors import Tensor, dtype_of
from keras_dataio.layers.sample import IMAGES, TOKENS, Sample, mapped, tensors


@register
class TokenDropout(AugmentationLayer):
    """Replaces tokens with the unknown token, in training. The defaults suit `kd.Text`.

    It takes a batch of ids, or a dict with them as `"tokens"`.

    Args:
        rate: The chance of each token.
        replacement: The id to put in its place.
        keep: Ids that are never replaced: those of padding, start and end.
    """

    def __init__(
        self,
        rate: float = 0.1,
        *,
        replacement: int = 3,
        keep: Sequence[int] = (0, 1, 2),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_count("replacement", replacement, minimum=0)
        self.rate = number("rate", rate, 0, 1)
        self.replacement = int(replacement)
        self.keep = tuple(map(int, keep))

    def augment(self, sample: Sample) -> Sample:
        # In a pipeline, a batch that comes without a dict is under the key of images.
        key = TOKENS if TOKENS in sample else IMAGES
        found = tensors(sample, [key])
        if not found or any(len(tokens.shape) not in (2, 3) for tokens in found):
            raise ValueError(
                f"TokenDropout needs {TOKENS!r} of shape (batch, length), but got none. For a "
                "model with several inputs, give the layers as a dict by input name."
            )

        def drop(tokens: Tensor) -> Tensor:
            if dtype_of(tokens).endswith("float16"):
                raise ValueError("Half precision has rounded the ids. Use an int32 `keras.Input`.")
            dropped = self.uniform(sample, *ops.shape(tokens)[1:]) < self.rate
            for kept in self.keep:
                dropped = dropped & ops.not_equal(tokens, kept)
            return ops.where(dropped, ops.cast(self.replacement, dtype_of(tokens)), tokens)

        return mapped(sample, [key], drop)
