"""The device's part of a chain: pure functions of its state."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from keras_dataio.chains.feed import Feed, State, to_words
from keras_dataio.chains.sampling import Sampling

try:
    import jax
except ModuleNotFoundError:
    raise ImportError("`kd.Chain` needs JAX. Install the extra keras_dataio[jax].") from None

jnp, tree = jax.numpy, jax.tree


@functools.cache
def register(kind: Any) -> None:
    jax.tree_util.register_pytree_node_class(kind)


def batch_spec(feed: Feed, *axes: int) -> Any:
    """The shapes and dtypes of a batch, with `axes` in place of the batch axis."""
    specs = [jax.ShapeDtypeStruct((*axes, *own.shape), own.dtype) for own in feed.reader.specs]
    return feed.reader.batcher.structure(specs)


def zeros(spec: Any) -> Any:
    return tree.map(lambda own: jnp.zeros(own.shape, own.dtype), spec)


def stack(states: list[State]) -> State:
    return tree.map(lambda *own: np.stack(own), *states)


def advance(feed: Feed, held: Any, state: State) -> tuple[State, Any, Any]:
    """The next state, batch and mask. `held` is all rows, if they are on the device."""
    if (shape := np.shape(state.mask)) != (feed.cache_size, feed.sampling.batch_size):
        raise ValueError(
            f"The state holds a cache of {shape} rows, but this chain's is "
            f"{feed.cache_size, feed.sampling.batch_size}. Use a state from its own `init`, and "
            "for several seeds `jax.vmap(chain.next)`."
        )
    if any(isinstance(leaf, jax.core.Tracer) for leaf in tree.leaves(state)):
        state = _refilled(feed, state)
    elif int(state.used) == feed.cache_size:  # Nothing to compile, and errors keep their type.
        state = jax.device_put(feed.refill(state.seed, state.end))
    used, batch, mask = _take(held, state)
    return state._replace(used=used), batch, mask


def _refilled(feed: Feed, state: State) -> State:
    """A loop that runs once or not at all. Under `vmap` a `cond` would call the host each step."""

    def is_empty(state: State) -> Any:
        return state.used == feed.cache_size

    def refill(state: State) -> State:
        new = jax.pure_callback(feed.refill, state, state.seed, state.end, vmap_method="sequential")
        # Always `new`, but typed as varying over the axes of a `shard_map`, as the state is.
        return tree.map(functools.partial(jnp.where, is_empty(state)), new, state)

    return jax.lax.while_loop(is_empty, refill, state)


@jax.jit
def _take(held: Any, state: State) -> tuple[Any, Any, Any]:
    batch, mask = tree.map(lambda own: own[state.used], (state.cache, state.mask))
    return state.used + 1, batch if held is None else _gather(held, batch), mask


def sample(feed: Feed, held: Any, strata: Any, key: Any) -> Any:
    shape = (feed.sampling.batch_size,)
    if strata is None:
        return _gather(held, jax.random.randint(key, shape, 0, feed.sampling.num_rows))
    (shares, starts, ends, members), keys = strata, jax.random.split(key)
    ids = jax.random.choice(keys[0], len(shares), shape, p=shares)
    return _gather(held, members[jax.random.randint(keys[1], shape, starts[ids], ends[ids])])


def _gather(held: Any, rows: Any) -> Any:
    return tree.map(lambda own: own[rows], held)


def scan_pass(
    feed: Feed, held: Any, function: Callable[..., Any], carry: Any, per_row: bool
) -> tuple[Any, Any]:
    """Scans `function(carry, batch, mask)` over all rows in source order."""
    count, size = feed.sampling.num_rows, feed.sampling.batch_size
    ordered = Sampling(count, size, "ordered")
    steps = ordered.batches_per_pass
    # As many refills as before, but few batches read beyond the end.
    cached = -(-steps // -(-steps // feed.cache_size))
    feed = replace(feed, sampling=ordered, cache_size=cached)

    def step(both: tuple[State, Any], _: None) -> tuple[tuple[State, Any], Any]:
        state, batch, mask = advance(feed, held, both[0])
        carry, result = function(both[1], batch, mask)
        for own in tree.leaves(result) if per_row else ():
            if np.shape(own)[:1] != (size,):
                raise ValueError(
                    f"The function must return one result for each of the batch's {size} rows. It "
                    f"gave the shape {np.shape(own)}. For a result a batch, use `chain.scan`."
                )
        return (state, carry), result

    # It starts empty, as a first cache would become a constant of the compiled program.
    cache = (
        jnp.zeros((cached, size), "int32")
        if feed.on_device
        else zeros(batch_spec(feed, cached, size))
    )
    empty = State(
        cache, jnp.zeros((cached, size), bool), np.int32(cached), to_words(0), to_words(0)
    )
    (_, carry), results = jax.lax.scan(step, (empty, carry), length=steps)
    if per_row:
        results = tree.map(lambda own: own.reshape(steps * size, *own.shape[2:])[:count], results)
    return carry, results
