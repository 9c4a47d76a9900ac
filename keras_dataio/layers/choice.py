"""One operation per image, without computing every operation on every image."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras import ops

from keras_dataio.layers.base import Tensor, uniform_index


class Branch(NamedTuple):
    """A function of a batch that serves `options` consecutive options of a `Choice`.

    Each of `arguments` has one row per image, and follows the images into `function`.
    """

    function: Callable[..., Tensor]
    arguments: tuple[Tensor, ...] = ()
    options: int = 1


class Choice:
    """Gives each image of a batch one of `options` equally likely options.

    A compiled graph can neither branch per image nor size a tensor by a draw. So the images
    queue in random order, each place in the queue holds `options` consecutive tickets, and the
    image there draws one. Each option owns as many consecutive tickets as there are images.
    Every ticket is equally likely, so the odds are exact at any batch size, and the stretch of
    the queue that can draw an option depends on the batch size alone.

    The price is that the picks of one batch are not independent: they are spread evenly.

    Args:
        draws: Two uniform numbers from [0, 1) for each image.
        options: How many options there are.
    """

    def __init__(self, draws: Tensor, options: int) -> None:
        self.options = options
        self.count = ops.shape(draws)[0]
        self.queue = ops.cast(ops.argsort(draws[:, 0]), "int32")
        self.places = ops.cast(ops.argsort(self.queue), "int32")
        tickets = self.places * options + uniform_index(draws[:, 1], options)
        self.picks = tickets // self.count

    def apply(self, images: Tensor, branches: Sequence[Branch]) -> Tensor:
        """Returns each image as its branch leaves it. The branches cover the options in order."""
        results = []
        rows = self.places
        first = filled = 0
        for function, arguments, options in branches:
            # Rounded outwards: an image on a boundary goes through both branches.
            start = first * self.count // self.options
            stop = ((first + options) * self.count + self.options - 1) // self.options
            members = self.queue[start:stop]
            results.append(function(*(ops.take(x, members, axis=0) for x in (images, *arguments))))
            rows = ops.where(self.picks >= first, self.places + (filled - start), rows)
            first += options
            filled += stop - start
        return ops.take(ops.concatenate(results, axis=0), rows, axis=0)
