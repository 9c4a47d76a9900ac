"""Passage between Arrow columns and NumPy arrays."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio.errors import BadValue

Shape = tuple[int | None, ...]

TEXT = pa.large_string()
BYTES = pa.large_binary()


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind)


def is_date(kind: pa.DataType) -> bool:
    """A date, a time of day, or both."""
    return pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def row_shape(kind: pa.DataType) -> Shape:
    """The shape of one row's value, with `None` for a length that varies."""
    if not is_list(kind):
        return ()
    return (getattr(kind, "list_size", None), *row_shape(kind.value_type))


def element_type(kind: pa.DataType) -> pa.DataType:
    return element_type(kind.value_type) if is_list(kind) else kind


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """From Arrow's pool, which reuses its pages and aligns as TensorFlow and JAX want it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.ndarray(shape, dtype, pa.allocate_buffer(size))


def whole(column: pa.ChunkedArray) -> pa.Array:
    """Combining would copy even a single chunk."""
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def nest(values: pa.Array, shape: tuple[int, ...]) -> pa.Array:
    """Groups flat values into rows of `shape`, without copying."""
    for size in reversed(shape):
        values = pa.FixedSizeListArray.from_arrays(values, size)
    return values


def as_lists(values: pa.Array, lengths: np.ndarray) -> pa.Array:
    """Groups flat values into lists of these lengths, without copying."""
    return pa.LargeListArray.from_arrays(np.append(0, np.cumsum(lengths, dtype=np.int64)), values)


def nest_rows(values: pa.Array, shapes: np.ndarray, shape: Shape) -> pa.Array:
    """Groups flat values into rows of `shapes[k]`. The axes that `shape` fixes get a fixed size."""
    for axis, size in reversed(list(enumerate(shape))):
        if size is None:
            values = as_lists(values, np.repeat(shapes[:, axis], shapes[:, :axis].prod(axis=1)))
        else:
            values = nest(values, (size,))
    return values


def stack_rows(rows: Sequence[np.ndarray]) -> pa.Array:
    """Arrays with the same number of axes as a column. Those on which they differ vary."""
    rank = max(row.ndim for row in rows)
    if any(row.ndim != rank and row.size for row in rows):
        raise ValueError("its arrays differ in their number of axes.")
    full = next((row for row in rows if row.size), rows[0])
    rows = [row if row.size else full[:0] for row in rows]  # `[]` has no dtype and no shape.
    shapes = np.array([row.shape for row in rows], np.int64)
    shape = [int(own[0]) if 0 < own.min() == own.max() else None for own in shapes.T]
    return nest_rows(pa.array(np.concatenate([row.ravel() for row in rows])), shapes, tuple(shape))


def unnest(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The values of all rows end to end, and how many each has. A null row has none."""
    if not is_list(column.type):
        return column.drop_null(), np.asarray(column.is_valid(), np.int64)
    values, bounds = column, np.arange(len(column) + 1)
    while is_list(values.type):
        values, bounds = values.flatten(), np.append(0, list_lengths(values).cumsum())[bounds]
    return values, np.diff(bounds)


def row_arrays(column: pa.Array) -> list[np.ndarray]:
    """Each row of a column of numbers as an array of its own shape."""
    rows = []
    for row in range(len(column)):
        values, shape = column[row : row + 1], []
        while is_list(values.type):
            lengths = list_lengths(values)
            shape.append(int(lengths.max(initial=getattr(values.type, "list_size", 0))))
            if (lengths != shape[-1]).any():
                raise BadValue(row, "the row is no rectangular array.")
            values = values.flatten()
        rows.append(values.to_numpy(zero_copy_only=False).reshape(shape))
    return rows


@contextmanager
def blaming_rows(lengths: np.ndarray) -> Iterator[None]:
    """For work on the items of lists: a complaint about an item becomes one about its list."""
    try:
        yield
    except BadValue as error:
        row = np.searchsorted(lengths.cumsum(), error.position, side="right")
        raise BadValue(min(int(row), len(lengths) - 1), str(error)) from None


def to_numpy(column: pa.Array) -> tuple[np.ndarray, np.ndarray | None]:
    """A column of numbers or fixed-size lists of them, and a mask of its gaps if it has any.

    Values under the mask are arbitrary. NaN counts as a gap.
    """
    gaps = to_mask(column.is_null()) if column.null_count else None
    if isinstance(column, pa.FixedSizeListArray):
        size = column.type.list_size
        values, inner = to_numpy(column.values.slice(column.offset * size, len(column) * size))
        shape = (len(column), size, *values.shape[1:])
        if gaps is not None:
            gaps = np.repeat(gaps, math.prod(shape[1:])).reshape(shape)
        return values.reshape(shape), _either(gaps, None if inner is None else inner.reshape(shape))
    if gaps is not None:
        column = column.fill_null(pa.scalar(0).cast(column.type))
    values = column.to_numpy(zero_copy_only=False)
    if values.dtype.kind == "f" and (nans := np.isnan(values)).any():
        gaps = _either(gaps, nans)
    return values, gaps


def without_nan(column: pa.Array) -> pa.Array:
    """With null in place of NaN."""
    if column.type not in (pa.float32(), pa.float64()):
        return column
    nans = pc.is_nan(column)
    return pc.if_else(nans, None, column) if nans.true_count else column


def rows_with_gaps(column: pa.Array) -> np.ndarray:
    """Which rows are null or hold a missing number."""
    if None in row_shape(column.type) or not is_number(element_type(column.type)):
        return to_mask(column.is_null())
    _, gaps = to_numpy(column)
    if gaps is None:
        return np.zeros(len(column), bool)
    return np.asarray(gaps.reshape(len(column), -1).any(axis=1))


def to_raw(column: pa.Array) -> np.ndarray:
    """Any column, with NaN for a missing number and `None` for anything else that is missing."""
    shape = row_shape(column.type)
    if not shape or None in shape or not is_number(element_type(column.type)):
        return column.to_numpy(zero_copy_only=False)
    values, gaps = to_numpy(column)
    return values if gaps is None else np.where(gaps, np.nan, values)


def _either(first: np.ndarray | None, second: np.ndarray | None) -> np.ndarray | None:
    if first is None or second is None:
        return second if first is None else first
    return first | second


def to_mask(flags: pa.Array) -> np.ndarray:
    """Arrow booleans as NumPy ones, with nulls false."""
    return np.asarray(flags.fill_null(False) if flags.null_count else flags, bool)


def first_row(mask: np.ndarray) -> int:
    """The first row in which `mask` is true anywhere."""
    return int(np.unravel_index(mask.argmax(), mask.shape)[0])


def first_uncastable(column: pa.Array, kind: pa.DataType) -> int:
    """Bisects for the row that made a cast fail; Arrow's error does not say."""
    low, high = 0, len(column)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            column[low:middle].cast(kind)
            low = middle
        except pa.ArrowInvalid:
            high = middle
    return low


def as_strings(data: Any, bounds: np.ndarray, kind: pa.DataType = BYTES) -> pa.Array:
    """A view of a buffer, in which string i is `data[bounds[i] : bounds[i + 1]]`."""
    buffers = [None, pa.py_buffer(bounds.astype(np.int64, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(kind, len(bounds) - 1, buffers)


def text_bytes(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Views of a column of strings: string i is `characters[bounds[i] : bounds[i + 1]]`."""
    _, offsets, data = text.buffers()
    bounds: np.ndarray = np.frombuffer(
        offsets, np.int64 if text.type in (TEXT, BYTES) else np.int32
    )
    return np.frombuffer(data or b"", np.uint8), bounds[text.offset :][: len(text) + 1]


def scramble(numbers: np.ndarray, key: int = 0) -> np.ndarray:
    """For each uint64 n, the n-th output of the generator SplitMix64 from the state `key`."""
    bits: np.ndarray = np.uint64(key) + numbers * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> 31)


def list_lengths(column: pa.Array) -> np.ndarray:
    """The length of each list, and 0 for a null."""
    return np.asarray(pc.list_value_length(column).fill_null(0), np.int64)


def sums(values: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The sum of each run of values, where the runs have these lengths."""
    return np.diff(np.append(0, values.cumsum())[np.append(0, lengths.cumsum())])


def places(lengths: np.ndarray) -> np.ndarray:
    """For runs of these lengths, each item's place in its own."""
    return np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)


@dataclass(frozen=True)
class Ragged:
    """Rows of different lengths, as windows onto one flat array. Indexing copies no values."""

    values: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def from_lengths(cls, values: np.ndarray, lengths: np.ndarray) -> "Ragged":
        return cls(values, np.cumsum(lengths) - lengths, lengths)

    def __getitem__(self, rows: np.ndarray | slice) -> "Ragged":
        return Ragged(self.values, self.starts[rows], self.lengths[rows])

    def trim(self, head: int, tail: int) -> "Ragged":
        """Drops `head` values from the start of each row and `tail` from its end."""
        return Ragged(self.values, self.starts + head, np.maximum(self.lengths - head - tail, 0))

    def flat(self) -> np.ndarray:
        """The rows' values end to end."""
        return self.values[np.repeat(self.starts, self.lengths) + places(self.lengths)]

    def mask(self, width: int, dtype: Any) -> np.ndarray:
        """A matrix `width` wide, with ones where `pad` puts values."""
        step = np.repeat(np.array([1, 0], dtype), width)
        return _windows(step, width - self.lengths, width)

    def pad(self, width: int, fill: int = 0) -> np.ndarray:
        """A matrix `width` wide, filled up on the right. Items keep their own axes."""
        if item := self.values.shape[1:]:
            size = math.prod(item)
            flat = Ragged(self.values.ravel(), self.starts * size, self.lengths * size)
            return flat.pad(width * size, fill).reshape(-1, width, *item)
        if len(self.starts) == 1:  # Loaders ask for single rows.
            row = np.full((1, width), fill, self.values.dtype)
            row[0, : self.lengths[0]] = self.values[self.starts[0] :][: self.lengths[0]]
            return row
        # Copying whole windows and blanking their ends is faster than picking single values.
        last = max(len(self.values) - width, 0)
        tail = np.concatenate([self.values[last:], np.zeros(width + 1, self.values.dtype)])
        head = self.values if last else tail
        padded = _windows(head, np.minimum(self.starts, last), width)
        late = np.flatnonzero(self.starts > last)
        padded[late] = _windows(tail, self.starts[late] - last, width)
        if fill:
            return np.where(self.mask(width, bool), padded, padded.dtype.type(fill))
        padded *= self.mask(width, padded.dtype)
        return padded


def _windows(values: np.ndarray, starts: np.ndarray, width: int) -> np.ndarray:
    """`width` values from each start. Viewed as one item, a window is copied in one move."""
    shape, item = (len(values) - width + 1,), f"V{width * values.itemsize}"
    items = np.ndarray(shape, item, np.ascontiguousarray(values), strides=(values.itemsize,))
    return items[starts].view(values.dtype).reshape(-1, width)
