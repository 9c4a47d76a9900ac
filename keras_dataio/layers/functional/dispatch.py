"""One function per image, without computing every function on every image.

A compiled graph can neither branch per image nor size a tensor by a draw. So a `Lottery` bounds
how many images of a batch can get an outcome, and `dispatch` gives each function that many slots.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import keras
from keras import ops

from keras_dataio.layers.functional.draws import below
from keras_dataio.layers.functional.tensors import Tensor, could_equal, is_float, real, take_rows

# Exact for 17ths, 100ths and 625ths, and its square fits int32.
_TICKETS = 42_500


class Lottery:
    """Gives each image an outcome, with these `odds` at any batch size.

    The outcomes divide a line of tickets. The images stand along it in random order and at equal
    distances, all moved by one random offset. The price is that the outcomes of one batch are not
    independent: each gets its share of the images, rounded up or down.
    """

    def __init__(self, odds: Sequence[float]) -> None:
        self.outcomes = len(odds)
        ends = list(itertools.accumulate(odds))
        self._bounds = [0, *(round(end / ends[-1] * _TICKETS) for end in ends)]

    def draw(self, draws: Tensor) -> Tensor:
        """The outcomes, from two uniform numbers for each image."""
        places = ops.cast(ops.argsort(draws[:, 0]), "int32")
        bounds = ops.convert_to_tensor(self._bounds[1:], "int32")
        ends = _images_within(bounds, ops.shape(draws)[0], below(draws[:1, 1], _TICKETS))
        return _count(places[:, None] >= ends, axis=1)

    def spans(self, outcomes: Iterable[int]) -> tuple[int, ...]:
        """The tickets in each unbroken run of these outcomes, which are in ascending order."""
        spans: list[int] = []
        end = None
        for outcome in outcomes:
            if self._bounds[outcome] != end:
                spans.append(0)
            end = self._bounds[outcome + 1]
            spans[-1] += end - self._bounds[outcome]
        return tuple(filter(None, spans))


class Branch(NamedTuple):
    """A function of a batch, and the `Lottery.spans` of the outcomes that lead to it.

    Each of `arguments` has one row per image, and follows the batch into `function`.
    """

    function: Callable[..., Any]
    spans: tuple[int, ...]
    arguments: tuple[Tensor, ...] = ()


def dispatch(picks: Tensor, branches: Sequence[Branch], batch: Any) -> Any:
    """Each row of the result is what its pick of the branches makes of that row of `batch`.

    For the picks 1 0 1 and two slots a branch, the queue is the rows 1 0 2, the slots hold
    1 0 | 0 2, and the result is the slots 2 0 3.
    """
    count = ops.shape(picks)[0]
    sizes = [sum(_images_within(span, count) for span in branch.spans) for branch in branches]
    starts = [0, *itertools.accumulate(sizes)]
    queue = ops.cast(ops.argsort(picks), "int32")
    firsts = _count(picks[:, None] < ops.arange(len(branches), dtype="int32"), axis=0)
    # How far the images of each branch move from the queue to its slots.
    slot_starts = ops.convert_to_tensor(starts[:-1], "int32")
    shifts = slot_starts - firsts
    slots = ops.arange(starts[-1], dtype="int32")
    owners = _count(slots[:, None] >= slot_starts, axis=1) - 1
    # A spare slot holds some other image, and its result is not used.
    members = take_rows(queue, ops.minimum(slots - take_rows(shifts, owners), count - 1))
    results = []
    for (function, spans, arguments), start, stop in zip(
        branches, starts, starts[1:], strict=False
    ):
        if spans:
            take = partial(take_rows, rows=members[start:stop])
            results.append(function(keras.tree.map_structure(take, batch), *map(take, arguments)))
    rows = ops.cast(ops.argsort(queue), "int32") + take_rows(shifts, picks)
    return keras.tree.map_structure(
        lambda *parts: take_rows(ops.concatenate(alike(parts), axis=0), rows), *results
    )


def alike(parts: Sequence[Tensor]) -> list[Tensor]:
    """The results of several branches in one dtype: float32, if they differ."""
    shapes = [tuple(part.shape)[1:] for part in parts]
    if not all(could_equal(shape, shapes[0]) for shape in shapes):
        raise ValueError(f"Every option must give rows of one shape. Received: {shapes}")
    if any(part.dtype != parts[0].dtype for part in parts) and any(map(is_float, parts)):
        return [real(part) for part in parts]
    return list(parts)


def _images_within(tickets: Tensor, count: Tensor, offset: Tensor = 0) -> Tensor:
    """(tickets * count - offset) / _TICKETS, rounded up, with no product that could overflow."""
    rest = tickets * (count % _TICKETS) + (_TICKETS - 1 - offset)
    return tickets * (count // _TICKETS) + rest // _TICKETS


def _count(truths: Tensor, axis: int) -> Tensor:
    return ops.cast(ops.sum(ops.cast(truths, "int32"), axis=axis), "int32")
