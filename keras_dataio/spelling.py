"""How people spell numbers and gaps. The patterns suit both Python's `re` and Arrow's RE2."""

GAP_MARKERS = ("na", "n/a", "#n/a", "<na>", "nan", "null", "?")

# For each decimal mark, the characters that may group thousands.
GROUPING = {".": ", '\u2019\u00a0\u202f", ",": ". '\u2019\u00a0\u202f"}

NUMBER = {
    mark: (
        rf"^[+-]?((\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][+-]?\d+)?$"
    )
    for mark, grouping in GROUPING.items()
}
ANY_NUMBER = "|".join(NUMBER.values())

# Whole numbers longer than this are identifiers: not even float64 keeps all their digits.
MAX_DIGITS = 15
LONG_INTEGER = rf"^[+-]?\d{{{MAX_DIGITS + 1},}}$"
