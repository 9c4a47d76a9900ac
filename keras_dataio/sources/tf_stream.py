"""A finite `tf.data.Dataset`, run once and held as columns."""

import math
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from keras_dataio import arrays, cache
from keras_dataio.errors import DataError, listed
from keras_dataio.progress import Progress
from keras_dataio.sources.arrow_types import standard_column, standard_piece
from keras_dataio.sources.memory import MemorySource
from keras_dataio.sources.pieces import Pieces
from keras_dataio.sources.store import Add, store

ROLES = ("x", "y", "weight")

_BLOCK_BYTES = 1 << 22
_MAX_BLOCK_ROWS = 1 << 13
_ROWS_OF_UNKNOWN_SIZE = 64
_MIN_JUDGED = 6
_AMBIGUOUS = (
    "they may be batches or sequences. Pass `batched=True` if each holds several rows, and else "
    "`batched=False`."
)
_ENDLESS = "The data set is infinite. Leave out `repeat()`: `fit` makes its own epochs."


class Elements:
    """The rows of a data set, and what their parts are called.

    A dict's parts are named by their path. `(x, y)` and `(x, y, weight)` mean what they do in
    Keras, and the parts of any other tuple are numbered.

    Attributes:
        roles: The names of the columns in `"x"`, `"y"` and `"weight"`.
    """

    def __init__(self, dataset: Any, batched: bool | None) -> None:
        if not isinstance(dataset, tf.data.Dataset):
            raise TypeError(f"Expected a `tf.data.Dataset`. Received: {type(dataset).__name__}")
        if _is_endless(dataset):
            raise DataError(_ENDLESS)
        is_batched = _is_batched(dataset) if batched is None else batched
        self._may_be_batched = batched is None and not is_batched
        self._dataset = dataset.unbatch() if is_batched else dataset
        self.roles = {role: list(own) for role, own in _by_role(self._dataset.element_spec).items()}
        self.names = [name for own in self.roles.values() for name in own]
        if len(set(self.names)) < len(self.names):
            raise DataError(
                f"Two parts have one name: {listed(self.names)}. Rename one with `map`."
            )

    def read(self, names: Collection[str], in_memory: bool | None) -> MemorySource:
        """Runs the data set. The parts that are not among `names` may be anything."""

        def flatten(*parts: Any) -> dict[str, Any]:
            is_tuple = type(self._dataset.element_spec) is tuple
            named = _by_role(parts if is_tuple else parts[0]).values()
            return {
                n: _batchable(n, part) for own in named for n, part in own.items() if n in names
            }

        rows = self._dataset.map(tf.autograph.experimental.do_not_convert(flatten))
        blocks, _, on_disk = store(None, lambda add: _run(rows, add), in_memory)
        columns = {name: _joined(name, [own[name] for own in blocks]) for name in names}
        source = MemorySource(columns, "the data set")
        if self._may_be_batched and _looks_batched(self._dataset, blocks):
            raise DataError(f"Nearly all elements are equally long, so {_AMBIGUOUS}")
        source.on_disk, source.is_only_copy = on_disk, not on_disk
        return source


def _by_role(element: Any) -> dict[str, dict[str, Any]]:
    is_keras = type(element) is tuple and len(element) in (2, 3)
    if is_keras and len(element) == 3:
        weight = element[2]
        if weight is None or type(weight).__name__ == "NoneTensorSpec":
            return _by_role(element[:2])
        is_keras = (
            not tf.nest.is_nested(weight) and weight.shape.rank == 0 and weight.dtype.is_floating
        )
    if not is_keras:
        return {"x": dict(_named(element, "" if tf.nest.is_nested(element) else "x"))}
    return {
        role: dict(_named(part, "" if _keys(part) else role))
        for role, part in zip(ROLES, element, strict=False)
    }


def _keys(part: Any) -> Mapping[Any, Any] | None:
    part = part._asdict() if hasattr(part, "_asdict") else part
    return part if isinstance(part, Mapping) else None


def _named(part: Any, path: str) -> Iterator[tuple[str, Any]]:
    if not tf.nest.is_nested(part):
        yield path, part
        return
    for key, inner in (_keys(part) or dict(enumerate(part))).items():
        yield from _named(inner, f"{path}/{key}" if path else str(key))


def _steps(dataset: Any) -> Iterator[Any]:
    """The data set, and those before it while each has one input. No public call lists them."""
    while True:
        yield dataset
        if len(inputs := dataset._inputs()) != 1:
            return
        dataset = inputs[0]


def _is_endless(dataset: Any) -> bool:
    """`filter` and its like hide that their input is infinite."""
    for step in _steps(dataset):
        count = int(step.cardinality())
        if count != tf.data.UNKNOWN_CARDINALITY or "Take" in type(step).__name__:
            return bool(count == tf.data.INFINITE_CARDINALITY)
    return False


def _was_batched(dataset: Any) -> bool:
    """Whether its last `batch` or `unbatch` was the former, on each way that leads to it."""
    for step in _steps(dataset):
        kind = type(step).__name__.lower()
        if "batch" in kind:
            return "unbatch" not in kind
    return bool(step._inputs()) and all(map(_was_batched, step._inputs()))


def _first_axes(dataset: Any) -> set[int | None]:
    """The sizes of its parts' first axes, with 0 for a part that has none."""
    shapes = [getattr(spec, "shape", None) for spec in tf.nest.flatten(dataset.element_spec)]
    return {0 if own is None or own.rank == 0 else own[0] for own in shapes}


def _is_batched(dataset: Any) -> bool:
    if not _was_batched(dataset) or 0 in _first_axes(dataset):
        return False
    if _first_axes(dataset) != {None}:
        raise DataError(f"The elements were batched to a fixed size, so {_AMBIGUOUS}")
    return True


def _looks_batched(dataset: Any, blocks: list[pa.RecordBatch]) -> bool:
    """For batches that a generator, a file or an inner data set has made."""
    if _first_axes(dataset) != {None} or not blocks:
        return False
    if not all(arrays.is_list(own.type) for block in blocks for own in block):
        return False
    lengths = np.hstack([[arrays.list_lengths(own) for own in block] for block in blocks])
    short = np.count_nonzero(lengths[0] < lengths.max())
    are_even = (lengths == lengths[0]).all() and short <= max(lengths.shape[1] // 10, 1)
    return bool(are_even and lengths.size >= _MIN_JUDGED)


def _batchable(name: str, part: Any) -> Any:
    """A tensor of varying shape goes as its values and its shape."""
    if isinstance(part, tf.SparseTensor):
        part = tf.sparse.to_dense(tf.sparse.reorder(part))
    dtype = part.dtype if isinstance(part, tf.Tensor | tf.RaggedTensor) else tf.variant
    if not (dtype.is_integer or dtype.is_floating or dtype in (tf.bool, tf.string)):
        raise DataError(f"The part {name!r} holds no numbers or strings. Name it in `exclude=`.")
    part = tf.cast(part, tf.float32) if dtype in (tf.bfloat16, tf.float16) else part
    if isinstance(part, tf.RaggedTensor) or (part.shape.is_fully_defined() and all(part.shape)):
        return part

    shape = tf.shape(part, tf.int64)
    return _vector(part), _vector(shape)


def _vector(tensor: Any) -> Any:
    """All its values as one ragged row, which can be batched with rows of other lengths."""
    return tf.RaggedTensor.from_row_starts(
        tf.reshape(tensor, [-1]), tf.zeros([1], tf.int64), validate=False
    )


def _run(rows: Any, add: Add) -> None:
    specs = tf.nest.flatten(rows.element_spec)
    size = _ROWS_OF_UNKNOWN_SIZE
    if all(isinstance(spec, tf.TensorSpec) and spec.dtype != tf.string for spec in specs):
        row_bytes = sum(math.prod(spec.shape) * spec.dtype.size for spec in specs)
        size = min(_BLOCK_BYTES // max(row_bytes, 1) + 1, _MAX_BLOCK_ROWS)
    count, stored = int(rows.cardinality()), 0
    with Progress("Reading the data set", max(count, 0), " rows") as progress:
        for batch in rows.batch(size).prefetch(2):
            block = pa.record_batch({name: _column(name, part) for name, part in batch.items()})
            add(block)
            progress.advance(len(block))
            stored += block.nbytes
            if count < 0 and stored > cache.size_limit():
                raise DataError(
                    "The data set has outgrown the cache, and may be infinite. End it with `take`, "
                    "or raise KERAS_DATAIO_CACHE_GB."
                )


def _column(name: str, part: Any) -> pa.Array:
    if isinstance(part, tuple):
        values, shapes = part
        ranks = shapes.values.row_lengths().numpy()
        if ranks.min() != ranks.max():
            raise DataError(f"The rows of {name!r} differ in their number of axes.")
        sizes = shapes.flat_values.numpy().reshape(len(ranks), ranks[0])
        return standard_piece(
            arrays.nest_rows(_flat(values.flat_values), sizes, (None,) * ranks[0])
        )
    if isinstance(part, tf.RaggedTensor):
        return arrays.as_lists(_column(name, part.values), part.row_lengths().numpy())
    return arrays.nest(_flat(part), tuple(part.shape[1:]))


def _flat(tensor: Any) -> pa.Array:
    return pa.array(tensor.numpy().ravel(), arrays.BYTES if tensor.dtype == tf.string else None)


def _joined(name: str, pieces: list[pa.Array]) -> Pieces:
    """Strings are text if all of them can be."""
    if pieces and pieces[0].type == arrays.BYTES:
        try:
            pieces = [piece.cast(arrays.TEXT) for piece in pieces]
        except pa.ArrowInvalid:
            return Pieces(pieces, arrays.BYTES)
    try:
        return standard_column(pieces or [pa.nulls(0)])
    except TypeError as error:
        raise DataError(f"The data set's part {name!r}: {error}") from None
