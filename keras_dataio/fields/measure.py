"""What `Numeric` and `Date` share: gaps that are filled and flagged, and scaling in the model."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from keras_dataio.fields.base import Encoded, Field, Spec

MISSING = "_missing"


class Scaling(NamedTuple):
    """What the preprocessor does to one output, with a number for each place on its last axis.

    Attributes:
        log: Whether a signed logarithm comes first.
        is_angle: Whether the result, `(x - shift) * factor`, is given as its sine and cosine.
        edges: In place of all that, a one-hot row for the bins between these edges.
    """

    shift: Sequence[float] = (0.0,)
    factor: Sequence[float] = (1.0,)
    log: bool = False
    is_angle: bool = False
    edges: Sequence[float] | None = None

    @classmethod
    def dividing(
        cls, shift: Sequence[float], sizes: Sequence[float], log: bool = False
    ) -> "Scaling":
        """A column that was constant in training becomes 0: no weight was trained for it."""
        return cls(shift, [1 / size if size else 0 for size in sizes], log)


@dataclass
class Measure(Field):
    """Its prepared blocks have `gaps`, a mask or `None`, and it learns whether it is `flagged`."""

    @abstractmethod
    def scaling(self, suffix: str) -> Scaling: ...

    def surprise(self, prepared: Any, encoded: dict[str, Encoded]) -> str | None:
        if prepared.gaps is None or self.learned["flagged"]:
            return None
        return (
            "gaps are filled with the training mean. The training rows had none, so the model has "
            "no flag for them."
        )

    def _flag(self, gaps: np.ndarray | None, shape: tuple[int, ...]) -> dict[str, Encoded]:
        if not self.learned["flagged"]:
            return {}
        return {MISSING: np.zeros(shape, np.float32) if gaps is None else gaps.astype(np.float32)}

    def _flag_spec(self, shape: tuple[int, ...]) -> dict[str, Spec]:
        return {MISSING: Spec(shape, "float32")} if self.learned["flagged"] else {}
