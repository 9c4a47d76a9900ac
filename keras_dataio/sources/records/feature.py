"""What a user declares about a feature of a record, and the column that this makes of it."""

import dataclasses
import math
import numbers
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import BadValue, check_choice, check_count
from keras_dataio.sources.records import conversions

Size = int | str | None

_MAX_EMPTY_LISTS = 1 << 16


@dataclass(frozen=True)
class Feature:
    """The type and shape of a feature, for `schema=` and `convert=` of `from_tfrecords`.

    Args:
        dtype: A type of number, `"string"` or `"bytes"`. Strings are parsed to numbers and numbers
            spelled as strings. A value that would wrap or lose its fraction raises.
        shape: Of one record's value; by default it stays as it is stored. An axis is a number,
            `None` if it varies, or the name of the feature that holds its size.
        encoding: For a tensor that is stored as one string: `"raw"` little-endian bytes, those
            bytes under `"zlib"`, or the `"tensor"` that `tf.io.serialize_tensor` writes.
        default: The value of a record that has none. Otherwise that record has a gap.
        required: Whether such a record raises.
    """

    dtype: Any
    shape: tuple[Size, ...] | None = None
    _: KW_ONLY
    encoding: str | None = None
    default: Any = None
    required: bool = False

    def __post_init__(self) -> None:
        dtype = conversions.name_of(self.dtype)
        is_text = dtype in conversions.TEXT_TYPES
        check_choice("encoding", self.encoding, [None, *([] if is_text else conversions.ENCODINGS)])
        shape = None if self.shape is None else _checked_shape(self.shape)
        if shape and shape.count(None) > 1 and self.encoding != "tensor":
            raise ValueError(f"Only one axis can be `None`. Received: shape={shape}")
        default = None if self.default is None else _plain(np.asarray(self.default).tolist())
        for name, value in (("dtype", dtype), ("shape", shape), ("default", default)):
            object.__setattr__(self, name, value)
        if default not in (None, ()):
            self._default()

    @classmethod
    def of(cls, declared: Any) -> "Feature":
        """From a `Feature`, a dtype, or a spec of `tf.io`, which is known by its class's name."""
        kind = type(declared).__name__
        if isinstance(declared, Feature):
            return declared
        if kind == "FixedLenFeature":
            default = declared.default_value
            return cls(declared.dtype, declared.shape, default=default, required=default is None)
        if kind == "FixedLenSequenceFeature":
            return cls(declared.dtype, (None, *_checked_shape(declared.shape)), default=())
        is_flat = kind == "RaggedFeature" and not (declared.partitions or declared.value_key)
        if kind == "VarLenFeature" or is_flat:
            return cls(declared.dtype, (None,), default=())
        return cls(declared)

    @property
    def size_names(self) -> list[str]:
        """The features that hold the sizes of its axes."""
        return [size for size in self.shape or () if isinstance(size, str)]

    def to_json(self) -> dict[str, Any]:
        return dataclasses.asdict(self)

    def apply(self, column: pa.Array, sizes: Mapping[str, pa.Array] | None = None) -> pa.Array:
        """`sizes` has the columns of `size_names`. Raises `BadValue` about a row."""
        valid = arrays.to_mask(column.is_valid())
        if valid.all():
            return self._convert(column, sizes or {})
        if self.required:
            raise BadValue(
                arrays.first_row(~valid), "the record has no value for it. Declare a default."
            )
        with arrays.blaming_rows(valid):
            own = {name: size.filter(valid) for name, size in (sizes or {}).items()}
            filled = self._convert(column.filter(valid), own)
        places = valid.cumsum() - 1
        if self.default is None:
            return filled.take(pa.array(places, mask=~valid))
        default = pa.array([[]], filled.type) if self.default == () else self._default(filled.type)
        return pa.concat_arrays([filled, default]).take(np.where(valid, places, len(filled)))

    def _convert(self, column: pa.Array, sizes: Mapping[str, pa.Array]) -> pa.Array:
        stored, shape = arrays.row_shape(column.type), self.shape
        varies = shape is not None and shape[:1] == (None,)
        if stored and (self.encoding or shape is None or (varies and stored[1:])):
            # Each item of the list is converted alone: a step, or an encoded tensor.
            item = shape[1:] or (None,) if shape and not self.encoding else shape
            lengths = arrays.list_lengths(column)
            own = {name: s.take(np.arange(len(s)).repeat(lengths)) for name, s in sizes.items()}
            with arrays.blaming_rows(lengths):
                inner = Feature(self.dtype, item, encoding=self.encoding)
                items = inner.apply(column.flatten(), own)
            return arrays.nest_rows(items, lengths[:, None], stored[:1])
        if self.encoding:
            shape = (None,) if shape is None else shape
            values, counts, shapes = conversions.decode(column, self.dtype, self.encoding, shape)
        else:
            values, counts = arrays.unnest(column)
            with arrays.blaming_rows(counts):
                values = conversions.cast(values, self.dtype)
            shape, shapes = shape or (), None
        fixed = tuple(size if isinstance(size, int) else None for size in shape)
        return arrays.nest_rows(values, _shapes(shape, counts, shapes, sizes), fixed)

    def _default(self, kind: pa.DataType | None = None) -> pa.Array:
        """As a column of one row, of the type that the other rows have."""
        values = np.array(self.default, object)
        shape: Any = arrays.row_shape(kind) if kind else self.shape
        shape = [
            n if isinstance(n, int) else None for n in (values.shape if shape is None else shape)
        ]
        try:
            if values.size == 1 and all(isinstance(size, int) for size in shape):
                values = values.repeat(math.prod(int(size or 1) for size in shape))
            flat = list(values.flat)
            if any(isinstance(value, str) for value in flat):
                flat = pa.array([v.encode(errors="surrogateescape") for v in flat], arrays.BYTES)
            row = arrays.as_lists(pa.array(flat), np.array([len(flat)]))
            return Feature(self.dtype, tuple(size or None for size in shape)).apply(row)
        except (BadValue, ValueError, pa.ArrowException) as error:
            raise ValueError(f"The default {self.default!r} does not fit: {error}") from None


def _checked_shape(shape: Any) -> tuple[Size, ...]:
    sizes = [shape] if isinstance(shape, numbers.Integral | str) else list(shape)
    sizes = [None if size == -1 else size for size in sizes]
    for size in sizes:
        if not isinstance(size, str | None):
            check_count("shape", size)
    return tuple(size if isinstance(size, str | None) else int(size) for size in sizes)


def _plain(value: Any) -> Any:
    """Tuples, numbers and strings, which JSON can hold."""
    if isinstance(value, list):
        return tuple(map(_plain, value))
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value


def _shapes(
    shape: tuple[Size, ...],
    counts: np.ndarray,
    stated: np.ndarray | None,
    sizes: Mapping[str, pa.Array],
) -> np.ndarray:
    """The shape of each row, from its number of values or from what it has `stated` itself."""
    shapes = np.ones((len(counts), len(shape)), np.int64) if stated is None else stated.copy()
    for axis, size in enumerate(shape):
        if isinstance(size, str):
            own = Feature("int32", (), required=True).apply(sizes[size])
            shapes[:, axis] = np.asarray(own)
        elif size is not None:
            shapes[:, axis] = size
    if None in shape and stated is None:
        shapes[:, shape.index(None)] = counts // np.maximum(shapes.prod(axis=1), 1)
    # In floats, a forged size cannot wrap round to the right product.
    bad = (shapes.prod(axis=1, dtype=float) != counts) | (shapes < 0).any(axis=1)
    # With an empty axis, the others could be of any size, and each of their lists takes room.
    bad |= (shapes.cumprod(axis=1, dtype=float) > counts[:, None] + _MAX_EMPTY_LISTS).any(axis=1)
    if stated is not None:
        bad |= (shapes != stated).any(axis=1)
    if bad.any():
        row = arrays.first_row(bad)
        found = (
            f"{counts[row]} values" if stated is None else f"shape {tuple(stated[row].tolist())}"
        )
        wanted = tuple(
            None if s is None else int(n) for s, n in zip(shape, shapes[row], strict=True)
        )
        raise BadValue(row, f"the record has {found}, but the declared shape is {wanted}.")
    return shapes
