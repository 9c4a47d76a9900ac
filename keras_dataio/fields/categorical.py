"""One of a set of values."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio.arrays import TEXT
from keras_dataio.errors import check_count
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.lookup import Codes, to_codes, total_counts

UNKNOWN_ID = 0


@dataclass(kw_only=True)
class Categorical(Field):
    """Strings or numbers as int32 ids; `preprocessor()` makes them one-hot inside the model.

    Id 0 is any rare or unseen value. The training values follow from 1, sorted as text. If the
    training rows have gaps, a gap is the last id; otherwise it counts as unseen.

    Args:
        min_count: A value that occurs less often in training is rare.
    """

    min_count: int = 1

    def __post_init__(self) -> None:
        check_count("min_count", self.min_count)

    def prepare(self, column: pa.Array) -> Codes:
        return to_codes(column)

    def summarise(self, prepared: Codes) -> tuple[pa.Table, bool]:
        return prepared.counts(), bool(prepared.gaps().any())

    def merge(self, summaries: list[tuple[pa.Table, bool]]) -> dict[str, Any]:
        values = total_counts([counts for counts, _ in summaries], self.min_count)["value"]
        return {
            "categories": values.sort().to_pylist(),
            "has_gap_id": any(has_gaps for _, has_gaps in summaries),
        }

    def encode(self, prepared: Codes, draws: np.ndarray | None = None) -> dict[str, Encoded]:
        gap = self.num_ids - 1 if self.learned["has_gap_id"] else UNKNOWN_ID
        return {MAIN: prepared.ids(self._categories, first=1, unknown=UNKNOWN_ID, gap=gap)}

    @functools.cached_property
    def _categories(self) -> pa.Array:
        return pa.array(self.learned["categories"], TEXT)

    @property
    def num_ids(self) -> int:
        return 1 + len(self.learned["categories"]) + int(self.learned["has_gap_id"])

    @property
    def names(self) -> list[str]:
        """What each id stands for."""
        return ["<UNK>", *self.learned["categories"], "<MISSING>"][: self.num_ids]

    @property
    def specs(self) -> dict[str, Spec]:
        return {MAIN: Spec((), "int32")}

    @property
    def depends_on_training_rows(self) -> bool:
        return True
