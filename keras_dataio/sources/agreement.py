"""Makes sources that were typed apart agree, as if their rows had been in one file."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from keras_dataio import arrays
from keras_dataio.arrays import BYTES, TEXT
from keras_dataio.errors import DataError, listed
from keras_dataio.sources.arrow_types import common_type
from keras_dataio.sources.base import Reading, Source
from keras_dataio.sources.verdicts import MAY_BE_CATEGORIES

_PIECE_ROWS = 4096


def shared_columns(parts: Sequence[Source]) -> list[str]:
    return [name for name in parts[0].schema if all(name in own.schema for own in parts)]


def as_asked(source: Source, asked: Reading) -> Source:
    """The source as if it had been opened with the fields that ask this of its text."""
    own = source.reading
    numbers = [name for name, kind in asked["kinds"].items() if kind in ("number", "date")]
    own = own | {"text": {name: gaps for name, gaps in own["text"].items() if name not in numbers}}
    return source.conform(own | {key: own.get(key, {}) | asked[key] for key in asked}, ())


def agreed(parts: Sequence[Source]) -> list[Source]:
    """The parts, each read again with what the others show. See `verdicts` for the keys."""
    for step in (_with_clues, _with_text, _with_values):
        changes = step(parts, [own.reading for own in parts])
        parts = [
            own if (wanted := own.reading | change) == own.reading else own.conform(wanted, ())
            for own, change in zip(parts, changes, strict=True)
        ]
    return list(parts)


def _with_clues(parts: Sequence[Source], readings: Sequence[Reading]) -> Iterator[Reading]:
    """One file may show what another leaves open: the decimal mark, or that a feature is a list."""
    orders, answers = _unanimous(_each(readings, "orders")), _first(_each(readings, "answers"))
    truths = [n for own in _each(readings, "kinds") for n, kind in own.items() if kind == "boolean"]
    marks = _unanimous(
        {own.get("delimiter"): own["decimal"]} for own in readings if own.get("decimal")
    )
    records = {"lists": _first(_each(readings, "lists")), "optional": _union(readings, "optional")}
    for own in readings:
        if "kinds" not in own:
            yield records if "lists" in own else {}
            continue
        words = [name for name in truths if name in own["text"] or name in own["answers"]]
        yield {
            "orders": orders | own["orders"],
            "decimal": own["decimal"] or marks.get(own["delimiter"]),
            # A lone `yes` is text. It becomes a truth, or else stays text.
            "text": {name: gaps for name, gaps in own["text"].items() if name not in words},
            "kinds": own["kinds"] | dict.fromkeys(words, "boolean"),
            "answers": {name: answers[name] for name in truths if name in answers},
        }


def _with_text(parts: Sequence[Source], readings: Sequence[Reading]) -> Iterator[Reading]:
    """What is text in one part is text in all, and keeps its spelling."""
    names = [
        name
        for name in shared_columns(parts)
        if any(
            own.schema[name] in (TEXT, BYTES)
            and name not in reading.get("answers", ())
            and _has_values(own, name)
            for own, reading in zip(parts, readings, strict=True)
        )
    ]
    for own, reading in zip(parts, readings, strict=True):
        typed = [
            n
            for n in names
            if own.schema[n] not in (TEXT, BYTES) or n in reading.get("answers", ())
        ]
        yield {"text": reading["text"] | dict.fromkeys(typed)}


def _with_values(parts: Sequence[Source], readings: Sequence[Reading]) -> Iterator[Reading]:
    """`NA` may be Namibia. If one file shows that, it is no gap in the others."""
    files = [own for own in parts if "kinds" in own.reading]

    def is_value(name: str, marker: str) -> bool:
        return any(
            pc.any(pc.equal(column, marker)).as_py()
            for own in files
            if marker not in own.reading["text"].get(name, [marker])
            for column in _stretches(own, name)
        )

    values = {
        name: [
            marker
            for marker in gaps
            if marker.lower() in MAY_BE_CATEGORIES and is_value(name, marker)
        ]
        for name, gaps in _gaps(readings).items()
    }
    for own in readings:
        text = own["text"].items()
        yield {"text": {name: [m for m in gaps if m not in values[name]] for name, gaps in text}}


def type_of(parts: Sequence[Source], name: str) -> pa.DataType:
    """One that holds the values of all parts. Raises `TypeError` if there is none."""
    units = {own.reading.get("units", {}).get(name) for own in parts} - {None}
    if len(units - {""}) > 1 or {"", "%"} <= units:
        raise TypeError(f"its numbers have the units {listed(sorted(units))}.")
    if len({own.schema[name] for own in parts}) == 1:
        return parts[0].schema[name]
    holders = {own.schema[name]: own.name for own in parts if _has_values(own, name)}
    try:
        return functools.reduce(_wider, holders, pa.null())
    except TypeError:
        found = " and ".join(f"{kind} in {where}" for kind, where in holders.items())
        raise TypeError(f"it holds {found}.") from None


def _wider(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    for one, other in ((first, second), (second, first)):
        if (
            one == pa.null()
            or (one == pa.bool_() and arrays.is_number(other))
            or (pa.types.is_integer(one) and other in (TEXT, BYTES))
            or (pa.types.is_date(one) and pa.types.is_timestamp(other) and other.tz is None)
        ):
            return other
        is_pixels = len(arrays.row_shape(one)) > 1 and arrays.element_type(one) == pa.uint8()
        if is_pixels and pa.types.is_floating(arrays.element_type(other)):
            raise TypeError  # The floats may end at 1 or at 255.
    return common_type(first, second)


def joint_reading(
    parts: Sequence[Source], schema: Mapping[str, pa.DataType], opened: Sequence[Source]
) -> Reading:
    """What one more file needs to be read like all the parts.

    `"untyped"` has the text columns that no reader has judged as a whole.
    """
    readings = [own.reading for own in parts]
    files = [own for own in readings if "kinds" in own]
    joint = _first(readings)
    for key in joint.keys() & {"kinds", "answers", "dates", "lists", "features"}:
        joint[key] = _first(_each(readings, key))
    for key in joint.keys() & {"with_gaps", "optional", "named"}:
        joint[key] = _union(readings, key)
    for key in joint.keys() & {"orders", "options"}:
        joint[key] = _unanimous(_each(readings, key))
    joint["text"] = _gaps(readings)
    if not files:
        return joint
    kinds = _each(files, "kinds")
    retyped = [n for n in schema if len({own.schema.get(n) for own in opened}) > 1]
    untyped = {*retyped, *_union(files, "untyped")}
    return joint | {
        "kinds": {
            name: "number"
            if kind == "boolean" and schema.get(name) not in (TEXT, pa.bool_())
            else kind
            for name, kind in _first(kinds).items()
            if name not in joint["text"]
        },
        "units": {
            name: max(own["units"].get(name, "") for own in files)
            for name in _first(_each(files, "units"))
        },
        "missing": _unanimous({"missing": own["missing"]} for own in files).get("missing"),
        "untyped": [name for name in joint["text"] if name in untyped or len(files) < len(parts)],
    }


def _gaps(readings: Sequence[Reading]) -> dict[str, list[str]]:
    """The spellings of a gap in each text column."""
    texts = _each(readings, "text")
    return {name: _union(texts, name) for name in _first(texts)}


def _has_values(source: Source, name: str) -> bool:
    if source.schema[name] == pa.null():
        return False
    try:
        return any(own.null_count < len(own) for own in _stretches(source, name))
    except DataError:  # Values in doubt. They raise again if they are used.
        return True


def _stretches(source: Source, name: str) -> Iterator[pa.Array]:
    """A column in pieces. The first row mostly tells, and rows may be large."""
    bounds = itertools.chain([0], range(1, len(source), _PIECE_ROWS), [len(source)])
    return (source.column(name, slice(*ends)) for ends in itertools.pairwise(bounds))


def _each(readings: Sequence[Reading], key: str) -> list[dict[str, Any]]:
    return [own[key] for own in readings if key in own]


def _first(tables: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each key with the first value that it has."""
    found: dict[str, Any] = {}
    for table in tables:
        found |= {key: value for key, value in table.items() if key not in found}
    return found


def _unanimous(tables: Iterable[Mapping[Any, Any]]) -> dict[Any, Any]:
    """The keys that have one value in all the tables that have them."""
    tables = list(tables)
    pairs = _first(tables).items()
    return {key: value for key, value in pairs if all(t.get(key, value) == value for t in tables)}


def _union(tables: Sequence[Mapping[str, Any]], key: str) -> list[str]:
    return sorted({item for table in tables for item in table.get(key, ())})
