"""Steps a second of a small regression, fed by a chain, by a callback a step, or from Python."""

import argparse
import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

import keras_dataio as kd
from benchmarks.timing import median_seconds

BATCH, WIDTH = 32, 64


@jax.jit
def update(carry, batch):
    """The carry also counts the steps."""
    (weights, steps), (x, y) = carry, batch
    return weights - 1e-3 * (x @ weights - y) @ x, steps + 1


def start():
    return jnp.zeros(WIDTH), jnp.int32(0)


def in_scan(draw, state, steps):
    """`draw` gives the next state and a batch."""

    def step(both, _):
        state, batch, *_ = draw(both[1])
        return (update(both[0], batch), state), None

    run = jax.jit(lambda state: jax.lax.scan(step, (start(), state), length=steps)[0][0])
    return lambda: int(run(state)[1])


def chain_in_scan(chain, steps):
    def draw(both):
        state, batch, _ = both[0].next(both[1])
        return (both[0], state), batch

    return in_scan(draw, (chain, chain.init()), steps)


def callback_in_scan(x, y, steps):
    rng = np.random.default_rng(0)

    def fetch(step):
        rows = rng.integers(len(x), size=BATCH)
        return step + 1, (x[rows], y[rows])

    first = np.int32(0)
    return in_scan(functools.partial(jax.pure_callback, fetch, fetch(first)), first, steps)


def adapter_in_python(data, steps):
    def run():
        passes = (data.batches(shuffle=True, epoch=epoch) for epoch in itertools.count())
        batches = itertools.islice(itertools.chain.from_iterable(passes), steps)
        return int(functools.reduce(update, batches, start())[1])

    return run


def chain_in_python(chain, steps):
    @functools.partial(jax.jit, donate_argnums=1)
    def step(carry, state):
        state, batch, _ = chain.next(state)
        return update(carry, batch), state

    def run():
        carry, state = start(), chain.init()
        for _ in range(steps):
            carry, state = step(carry, state)
        return int(carry[1])

    return run


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--steps", type=int, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    steps, x = arguments.steps, np.random.default_rng(0).random((arguments.rows, WIDTH), "float32")
    y = x.sum(1)
    data = kd.from_dict({"x": x, "y": y}, label="y", batch_size=BATCH, drop_remainder=True)
    chain = functools.partial(kd.Chain, data, order="shuffled")
    held = chain(on_device=True)

    def by_key(both):
        key, own = jax.random.split(both[1])
        return (both[0], key), both[0].sample(own)

    runs = {
        "Python loop over `data.batches`": adapter_in_python(data, steps),
        "Python loop, `next` in a step that donates": chain_in_python(chain(), steps),
        "`scan`, a NumPy callback each step": callback_in_scan(x, y, steps),
    }
    for size in (1, 16, 128, None, 2048):
        own = chain(cache_size=size)
        name = f"`scan`, a cache of {own.cache_size}{'' if size else ' (default)'}"
        runs[name] = chain_in_scan(own, steps)
    runs["`scan`, `on_device`"] = chain_in_scan(held, steps)
    runs["`scan`, `sample`"] = in_scan(by_key, (held, jax.random.key(0)), steps)
    seconds = median_seconds(runs.values(), steps, arguments.repeats)
    print(f"| On {jax.devices()[0].device_kind} | Steps/s |\n|---|--:|")
    for name, run in runs.items():
        print(f"| {name} | {steps / seconds[run]:,.0f} |")


if __name__ == "__main__":
    main()
