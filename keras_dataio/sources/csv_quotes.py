"""What Arrow's CSV reader gets wrong about quotes, found in one fast pass over the bytes."""

import re
from typing import NamedTuple

import numpy as np

from keras_dataio.threads import parallel_map

_QUOTE, _SPACE, _NEWLINE = b'" \n'
_STEP = 1 << 20


class Census(NamedTuple):
    """Counts of characters. `padded` quotes have a space and then a cell's edge beside them."""

    quotes: int
    newlines: int
    padded: int


def census(data: bytes, start: int, end: int, delimiter: str) -> Census | None:
    """Counts in `data[start:end]`, unless it has no quote."""
    if data.find(b'"', start, end) < 0:
        return None
    text = np.frombuffer(data, np.uint8)
    is_edge = np.isin(np.arange(256), list(f"{delimiter} \r\n".encode()))

    def count(at: int) -> tuple[int, int, int]:
        part = text[at : min(at + _STEP, end)]
        quotes = np.flatnonzero(part == _QUOTE) + at
        padded = 0
        for side in (-1, 1):
            spaced = quotes[text.take(quotes + side, mode="clip") == _SPACE]
            padded += int(is_edge[text.take(spaced + 2 * side, mode="clip")].sum())
        return len(quotes), int(np.count_nonzero(part == _NEWLINE)), padded

    return Census(*np.sum(parallel_map(count, range(start, end, _STEP)), 0).tolist())


def unpad(data: bytes, delimiter: str) -> bytes:
    """Removes spaces round quoted cells, as in `1, "a, b"`: Arrow would keep the quotes."""
    edge = re.escape(delimiter.encode()) + rb"\r\n"
    return re.sub(rb'(?<![^%b]) *+("(?:[^"]++|"")*+") *+(?![^%b])' % (edge, edge), rb"\1", data)
