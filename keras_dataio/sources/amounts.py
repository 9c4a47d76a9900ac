"""Numbers as spreadsheets show them: with a currency or percent sign, or an accountant's minus."""

import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio.spelling import GROUPING

_UNIT = "[$€£¥₹%]"
_DIGITS = rf"(0|[1-9][\d{GROUPING['.']}.]*|0[.,]\d+)"
_ANY_AMOUNT = rf"^[-+\x{{2212}}(\s]*{_UNIT}?[-(\s]*{_DIGITS}[\s\x{{a0}})-]*{_UNIT}?\)?$"


def plain_spelling(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """`-5` for `($5)`, `5-` and the like, if all cells are amounts in one unit; else the cells."""
    if not pc.all(pc.match_substring_regex(cells, _ANY_AMOUNT)).as_py():
        return cells
    units = pc.struct_field(pc.extract_regex(cells, f"(?P<unit>{_UNIT})"), "unit")
    if pc.count_distinct(units).as_py() > 1:
        return cells
    bare = pc.replace_substring_regex(cells, rf"[\s\x{{a0}}]*{_UNIT}[\s\x{{a0}}]*", "")
    bare = pc.replace_substring(bare, "\u2212", "-")
    return pc.replace_substring_regex(bare, r"^(?:\((.*)\)|(.*)-)$", r"-\1\2")
