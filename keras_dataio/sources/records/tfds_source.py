"""The features of a TFDS data set, put together from what its records store."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import BadValue, DataError
from keras_dataio.sources.base import Rows, Source, View, located
from keras_dataio.sources.records import conversions
from keras_dataio.sources.records.feature import Feature
from keras_dataio.sources.records.tfds_files import import_tfds

Stored = Mapping[str, pa.Array]

_ENCODINGS = {"bytes": "raw", "zlib": "zlib"}


class Leaf:
    """A feature that holds no other, and the lengths of the sequences that it is nested in.

    Attributes:
        connector: TFDS's own object.
        stored: The names under which records hold it.
    """

    def __init__(self, name: str, connector: Any, info: Any, lengths: arrays.Shape) -> None:
        self.name, self.connector, self.lengths = name, connector, lengths
        # With several axes of unknown size, a tensor's shape is stored beside its bytes.
        self._has_shape = isinstance(info, dict)
        info = info["value"] if self._has_shape else info
        self._dtype, self._shape = conversions.name_of(np.dtype(info.np_dtype)), tuple(info.shape)
        self._encoding = None
        if self._dtype == "bytes" and isinstance(connector, import_tfds().features.Tensor):
            dtype = conversions.name_of(np.dtype(connector.np_dtype))
            if dtype != "bytes" and not hasattr(connector, "sample_rate"):
                self._encoding = _ENCODINGS[connector.to_json_content().encoding]
            elif dtype != "bytes":  # Audio tells no encoding in public. It may be a file's bytes.
                self._encoding = _ENCODINGS.get(connector._encoding.value)
            if self._encoding:
                self._dtype, self._shape = dtype, tuple(connector.shape)
        self._key = f"{name}/value" if self._has_shape else name
        self.stored = [self._flat(self._key), *self._length_keys()]
        self.stored += [self._flat(f"{name}/shape")] if self._has_shape else []

    def _flat(self, key: str) -> str:
        return f"{key}/ragged_flat_values" if len(self.lengths) > 1 else key

    def _length_keys(self) -> list[str]:
        return [f"{self._key}/ragged_row_lengths_{i}" for i in range(len(self.lengths) - 1)]

    def column(self, stored: Stored) -> pa.Array:
        items = stored[self.stored[0]]
        if not self.lengths:
            if None in self._shape and not self._encoding:
                items = arrays.as_lists(*arrays.unnest(items))  # An empty list is stored as none.
            return self._items(items, stored)
        if None in self._shape and not self._encoding:
            raise BadValue(0, "TFDS stores no lengths for this feature. Leave it out.")
        flat, counts = arrays.unnest(items)
        size = 1 if self._encoding else math.prod(self._shape)
        if (counts % size).any():
            raise BadValue(arrays.first_row(counts % size > 0), "it does not fit its description.")
        counts //= size
        with arrays.blaming_rows(counts):
            column = self._items(arrays.nest(flat, (size,)) if size > 1 else flat, stored)
        for key, length in reversed(list(zip(self._length_keys(), self.lengths[1:], strict=True))):
            lengths, counts = arrays.unnest(stored[key])
            column = _lists(column, np.asarray(lengths.cast(pa.int64())), length)
        return _lists(column, counts, self.lengths[0])

    def _items(self, items: pa.Array, stored: Stored) -> pa.Array:
        if self._dtype == "uint64" and arrays.element_type(items.type) == pa.int64():
            items = items.view(_unsigned(items.type))
        shape: tuple[Any, ...] = self._shape
        sizes = {}
        if self._has_shape:
            flat = np.asarray(arrays.unnest(stored[self.stored[-1]])[0].cast(pa.int64()))
            if len(flat) != len(items) * len(shape):
                raise BadValue(0, "its shape is missing.")
            sizes = {str(i): pa.array(own) for i, own in enumerate(flat.reshape(-1, len(shape)).T)}
            shape = tuple(size or str(axis) for axis, size in enumerate(shape))
        items = Feature(self._dtype, shape, encoding=self._encoding).apply(items, sizes)
        return self._decoded(items) if self.is_image and not self.is_encoded_image else items

    def _decoded(self, files: pa.Array) -> pa.Array:
        """Images of 16 bits or floats are measurements, which 8 bits would not hold."""
        shape, rows = tuple(self.connector.shape), files.to_pylist()
        found = [np.atleast_3d(self.connector.decode_example_np(data)) for data in rows]
        values = np.concatenate([np.zeros(0, self.connector.np_dtype), *map(np.ravel, found)])
        shapes = np.array([own.shape for own in found], np.int64).reshape(-1, len(shape))
        return arrays.nest_rows(pa.array(values), shapes, shape)

    @property
    def is_image(self) -> bool:
        return isinstance(self.connector, import_tfds().features.Image)

    @property
    def is_encoded_image(self) -> bool:
        return self.is_image and self.connector.np_dtype == np.uint8


def leaves(connector: Any, name: str = "", lengths: arrays.Shape = ()) -> Iterator[Leaf]:
    """Nested features are named by their path."""
    features = import_tfds().features
    if isinstance(connector, features.Sequence):
        length = import_tfds().core.utils.flatten_nest_dict({"": connector.get_serialized_info()})
        yield from leaves(connector.feature, name, (*lengths, next(iter(length.values())).shape[0]))
    elif isinstance(connector, features.FeaturesDict):
        for key in sorted(connector.keys()):
            yield from leaves(connector[key], f"{name}/{key}" if name else key, lengths)
    elif isinstance(info := connector.get_serialized_info(), dict) and "value" not in info:
        # A connector of the data set's own, whose parts we give as they are stored.
        for key, own in import_tfds().core.utils.flatten_nest_dict(info).items():
            yield Leaf(f"{name}/{key}", None, own, lengths)
    else:
        yield Leaf(name, connector, info, lengths)


class TfdsSource(View):
    """One column for each leaf, with its own type and shape. Images of 8 bits stay encoded."""

    def __init__(self, source: Source, found: Sequence[Leaf]) -> None:
        super().__init__(source)
        self._leaves, self.schema = {leaf.name: leaf for leaf in found}, {}
        for leaf in found:
            try:
                self.schema[leaf.name] = leaf.column(source.read(slice(0, 0), leaf.stored)).type
            except (BadValue, DataError):  # It raises again if it is read.
                self.schema[leaf.name] = pa.null()

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        keys = [key for name in columns for key in self._leaves[name].stored]
        stored, found = self._source.read(rows, keys), {}
        for name in columns:
            with located(self, name, rows):
                found[name] = self._leaves[name].column(stored)
        return found


def _lists(items: pa.Array, lengths: np.ndarray, size: int | None) -> pa.Array:
    if (
        lengths.sum(dtype=float) != len(items)
        or (lengths < 0).any()
        or (size and (lengths != size).any())
    ):
        raise BadValue(0, "the lengths of its sequences, here or in a later row, do not add up.")
    return arrays.nest_rows(items, lengths[:, None], (size,))


def _unsigned(kind: pa.DataType) -> pa.DataType:
    """TFDS stores the bits of a uint64 as an int64."""
    if not arrays.is_list(kind):
        return pa.uint64()
    size = getattr(kind, "list_size", None)
    return pa.list_(pa.uint64(), size) if size else pa.large_list(pa.uint64())
