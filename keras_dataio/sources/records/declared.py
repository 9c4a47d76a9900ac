"""Records with the types and shapes that the user has declared for their features."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from keras_dataio import arrays
from keras_dataio.errors import no_such_column, warn
from keras_dataio.sources.base import Reading, Rows, Source, View, located, row_list
from keras_dataio.sources.records.feature import Feature

Steps = dict[str, list[Feature]]

_STORED = {arrays.BYTES: "bytes", pa.float32(): "float32", pa.int64(): "int64"}


def steps_of(*declarations: Mapping[str, Any] | None) -> Steps:
    """For each name, what the declarations say about it, in their order."""
    steps: Steps = {}
    for declared in declarations:
        if not isinstance(declared, Mapping | None):
            raise TypeError(f"Expected a dict by feature name. Received: {declared!r}")
        for name, feature in (declared or {}).items():
            steps.setdefault(name, []).append(Feature.of(feature))
    return steps


def stored_names(steps: Steps) -> list[str]:
    """The features that the steps read."""
    sizes = (size for own in steps.values() for feature in own for size in feature.size_names)
    return list(dict.fromkeys([*steps, *sizes]))


class Declared(View):
    """Applies `Feature`s to some columns. A codebook brings them along to new files.

    A small file may infer another schema than the training files: a scalar where those had lists,
    or nothing where they had gaps. The codebook mends that too.

    Args:
        only: The columns to offer. All by default.
        optional: The features that some record lacks.
        absent: Those to offer although no record has them.
    """

    def __init__(
        self,
        source: Source,
        steps: Steps,
        only: Collection[str] | None,
        optional: Collection[str],
        absent: Collection[str] = (),
    ) -> None:
        super().__init__(source)
        self._steps, self._only, self._optional, self._absent = steps, only, optional, absent
        stored = source.schema | dict.fromkeys(absent, pa.null())
        for name in stored_names(steps):
            if name not in stored:
                raise no_such_column(name, stored, self.name, "a declared feature")
        types = {name: column.type for name, column in self.read(slice(0, 0), list(steps)).items()}
        self.schema = {name: types.get(name, stored[name]) for name in only or stored}

    def warn_of_absent(self, names: Iterable[str]) -> None:
        for name in names:
            if self._source.schema[name] == pa.null():
                warn(f"{self.name}: no record has a value for the declared feature {name!r}.")

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        steps = {name: self._steps[name] for name in columns if name in self._steps}
        needed = dict.fromkeys([*columns, *stored_names(steps)])
        stored = self._source.read(rows, [name for name in needed if name not in self._absent])
        for name in needed.keys() - stored.keys():
            stored[name] = pa.nulls(len(row_list(rows, len(self))))
        found = {name: stored[name] for name in columns}
        for name, features in steps.items():
            with located(self, name, rows):
                for feature in features:
                    sizes = {size: stored[size] for size in feature.size_names}
                    found[name] = feature.apply(found[name], sizes)
        return found

    @property
    def reading(self) -> Reading:
        defaults = [name for name, own in self._steps.items() if own[0].default is not None]
        return super().reading | {
            "features": {
                name: [step.to_json() for step in own] for name, own in self._steps.items()
            },
            "lists": {
                name: _STORED[kind.value_type]
                for name, kind in self.schema.items()
                if arrays.is_list(kind) and kind.value_type in _STORED and name not in self._steps
            },
            "optional": sorted({*self._optional, *defaults}),
        }

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        lacking = () if self._only else reading.get("optional", ())
        absent = [name for name in lacking if name not in self.schema and name not in labels]
        schema = self.schema | dict.fromkeys(absent, pa.null())
        steps = {
            name: [Feature(dtype, (None,), default=())]
            for name, dtype in reading.get("lists", {}).items()
            if name in schema and schema[name] in _STORED
        }
        steps |= {
            name: [Feature(**step) for step in own]
            for name, own in reading.get("features", {}).items()
            if name in schema
        }
        if not absent and steps.keys() <= self._steps.keys():
            return self
        absent += self._absent
        return Declared(self._source, steps | self._steps, self._only, self._optional, absent)
