"""Runs one Keras call over feeds: tells them the epoch, and cleans up however it ends."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from typing import Any

import keras

from keras_dataio.bridge import binding, jax_state
from keras_dataio.bridge.feed import Feed


def run(
    model: keras.Model,
    original: Callable[..., Any],
    arguments: dict[str, Any],
    feeds: dict[str, Feed],
) -> Any:
    """Calls Keras's own method. `feeds` has some of the keys "train", "test" and "predict"."""
    _refuse_several_processes(model)
    with _callbacks(model, arguments, _Conductor(model, feeds)) as callbacks:
        try:
            return original(**{**arguments, "callbacks": callbacks})
        except BaseException as error:
            jax_state.restore(model)
            # TensorFlow wraps a worker's exception in one of its own.
            if type(error).__module__.startswith("tensorflow"):
                for feed in feeds.values():
                    if feed.error is not None:
                        raise feed.error from None
            raise
        finally:
            for feed in feeds.values():
                feed.close()


class _Conductor(keras.callbacks.Callback):
    """Starts each feed at the right position. Only a callback is told the true epoch."""

    def __init__(self, model: keras.Model, feeds: dict[str, Feed]) -> None:
        super().__init__()
        self._target, self._feeds = model, feeds
        self._origin: int | None = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        jax_state.remember(self._target)
        feed = self._feeds.get("train")
        if feed is None:
            return
        memory, per_pass = binding.memory(self._target), feed.order.batches_per_pass
        if self._origin is None:
            binding.bind(self._target, feed.batcher.encoder.codebook)
            # A call that counts from 0 again, as in a loop of `fit(epochs=1)`, goes on from the
            # last one. A call that states its epoch gets that epoch.
            done = Fraction(0) if epoch else memory.passes_done
            self._origin = math.ceil((math.ceil(done) if feed.whole_passes else done) * per_pass)
        position = self._origin + epoch * feed.num_batches
        memory.passes_done = Fraction(position + feed.num_batches, per_pass)
        feed.start(position)

    def on_test_begin(self, logs: Any = None) -> None:
        self._start("test")

    def on_predict_begin(self, logs: Any = None) -> None:
        self._start("predict")

    def _start(self, mode: str) -> None:
        jax_state.remember(self._target)
        if mode in self._feeds:
            self._feeds[mode].start(0)


@contextmanager
def _callbacks(
    model: keras.Model, arguments: dict[str, Any], conductor: _Conductor
) -> Iterator[Any]:
    """The call's callbacks with the conductor first."""
    given, data = arguments["callbacks"], arguments["x"]
    if isinstance(given, keras.callbacks.CallbackList):
        given.callbacks.insert(0, conductor)
        try:
            yield given
        finally:
            given.callbacks.remove(conductor)
        return
    callbacks = [conductor, *keras.tree.flatten(given or [])]
    if not isinstance(data, Feed):
        yield callbacks
        return
    # The list that Keras would make. It has threads, which Keras leaves running after an error.
    own = keras.callbacks.CallbackList(
        callbacks,
        add_history="epochs" in arguments,
        add_progbar=arguments["verbose"] != 0,
        verbose=arguments["verbose"],
        epochs=arguments.get("epochs", 1),
        steps=data.num_batches,
        model=model,
    )
    try:
        yield own
    finally:
        if own._executor is not None:
            own._executor.shutdown()


def _refuse_several_processes(model: keras.Model) -> None:
    """Each process would train on every row, and evaluation would count each several times."""
    backend = keras.backend.backend()
    several = False
    if backend == "jax":
        import jax

        several = jax.process_count() > 1 and keras.distribution.distribution() is not None
    elif backend == "torch":
        import torch.distributed as distributed

        several = (
            distributed.is_available()
            and distributed.is_initialized()
            and distributed.get_world_size() > 1
        )
    elif backend == "tensorflow":
        import tensorflow as tf

        several = isinstance(model.distribute_strategy, tf.distribute.MultiWorkerMirroredStrategy)
    if several:
        raise NotImplementedError(
            "`fit`, `evaluate` and `predict` do not divide an adapter among several processes. "
            "Feed each one `data.batches(shard=(rank, count))`."
        )
