"""Locks that survive pickling and forking, and values that only one thread computes."""

import os
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class Lock:
    """A reentrant lock that is free in a copy, and in a forked child, which lacks its holder."""

    def __init__(self) -> None:
        self._by_process: dict[int, threading.RLock] = {}

    def __enter__(self) -> None:
        self._by_process.setdefault(os.getpid(), threading.RLock()).acquire()

    def __exit__(self, *_: object) -> None:
        self._by_process[os.getpid()].release()

    def __reduce__(self) -> Any:
        return Lock, ()


class once(Generic[Value]):
    """A cached property that is computed under its object's `_lock`.

    Python's own has one lock for all objects before 3.12, and none from then on.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute, self.__doc__ = compute, compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        known, name = vars(instance), self._compute.__name__
        with instance._lock:
            if name not in known:
                known[name] = self._compute(instance)
            return known[name]
