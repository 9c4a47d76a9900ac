"""Cuts text into words, characters or the parts between delimiters, all rows at once."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio.arrays import TEXT, as_lists, as_strings, list_lengths, sums, text_bytes, to_mask

# The whitespace that the ASCII kernels miss, in UTF-8, by length. None lies above U+3000.
_OTHERS = [c.encode() for c in map(chr, range(0x1C, 0x3001)) if c.isspace() and c != " "]
_CODES = {
    size: [int.from_bytes(space) for space in _OTHERS if len(space) == size] for size in (1, 2, 3)
}


def split_words(text: pa.Array) -> pa.Array:
    """Each row's list of words, as `str.split` gives it; null for a row that has none."""
    # Arrow's ASCII kernels are twice as fast as its Unicode ones.
    text = pc.ascii_trim_whitespace(_with_plain_spaces(text))
    if pc.min(pc.binary_length(text)).as_py() == 0:  # Arrow splits "" into one empty word.
        text = pc.if_else(pc.equal(text, ""), pa.scalar(None, TEXT), text)
    return pc.ascii_split_whitespace(text)


def split_at(text: pa.Array, delimiter: str, keeps_blanks: bool = True) -> pa.Array:
    """The parts between whole delimiters, without the empty ones."""
    rows = pc.split_pattern(text, delimiter)
    parts = rows.flatten()
    is_kept = pc.not_equal(parts if keeps_blanks else pc.utf8_trim_whitespace(parts), "")
    return as_lists(parts.filter(is_kept), sums(to_mask(is_kept), list_lengths(rows)))


def split_characters(text: pa.Array) -> pa.Array:
    """Each row's code points."""
    data, bounds = text_bytes(text)
    starts = np.flatnonzero(data[bounds[0] : bounds[-1]] & 0xC0 != 0x80) + bounds[0]
    characters = as_strings(data, np.append(starts, bounds[-1]), TEXT)
    return as_lists(characters, np.diff(starts.searchsorted(bounds)))


def casefold(text: pa.Array) -> pa.Array:
    """`str.casefold`, which Arrow lacks. In ASCII it is lowercasing."""
    is_other = pc.invert(pc.string_is_ascii(text)).fill_null(False)
    folded = pa.array([own.casefold() for own in text.filter(is_other).to_pylist()], TEXT)
    return pc.replace_with_mask(pc.ascii_lower(text), is_other, folded)


def _with_plain_spaces(text: pa.Array) -> pa.Array:
    """Overwrites each byte of any other whitespace with a space, in a copy."""
    if not len(text):
        return text
    characters, bounds = text_bytes(text)
    raw = characters[bounds[0] : bounds[-1]]
    # The first bytes of `_OTHERS`. Subtraction wraps, so each comparison tests a range.
    starts = np.flatnonzero((raw - 0x1C < 4) | (raw == 0xC2) | (raw - 0xE1 < 3))
    code, places = np.zeros(len(starts), np.int32), []
    for size, codes in _CODES.items():
        code = code << 8 | raw.take(starts + size - 1, mode="clip")
        places.append((starts[np.isin(code, codes), None] + np.arange(size)).ravel())
    if not any(map(len, places)):
        return text
    plain = raw.copy()
    plain[np.concatenate(places)] = ord(" ")
    buffers = [text.is_valid().buffers()[1], pa.py_buffer(bounds - bounds[0]), pa.py_buffer(plain)]
    return pa.Array.from_buffers(TEXT, len(text), buffers)
