"""Counting strings and mapping them to ids. Only distinct values are ever compared."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.errors import BadValue, shown
from keras_dataio.locks import Lock, once
from keras_dataio.spelling import GAP_MARKERS

_MIN_HASHED, _MAX_KNOWN_PER_VALUE = 1000, 8
_HASHED_AT_ONCE = 1 << 13


class Codes(NamedTuple):
    """A column as its distinct values, as text, and an index into them; a gap indexes past them."""

    distinct: pa.Array
    indices: np.ndarray

    def counts(self) -> pa.Table:
        counts = np.bincount(self.indices, minlength=len(self.distinct))
        return pa.table({"value": self.distinct, "count": counts[: len(self.distinct)]})

    def gaps(self) -> np.ndarray:
        return self.indices == len(self.distinct)

    def hashes(self) -> np.ndarray:
        """A uint64 for each distinct value."""
        return _hashes(self.distinct)

    def ids(self, known: "Index", *, first: int, unknown: int, gap: int) -> np.ndarray:
        """Each value's position in `known`, counted from `first`."""
        positions = np.asarray(known.places(self.distinct).fill_null(-1))
        table = np.append(np.where(positions < 0, unknown, positions + first), gap)
        return table.astype(np.int32).take(self.indices)


class Index:
    """Finds strings among many, at a cost that does not grow with their number."""

    def __init__(self, known: pa.Array) -> None:
        self._known, self._lock = known, Lock()

    def places(self, values: pa.Array) -> pa.Array:
        """The first position of each value, or null."""
        # Arrow builds a table of all known strings in each call.
        if len(self._known) < max(_MAX_KNOWN_PER_VALUE * len(values), _MIN_HASHED):
            return pc.index_in(values, self._known, skip_nulls=True)
        hashes, order = self._sorted
        wanted = np.sort(_hashes(values))
        starts, stops = hashes.searchsorted(wanted), hashes.searchsorted(wanted, "right")
        is_new = np.diff(starts, append=-1) != 0  # Of equal starts, only the last can have a match.
        counts = (stops - starts)[is_new]
        suspects = pa.array(np.sort(order[starts[is_new].repeat(counts) + arrays.places(counts)]))
        return suspects.take(pc.index_in(values, self._known.take(suspects), skip_nulls=True))

    @once
    def _sorted(self) -> tuple[np.ndarray, np.ndarray]:
        hashes = _hashes(self._known)
        order = hashes.argsort()
        return hashes[order], order


def _hashes(text: pa.Array) -> np.ndarray:
    """Saved models rely on it, so it must never change.

    It sums, over each value's UTF-8 bytes, `scramble(256 * place + byte + 1)`.
    """
    if len(text) > _HASHED_AT_ONCE:
        starts = range(0, len(text), _HASHED_AT_ONCE)
        return np.concatenate([_hashes(text[at : at + _HASHED_AT_ONCE]) for at in starts])
    characters, bounds = arrays.text_bytes(text)
    places = np.arange(bounds[0], bounds[-1]) - np.repeat(bounds[:-1], np.diff(bounds))
    terms = (256 * places + characters[bounds[0] : bounds[-1]] + 1).astype(np.uint64)
    sums = np.append(np.uint64(0), arrays.scramble(terms).cumsum())
    return np.diff(sums[bounds - bounds[0]])


def to_codes(column: pa.Array) -> Codes:
    """Numbers become their shortest spelling, so that 1, 1.0 and "1" are the same value."""
    if arrays.is_list(column.type):
        raise BadValue(0, "expected one value a row, but the column holds lists.")
    if column.type == pa.null():
        column = column.cast(arrays.TEXT)
    elif pa.types.is_floating(column.type):
        column = pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)
    coded = column.dictionary_encode()
    indices = coded.indices.fill_null(len(coded.dictionary)) if coded.null_count else coded.indices
    distinct = coded.dictionary
    if pa.types.is_floating(distinct.type):  # Arrow would spell large whole floats as 1e+10.
        values = distinct.to_numpy()
        whole = (values == values.round()) & (np.abs(values) < 2.0**63)
        spelled = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(arrays.TEXT)
        return Codes(pc.if_else(whole, spelled, distinct.cast(arrays.TEXT)), np.asarray(indices))
    if pa.types.is_timestamp(distinct.type):  # The same in any unit, and like a date at midnight.
        short = pc.replace_substring_regex(distinct.cast(arrays.TEXT), r"( 00:00:00)?(\.0+)?$", "")
        return Codes(short, np.asarray(indices))
    try:
        return Codes(distinct.cast(arrays.TEXT), np.asarray(indices))
    except pa.ArrowInvalid:
        raise not_utf8(column) from None


def to_names(column: pa.Array) -> Codes:
    """Values that look the same are the same: composed accents or not, a no-break space or not."""
    distinct, indices = to_codes(column)
    if arrays.text_bytes(distinct)[0].max(initial=0) > 127:
        distinct = pc.replace_substring(pc.utf8_normalize(distinct, "NFC"), "\u00a0", " ")
    return Codes(distinct, indices)


def loosely(names: pa.Array) -> pa.Array:
    """What a name has in common with its slips: `MALE` and `male.`, or `02139` and `2139`.

    A short word keeps its case, as `a` and `A` are more often two values.
    """
    folded = pc.utf8_trim_whitespace(pc.utf8_lower(pc.utf8_normalize(names, "NFKC")))
    folded = pc.utf8_rtrim(folded, ".")
    folded = pc.if_else(pc.ascii_is_decimal(folded), pc.ascii_lpad(folded, 20, "0"), folded)
    return pc.if_else(pc.greater(pc.utf8_length(folded), 2), folded, pc.utf8_trim_whitespace(names))


def spell_gaps(names: pa.Array) -> np.ndarray:
    words = pc.ascii_lower(pc.utf8_trim_whitespace(names))
    return arrays.to_mask(pc.is_in(words, pa.array(["", *GAP_MARKERS], arrays.TEXT)))


def lookalikes(names: list[str]) -> list[str]:
    """The first two names that differ only by such a slip, if any do."""
    seen: dict[str, str] = {}
    for name, key in zip(names, loosely(pa.array(names, arrays.TEXT)).to_pylist(), strict=True):
        if not key.isdecimal() and seen.setdefault(key, name) != name:
            return [seen[key], name]
    return []


def not_utf8(column: pa.Array) -> BadValue:
    row = arrays.first_uncastable(column, arrays.TEXT)
    return BadValue(
        row, f"{shown(column[row].as_py())} is not UTF-8 text. Leave it out with `exclude=`."
    )


def total_counts(counts: list[pa.Table], min_count: int = 1) -> pa.Table:
    """Adds up the blocks' counts, as the columns `value` and `count`, in no particular order."""
    joined = pa.concat_tables(counts)
    coded = joined["value"].combine_chunks().dictionary_encode()
    totals = np.bincount(coded.indices, joined["count"].to_numpy()).astype(np.int64)
    return pa.table({"value": coded.dictionary, "count": totals}).filter(totals >= min_count)


def as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(arrays.TEXT)
    except pa.ArrowInvalid:
        raise not_utf8(column) from None
    except pa.ArrowNotImplementedError:
        raise BadValue(0, f"expected text, but the column holds {column.type}.") from None
