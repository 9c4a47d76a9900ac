import importlib.util

import numpy as np
import pytest
from helpers import BACKEND, HIDE, needs_tensorflow, numbered, run_python

import keras_dataio as kd

needs_jax = pytest.mark.skipif(not importlib.util.find_spec("jax"), reason="JAX is not installed")


@needs_jax
def test_a_chain_runs_whatever_keras_runs_on():
    chain = kd.Chain(numbered(7).map(lambda x, y: (2 * x, y)), 2, cache_size=3)
    assert chain.map(lambda batch: batch[0][:, 0]).tolist() == list(range(0, 14, 2))


@pytest.mark.skipif(BACKEND == "jax", reason="Keras itself needs JAX")
def test_only_a_chain_needs_jax():
    code = "from keras_dataio import *; data = from_range(99); print('opened'); Chain(data)"
    process = run_python(HIDE + code, "jax")
    assert process.stdout == "opened\n"
    assert "keras_dataio[jax]" in process.stderr.splitlines()[-1]


@needs_jax
@needs_tensorflow
def test_a_tf_dataset_of_unknown_size_has_a_count_a_seed_and_a_full_pass():
    import tensorflow as tf

    def element(i):
        return {"x": i, "id": tf.strings.as_string(tf.range(i))}, i % 3

    dataset = tf.data.Dataset.range(20).filter(lambda i: i % 2 == 1).map(element)
    assert dataset.cardinality() == tf.data.UNKNOWN_CARDINALITY
    chain = kd.Chain(kd.from_tf_dataset(dataset, exclude="id"), 4, order="epochs", cache_size=2)
    assert chain.num_rows == 10
    assert [own.shape for own in chain.spec(2, 4)] == [(2, 4), (2, 4)]
    assert chain.map(lambda batch: batch[0]).tolist() == list(range(1, 20, 2))
    state, _, _ = chain.next(chain.init(7))
    np.testing.assert_array_equal(chain.restore(chain.save(state)).cache[0][0], state.cache[0][1])
    with pytest.raises(ValueError, match=r"(?i)infinite|endless|never ends"):
        kd.from_tf_dataset(tf.data.Dataset.range(3).repeat())
