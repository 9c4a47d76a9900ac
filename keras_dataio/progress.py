"""A progress bar for long work, in a terminal or a notebook."""

import sys
import time
from typing import Any, Self

_QUIET_SECONDS = 1.0


class Progress:
    """Shows nothing until the work has proved long, and nothing in a log."""

    def __init__(self, description: str, total: int | None, unit: str) -> None:
        self._options = {"desc": description, "total": total, "unit": unit}
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._due = time.monotonic() + _QUIET_SECONDS if watched else float("inf")
        self._done = 0
        self._bar: Any = None

    def advance(self, amount: int) -> None:
        self._done += amount
        if self._bar is not None:
            self._bar.update(amount)
        elif time.monotonic() >= self._due:
            import tqdm

            # Its monitor would be a thread that never ends.
            bar = type("Bar", (tqdm.tqdm,), {"monitor_interval": 0})
            self._bar = bar(initial=self._done, unit_scale=True, **self._options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
