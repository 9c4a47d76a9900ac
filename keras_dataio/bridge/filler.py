"""Counts each row once where the last batch of `evaluate` or `predict` does not divide.

Weights of 0 would not do: `metrics=` ignore them. So the batch is filled up to reach the replicas,
and the model's step function is wrapped to discount the filler.
"""

import dataclasses
import itertools
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import keras

from keras_dataio.bridge.feed import Feed
from keras_dataio.bridge.replicas import BACKEND, Replicas
from keras_dataio.bridge.shadowing import shadowed
from keras_dataio.order import Order

Step = Callable[..., Any]


def filled(order: Order, steps: int | None) -> Order:
    """A TensorFlow replica takes any rows, a torch one at least one, and JAX's equally many."""
    if BACKEND == "tensorflow" or order.replicas == 1:
        return order
    order.check_shares()
    if (steps or order.batches_per_pass) < order.batches_per_pass:
        return order
    rows = _last_rows(order)
    filler = -rows % order.replicas if BACKEND == "jax" else max(order.replicas - rows, 0)
    return dataclasses.replace(order, filler=filler)


def _last_rows(order: Order) -> int:
    return (order.num_rows - 1) % order.batch_size + 1


def discounting(model: keras.Model, mode: str, feed: Feed, replicas: Replicas) -> Step:
    """In place of the model's function for `mode`, for one pass over the feed."""
    step = getattr(model, f"{mode}_function")
    if BACKEND == "tensorflow":
        return _weighing(step, model._compile_loss) if mode == "test" else step
    if feed.order.filler and BACKEND == "jax":
        step = _cutting(step, feed)
    elif feed.order.filler and replicas.process >= _last_rows(feed.order):
        step = _forgetting(step, feed, model)
    return _gathering(step) if mode == "predict" and replicas.processes > 1 else step


def _weighing(step: Step, loss: Any) -> Step:
    """On TensorFlow, Keras's loss of each output counts all shares alike, even empty ones."""
    if loss is None or not loss.metrics:
        return step
    call, share = loss.call, threading.local()  # Each replica is traced on a thread of its own.

    def counting(y_true: Any, y_pred: Any, sample_weight: Any = None) -> Any:
        share.rows = keras.ops.shape(keras.tree.flatten(y_pred)[0])[0]
        return call(y_true, y_pred, sample_weight)

    def by_rows(update: Step) -> Step:
        return lambda value, sample_weight=None: update(value, share.rows)

    def run(iterator: Any) -> Any:
        with shadowed(loss, "call", counting), ExitStack() as stack:
            for metric in loss.metrics:
                stack.enter_context(shadowed(metric, "update_state", by_rows(metric.update_state)))
            return step(iterator)

    return run


def _forgetting(step: Step, feed: Feed, model: keras.Model) -> Step:
    """For a torch rank that has only filler. It must take the step, as the others wait for it."""
    seen = 0

    def run(batches: list[Any]) -> Any:
        nonlocal seen
        seen += len(batches)
        if seen < feed.num_batches:
            return step(batches)
        step(batches[:-1])
        before = [own.value.clone() for own in model.metrics_variables]
        logs = step(batches[-1:])
        for variable, value in zip(model.metrics_variables, before, strict=True):
            variable.assign(value)
        return logs

    return run


def _cutting(step: Step, feed: Feed) -> Step:
    """Every JAX device gets the real rows of the last batch, and the step counts them once."""
    numbers, rows = itertools.count(1), _last_rows(feed.order)

    def cut(batch: Any) -> Any:
        return keras.tree.map_structure(lambda own: _everywhere(own)[:rows], batch)

    def checked(item: Any) -> Any:
        if next(numbers) * feed.super_batch < feed.num_batches:
            return item
        return type(item)([*item[:-1], cut(item[-1])]) if feed.super_batch > 1 else cut(item)

    return lambda state, items: step(state, map(checked, items))


def _gathering(step: Step) -> Step:
    """Keras turns the outputs into NumPy arrays, for which each process needs all their rows."""

    def run(state: Any, items: Any) -> Any:
        outputs, state = step(state, items)
        return keras.tree.map_structure(_everywhere, outputs), state

    return run


def _everywhere(array: Any) -> Any:
    import jax

    mesh = keras.distribution.distribution().device_mesh.backend_mesh
    return jax.device_put(array, jax.NamedSharding(mesh, jax.sharding.PartitionSpec()))
