"""What lets an adapter go to another process: pickling, copying and forking."""

import contextlib
import os
from typing import Any, Self

from keras_dataio import workers
from keras_dataio.adapter.sharing import Shared
from keras_dataio.locks import Lock


class Portable:
    """A base of `DataAdapter`. It learns and encodes before it goes, so that no worker has to."""

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._shared = Lock(), Shared()

    def _get_ready(self) -> None:
        # Rows that need a model's codebook may still be pickled. Reading them raises again.
        with contextlib.suppress(Exception):
            getattr(self, "_batcher")  # noqa: B009

    def __reduce__(self) -> tuple[Any, ...]:
        from keras_dataio.adapter import pickling  # Few programs need cloudpickle.

        self._get_ready()
        return pickling.reduce(self, Portable)

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self))
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        """An adapter never changes, so a copy shares its rows."""
        return self.__copy__()


def _before_fork() -> None:
    for adapter in workers.forked_datasets(Portable):
        adapter._get_ready()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork)
