"""Targets: classes, integers or floats."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import BadValue, check_choice, listed, shown
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.lookup import Codes, to_codes, total_counts
from keras_dataio.fields.numbers import narrow, read_numbers

MISSING_TARGET = (
    "the value is missing, and a label or weight cannot be filled in. Drop such rows with "
    "`data.filter(lambda rows: rows[COLUMN].is_valid())`."
)


@dataclass(kw_only=True)
class Label(Field):
    """A target. Strings become sorted class ids, integers keep their values, floats stay floats.

    Args:
        classes: The values in the order of their ids, in place of the sorted training values.
        dtype: `"float32"` makes a column of integers a regression target.
    """

    classes: list[Any] | None = None
    dtype: str | None = None

    def __post_init__(self) -> None:
        check_choice("dtype", self.dtype, [None] if self.classes is not None else [None, "float32"])
        if self.classes is not None:
            given = list(self.classes)
            self.classes = to_codes(pa.array(given)).distinct.to_pylist()
            if not given or len(self.classes) != len(given):
                raise ValueError(f"`classes` must be distinct values. Received: {listed(given)}")

    def prepare(self, column: pa.Array) -> Codes | np.ndarray:
        if self.learned:
            named = "classes" in self.learned
        else:
            is_text = column.type in (arrays.TEXT, arrays.BYTES)
            named = self.classes is not None or (is_text and self.dtype is None)
        prepared: Codes | np.ndarray
        gaps: np.ndarray | None
        if named:
            prepared = to_codes(column)
            gaps = prepared.gaps()
        else:
            prepared, gaps = read_numbers(column, self.learned.get("shape"))
        if gaps is not None and gaps.any():
            raise BadValue(arrays.first_row(gaps), MISSING_TARGET)
        return prepared

    def summarise(self, prepared: Codes | np.ndarray) -> pa.Table | dict[str, Any]:
        if isinstance(prepared, Codes):
            return prepared.counts()
        summary: dict[str, Any] = {"shape": list(prepared.shape[1:]), "dtype": "float32"}
        if prepared.dtype.kind != "f" and self.dtype is None:
            summary |= {"dtype": "int32", "min": int(prepared.min()), "max": int(prepared.max())}
        return summary

    def merge(self, summaries: list[Any]) -> dict[str, Any]:
        if isinstance(summaries[0], pa.Table):
            classes = self.classes or total_counts(summaries)["value"].sort().to_pylist()
            return {"shape": [], "dtype": "int32", "classes": classes}
        learned = dict(summaries[0])
        if "min" in learned:
            learned["min"] = min(summary["min"] for summary in summaries)
            learned["max"] = max(summary["max"] for summary in summaries)
        return learned

    def encode(
        self, prepared: Codes | np.ndarray, draws: np.ndarray | None = None
    ) -> dict[str, Encoded]:
        if not isinstance(prepared, Codes):
            return {MAIN: narrow(prepared, self.learned["dtype"], "Label")}
        classes = self.learned["classes"]
        ids = prepared.ids(pa.array(classes, arrays.TEXT), first=0, unknown=-1, gap=-1)
        if (ids < 0).any():
            row = arrays.first_row(ids < 0)
            raise BadValue(
                row,
                f"the label {shown(prepared.distinct[prepared.indices[row]].as_py())} is not one "
                f"of the classes {listed(classes)}. Mend or filter out the row, or list every "
                "class in `kd.Label(classes=...)` for the training data.",
            )
        return {MAIN: ids}

    @property
    def num_classes(self) -> int | None:
        """`None` for floats and for integers that can be negative."""
        if "classes" in self.learned:
            return len(self.learned["classes"])
        return self.learned["max"] + 1 if self.learned.get("min", -1) >= 0 else None

    @property
    def specs(self) -> dict[str, Spec]:
        return {MAIN: Spec(tuple(self.learned["shape"]), self.learned["dtype"])}

    @property
    def depends_on_training_rows(self) -> bool:
        return "classes" in self.learned and self.classes is None
