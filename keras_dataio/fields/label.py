"""Targets: classes, sets of classes, integers or floats."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.errors import BadValue, check_choice, check_count, listed, shown
from keras_dataio.fields.base import MAIN, Encoded, Field, Spec
from keras_dataio.fields.lookup import Codes, Index, as_text, spell_gaps, to_names, total_counts
from keras_dataio.fields.numbers import narrow, read_numbers

MISSING_TARGET = (
    "the value is missing, and a label or weight cannot be filled in. Drop such rows with "
    "`skip_bad_rows=True`, or `data.filter(lambda rows: rows[COLUMN].is_valid())`."
)
_MAX_NUMBERED_CLASSES = 1 << 17
_MAY_BE_A_CLASS = " If a spelling such as `NA` is a class, `from_csv` keeps it with `missing=[]`."


class _Named(NamedTuple):
    """The classes of all rows end to end. With several a row, `lengths` says how many each has."""

    codes: Codes
    lengths: np.ndarray | None = None
    are_integers: bool = False


@dataclass(kw_only=True)
class Label(Field):
    """A target. Strings become sorted class ids, integers keep their values, floats stay floats.

    Args:
        classes: The values in the order of their ids, in place of the sorted training values.
        numbered_from: The integer that stands for the first class, which then has the id 0. With
            `classes`, those are the names of the numbers.
        dtype: `"float32"` makes a column of integers a regression target.
        multi: Whether each row is a list of classes. The target is then 1 for each class that the
            row has, and 0 for the others.
        separator: The same for text such as `"comedy|drama"`. An empty cell has no class.
        min_count: With several classes a row, leaves out those that occur less often in training.
            Any that training never saw are then left out too, where they would otherwise raise.
    """

    classes: list[Any] | None = None
    numbered_from: int | None = None
    dtype: str | None = None
    multi: bool = False
    separator: str | None = None
    min_count: int | None = None

    def __post_init__(self) -> None:
        self.multi = self.multi or self.separator is not None
        is_named = self.classes is not None or self.multi
        if self.numbered_from is not None:
            check_count("numbered_from", self.numbered_from, minimum=0)
            is_named = True
        check_choice("dtype", self.dtype, [None] if is_named else [None, "float32"])
        if self.min_count is not None:
            check_count("min_count", self.min_count)
            if not self.multi or self.classes is not None:
                raise ValueError("`min_count` needs `multi` or `separator`, and no `classes`.")
        if self.separator == "":
            raise ValueError("`separator` must not be empty.")
        if self.classes is not None:
            given = list(self.classes)
            self.classes = to_names(pa.array(given)).distinct.unique().to_pylist()
            if not given or len(self.classes) != len(given):
                raise ValueError(f"`classes` must be distinct values. Received: {listed(given)}")

    def prepare(self, column: pa.Array) -> _Named | np.ndarray:
        if self.numbered_from is not None and column.type == arrays.BYTES:
            column = as_text(column)
        if self.multi:
            return self._prepare_lists(column)
        if self.learned:
            named = "classes" in self.learned
        else:
            is_text = column.type in (arrays.TEXT, arrays.BYTES) or arrays.is_date(column.type)
            named = self.classes is not None or (
                is_text and (self.dtype, self.numbered_from) == (None, None)
            )
        if named:
            codes = self._codes(column)
            _refuse_gaps(codes.gaps(), _MAY_BE_A_CLASS)
            return _Named(codes)
        values, gaps = read_numbers(column, self.learned.get("shape"))
        _refuse_gaps(gaps)
        return values if self.numbered_from is None else self._ids(values)

    def _codes(self, column: pa.Array) -> Codes:
        if self.numbered_from is None:
            return to_names(column)
        if self.classes and not arrays.is_number(column.type):
            names = to_names(column)
            if not all(name.isdecimal() for name in names.distinct.to_pylist()):
                return names
        values, gaps = read_numbers(column)
        _refuse_gaps(gaps if len(column) else None)
        ids = self._ids(values)
        return (
            Codes(pa.array(self.classes, arrays.TEXT), ids)
            if self.classes
            else to_names(pa.array(ids))
        )

    def _ids(self, numbers: np.ndarray) -> np.ndarray:
        first = self.numbered_from or 0
        ids = narrow(numbers, "int32", "Label") - np.int64(first)
        if (bad := (ids < 0) | (ids >= (len(self.classes) if self.classes else np.inf))).any():
            last = f" to {first + len(self.classes) - 1}" if self.classes else ""
            raise BadValue(
                arrays.first_row(bad),
                f"the label is {numbers[bad][0]}, but the classes are numbered from {first}{last}. "
                "Filter out such rows, or correct `numbered_from` or `label_offset`.",
            )
        return ids

    def _prepare_lists(self, column: pa.Array) -> _Named:
        if not arrays.is_list(column.type):
            if self.separator is None:
                raise BadValue(
                    0, "expected lists of classes. For text, pass `kd.Label(separator=)`."
                )
            text = as_text(column).fill_null("")
            self._refuse_spelled_gaps(text)
            column = pc.split_pattern(text, self.separator)
        _refuse_gaps(arrays.to_mask(column.is_null()))
        flat, owners = (
            column.flatten(),
            np.repeat(np.arange(len(column)), arrays.list_lengths(column)),
        )
        is_class = flat.is_valid()
        if flat.type == arrays.TEXT:
            flat = pc.utf8_trim_whitespace(flat)
            is_class = pc.not_equal(flat, "")
        lengths = np.bincount(owners[arrays.to_mask(is_class)], minlength=len(column))
        with arrays.blaming_rows(lengths):
            codes = self._codes(flat.filter(is_class))
        return _Named(codes, lengths, pa.types.is_integer(flat.type))

    def _refuse_spelled_gaps(self, text: pa.Array) -> None:
        known = pa.array(["", *(self.learned.get("classes") or self.classes or ())], arrays.TEXT)
        unclear = spell_gaps(text) & ~arrays.to_mask(pc.is_in(pc.utf8_trim_whitespace(text), known))
        if unclear.any():
            raise BadValue(
                row := arrays.first_row(unclear),
                f"{shown(text[row].as_py())} may be a class or a missing label. Filter out such "
                "rows, list the classes in `kd.Label(classes=)`, or leave the cell empty for none.",
            )

    def summarise(self, prepared: _Named | np.ndarray) -> dict[str, Any]:
        if isinstance(prepared, _Named):
            return {"counts": prepared.codes.counts(), "are_integers": prepared.are_integers}
        summary: dict[str, Any] = {"shape": list(prepared.shape[1:]), "dtype": "float32"}
        if prepared.dtype.kind != "f" and self.dtype is None:
            summary |= {"dtype": "int32", "min": int(prepared.min()), "max": int(prepared.max())}
        return summary

    def fold(self, summaries: list[dict[str, Any]]) -> list[dict[str, Any]]:
        total = dict(summaries[0])
        for key, combine in (("counts", total_counts), ("min", min), ("max", max)):
            if key in total:
                total[key] = combine([summary[key] for summary in summaries])
        return [total]

    def merge(self, summaries: list[dict[str, Any]]) -> dict[str, Any]:
        (total,) = self.fold(summaries)
        if "counts" not in total:
            return total
        classes = (
            self.classes
            or total_counts([total["counts"]], self.min_count or 1)["value"].sort().to_pylist()
        )
        if not classes:
            raise BadValue(0, "no training row has a class.")
        if total["are_integers"] and not self.classes:
            top = max(map(int, classes))
            if not 0 <= top < _MAX_NUMBERED_CLASSES:
                raise BadValue(0, f"{top} is no class number. List them in `kd.Label(classes=)`.")
            classes = list(map(str, range(top + 1)))
        if self.multi:
            return {"shape": [len(classes)], "dtype": "float32", "classes": classes}
        return {"shape": [], "dtype": "int32", "classes": classes}

    @functools.cached_property
    def _index(self) -> Index:
        return Index(pa.array(self.learned["classes"], arrays.TEXT))

    def encode(self, prepared: _Named | np.ndarray) -> dict[str, Encoded]:
        if not isinstance(prepared, _Named):
            return {MAIN: narrow(prepared, self.learned["dtype"], "Label")}
        classes, (codes, lengths, _) = self.learned["classes"], prepared
        ids = codes.ids(self._index, first=0, unknown=-1, gap=-1)
        owners = None if lengths is None else np.repeat(np.arange(len(lengths)), lengths)
        if (ids < 0).any() and self.min_count is None:
            place = arrays.first_row(ids < 0)
            raise BadValue(
                place if owners is None else owners[place],
                f"the label {shown(codes.distinct[codes.indices[place]].as_py())} is not one "
                f"of the classes {listed(classes)}. Mend or filter out the row, or list every "
                "class in `kd.Label(classes=...)` for the training data.",
            )
        if lengths is None or owners is None:
            return {MAIN: ids}
        hot = np.zeros((len(lengths), len(classes)), np.float32)
        hot[owners[ids >= 0], ids[ids >= 0]] = 1
        return {MAIN: hot}

    @property
    def num_classes(self) -> int | None:
        """`None` for floats and for integers that can be negative."""
        if "classes" in self.learned:
            return len(self.learned["classes"])
        return self.learned["max"] + 1 if self.learned.get("min", -1) >= 0 else None

    @property
    def names(self) -> list[str] | None:
        """What each class id stands for. Integers are their own names."""
        if self.num_classes is None:
            return None
        return list(self.learned.get("classes") or map(str, range(self.num_classes)))

    @property
    def specs(self) -> dict[str, Spec]:
        return {MAIN: Spec(tuple(self.learned["shape"]), self.learned["dtype"])}

    @property
    def depends_on_training_rows(self) -> bool:
        return "classes" in self.learned and self.classes is None


def _refuse_gaps(gaps: np.ndarray | None, hint: str = "") -> None:
    if gaps is not None and gaps.any():
        raise BadValue(arrays.first_row(gaps), MISSING_TARGET + hint)
