"""What every field offers."""

import dataclasses
import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa

from keras_dataio.arrays import Ragged

Encoded = np.ndarray | Ragged

# The suffix of a field's main output. Others, such as a gap flag, add to the column's name.
MAIN = ""


class Spec(NamedTuple):
    """The shape of one row of an output, `(None,)` if its length varies, and the dtype."""

    shape: tuple[int | None, ...]
    dtype: str

    @property
    def row_bytes(self) -> int:
        return math.prod(size or 1 for size in self.shape) * np.dtype(self.dtype).itemsize


@dataclass
class Field(ABC):
    """Turns one column into numbers. Its dataclass fields are the user's options.

    A block of a column goes through `prepare`, which needs nothing learned. The same prepared
    block then serves `summarise`, for learning, and `encode`, so costly parsing happens once.
    These three raise `BadValue` about a row, and run on many threads at once.

    Attributes:
        learned: JSON values. Empty in the user's own object, which is never changed.
    """

    learned: dict[str, Any] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @property
    def sample_rows(self) -> int | None:
        """How many rows are enough to learn from, if not all."""
        return None

    @abstractmethod
    def prepare(self, column: pa.Array) -> Any: ...

    @abstractmethod
    def summarise(self, prepared: Any) -> Any: ...

    def fold(self, summaries: list[Any]) -> list[Any]:
        """Fewer summaries that say the same, so that a long file does not fill the memory."""
        return summaries

    @abstractmethod
    def merge(self, summaries: list[Any]) -> dict[str, Any]:
        """What is learned from the summaries of all training blocks."""

    @abstractmethod
    def encode(self, prepared: Any) -> dict[str, Encoded]:
        """The outputs, by suffix."""

    def surprise(self, prepared: Any, encoded: dict[str, Encoded]) -> str | None:
        """What the user should hear about a block that is unlike the training rows."""
        return None

    @property
    @abstractmethod
    def specs(self) -> dict[str, Spec]:
        """The outputs that `encode` gives, by suffix."""

    @property
    @abstractmethod
    def depends_on_training_rows(self) -> bool:
        """Whether learning from other rows could encode the same value differently."""

    def adopt(self, declared: "Field | None") -> "Field":
        """This learned field, with what new data may say for itself in `declared`."""
        return self

    def with_learned(self, learned: dict[str, Any]) -> Self:
        field = dataclasses.replace(self)
        field.learned = learned
        return field

    def options(self) -> dict[str, Any]:
        """The constructor's arguments, as JSON values."""
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if f.init}

    def accepts(self, declared: "Field") -> bool:
        """Whether this learned field does all that `declared` asks for beyond the defaults."""
        if type(declared) is not type(self):
            return False
        own, defaults = self.options(), type(self)().options()
        return all(value in (own[key], defaults[key]) for key, value in declared.options().items())
