"""What the user asked of a source's columns."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from keras_dataio.errors import check_count, no_such_column
from keras_dataio.fields import Codebook, Field, Label, Sequence, Text
from keras_dataio.sources.base import Source

# "table" and "records" hold columns that nobody meant as inputs; "arrays" and "lines" do not.
Origin = Literal["table", "records", "arrays", "lines"]


@dataclass(frozen=True)
class Recipe:
    """The keywords that all constructors share, and the kind of data that they were given."""

    origin: Origin
    labels: tuple[str, ...] = ()
    weight: str | None = None
    columns: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    fields: dict[str, Field] = field(default_factory=dict)
    pack: bool | None = None
    batch_size: int = 32
    seed: int = 0
    drop_remainder: bool = False

    def __post_init__(self) -> None:
        check_count("batch_size", self.batch_size)
        check_count("seed", self.seed, minimum=0)
        for name, declared in self.fields.items():
            if not isinstance(declared, Field):
                raise TypeError(
                    f"`fields` maps a column to a field such as `kd.Numeric()`. "
                    f"Received: {name!r}: {declared!r}"
                )
            if name in self.labels and not isinstance(declared, Label | Text | Sequence):
                raise ValueError(
                    f"The label {name!r} needs `kd.Label`, `kd.Text` or `kd.Sequence`. "
                    f"Received: {declared!r}"
                )
            if self.labels and name not in self.labels and isinstance(declared, Label):
                raise ValueError(f"{name!r} has a `kd.Label` field, but is not named in `label=`.")

    def mentions(self) -> Iterator[tuple[str, str]]:
        """Each column named, with the keyword that names it."""
        named = {
            "label": self.labels,
            "weight": [] if self.weight is None else [self.weight],
            "columns": self.columns or (),
            "exclude": self.exclude,
            "fields": self.fields,
        }
        return ((name, keyword) for keyword, names in named.items() for name in names)

    def check(self, source: Source) -> None:
        for name, keyword in self.mentions():
            if name not in source.schema:
                raise no_such_column(name, source.schema, source.name, f"named in `{keyword}=`")

    def inputs(self, source: Source) -> list[str]:
        """The columns that may become inputs, in order."""
        reserved = {*self.labels, self.weight, *self.exclude}
        names = source.schema if self.columns is None else self.columns
        return [name for name in names if name not in reserved]

    def conflict(self, codebook: Codebook) -> str | None:
        """What was asked for that `codebook` would not do."""
        if self.pack not in (None, codebook.packed):
            return f"pack={self.pack}, but the codebook has pack={codebook.packed}"
        for name, declared in self.fields.items():
            if name in codebook.fields and not codebook.fields[name].accepts(declared):
                return f"{declared!r} for {name!r}, but the codebook has {codebook.fields[name]!r}"
        return None
