"""One of a set of values."""

import functools
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio.arrays import TEXT
from keras_dataio.errors import check_choice, check_count, listed
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.lookup import Codes, Index, loosely, spell_gaps, to_names, total_counts

UNKNOWN_ID = 0
MAX_ONE_HOT = 255
_MAX_LISTED = 100_000
_MIN_JUDGED = 20
_BUCKETS = 1 << 17

_Summary = tuple[pa.Table | None, bool]  # The counts, unless too many, and whether there are gaps.


@dataclass
class Categorical(Field):
    """Strings or numbers as int32 ids, which `preprocessor()` encodes inside the model.

    Id 0 is any rare or unseen value. The training values follow from 1, sorted as text. If the
    training rows have gaps, a gap is the last id; otherwise it counts as unseen. A new value that
    differs from just one known value by letter case, a full stop or leading zeros is that value.

    Args:
        encoding: `"one_hot"`, `"embedding"`, or `"hash"`, which keeps no list of values. By default
            one-hot up to 255 values, an embedding up to 100,000, and hashing beyond.
        min_count: A value that occurs less often in training is rare.
        buckets: How many ids to hash into: 131,072 by default. Up to 255 are one-hot.
        embedding_size: The length of an embedding.
    """

    encoding: str | None = None
    _: KW_ONLY
    min_count: int = 1
    buckets: int | None = None
    embedding_size: int = 16

    def __post_init__(self) -> None:
        check_choice("encoding", self.encoding, [None, "one_hot", "embedding", "hash"])
        check_count("min_count", self.min_count)
        check_count("embedding_size", self.embedding_size)
        if self.buckets is not None:
            check_count("buckets", self.buckets)
            check_choice("encoding", self.encoding, [None, "hash"])
            self.encoding = "hash"
        if self.encoding == "hash" and self.min_count > 1:
            raise ValueError("Hashing counts no values, so `min_count` does not apply.")

    def prepare(self, column: pa.Array) -> Codes:
        return to_names(column)

    def summarise(self, prepared: Codes) -> _Summary:
        return None if self.encoding == "hash" else prepared.counts(), bool(prepared.gaps().any())

    def fold(self, summaries: list[_Summary]) -> list[_Summary]:
        tables = [counts for counts, _ in summaries if counts is not None]
        total = total_counts(tables) if len(tables) == len(summaries) else None
        if total is not None and self.encoding is None:
            frequent = np.count_nonzero(total["count"].to_numpy() >= self.min_count)
            total = None if frequent > _MAX_LISTED else total
        return [(total, any(has_gaps for _, has_gaps in summaries))]

    def merge(self, summaries: list[_Summary]) -> dict[str, Any]:
        ((total, has_gaps),) = self.fold(summaries)
        if total is None:
            return {"buckets": self.buckets or _BUCKETS, "has_gap_id": has_gaps}
        values = total["value"].filter(total["count"].to_numpy() >= self.min_count)
        return {"categories": values.sort().to_pylist(), "has_gap_id": has_gaps}

    def encode(self, prepared: Codes) -> dict[str, Encoded]:
        if self.is_hashed:
            ids = prepared.hashes() % np.uint64(self.learned["buckets"]) + 1
        else:
            ids = self._ids(prepared.distinct)
        return {MAIN: np.append(ids, self._gap_id).astype(np.int32).take(prepared.indices)}

    def _ids(self, values: pa.Array) -> np.ndarray:
        places = self._exact.places(values)
        if not places.null_count:
            return np.asarray(places) + 1
        places = pc.coalesce(places, self._loose.places(loosely(values)))
        ids = np.asarray(places.fill_null(UNKNOWN_ID - 1)) + 1
        return np.where((ids == UNKNOWN_ID) & spell_gaps(values), self._gap_id, ids)

    @functools.cached_property
    def _gap_id(self) -> int:
        """A frame has the category `?` where a CSV file has a gap."""
        if self.learned["has_gap_id"]:
            return self.num_ids - 1
        values = pa.array([] if self.is_hashed else self.learned["categories"], TEXT)
        spelled = np.flatnonzero(spell_gaps(values))
        is_plain = len(spelled) == 1 and values[spelled[0]].as_py().lower() != "na"
        return int(spelled[0]) + 1 if is_plain else UNKNOWN_ID

    def surprise(self, prepared: Codes, encoded: dict[str, Encoded]) -> str | None:
        ids: Any = encoded[MAIN]
        knows_all = self.min_count == 1 and self.is_one_hot and len(ids) >= _MIN_JUDGED
        if knows_all and 2 * np.count_nonzero(ids) < len(ids) - prepared.gaps().sum():
            return f"most values are none of those in training, {listed(self.names[1:], 5)}."
        return None

    @functools.cached_property
    def _exact(self) -> Index:
        return Index(self._categories)

    @functools.cached_property
    def _loose(self) -> Index:
        """Null for categories that are alike, as a third spelling could mean either."""
        keys = loosely(self._categories)
        counts = keys.value_counts()
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        return Index(pc.if_else(pc.is_in(keys, shared), None, keys))

    @functools.cached_property
    def _categories(self) -> pa.Array:
        return pa.array(self.learned["categories"], TEXT)

    @property
    def is_hashed(self) -> bool:
        return "buckets" in self.learned

    @property
    def is_one_hot(self) -> bool:
        if self.encoding in (None, "hash"):
            return self.num_ids - 1 <= MAX_ONE_HOT
        return self.encoding == "one_hot"

    @property
    def num_ids(self) -> int:
        values = self.learned["buckets"] if self.is_hashed else len(self.learned["categories"])
        return 1 + values + int(self.learned["has_gap_id"])

    @property
    def names(self) -> list[str]:
        """What each id stands for."""
        values = self.learned.get("categories")
        if values is None:
            values = [f"<BUCKET {number}>" for number in range(self.learned["buckets"])]
        return ["<UNK>", *values, "<MISSING>"][: self.num_ids]

    @property
    def specs(self) -> dict[str, Spec]:
        return {MAIN: Spec((), "int32")}

    @property
    def depends_on_training_rows(self) -> bool:
        return True
