"""Saves a `fit` as it runs, and takes it up again at the very step."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras

from keras_dataio import checkpoint_file
from keras_dataio.adapter.fingerprint import checksum, differences, fingerprint
from keras_dataio.bridge import binding, snapshot
from keras_dataio.bridge.conductor import Conductor, Start
from keras_dataio.bridge.feed import Feed
from keras_dataio.bridge.file_names import calls_of
from keras_dataio.bridge.replicas import Replicas
from keras_dataio.bridge.settings import LEARNING_RATE, model_settings, shared
from keras_dataio.bridge.shadowing import shadowed
from keras_dataio.errors import DataError, check_count, warn

_PLACE = ("epoch", "step", "pass", "batch")


class Checkpoint(keras.callbacks.Callback):
    """Makes `fit` go on where an earlier run of the script ended, in the middle of an epoch too.

    Weights, optimizer, random streams, metrics, callbacks and the position in the data are saved
    together, after each epoch and at intervals within it. Changed data or options are refused.

    Args:
        directory: A folder, also at `s3://` or `gs://`. Several processes must all see it.
        every_seconds: The time between saves within an epoch, or `None`.
        every_steps: The steps between them, or `None`.
    """

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        every_seconds: float | None = 60,
        every_steps: int | None = None,
    ) -> None:
        super().__init__()
        if every_steps is not None:
            check_count("every_steps", every_steps)
        if every_seconds is not None and not every_seconds > 0:
            raise ValueError(f"`every_seconds` must be above 0. Received: {every_seconds!r}")
        self.directory = checkpoint_file.folder(directory)
        self.every_seconds, self.every_steps = every_seconds, every_steps

    def on_train_begin(self, logs: Any = None) -> None:
        """A `fit` over an adapter has put a `_Keeper` in its place."""
        raise ValueError(
            "`kd.Checkpoint` needs an adapter as the `x` of `fit`, such as `kd.from_dict(...)`."
        )


@contextmanager
def checkpointing(
    model: keras.Model,
    arguments: dict[str, Any],
    feed: Feed,
    conductor: Conductor,
    replicas: Replicas,
) -> Iterator[None]:
    """Serves the call's `Checkpoint`, if it has one. Sets `initial_epoch` in `arguments`."""
    callbacks = arguments["callbacks"]
    others = [own for own in callbacks.callbacks if not isinstance(own, Checkpoint)]
    found = [own for own in callbacks.callbacks if isinstance(own, Checkpoint)]
    if not found:
        yield
        return
    if found[1:] or any(isinstance(own, keras.callbacks.BackupAndRestore) for own in others):
        raise ValueError("Pass one `kd.Checkpoint`, and no `BackupAndRestore` beside it.")
    keeper = _Keeper(found[0], model, arguments, feed, conductor, replicas, others)
    with ExitStack() as stack:
        # Last, so that it saves and restores after the others have acted.
        stack.enter_context(shadowed(callbacks, "callbacks", [*others, keeper]))
        if start := keeper.open():
            conductor.resume(start)
            arguments["initial_epoch"] = start.epoch
            stack.enter_context(_counting_on(callbacks, conductor))
            for own in others:
                if isinstance(own, keras.callbacks.CSVLogger):  # It would empty its file.
                    stack.enter_context(shadowed(own, "append", True))
        yield
    keeper.finish()


@contextmanager
def _counting_on(callbacks: Any, conductor: Conductor) -> Iterator[None]:
    """Keras counts each epoch's steps from 0. The callbacks are told the true numbers."""

    def shifted(name: str) -> Any:
        hook = getattr(callbacks, name)
        return shadowed(
            callbacks, name, lambda step, logs=None: hook(step + conductor.skipped, logs)
        )

    with shifted("on_train_batch_begin"), shifted("on_train_batch_end"):
        yield


class _Keeper(keras.callbacks.Callback):
    """Saves before a step, as a hook after it would make Keras wait for the device each time."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        model: keras.Model,
        arguments: dict[str, Any],
        feed: Feed,
        conductor: Conductor,
        replicas: Replicas,
        callbacks: snapshot.Callbacks,
    ) -> None:
        super().__init__()
        self._target, self._feed, self._callbacks = model, feed, callbacks
        self._conductor, self._replicas = conductor, replicas
        self._epoch, self._epochs = arguments["initial_epoch"], arguments["epochs"]
        self._is_quiet = arguments["verbose"] == 0 or replicas.process > 0
        self._timer = _Timer(checkpoint, replicas)
        self._made_from = {
            **feed.order.settings(),
            **fingerprint(feed.batcher.encoder),
            **feed.options,
            "initial_epoch": int(self._epoch),
        }
        self._settings = model_settings(model)
        job = checksum([self._made_from, self._settings, int(self._epochs)])
        self._calls = calls_of(model, checkpoint.directory, job)
        self._path = self._calls.path
        self._made_from["the epochs of the earlier calls of `fit`"] = checksum(self._calls.ended)
        self._pending: dict[str, Any] | None = None
        self._last_step = 0

    def open(self) -> Start | None:
        """Where to go on, if there is a file."""
        saved = checkpoint_file.read(self._path)
        self._replicas.check_alike(
            {"the checkpoint's position": saved and [saved[key] for key in _PLACE]},
            f"All of them must see the folder {self._path.parent}.",
        )
        if saved is None:
            return None
        if binding.memory(self._target).passes_done:  # A callback may have changed the rate since.
            self._settings[LEARNING_RATE] = saved["settings"].get(LEARNING_RATE)
        then, now = shared(saved["settings"], self._settings)
        changed = differences(saved["made_from"] | then, self._made_from | now)
        if saved["epoch"] + bool(saved["step"]) > self._epochs:
            changed = changed or f"epochs (the file is beyond {self._epochs})"
        if changed:
            raise DataError(
                f"{self._path} was saved with other data or options. These differ: {changed}. "
                "Undo the change to resume. To start anew, use another folder or delete the file."
            )
        # On more ranks, a pass may lack its last short batch.
        is_over = saved["step"] >= self._feed.num_batches
        epoch, step = (saved["epoch"] + 1, 0) if is_over else (saved["epoch"], saved["step"])
        if epoch == self._epochs:
            warn(f"{self._path} holds a finished `fit`, which is restored without any training.")
        elif not self._is_quiet:
            print(f"Resuming after step {step} of epoch {epoch + 1}.")
        self._pending, self._epoch, self._last_step = saved["state"], epoch, step
        return Start(epoch, step, self._feed.order.position(saved["pass"], saved["batch"]))

    def finish(self) -> None:
        self._calls.finish(int(self._epoch))

    def on_train_begin(self, logs: Any = None) -> None:
        self._restore()
        # Within an epoch it is restored again, once Keras and the callbacks have begun that epoch.
        self._pending = self._pending if self._last_step else None
        self._timer.reset()

    def _restore(self) -> None:
        if self._pending:
            snapshot.restore(
                self._target, self._callbacks, self._replicas, self._feed, self._pending
            )

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self._epoch, self._last_step = epoch, self._conductor.skipped

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._restore()
        taken, self._last_step, self._pending = batch - self._last_step, batch, None
        if taken and self._timer.is_due(taken):
            self._save(batch, self._conductor.position + batch)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._epoch = epoch + 1
        # A rerun comes to this stop again by itself, if its cause was not the clock.
        if not self._target.stop_training:
            self._save(0, self._conductor.position + self._feed.num_batches)

    def _save(self, step: int, position: int) -> None:
        state = snapshot.take(self._target, self._callbacks, self._replicas)
        if self._replicas.process == 0:
            place = (int(self._epoch), step, *divmod(position, self._feed.order.batches_per_pass))
            contents = {"made_from": self._made_from, "settings": self._settings, "state": state}
            checkpoint_file.write(self._path, dict(zip(_PLACE, place, strict=True)) | contents)
        self._timer.reset()


class _Timer:
    """Tells all processes at the same step that a save is due, by the clock of the first."""

    def __init__(self, checkpoint: Checkpoint, replicas: Replicas) -> None:
        self._seconds, self._most_steps = checkpoint.every_seconds, checkpoint.every_steps
        self._replicas = replicas
        self.reset()

    def reset(self) -> None:
        self._since, self._steps, self._next_look = time.monotonic(), 0, 0.0

    def is_due(self, more_steps: int) -> bool:
        self._steps += more_steps
        if self._most_steps and self._steps >= self._most_steps:
            return True
        if not self._seconds or self._steps < self._next_look:
            return False
        # Asking costs a round trip, so the next look is when the time should be up, or halfway.
        elapsed = self._replicas.gather(time.monotonic() - self._since)[0]
        self._next_look = self._steps * self._seconds / max(elapsed, self._seconds / 2)
        return elapsed >= self._seconds
