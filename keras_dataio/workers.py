"""Recognises the worker processes of Grain and of torch's `DataLoader`, and their start."""

import multiprocessing
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

_TORCH = "torch.utils.data"
_MOST_WRAPPERS = 4


def is_worker() -> bool:
    """Whether this process is one of several that each make a share of the batches."""
    info = getattr(sys.modules.get(_TORCH), "get_worker_info", None)
    return bool(info and info()) or "grain" in multiprocessing.current_process().name.lower()


def quiet_opencv() -> None:
    """For a worker, which has one core's share of the work."""
    import cv2

    cv2.setNumThreads(0)  # With 1 it would wait for the threads that a fork has left behind.


def is_starting_one() -> bool:
    """Whether what is being pickled goes to a new process on this machine."""
    is_spawning = multiprocessing.context.get_spawning_popen() is not None
    return is_spawning or any(_calls_from("grain"))


def forked_datasets(kind: type) -> list[Any]:
    """Those of a `kind` that the forking `DataLoader`, if any, reads. It has no hook for this."""
    for frame in _calls_from(_TORCH):
        if isinstance(loader := frame.f_locals.get("self"), sys.modules[_TORCH].DataLoader):
            return _within(loader.dataset, kind, _MOST_WRAPPERS)
    return []


def _within(dataset: Any, kind: type, depth: int) -> list[Any]:
    """Looks into wrappers, such as `Subset`, `ConcatDataset` and a user's own."""
    if isinstance(dataset, kind):
        return [dataset]
    if not depth or not hasattr(type(dataset), "__getitem__"):
        return []
    held = getattr(dataset, "__dict__", {})
    parts = held.get("datasets")
    parts = list(parts.values()) if isinstance(parts, dict) else parts
    inner = [*held.values(), *(parts if isinstance(parts, list | tuple) else ())]
    return [found for own in inner for found in _within(own, kind, depth - 1)]


def _calls_from(package: str) -> Iterator[FrameType]:
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if str(frame.f_globals.get("__name__")).startswith(f"{package}."):
            yield frame
