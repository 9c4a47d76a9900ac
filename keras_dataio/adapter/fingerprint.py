"""What a run's batches depend on, by name: for a saved position, and for ranks to compare."""

import copy
import json
import weakref
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.adapter import scan
from keras_dataio.adapter.encoder import Encoder
from keras_dataio.errors import DataError, shown
from keras_dataio.fields.visual import Visual
from keras_dataio.sources.base import Source

Fingerprint = dict[str, Any]  # JSON values.

_MAX_SMALL_ROW_BYTES = 2**12
_SAMPLED_BYTES = 2**26
_CHUNK_BYTES = 2**23
_PROBE_ROWS = 8
_CHECKSUM = "crc32:"
_MAX_NAMED = 6

_known: "weakref.WeakKeyDictionary[Encoder, dict[bool, Fingerprint]]" = weakref.WeakKeyDictionary()


def fingerprint(encoder: Encoder, with_images: bool = True) -> Fingerprint:
    """It goes by contents, so files may be moved, or copied to another machine."""
    known = _known.setdefault(encoder, {})
    if with_images not in known:
        known[with_images] = _of_data(encoder, with_images)
    return copy.deepcopy(known[with_images])


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> str:
    """For a message. Empty if there are none."""
    found = []
    for name in {**new, **old}:
        if (was := old.get(name)) != (now := new.get(name)):
            is_opaque = _CHECKSUM in f"{was}{now}"
            found.append(name if is_opaque else f"{name} ({shown(was)} against {shown(now)})")
    rest = f" and {len(found) - _MAX_NAMED} more" if len(found) > _MAX_NAMED else ""
    return ", ".join(found[:_MAX_NAMED]) + rest


def check_unchanged(saved: Mapping[str, Any], now: Mapping[str, Any]) -> None:
    if changed := differences(saved, now):
        raise DataError(
            f"The state was saved with other data or options. These differ: {changed}. Open the "
            "data as it was then, or start without the state."
        )


def checksum(value: Any) -> str:
    """Stands for a JSON value that is too long to keep."""
    return f"{_CHECKSUM}{zlib.crc32(json.dumps(value).encode()):08x}"


def _of_data(encoder: Encoder, with_images: bool) -> Fingerprint:
    source, codebook, recipe = encoder.source, encoder.codebook, encoder.recipe
    columns = [
        name
        for name in (*codebook.fields, recipe.weight or codebook.weight)
        if name in source.schema
        and (with_images or not isinstance(codebook.fields.get(name), Visual))
    ]
    # Another processor may sum in another order.
    stored = json.loads(codebook.json, parse_float=lambda text: f"{float(text):.6g}")
    return {
        "the number of rows": len(source),
        "label": list(codebook.labels),
        "map": [getattr(own, "__name__", type(own).__name__) for own in recipe.functions],
        **{f"the values of {name!r}": own for name, own in _checksums(source, columns).items()},
        **{f"the field of {own['column']!r}": checksum(own) for own in stored["fields"]},
        "the layout of the inputs": checksum(
            [list(codebook.fields), stored["packed"], stored["crosses"]]
        ),
    }


def _checksums(source: Source, columns: Sequence[str]) -> dict[str, str]:
    """Of all rows. A column of images or large arrays is sampled, evenly, if it is long."""
    probe = source.read(scan.sample_rows(source, _PROBE_ROWS), columns)
    sizes = {n: sum(p.nbytes for p in _parts(own)) // len(own) for n, own in probe.items()}
    large = [
        name
        for name in columns
        if sizes[name] > _MAX_SMALL_ROW_BYTES or source.schema[name] == arrays.BYTES
    ]
    found: dict[str, str] = {}
    for names in filter(None, ([name for name in columns if name not in large], large)):
        size = sum(sizes[name] for name in names)
        most = max(_SAMPLED_BYTES // size, _PROBE_ROWS) if names is large else len(source)
        found |= _go_through(source, names, min(most, len(source)), max(_CHUNK_BYTES // size, 1))
    return found


def _go_through(source: Source, names: list[str], count: int, step: int) -> dict[str, str]:
    sample = scan.sample_rows(source, count) if count < len(source) else None

    def sums(places: slice) -> list[list[int]]:
        found = source.read(places if sample is None else sample[places], names)
        return [list(map(zlib.crc32, _parts(found[name]))) for name in names]

    chunks = [slice(start, min(start + step, count)) for start in range(0, count, step)]
    by_column = zip(*scan.each(sums, chunks, "Fingerprinting"), strict=True)
    return dict(zip(names, map(checksum, by_column), strict=True))


def _parts(column: pa.Array) -> Iterator[memoryview]:
    """The cells as bytes that do not depend on how Arrow happens to hold them."""
    yield arrays.to_mask(column.is_null()).data
    column = column.drop_null()
    if not len(column):
        return
    if arrays.is_list(column.type):
        yield arrays.list_lengths(column).astype(np.int64).data
        yield from _parts(column.flatten())
    elif column.type in (arrays.TEXT, arrays.BYTES):
        data, bounds = arrays.text_bytes(column)
        yield from (np.diff(bounds).data, data[bounds[0] : bounds[-1]].data)
    else:
        yield column.to_numpy(zero_copy_only=False).view(np.uint8).data
