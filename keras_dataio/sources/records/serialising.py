"""From Arrow columns to the bytes of a TFRecord file. Each step handles all rows at once."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.errors import BadValue
from keras_dataio.sources.records import example_wire, framing
from keras_dataio.sources.records.wire import DELIMITED

_NOTHING = pa.scalar(b"", arrays.BYTES)


def has_steps(kind: pa.DataType) -> bool:
    """Whether flattening a row would lose its shape, so that it is written as a feature list."""
    shape = arrays.row_shape(kind)
    return len(shape) > 1 and None in shape


def entries(name: str, column: pa.Array, raw: bool, omits_gaps: bool) -> pa.Array:
    """Each row's entry in a map of features or of feature lists.

    A gap is a feature with no kind, which keeps an empty column. In a `SequenceExample` TensorFlow
    gives such a feature no default, so there gaps must be omitted.
    """
    if raw or not has_steps(column.type):
        value = _features(_raw_bytes(column) if raw else column)
    else:
        lengths = arrays.list_lengths(column)
        if None in arrays.row_shape(column.type)[2:]:
            raise BadValue(0, "a record cannot hold lists this deep. Name the column in `raw=`.")
        with arrays.blaming_rows(lengths):
            value = _by_row(_delimited(1, _features(column.flatten())), lengths)
    key = _delimited(1, pa.array([name.encode()], arrays.BYTES))[0]
    found = _delimited(1, _join(key, _delimited(2, value)))
    return pc.if_else(column.is_valid(), found, _NOTHING) if omits_gaps else found


def records(features: Sequence[pa.Array], lists: Sequence[pa.Array]) -> np.ndarray:
    """The framed records of these `entries`, end to end."""
    maps = [_delimited(tag, _join(*own)) for tag, own in ((1, features), (2, lists)) if own]
    header, footer = (pa.scalar(bytes(n), arrays.BYTES) for n in (framing.HEADER, framing.FOOTER))
    data, bounds = arrays.text_bytes(_join(header, *maps, footer))
    data = data[: bounds[-1]].copy()
    framing.stamp(data, bounds.copy())
    return data


def _features(column: pa.Array) -> pa.Array:
    values, counts = arrays.unnest(column)
    with arrays.blaming_rows(counts):
        kind, items = _items(values)
    lists = _by_row(items, counts)
    if kind != example_wire.BYTES:  # Numbers are packed.
        lists = pc.if_else(counts > 0, _delimited(1, lists), _NOTHING)
    return pc.if_else(column.is_valid(), _delimited(kind, lists), _NOTHING)


def _items(values: pa.Array) -> tuple[int, pa.Array]:
    kind = values.type
    if pa.types.is_floating(kind):
        floats = _narrowed(values.to_numpy(zero_copy_only=False))
        return example_wire.FLOAT, arrays.as_strings(floats, 4 * np.arange(len(floats) + 1))
    _refuse_gaps(values)
    if arrays.is_number(kind):
        try:
            return example_wire.INT64, _varints(np.asarray(values.cast(pa.int64())))
        except pa.ArrowInvalid:
            at = arrays.first_uncastable(values, pa.int64())
            raise BadValue(at, f"{values[at]} is no int64. Name the column in `raw=`.") from None
    if kind not in (arrays.BYTES, arrays.TEXT, pa.null()) and not arrays.is_date(kind):
        raise BadValue(0, f"a record cannot hold {kind}.")
    strings = values if kind == arrays.BYTES else values.cast(arrays.TEXT).cast(arrays.BYTES)
    return example_wire.BYTES, _delimited(1, strings)


def _narrowed(values: np.ndarray) -> np.ndarray:
    """A record's floats have 32 bits. That may round a measurement, but not an id or a time."""
    with np.errstate(over="ignore"):
        floats = values.astype("<f4")
    with np.errstate(invalid="ignore"):
        bad = (np.abs(floats - values) >= 1) & ((np.abs(values) < 2.0**53) | np.isinf(floats))
    if bad.any():
        raise BadValue(
            arrays.first_row(bad),
            f"{values[bad][0]} would change by 1 or more as a float32. Make the column integers or "
            "float32, or name it in `raw=`.",
        )
    return floats


def _raw_bytes(column: pa.Array) -> pa.Array:
    values, counts = arrays.unnest(column)
    if not arrays.is_number(values.type):
        raise BadValue(0, f"`raw=` is for numbers, but the column holds {values.type}.")
    with arrays.blaming_rows(counts):
        _refuse_gaps(values)
    numbers = np.ascontiguousarray(values.to_numpy(zero_copy_only=False))
    strings = arrays.as_strings(
        numbers.view(np.uint8), np.append(0, counts.cumsum()) * numbers.itemsize
    )
    return pc.if_else(column.is_valid(), strings, None)


def _refuse_gaps(values: pa.Array) -> None:
    if values.null_count:
        at = arrays.first_row(arrays.to_mask(values.is_null()))
        raise BadValue(at, "the list has a gap, which a record cannot hold. Fill it or remove it.")


def _varints(numbers: np.ndarray) -> pa.Array:
    bits = numbers.astype(np.int64, copy=False).view(np.uint64)
    width = max(-(-int(bits.max(initial=0)).bit_length() // 7), 1)
    if width == 1:
        return arrays.as_strings(bits.astype(np.uint8), np.arange(len(bits) + 1))
    parts, sizes = np.empty((len(bits), width), np.uint8), np.ones(len(bits), np.int64)
    for place in range(width):
        parts[:, place], bits = bits.astype(np.uint8) & 0x7F, bits >> np.uint64(7)
        parts[:, place] |= (bits > 0).view(np.uint8) << 7
        sizes += bits > 0
    return arrays.as_strings(parts[np.arange(width) < sizes[:, None]], np.append(0, sizes.cumsum()))


def _delimited(number: int, payloads: pa.Array) -> pa.Array:
    tag = pa.scalar(bytes([number << 3 | DELIMITED]), arrays.BYTES)
    return _join(tag, _varints(np.diff(arrays.text_bytes(payloads)[1])), payloads)


def _join(*parts: pa.Array | pa.Scalar) -> pa.Array:
    return pc.binary_join_element_wise(*parts, _NOTHING)


def _by_row(items: pa.Array, counts: np.ndarray) -> pa.Array:
    """Each row's items as one string. They already lie end to end."""
    data, bounds = arrays.text_bytes(items)
    return arrays.as_strings(data, bounds[np.append(0, counts.cumsum())])
