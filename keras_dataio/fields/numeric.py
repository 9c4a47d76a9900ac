"""Numbers and fixed-shape arrays of them."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from keras_dataio.errors import BadValue, check_choice, check_count
from keras_dataio.fields.base import MAIN, Encoded, Spec
from keras_dataio.fields.measure import Measure, Scaling
from keras_dataio.fields.numbers import Numbers, narrow, natural_dtype, read_numbers
from keras_dataio.fields.statistics import Moments, Sketch

# float32 must be able to tell apart values that lie this many standard deviations apart.
_COARSEST_STEP = 0.1
# A column that varies by less than this share of its size is a constant with rounding errors.
_NOISE = 1e-15
_HEAD = 16  # These rows mostly spare a pass over all.


class _Summary(NamedTuple):
    moments: Moments
    sketch: Sketch | None
    has_gaps: bool
    rounded: bool  # Whether float32 changes any value.
    shape: tuple[int, ...]
    dtype: str


@dataclass
class Numeric(Measure):
    """Numbers, passed on as they are; `preprocessor()` scales them inside the model.

    A gap becomes the mean of the training rows. A column with gaps in training also gets a flag,
    `<name>_missing`. A column that is constant in training is scaled to 0.

    Args:
        scale: `"standard"` for mean 0 and variance 1, `"minmax"` for 0 to 1 on the training rows,
            `"log"` for `sign(x) * log(1 + |x|)`, standardised, or `None` for no change.
        bins: In place of scaling, one-hot bins with equally many training rows. Equal values share
            a bin, so there may be fewer.
        dtype: `"float32"` or `"int32"`. By default integers stay integers unless they are packed
            or have gaps, and a value that would change on the way raises.
    """

    scale: str | None = "standard"
    _: KW_ONLY
    bins: int | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        check_choice("scale", self.scale, ["standard", "minmax", "log", None])
        check_choice("dtype", self.dtype, [None, "float32", "int32"])
        if self.bins is not None:
            check_count("bins", self.bins, minimum=2)
            if self.scale not in ("standard", None):
                raise ValueError("`bins` replace scaling. Leave `scale` out.")

    def prepare(self, column: pa.Array) -> Numbers:
        return read_numbers(column, self.learned.get("shape"))

    def summarise(self, prepared: Numbers) -> _Summary | None:
        values, gaps = prepared
        if gaps is not None and gaps.all():
            return None
        shape, dtype = values.shape[1:], natural_dtype(values)
        if self.bins and shape:
            raise BadValue(0, f"`bins` need one number a row, but the rows have shape {shape}.")
        values = values if gaps is None else np.where(gaps, 0, values)
        narrowed = narrow(values, "float32", "Numeric")
        sketch = Sketch.of(narrowed if gaps is None else narrowed[~gaps]) if self.bins else None
        rounded = any((narrowed[:n] != values[:n]).any() for n in (_HEAD, None))
        if self.scale == "log":
            values = values.astype(np.float64)
            values = np.sign(values) * np.log1p(np.abs(values))
        return _Summary(Moments.of(values, gaps), sketch, gaps is not None, rounded, shape, dtype)

    def fold(self, summaries: list[_Summary | None]) -> list[_Summary | None]:
        parts = [part for part in summaries if part is not None]
        if not parts:
            return [None]
        total = parts[0]._replace(
            moments=Moments.total([part.moments for part in parts]),
            sketch=Sketch.total([p.sketch for p in parts if p.sketch]) if self.bins else None,
            has_gaps=len(parts) < len(summaries) or any(part.has_gaps for part in parts),
            rounded=any(part.rounded for part in parts),
        )
        return [total]

    def merge(self, summaries: list[_Summary | None]) -> dict[str, Any]:
        (total,) = self.fold(summaries)
        if total is None:
            raise BadValue(0, "every training row is empty here. Leave it out with `exclude=`.")
        moments = total.moments
        varies = moments.high - moments.low > _NOISE * np.abs(moments.mean)
        std = np.where(varies, moments.std, 0)
        step = np.spacing(np.abs(moments.mean).astype(np.float32))
        learned = {
            "shape": list(total.shape),
            "dtype": self.dtype or ("float32" if total.has_gaps else total.dtype),
            "mean": np.ravel(moments.mean).tolist(),
            "std": np.ravel(std).tolist(),
            "flagged": total.has_gaps,
            "fits_float32": not (total.rounded and (varies & (step > _COARSEST_STEP * std)).any()),
        }
        if self.scale == "minmax":
            learned["low"] = np.ravel(np.where(varies, moments.low, 0)).tolist()
            learned["range"] = np.ravel(np.where(varies, moments.high - moments.low, 0)).tolist()
        if self.bins and total.sketch:
            learned["edges"] = total.sketch.edges(self.bins)
        return learned

    def encode(self, prepared: Numbers) -> dict[str, Encoded]:
        values, gaps = prepared
        dtype = self.learned["dtype"]
        if gaps is not None:
            fill = np.array(self.learned["mean"])
            fill = np.sign(fill) * np.expm1(np.abs(fill)) if self.scale == "log" else fill
            values = np.where(gaps, fill if dtype == "float32" else fill.round(), values)
        return {MAIN: narrow(values, dtype, "Numeric"), **self._flag(gaps, values.shape)}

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

    def scaling(self, suffix: str) -> Scaling:
        if suffix == MAIN and self.bins:
            return Scaling(edges=self.learned["edges"])
        if suffix != MAIN or self.scale is None:
            return Scaling()
        shift, sizes = ("low", "range") if self.scale == "minmax" else ("mean", "std")
        return Scaling.dividing(self.learned[shift], self.learned[sizes], self.scale == "log")

    @property
    def specs(self) -> dict[str, Spec]:
        shape = tuple(self.learned["shape"])
        return {MAIN: Spec(shape, self.learned["dtype"]), **self._flag_spec(shape)}

    @property
    def depends_on_training_rows(self) -> bool:
        return bool(self.learned["flagged"])
