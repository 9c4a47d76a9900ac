"""Chooses a field for each column that has none, and leaves out those that are no inputs."""

import re
import warnings

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.adapter.recipe import Recipe
from keras_dataio.adapter.scan import located, sample_rows
from keras_dataio.errors import BadValue, DataError, shown
from keras_dataio.fields import Categorical, Field, Image, Label, Numeric, Sequence, Text
from keras_dataio.fields.image import is_encoded_image
from keras_dataio.fields.numbers import not_numbers
from keras_dataio.fields.text import as_text
from keras_dataio.sources.base import Source
from keras_dataio.spelling import ANY_NUMBER, LONG_INTEGER

_SAMPLE_ROWS = 200
_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|idx|index)$)|[a-z](Id|ID)$")
_UNNAMED = re.compile(r"Unnamed: 0$|__index_level_\d+__$")
# Fewer distinct values than this are categories, however few rows there are.
_MIN_IDS = 20
_MIN_WORDS_OF_FREE_TEXT = 3
_MAX_STRAY_SHARE = 0.1


def choose_fields(source: Source, recipe: Recipe) -> dict[str, Field]:
    """An unlearned field for each input and label. Warns once about the columns left out."""
    candidates = recipe.inputs(source)
    undeclared = [name for name in (*candidates, *recipe.labels) if name not in recipe.fields]
    rows = sample_rows(source, _SAMPLE_ROWS)
    samples = source.read(rows, [name for name in undeclared if _is_text(source.schema[name])])
    chosen: dict[str, Field] = {}
    left_out: dict[str, str] = {}
    for name in (*candidates, *recipe.labels):
        if name in recipe.fields:
            chosen[name] = recipe.fields[name].with_learned({})
            continue
        column = _Column(source, name, rows, samples.get(name))
        if name in recipe.labels:
            chosen[name] = column.label_field(recipe)
            continue
        chosen[name], reason = column.input_field(recipe)
        if reason and recipe.columns is None and recipe.origin in ("table", "records"):
            left_out[name] = reason
    if len(left_out) == len(candidates):  # Text is the input when there is no other.
        left_out = {n: why for n, why in left_out.items() if not isinstance(chosen[n], Text)}
    reasons = ", ".join(f"{shown(name)} ({why})" for name, why in left_out.items())
    chosen = {name: field for name, field in chosen.items() if name not in left_out}
    if all(name in recipe.labels and not isinstance(f, Text) for name, f in chosen.items()):
        raise DataError(
            f"{source.name} has no column to use as an input."
            + (f" Left out: {reasons}. Name those to keep in `columns=`." if left_out else "")
        )
    if left_out:
        warnings.warn(
            f"{source.name}: left out of the inputs: {reasons}. "
            "Choose the inputs yourself with `columns=` or `exclude=`.",
            stacklevel=2,
        )
    return chosen


def _is_text(kind: pa.DataType) -> bool:
    return kind in (arrays.TEXT, arrays.BYTES)


class _Column:
    """Questions about one column. A sample answers most; the rest read all of it."""

    def __init__(
        self, source: Source, name: str, rows: np.ndarray, sample: pa.Array | None
    ) -> None:
        self._source, self._name, self._rows, self._sample = source, name, rows, sample
        self._type = source.schema[name]
        self._shape = arrays.row_shape(self._type)
        self._element = arrays.element_type(self._type)

    def label_field(self, recipe: Recipe) -> Field:
        if self._shape and _is_text(self._element):
            return Text()
        if None in self._shape:
            return Sequence()
        if self._sample is None:
            return Label()
        text = self._text()
        if recipe.origin == "lines" and (_words(text) > 1 or self._mostly_distinct(text, 0)):
            return Text()
        self._refuse_stray_text(text, "kd.Label()")
        return Label()

    def input_field(self, recipe: Recipe) -> tuple[Field, str | None]:
        """The field, and the reason not to use the column unasked, if there is one."""
        if self._type == pa.null():
            return Numeric(), "empty"
        if self._sample is not None:
            return (Text(), None) if recipe.origin == "lines" else self._text_field(self._sample)
        if _is_text(self._element):
            return Text(), None
        if not arrays.is_number(self._element):
            raise DataError(
                f"{self._source.name}, column {self._name!r}: no field reads {self._type}. "
                "Turn it into numbers or strings, or leave it out with `exclude=`."
            )
        if None in self._shape:
            return Sequence(), None
        if self._element == pa.uint8() and self._shape[2:] in ((1,), (3,)):
            return Image(), None
        return Numeric(), self._why_not_a_number()

    def _text_field(self, sample: pa.Array) -> tuple[Field, str | None]:
        filled = sample.drop_null()
        if self._type == arrays.BYTES and any(is_encoded_image(v.as_buffer()) for v in filled):
            return Image(), None
        text = self._text()
        self._refuse_stray_text(text, "kd.Categorical()")
        if not self._mostly_distinct(text, _MIN_IDS):
            return Categorical(), None
        if _words(text) >= _MIN_WORDS_OF_FREE_TEXT:
            return Text(), "free text"
        return Categorical(), "mostly unique values"

    def _why_not_a_number(self) -> str | None:
        unnamed = _UNNAMED.match(self._name)
        if pa.types.is_integer(self._type) and (unnamed or _ID_NAME.search(self._name)):
            distinct = pc.count_distinct(self._whole()).as_py()
            return "an id" if distinct == len(self._source) > 1 else None
        if not self._shape and self._read(self._rows[:1]).null_count:
            return "empty" if self._whole().null_count == len(self._source) else None
        return None

    def _refuse_stray_text(self, text: pa.Array, remedy: str) -> None:
        """One typo must not turn a column of numbers into thousands of categories."""
        if not _mostly_numbers(text, 2 * _MAX_STRAY_SHARE):
            return
        with located(self._source, self._name, slice(0, None)):
            whole = as_text(self._whole())
            strays = not_numbers(whole)
            are_codes = pc.any(pc.match_substring_regex(whole, rf"^0\d|{LONG_INTEGER}")).as_py()
            allowed = max(_MAX_STRAY_SHARE * (len(whole) - whole.null_count), 1)
            if 0 < strays.sum() <= allowed and not are_codes:
                row = arrays.first_row(strays)
                raise BadValue(
                    row,
                    f"{shown(whole[row].as_py())} is not a number, but nearly all other values "
                    "are. Mend it, list it in `missing=` if it means a gap, or pass "
                    f"`fields={{{self._name!r}: {remedy}}}` if the values are names.",
                )

    def _mostly_distinct(self, text: pa.Array, minimum: int) -> bool:
        def test(column: pa.Array) -> bool:
            return bool(pc.count_distinct(column).as_py() > max(len(column) / 2, minimum))

        return test(text) and test(self._whole())

    def _text(self) -> pa.Array:
        with located(self._source, self._name, self._rows):
            return as_text(self._sample)

    def _whole(self) -> pa.Array:
        return self._read(slice(0, len(self._source)))

    def _read(self, rows: np.ndarray | slice) -> pa.Array:
        return self._source.read(rows, [self._name])[self._name]


def _words(text: pa.Array) -> float:
    """The mean number of words in a cell."""
    words = pc.utf8_split_whitespace(pc.utf8_trim_whitespace(text))
    return pc.mean(pc.list_value_length(words)).as_py() or 0


def _mostly_numbers(text: pa.Array, slack: float) -> bool:
    share = pc.mean(pc.match_substring_regex(text, ANY_NUMBER)).as_py()
    return share is not None and share >= 1 - slack
