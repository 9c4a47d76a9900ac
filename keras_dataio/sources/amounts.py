"""Numbers in cells: plain, or as spreadsheets show them, with groups, a unit or brackets."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio.arrays import text_bytes
from keras_dataio.spelling import GROUPING, LONG_INTEGER, MAX_DIGITS, NUMBER

# Most columns that are not numbers show it here, which spares a pass over all rows.
_HEAD = 64
_SPACE = "[ \u00a0\u202f]"
_SIGN = "[$€£¥₹%]"
# A word needs a space before it: `4G` and `20s` are names.
_WORDS = (
    "USD|EUR|GBP|CHF|kg|g|mg|lbs?|oz|km|m|cm|mm|mi|ft|ml|l|L|kWh|kW|W|h|min|s|ms|km/h|m/s|mph|m2|m²"
)
_UNIT = f"{_SIGN}|°[CF]?|{_SPACE}(?:{_WORDS})$"
_DIGITS = rf"(0|[1-9][\d{GROUPING['.']}.]*|0[.,]\d+)"
_AMOUNT = rf"^[-+−( ]*{_SIGN}?[-(]*{_SPACE}?{_DIGITS}[)-]*{_SPACE}?({_UNIT})?\)?$"  # noqa: RUF001
_INFINITY = "(?i:^[+-]?inf(inity)?$)"
_ANY = re.compile("|".join([*NUMBER.values(), _AMOUNT, _INFINITY]), re.ASCII)


class Amounts(NamedTuple):
    """Cells read as numbers.

    Attributes:
        numbers: For each decimal mark, the numbers, null where a cell is none with that mark.
        are_codes: Whether a cell has a leading zero, or more digits than a float keeps.
    """

    numbers: dict[str, pa.Array]
    units: set[str]
    are_codes: bool


def looks_like_number(cell: str) -> bool:
    """A quick test for one cell."""
    return len(cell) < 400 and _ANY.match(cell) is not None


def read_amounts(text: pa.Array) -> Amounts:
    """Reads trimmed cells, in which gaps are null."""
    is_amount = pc.match_substring_regex(text, _AMOUNT)
    units = pc.struct_field(pc.extract_regex(text.filter(is_amount), f"(?P<unit>{_UNIT})"), "unit")
    found = {unit.strip() for unit in pc.unique(units).drop_null().to_pylist()}
    bare = pc.replace_substring_regex(text, f"{_SPACE}*({_UNIT}){_SPACE}*", "") if found else text
    bare = pc.replace_substring(bare, "\u2212", "-")
    bare = pc.replace_substring_regex(bare, r"^(?:\((.*)\)|(.*)-)$", r"-\1\2")
    text = pc.if_else(is_amount, bare, text)
    numbers, are_codes = {}, False
    for mark, pattern in NUMBER.items():
        digits = pc.if_else(pc.match_substring_regex(text, f"{pattern}|{_INFINITY}"), text, None)
        digits = pc.replace_substring_regex(digits, rf"^\+|[{GROUPING[mark]}]", "")
        digits = pc.replace_substring(digits, ",", ".")
        are_codes |= bool(pc.any(pc.match_substring_regex(digits, rf"^0\d|{LONG_INTEGER}")).as_py())
        numbers[mark] = _cast(digits)
    return Amounts(numbers, found, are_codes)


def plain_numbers(cells: pa.Array, has_fractions: bool = False) -> pa.Array | None:
    """The cells as integers or floats, or `None` if Arrow's cast would fail or change any."""
    numbers = _cast(cells, has_fractions)
    if numbers is None or _has_leading_zero(cells):
        return None
    values = np.frombuffer(numbers.buffers()[1], numbers.type.to_pandas_dtype(), len(numbers))
    if numbers.null_count:
        values = np.asarray(numbers.drop_null())
    size = max(values.max(initial=0), -float(values.min(initial=0)))
    if np.isnan(size):  # It may spell a gap, or a name.
        return None
    if size >= 10**MAX_DIGITS and pc.any(pc.match_substring_regex(cells, LONG_INTEGER)).as_py():
        return None
    return numbers


def _cast(cells: pa.Array, has_fractions: bool = False) -> pa.Array | None:
    for kind in (pa.int64(), pa.float64())[has_fractions:]:
        try:
            cells[:_HEAD].cast(kind)
            return cells.cast(kind)
        except pa.ArrowInvalid:
            continue
    return None


def _has_leading_zero(cells: pa.Array) -> bool:
    """Finds `007` and `0x1F`, which Arrow's cast accepts. A regex here doubles the time to open."""
    characters, bounds = text_bytes(cells)
    if not len(characters):
        return False
    zeros = np.flatnonzero(characters.take(bounds[:-1], mode="clip") == ord("0"))
    starts = bounds[zeros]
    second = characters.take(starts[bounds[zeros + 1] - starts > 1] + 1)
    return bool(((second != ord(".")) & (second | 0x20 != ord("e"))).any())
