"""Turns layers into functions that run a number of steps on the device, and times those."""

import time

import keras

BACKEND = keras.backend.backend()


def device():
    return keras.ops.zeros(()).device


def fetch_pixel(result):
    """A GPU returns before it has finished. One pixel on the host shows that it has."""
    keras.ops.convert_to_numpy(keras.tree.flatten(result)[0][0, 0, 0])


def repeated(step, wait_for=fetch_pixel):
    def run(steps):
        for _ in range(steps):
            result = step()
        wait_for(result)

    return run


def layer_run(layer, inputs, compiled):
    """Uncompiled is what `fit` falls back to: a plain graph on TensorFlow, and else eager."""
    inputs = keras.tree.map_structure(keras.ops.convert_to_tensor, inputs)

    def call(inputs):
        return layer(inputs, training=True)

    if BACKEND == "tensorflow":
        import tensorflow as tf

        call = tf.function(call, jit_compile=compiled)
    elif BACKEND == "torch" and compiled:
        import torch

        torch.compiler.reset()
        call = torch.compile(call)
    elif compiled:
        call = jitted(layer, inputs)
    return repeated(lambda: call(inputs))


def jitted(layer, inputs):
    import jax

    layer.compute_output_spec(
        keras.tree.map_structure(lambda own: keras.KerasTensor(own.shape, own.dtype), inputs)
    )
    layer.built = True
    step = jax.jit(lambda state, inputs: layer.stateless_call([], state, inputs, training=True))
    state = [variable.value for variable in layer.non_trainable_variables]

    def call(inputs):
        result, state[:] = step(state, inputs)
        return result

    return call


def fit_run(model, batch):
    """Trains on one batch that is on the device already."""

    def run(steps):
        model.fit((batch for _ in range(steps)), steps_per_epoch=steps, shuffle=False, verbose=0)

    return run


def seconds(run, steps):
    start = time.perf_counter()
    run(steps)
    return (time.perf_counter() - start) / steps


def race(runs, rounds, turn_seconds=0.5):
    """Each run's first call, and its seconds a step in its best turn: noise only ever slows."""
    first = {name: seconds(run, 1) for name, run in runs.items()}
    steps = {name: max(round(turn_seconds / seconds(run, 1)), 1) for name, run in runs.items()}
    turns = [{name: seconds(run, steps[name]) for name, run in runs.items()} for _ in range(rounds)]
    return first, {name: min(turn[name] for turn in turns) for name in runs}
