"""Three ways to pick among the 16 operations."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_dataio.errors import check_choice, check_count
from keras_dataio.layers.arguments import Range, interval, number
from keras_dataio.layers.base import register
from keras_dataio.layers.functional.dispatch import Lottery
from keras_dataio.layers.functional.draws import Interval, between
from keras_dataio.layers.functional.operations import IDENTITY, NAMES, WARPS
from keras_dataio.layers.functional.tensors import take_rows
from keras_dataio.layers.operation_layer import MAX_LEVEL, STEP_DRAWS, Menu, OperationLayer, family
from keras_dataio.layers.policies import POLICIES, Policy, Step
from keras_dataio.layers.sample import Sample

_MAX_STEPS = 5  # Each one doubles the outcomes.


class _UniformLayer(OperationLayer):
    """Picks among `operations` with equal odds."""

    def __init__(self, *, operations: Sequence[str] | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.operations = NAMES if operations is None else tuple(operations)
        if isinstance(operations, str) or not self.operations:
            raise ValueError(f"`operations` must be a list of names. Received: {operations!r}")
        for name in self.operations:
            check_choice("operations", name, NAMES)
        self.moves_pixels = any(name in WARPS for name in self.operations)
        self._lottery = Lottery([1] * len(self.operations))
        self._menu = Menu(self._lottery, sorted(self.operations, key=NAMES.index))

    def repeat(self, sample: Sample, steps: int, levels: Interval) -> Sample:
        numbers = self.uniform(sample, steps, 3 + STEP_DRAWS)
        for step in range(steps):
            draws = numbers[:, step]
            outcomes, level = self._lottery.draw(draws), between(draws[:, 2], levels)
            sample = self.step(sample, self._menu, outcomes, level, draws[:, 3:])
        return sample


@register
class RandAugment(_UniformLayer):
    """Applies `num_ops` operations to each image, picked for that image (Cubuk et al., 2020).

    Args:
        num_ops: How many operations each image gets, one after another; they may repeat.
        magnitude: The level of every operation, from 0 to 10, or a range to draw each from.
        operations: The names to pick from. By default all 16 and `"Identity"`.
    """

    def __init__(self, num_ops: int = 2, magnitude: Range = 9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        check_count("num_ops", num_ops, minimum=0)
        self.num_ops = int(num_ops)
        self.magnitude = interval("magnitude", magnitude, 0, MAX_LEVEL)

    def operate(self, sample: Sample) -> Sample:
        return self.repeat(sample, self.num_ops, self.magnitude)


@register
class TrivialAugment(_UniformLayer):
    """Applies one operation to each image, at a level from 0 to 10 (Müller and Hutter, 2021).

    Args:
        operations: The names to pick from. By default all 16 and `"Identity"`.
    """

    def operate(self, sample: Sample) -> Sample:
        return self.repeat(sample, 1, (0, MAX_LEVEL))


@register
class AutoAugment(OperationLayer):
    """Gives each image one sub-policy, whose steps each run with their own probability.

    Args:
        policy: `"v0"`; `"simple"`, its 13 sub-policies that move no pixel; `"test"`; or a list of
            sub-policies, each a list of up to five (operation, probability, level).
    """

    def __init__(self, policy: str | Policy = "v0", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(policy, str):
            check_choice("policy", policy, POLICIES)
        steps = _checked(POLICIES[policy] if isinstance(policy, str) else policy)
        self.policy = policy if isinstance(policy, str) else steps
        self.moves_pixels = any(step[0] in WARPS for own in steps for step in own)
        self._outcomes = _Outcomes(steps)

    def operate(self, sample: Sample) -> Sample:
        menus, levels = self._outcomes.menus, self._outcomes.levels
        draws = self.uniform(sample, len(menus), 2 + STEP_DRAWS)
        outcomes = self._outcomes.lottery.draw(draws[:, 0])
        for step, menu in enumerate(menus):
            level = take_rows(ops.convert_to_tensor(levels[step], "float32"), outcomes)
            sample = self.step(sample, menu, outcomes, level, draws[:, step, 2:])
        return sample


class _Outcomes:
    """Every way in which a policy can turn out: a sub-policy, and which of its steps run."""

    def __init__(self, policy: Policy) -> None:
        depth = max(map(len, policy))
        ways = []
        for steps in policy:
            padded = [*steps, *[(IDENTITY, 1.0, 0.0)] * (depth - len(steps))]
            either = [((name, p, level), (IDENTITY, 1 - p, 0.0)) for name, p, level in padded]
            ways += [way for way in itertools.product(*either) if all(p for _, p, _ in way)]
        # Each unbroken run of a family needs a spare slot, so like goes next to like.
        ways.sort(key=lambda way: [family(name) for name, _, _ in way])
        self.lottery = Lottery([math.prod(p for _, p, _ in way) for way in ways])
        self.menus = [Menu(self.lottery, [way[at][0] for way in ways]) for at in range(depth)]
        self.levels = [[way[at][2] for way in ways] for at in range(depth)]


def _checked(policy: Policy) -> Policy:
    def has_length(value: object, low: int, high: float) -> bool:
        return isinstance(value, list | tuple) and low <= len(value) <= high

    if not has_length(policy, 1, math.inf) or not all(
        has_length(steps, 1, _MAX_STEPS) and all(has_length(step, 3, 3) for step in steps)
        for steps in policy
    ):
        raise ValueError(
            f"`policy` must be a name, or a list of lists of 1 to {_MAX_STEPS} steps, such as "
            f"[[('Rotate', 0.5, 9), ('Invert', 0.2, 0)]]. Received: policy={policy!r}"
        )
    return tuple(tuple(_checked_step(*step) for step in steps) for steps in policy)


def _checked_step(name: str, probability: float, level: float) -> Step:
    check_choice("operation", name, NAMES)
    return name, number("probability", probability, 0, 1), number("level", level, 0, MAX_LEVEL)
