"""Runs layers as a train step does, and counts their outcomes."""

import keras
import numpy as np
import scipy.stats
from helpers import BACKEND


def augment(layer, inputs, training=True):
    """One call, compiled on TensorFlow and JAX."""
    return steps(layer, inputs, 1, training)[0]


def steps(layer, inputs, count, training=True):
    """The results of `count` calls of one compiled function. TensorFlow is told no batch size."""
    inputs = keras.tree.map_structure(keras.ops.convert_to_tensor, inputs)
    variables = layer.non_trainable_variables

    def call(state, inputs):
        return layer.stateless_call([], state, inputs, training=training)

    if BACKEND == "jax":
        import jax

        call = jax.jit(call)
    elif BACKEND == "tensorflow":
        import tensorflow as tf

        specs = (
            [tf.TensorSpec(own.shape, own.dtype) for own in variables],
            tf.nest.map_structure(lambda x: tf.TensorSpec((None, *x.shape[1:]), x.dtype), inputs),
        )
        call = tf.function(call, input_signature=specs, jit_compile=True, autograph=False)
    state, results = [keras.ops.convert_to_tensor(own) for own in variables], []
    for _ in range(count):
        result, state = call(state, inputs)
        results.append(keras.tree.map_structure(keras.ops.convert_to_numpy, result))
    for variable, value in zip(variables, state, strict=True):
        variable.assign(value)
    return results


def assert_odds(counts, odds=None):
    odds = np.ones(len(counts)) if odds is None else np.array(odds)
    assert scipy.stats.chisquare(counts, odds / odds.sum() * np.sum(counts)).pvalue > 1e-4


def assert_uniform(values, low, high):
    assert scipy.stats.kstest(values, scipy.stats.uniform(low, high - low).cdf).pvalue > 1e-4


def within_a_level(found, expected):
    """The share of the values that differ by at most one grey level."""
    return np.mean(np.abs(np.asarray(found, float) - np.asarray(expected, float)) <= 1.001)


def copies(image, count):
    return np.repeat(image[None], count, 0)
