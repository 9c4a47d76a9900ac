"""Numbers and fixed-shape arrays of them."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from keras_dataio.errors import BadValue, check_choice
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.numbers import Numbers, narrow, natural_dtype, read_numbers

MISSING = "_missing"

# float32 must be able to tell apart values that lie this many standard deviations apart.
_COARSEST_STEP = 0.1
# A column that varies by less than this share of its size is a constant with rounding errors.
_NOISE = 1e-15


class _Moments(NamedTuple):
    """For each position on the last axis, over the values that are present."""

    present: np.ndarray
    mean: np.ndarray
    squares: np.ndarray  # The sum of squared distances from the mean.
    low: np.ndarray
    high: np.ndarray
    has_gaps: bool
    rounded: bool  # Whether float32 changes any value.
    shape: tuple[int, ...]
    dtype: str


@dataclass(kw_only=True)
class Numeric(Field):
    """Numbers, passed on as they are; `preprocessor()` standardises them inside the model.

    A gap becomes the mean of the training rows. A column with gaps in training also gets a flag,
    `<name>_missing`.

    Args:
        dtype: `"float32"` or `"int32"`. By default integers stay integers unless they are packed
            or have gaps, and a value that would change on the way raises.
    """

    dtype: str | None = None

    def __post_init__(self) -> None:
        check_choice("dtype", self.dtype, [None, "float32", "int32"])

    def prepare(self, column: pa.Array) -> Numbers:
        return read_numbers(column, self.learned.get("shape"))

    def summarise(self, prepared: Numbers) -> _Moments | None:
        values, gaps = prepared
        if gaps is not None and gaps.all():
            return None
        shape, dtype = values.shape[1:], natural_dtype(values)
        present: Any = True
        if gaps is not None:
            present, values = ~gaps, np.where(gaps, 0, values)
        rounded = (narrow(values, "float32", "Numeric") != values).any()
        axes = tuple(range(max(values.ndim - 1, 1)))
        matrix = values.astype(np.float64)
        total = matrix.sum(axes)
        count = (
            np.full(total.shape, matrix.size // total.size) if gaps is None else present.sum(axes)
        )
        mean = total / np.maximum(count, 1)
        low = matrix.min(axes, where=present, initial=np.inf)
        high = matrix.max(axes, where=present, initial=-np.inf)
        matrix -= mean
        squares = np.square(matrix, out=matrix).sum(axes, where=present)
        return _Moments(count, mean, squares, low, high, gaps is not None, rounded, shape, dtype)

    def merge(self, summaries: list[_Moments | None]) -> dict[str, Any]:
        parts = [part for part in summaries if part is not None]
        if not parts:
            raise BadValue(0, "every training row is empty here. Leave it out with `exclude=`.")
        count = np.maximum(sum(part.present for part in parts), 1)
        mean = sum(part.present * part.mean for part in parts) / count
        std = np.sqrt(sum(p.squares + p.present * (p.mean - mean) ** 2 for p in parts) / count)
        spread = np.max([p.high for p in parts], 0) - np.min([p.low for p in parts], 0)
        std = np.where(spread <= _NOISE * np.abs(mean), 0, std)
        step = np.spacing(np.abs(mean).astype(np.float32))
        too_coarse = ((std > 0) & (step > _COARSEST_STEP * std)).any()
        flagged = len(parts) < len(summaries) or any(part.has_gaps for part in parts)
        return {
            "shape": list(parts[0].shape),
            "dtype": self.dtype or ("float32" if flagged else parts[0].dtype),
            "mean": np.ravel(mean).tolist(),
            "std": np.ravel(std).tolist(),
            "flagged": flagged,
            "fits_float32": not (too_coarse and any(part.rounded for part in parts)),
        }

    def encode(self, prepared: Numbers, draws: np.ndarray | None = None) -> dict[str, Encoded]:
        values, gaps = prepared
        dtype = self.learned["dtype"]
        if gaps is not None:
            mean = np.array(self.learned["mean"])
            values = np.where(gaps, mean if dtype == "float32" else mean.round(), values)
        encoded: dict[str, Encoded] = {MAIN: narrow(values, dtype, "Numeric")}
        if self.learned["flagged"]:
            encoded[MISSING] = (np.zeros(values.shape) if gaps is None else gaps).astype(np.float32)
        return encoded

    def settle(self, packed: bool) -> "Numeric":
        """Fixes the dtype once it is known whether the column joins the float32 matrix."""
        learned = {**self.learned, "dtype": "float32"} if packed else self.learned
        if self.dtype is None and learned["dtype"] == "float32" and not learned["fits_float32"]:
            raise BadValue(
                0,
                "the values are so large and so close together that float32 would merge them. "
                "Subtract an offset, or give the column the field `kd.Categorical()`.",
            )
        return self.with_learned(learned)

    def has_unflagged_gaps(self, prepared: Numbers) -> bool:
        return prepared[1] is not None and not self.learned["flagged"]

    @property
    def specs(self) -> dict[str, Spec]:
        shape = tuple(self.learned["shape"])
        flag = {MISSING: Spec(shape, "float32")} if self.learned["flagged"] else {}
        return {MAIN: Spec(shape, self.learned["dtype"]), **flag}

    @property
    def depends_on_training_rows(self) -> bool:
        return bool(self.learned["flagged"])
