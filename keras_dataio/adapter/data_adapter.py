"""The object that every constructor returns."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from typing import Any

import keras
import numpy as np
import pyarrow as pa

from keras_dataio import arrays, order
from keras_dataio.adapter import scan
from keras_dataio.adapter.batcher import Batch, Batcher, Block
from keras_dataio.adapter.encoder import Encoder
from keras_dataio.adapter.learning import learn
from keras_dataio.adapter.recipe import Recipe
from keras_dataio.adapter.tf_dataset import to_tf_dataset
from keras_dataio.errors import check_count, listed
from keras_dataio.fields import Categorical, Codebook, Label, Text
from keras_dataio.layers.inputs import make_inputs
from keras_dataio.layers.preprocessor import Preprocessor
from keras_dataio.sources.base import Selection, Source

# With fewer rows than this for each distinct value, a label is a quantity or a sentence.
_MIN_ROWS_PER_NUMBER, _MIN_ROWS_PER_NAME = 5, 2


class DataAdapter(keras.utils.PyDataset):
    """Rows that `model.fit`, `evaluate` and `predict` take as they are. Made by `kd.from_*`.

    Indexing and iterating give the batches in source order, and `len` counts them. An adapter
    never changes: `split`, `select` and `filter` return new ones over the same source.

    Attributes:
        recipe: The keywords that it was made with.
        like: The codebook given with `like=`, if any.
    """

    def __init__(
        self,
        source: Source,
        recipe: Recipe,
        like: Codebook | None = None,
        teacher: "DataAdapter | None" = None,
    ) -> None:
        super().__init__()
        self._source = source
        self.recipe = recipe
        self.like = like
        self._teacher = teacher  # The training part of the split that this is another part of.
        self._encoders: dict[Codebook, Encoder] = {}

    @property
    def num_rows(self) -> int:
        return len(self._source)

    @property
    def batch_size(self) -> int:
        """The rows in a batch, unless a call gives its own `batch_size`."""
        return self.recipe.batch_size

    def __len__(self) -> int:
        return -(-self.num_rows // self.batch_size)

    def __getitem__(self, index: int) -> Batch:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"Batch {index} is out of range: there are {len(self)}.")
        start = index % len(self) * self.batch_size
        rows = np.arange(start, min(start + self.batch_size, self.num_rows))
        block = self._batcher.block(order.Span(0, rows, np.array([0, len(rows)])), training=False)
        return self._batcher.structure(block.arrays)

    def __iter__(self) -> Iterator[Batch]:
        return self.batches()

    def __getstate__(self) -> dict[str, Any]:
        """A copy encodes its rows anew."""
        return {k: v for k, v in vars(self).items() if k != "_batcher"} | {"_encoders": {}}

    def __repr__(self) -> str:
        label = f", label {listed(self.recipe.labels)}" if self.recipe.labels else ""
        return f"<DataAdapter: {self.num_rows} rows of {self._source.name}{label}>"

    def batches(
        self,
        batch_size: int | None = None,
        shuffle: bool = False,
        epoch: int = 0,
        shard: tuple[int, int] | None = None,
    ) -> Iterator[Batch]:
        """One pass as NumPy batches: `x`, `(x, y)` or `(x, y, weights)`.

        Args:
            batch_size: Rows in a batch, over all ranks.
            shuffle: Makes it the training pass that `fit` runs in `epoch`, random crops included.
            shard: `(rank, count)` gives one rank's share of each batch. In a training pass the
                shares are equal, which leaves out fewer than `count` rows.
        """
        check_count("epoch", epoch, minimum=0)
        plan = self.make_order(
            self._batcher, batch_size, shuffle=shuffle, training=shuffle, shard=shard
        )
        return self._batcher.batches(plan, epoch * plan.batches_per_pass, plan.batches_per_pass)

    def to_tf_dataset(self, batch_size: int | None = None, shuffle: bool = False) -> Any:
        """The same batches as a `tf.data.Dataset`. Each iteration over it is the next epoch."""
        plan = self.make_order(self._batcher, batch_size, shuffle=shuffle, training=shuffle)
        batcher, steps, epochs = self._batcher, plan.batches_per_pass, itertools.count()

        def blocks() -> Iterator[Block]:
            with closing(batcher.blocks(plan, next(epochs) * steps, steps)) as running:
                yield from running

        return to_tf_dataset(batcher, blocks, plan.batch_size, steps)

    def to_arrow(self, indices: Any = None) -> pa.Table:
        """The raw rows at `indices`, or all: every column, typed, with missing cells null."""
        rows = slice(0, self.num_rows) if indices is None else self._checked(indices)
        return pa.table(self._source.read(rows, list(self._source.schema)))

    def to_dict(self) -> dict[str, np.ndarray]:
        """Every raw column as a NumPy array. A missing number is NaN, any other `None`."""
        table = self.to_arrow()
        return {name: arrays.to_raw(table[name].combine_chunks()) for name in table.column_names}

    def split(self, fraction: float) -> tuple["DataAdapter", "DataAdapter"]:
        """Divides the rows at random, by `seed`, into (rest, fraction).

        Classes keep their proportions. Both parts use the codebook learned from the rest.
        """
        kept, held_out = order.split(self.num_rows, fraction, self.recipe.seed, self._classes())
        rest = self._part(kept, self._teacher)
        return rest, self._part(held_out, rest if self._teacher is None else self._teacher)

    def select(self, indices: Any) -> "DataAdapter":
        """The rows at `indices`: integers, a slice, or one boolean for each row."""
        return self._part(self._checked(indices), self._teacher)

    def filter(self, keep: Callable[[pa.Table], Any]) -> "DataAdapter":
        """The rows for which `keep`, given a table of raw rows, returns true."""
        masks = []
        for rows in scan.chunks(self._source, list(self._source.schema)):
            mask = pa.table({"keep": keep(self.to_arrow(rows))})["keep"]
            if mask.type != pa.bool_() or len(mask) != rows.stop - rows.start:
                raise ValueError("`filter` needs a function that returns one boolean a row.")
            masks.append(arrays.to_mask(mask))
        return self.select(np.concatenate(masks) if masks else [])

    @functools.cached_property
    def codebook(self) -> Codebook:
        """How rows become numbers: from `like=`, or learned from the training rows on first use."""
        if self.like is not None:
            return self.like
        if self._teacher is not None:
            return self._teacher.codebook
        codebook, prepared = learn(self._source, self.recipe)
        self._encoders[codebook] = Encoder(self._source, self.recipe, codebook, prepared)
        return codebook

    @property
    def known_codebook(self) -> Codebook | None:
        """For the bridge: the codebook, if that takes no learning."""
        if self.like is None and self._teacher is not None:
            return self._teacher.known_codebook
        return self.like or vars(self).get("codebook")

    def inputs(self) -> Any:
        """A model's inputs, in the structure of `x`. They carry the codebook into the model."""
        return make_inputs(self.codebook)

    def preprocessor(self) -> Preprocessor:
        """A layer that scales and one-hot encodes `x` inside the model."""
        return Preprocessor(self.codebook)

    @property
    def num_classes(self) -> int | None:
        """The classes of the one label, or the size of a text label's vocabulary; else `None`."""
        field = self._label_field()
        if isinstance(field, Text):
            return len(field.tokens)
        return field.num_classes if isinstance(field, Label) else None

    @property
    def class_names(self) -> list[str] | None:
        """The name of each class id. Integer labels are their own names."""
        field = self._label_field()
        if not isinstance(field, Label) or field.num_classes is None:
            return None
        return list(field.learned.get("classes") or map(str, range(field.num_classes)))

    def vocabulary(self, name: str) -> Sequence[str]:
        """What each id of a text or categorical column stands for. For text, a `Vocabulary`."""
        known = {n: f for n, f in self.codebook.fields.items() if isinstance(f, Text | Categorical)}
        if name not in known:
            raise ValueError(f"{name!r} has no vocabulary. These have: {listed(known) or 'none'}.")
        field = known[name]
        return field.tokens if isinstance(field, Text) else field.names

    def make_order(
        self,
        batcher: Batcher,
        batch_size: int | None,
        *,
        shuffle: bool,
        training: bool,
        shard: tuple[int, int] | None = None,
    ) -> order.Order:
        """For the bridge: which rows each batch of each pass holds."""
        # Not `num_rows`: read with a model's codebook, a file may have other rows.
        return order.Order(
            len(batcher.encoder.source),
            self.batch_size if batch_size is None else batch_size,
            seed=self.recipe.seed,
            shuffle=shuffle,
            training=training,
            drop_remainder=self.recipe.drop_remainder,
            shard=shard or (0, 1),
        )

    def encoder(self, codebook: Codebook) -> Encoder:
        """For the bridge: these rows seen through `codebook`, which may be a model's."""
        if codebook not in self._encoders:
            own = self.known_codebook
            self._encoders = {c: e for c, e in self._encoders.items() if c == own}
            self._encoders[codebook] = Encoder(self._source, self.recipe, codebook)
        return self._encoders[codebook]

    @functools.cached_property
    def _batcher(self) -> Batcher:
        encoder = self.encoder(self.codebook)
        encoder.check_labels()
        return Batcher(encoder, with_targets=encoder.has_labels)

    def _label_field(self) -> Any:
        labels = self.codebook.labels
        return self.codebook.fields[labels[0]] if len(labels) == 1 else None

    def _part(self, rows: np.ndarray, teacher: "DataAdapter | None") -> "DataAdapter":
        return DataAdapter(Selection(self._source, rows), self.recipe, self.like, teacher)

    def _classes(self) -> np.ndarray | None:
        """A class id for each row, if the one label looks like classes."""
        if len(self.recipe.labels) != 1:
            return None
        (label,) = self.recipe.labels
        kind = self._source.schema[label]
        if arrays.is_list(kind) or pa.types.is_floating(kind) or kind == pa.null():
            return None
        column = self._source.read(slice(0, self.num_rows), [label])[label]
        coded = column.dictionary_encode(null_encoding="encode")
        limit = self.num_rows / (
            _MIN_ROWS_PER_NUMBER if arrays.is_number(kind) else _MIN_ROWS_PER_NAME
        )
        return np.asarray(coded.indices) if len(coded.dictionary) <= limit else None

    def _checked(self, indices: Any) -> np.ndarray:
        count = self.num_rows
        if isinstance(indices, slice):
            return np.arange(*indices.indices(count))
        rows = np.atleast_1d(np.asarray(indices))
        if rows.dtype == bool and rows.shape == (count,):
            return np.flatnonzero(rows)
        if rows.ndim > 1 or (rows.size and rows.dtype.kind not in "iu"):
            raise ValueError(f"Expected row numbers, a slice, or {count} booleans.")
        outside = (rows < -count) | (rows >= count)
        if outside.any():
            raise IndexError(f"Row {rows[outside][0]} is out of range: there are {count}.")
        return rows.astype(np.int64) % max(count, 1)
