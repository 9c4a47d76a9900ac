"""The memory that a process has taken for itself, without mapped files. It needs Linux."""

import re
import threading
from pathlib import Path


def anonymous_mb():
    return int(re.search(r"RssAnon:\s+(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


class Peak:
    """Watches while it is entered."""

    def __enter__(self):
        self.before = self.mb = anonymous_mb()
        self._done = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()
        return self

    def _watch(self):
        while not self._done.wait(0.003):
            self.mb = max(self.mb, anonymous_mb())

    def __exit__(self, *error):
        self._done.set()
        self._watcher.join()
        self.mb = max(self.mb, anonymous_mb())
