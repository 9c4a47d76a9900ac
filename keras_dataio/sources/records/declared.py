"""Records with the types and shapes that the user has declared for their features."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from keras_dataio.errors import no_such_column, warn
from keras_dataio.sources.base import Reading, Rows, Source, View, located
from keras_dataio.sources.records.feature import Feature

Steps = dict[str, list[Feature]]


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

    Args:
        only: The columns to offer. All by default.
    """

    def __init__(self, source: Source, steps: Steps, only: Collection[str] | None = None) -> None:
        super().__init__(source)
        self._steps, self._only = steps, only
        for name in stored_names(steps):
            if name not in source.schema:
                raise no_such_column(name, source.schema, self.name, "a declared feature")
        types = {name: column.type for name, column in self.read(slice(0, 0), list(steps)).items()}
        self.schema = {name: types.get(name, source.schema[name]) for name in only or source.schema}

    def warn_of_absent(self, names: Iterable[str]) -> None:
        for name in names:
            if self._source.schema[name] == pa.null():
                warn(f"{self.name}: no record has a value for the declared feature {name!r}.")

    def read(self, rows: Rows, columns: Sequence[str]) -> dict[str, pa.Array]:
        steps = {name: self._steps[name] for name in columns if name in self._steps}
        stored = self._source.read(rows, list(dict.fromkeys([*columns, *stored_names(steps)])))
        found = {name: stored[name] for name in columns}
        for name, features in steps.items():
            with located(self, name, rows):
                for feature in features:
                    sizes = {size: stored[size] for size in feature.size_names}
                    found[name] = feature.apply(found[name], sizes)
        return found

    @property
    def reading(self) -> Reading:
        features = {name: [step.to_json() for step in own] for name, own in self._steps.items()}
        return super().reading | ({"features": features} if features else {})

    def conform(self, reading: Reading, labels: Sequence[str]) -> Source:
        trained = steps_in(reading, self.schema)
        if trained.keys() <= self._steps.keys():
            return self
        return Declared(self._source, trained | self._steps, self._only)


def steps_in(reading: Reading, names: Collection[str]) -> Steps:
    """What was declared in training about those of `names`."""
    return {
        name: [Feature(**step) for step in own]
        for name, own in reading.get("features", {}).items()
        if name in names
    }
