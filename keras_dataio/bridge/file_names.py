"""Which file of a checkpoint's folder belongs to a call of `fit`.

Each call has its own, so that a rerun of the script can restore the finished ones in turn.
"""

import weakref
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import keras

from keras_dataio import checkpoint_file
from keras_dataio.remote.urls import Url


@dataclass
class Calls:
    """One model's calls with one folder.

    Attributes:
        job: Stands for all the data and options of the first.
        twins: How many models had finished that same job in this process, as in an ensemble.
        ended: The epoch at which each finished call ended.
    """

    folder: Path | Url
    job: str
    twins: int
    ended: list[int] = field(default_factory=list)

    @property
    def path(self) -> Path | Url:
        """That of the next call."""
        model = f"model-{self.twins + 1}-" if self.twins else ""
        return self.folder / f"{model}fit-{len(self.ended) + 1}.npz"

    def finish(self, epoch: int) -> None:
        _finished[self.folder, self.job] += not self.ended
        self.ended.append(epoch)


_finished: Counter[tuple[Path | Url, str]] = Counter()
_calls: "weakref.WeakKeyDictionary[keras.Model, dict[Path | Url, Calls]]"
_calls = weakref.WeakKeyDictionary()


def calls_of(model: keras.Model, folder: Path | Url, job: str) -> Calls:
    own = _calls.setdefault(model, {})
    if folder not in own:
        if _finished[folder, job] and not checkpoint_file.read(Calls(folder, job, 0).path):
            del _finished[folder, job]  # The user has cleared the folder.
        own[folder] = Calls(folder, job, _finished[folder, job])
    return own[folder]
