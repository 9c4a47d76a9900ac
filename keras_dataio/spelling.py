"""How people spell numbers, booleans and gaps. The patterns suit both `re` and Arrow's RE2."""

import pyarrow as pa
import pyarrow.compute as pc

GAP_MARKERS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?", "\\n")
# These are gaps among numbers and dates, but among words they are words.
WEAK_GAP_MARKERS = ("none", "nat", "n.a.", ".", "..", "...", ":")

# Each pair is false, true.
BOOLEAN_WORDS = ("false", "true", "f", "t")
ANSWER_WORDS = ("no", "yes", "n", "y")

# For each decimal mark, the characters that may group thousands.
GROUPING = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}

NUMBER = {
    mark: (
        rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?$"
    )
    for mark, grouping in GROUPING.items()
}

# Whole numbers longer than this are identifiers: not even float64 keeps all their digits.
MAX_DIGITS = 15
LONG_INTEGER = rf"^[+-]?\d{{{MAX_DIGITS + 1},}}$"


def read_booleans(text: pa.Array) -> pa.Array:
    """Null where a cell is not one of the words."""
    words = pa.array(BOOLEAN_WORDS + ANSWER_WORDS, text.type)
    return pc.bit_wise_and(pc.index_in(pc.ascii_lower(text), words), 1).cast(pa.bool_())
