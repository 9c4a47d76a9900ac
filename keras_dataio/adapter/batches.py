"""The iterator of custom loops, whose position can be saved."""

from collections.abc import Generator, Iterator, Mapping
from typing import Any

from keras_dataio.adapter.batcher import Batch, Batcher
from keras_dataio.adapter.fingerprint import Fingerprint, check_unchanged, fingerprint
from keras_dataio.errors import check_count
from keras_dataio.order import Order

FORMAT = 1

_ENDLESS = 2**62


class Batches(Iterator[Batch]):
    """NumPy batches, made ahead on threads. `DataAdapter.batches` returns it."""

    def __init__(self, batcher: Batcher, order: Order, epoch: int, epochs: int | None) -> None:
        check_count("epoch", epoch, minimum=0)
        if epochs is not None:
            check_count("epochs", epochs)
        self._batcher, self._order, self._epochs = batcher, order, epochs
        self._running: Generator[Batch, None, None] | None = None
        self._move(int(epoch), int(epoch), 0)

    @property
    def epoch(self) -> int:
        """The epoch of the next batch."""
        return self._position // self._order.batches_per_pass

    @property
    def step(self) -> int:
        """The number of the next batch within its epoch."""
        return self._position % self._order.batches_per_pass

    def __next__(self) -> Batch:
        if self._running is None:
            end = (self._first + (self._epochs or _ENDLESS)) * self._order.batches_per_pass
            self._running = self._batcher.batches(self._order, self._position, end - self._position)
        try:
            batch = next(self._running)
        except BaseException:  # After an error or Ctrl-C, the next call tries this batch again.
            self.close()
            raise
        self._position += 1
        return batch

    def close(self) -> None:
        """Stops the threads and drops what they made ahead. Iterating on starts them again."""
        running, self._running = self._running, None
        if running is not None:
            running.close()

    def restart(self) -> None:
        """Begins anew, with the first epoch that has not been begun."""
        epoch = self.epoch + bool(self.step)
        self._move(epoch, epoch, 0)

    def get_state(self) -> dict[str, Any]:
        """The position after the last batch that was returned, as JSON values."""
        place = {"first_epoch": self._first, "epoch": self.epoch, "step": self.step}
        return {"format": FORMAT, **place, "made_from": self._made_from()}

    def set_state(self, state: Mapping[str, Any]) -> None:
        """Goes on from a `get_state`, which may be that of another number of ranks."""
        if not (isinstance(state, Mapping) and state.get("format") == FORMAT):
            raise ValueError(f"Expected what `get_state` returns, in format {FORMAT}.")
        check_unchanged(state["made_from"], self._made_from())
        self._move(state["first_epoch"], state["epoch"], state["step"])

    def _made_from(self) -> Fingerprint:
        return self._order.settings() | fingerprint(self._batcher.encoder)

    def _move(self, first: int, epoch: int, step: int) -> None:
        self.close()
        self._first, self._position = first, self._order.position(epoch, step)
