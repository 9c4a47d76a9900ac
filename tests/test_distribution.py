"""Real processes on 127.0.0.1 and several devices, against one process with one device."""

import os
import pickle
import socket
import subprocess
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
import replica
from helpers import BACKEND, ids, needs_tensorflow, numbered, run_python, whole
from replica import classifier, corpus, interrupted_fit, language_model, table

import keras_dataio as kd

# Processes, and the devices of each.
LAYOUTS = {"jax": [(2, 1), (1, 2)], "torch": [(2, 1)], "tensorflow": [(1, 2)]}[BACKEND]
OPTIONS = {"batch_size": 8, "epochs": 2}


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.fixture(scope="module", params=LAYOUTS, ids=str)
def run(request, tmp_path_factory):
    processes, devices = request.param
    folder = tmp_path_factory.mktemp("run")
    interrupted_fit(classifier(), table(36), folder / "from one", 4, **OPTIONS)
    address = folder / "meeting" if BACKEND == "torch" else free_address()
    environment = {**os.environ, "KERAS_BACKEND": BACKEND, "GLOO_SOCKET_IFNAME": "lo"}
    logs = [folder / f"{rank}.log" for rank in range(processes)]
    children = []
    try:
        for rank, log in enumerate(logs):
            command = [sys.executable, replica.__file__, folder, address, rank, processes, devices]
            with log.open("w") as file:
                children.append(
                    subprocess.Popen(map(str, command), env=environment, stdout=file, stderr=file)
                )
        for child, log in zip(children, logs, strict=True):
            assert child.wait(300) == 0, log.read_text()[-4000:]
    finally:
        for child in children:
            child.kill()
    ranks = [pickle.loads((folder / f"{rank}.pickle").read_bytes()) for rank in range(processes)]
    return SimpleNamespace(ranks=ranks, replicas=processes * devices, folder=folder)


def assert_close(actual, expected, tolerance=2e-5):
    for a, b in zip(keras.tree.flatten(actual), keras.tree.flatten(expected), strict=True):
        np.testing.assert_allclose(a, b, atol=tolerance, rtol=tolerance)


def global_batches(data, size, epoch, replicas):
    """Those of one process, but for the last rows, which the replicas cannot share."""
    for x, y in data.batches(size, shuffle=True, epoch=epoch):
        if rows := len(x) - len(x) % replicas:
            yield x[:rows], y[:rows]


def scores_by_hand(weights, data):
    x, y = whole(data)
    p = 1 / (1 + np.exp(-(x @ weights[0] + weights[1])[:, 0].astype(float)))
    loss = -np.log(np.where(y, p, 1 - p)).mean()
    return [loss, np.mean((p > 0.5) == y), np.sum((p > 0.5) & (y == 1))], p[:, None]


@pytest.mark.parametrize(("rows", "size"), [(17, 8), (405, 32)])
def test_replicas_end_with_the_weights_of_one_process(run, rows, size):
    model = classifier()
    for epoch in range(2):
        for x, y in global_batches(table(rows), size, epoch, run.replicas):
            model.train_on_batch(x, y)
    for own in run.ranks:
        assert_close(own[f"weights {rows}"], model.get_weights())
        validated = [own[f"history {rows}"][f"val_{k}"][-1] for k in ("loss", "accuracy", "hits")]
        assert_close(validated, scores_by_hand(own[f"weights {rows}"], table(rows))[0])


def test_a_process_makes_only_its_own_rows(run):
    trial = set(whole(table(405))[0][:2, 0].tolist())
    for rank, own in enumerate(run.ranks):
        shares = [
            np.split(x[:, 0], len(run.ranks))[rank]
            for epoch in range(2)
            for x, _ in global_batches(table(405), 32, epoch, run.replicas)
        ]
        assert set(own["seen 405"]) - trial == set(np.concatenate(shares).tolist()) - trial


@pytest.mark.parametrize("rows", [1, 3, 17, 405])
def test_evaluate_and_predict_see_each_row_once(run, rows):
    for own in run.ranks:
        scores, predictions = scores_by_hand(own["weights 405"], table(rows))
        assert_close(own[f"scores {rows}"], scores)
        assert_close(own[f"predictions {rows}"], predictions)


def test_several_steps_an_execution_see_each_row_once(run):
    for own in run.ranks:
        for rows in (17, 23, 25):
            scores, _ = scores_by_hand(own["weights 405"], table(rows))
            assert_close(own[f"grouped scores {rows}"], scores)
        assert_close(own["grouped predictions"], scores_by_hand(own["weights 405"], table(23))[1])


def test_the_loss_of_each_output_counts_each_row_once(run):
    for own in run.ranks:
        assert_close(*own["two outputs"])


def test_a_masked_loss_is_that_of_one_process(run):
    model = language_model(corpus())
    loss = model.evaluate(corpus(), batch_size=21, verbose=0)
    model.fit(corpus().select(slice(20)), batch_size=8, verbose=0)
    for own in run.ranks:
        assert_close(own["text loss"], loss)
        assert_close(own["text weights"], model.get_weights())


@pytest.mark.parametrize("layers", ["ours", "keras's"])
def test_replicas_draw_different_augmentations(run, layers):
    sums = {float(n) for own in run.ranks for n in np.ravel(own[f"sums {layers}"]) if n}
    assert len(sums) == 4
    assert np.isfinite(run.ranks[0][f"image loss {layers}"])


@pytest.mark.skipif(BACKEND != "torch", reason="only torch has a stream of its own")
def test_unseeded_draws_differ_within_fit_and_agree_after_it(run):
    (first, after_first), (second, after_second) = (own["unseeded"] for own in run.ranks)
    assert first != second
    assert after_first == after_second


def test_replicas_resume_exactly(run):
    for own in run.ranks:
        assert_close(own["resumed"][0], own["whole"][0])
        assert_close(own["resumed"][1], own["whole"][1], 0)


def test_a_run_resumes_on_another_number_of_replicas(run):
    reference, model = classifier(), classifier()
    reference.fit(table(36), verbose=0, **OPTIONS)
    model.fit(table(36), verbose=0, callbacks=[kd.Checkpoint(run.folder / "to one")], **OPTIONS)
    assert_close(model.get_weights(), reference.get_weights())
    for own in run.ranks:
        assert_close(own["from one"], reference.get_weights())


def test_a_bucketed_mix_trains_as_in_one_process(run):
    model = language_model(replica.mixture())
    model.fit(replica.mixture(), epochs=2, verbose=0)
    for own in run.ranks:
        assert_close(own["mixture"], model.get_weights())


@pytest.mark.skipif(BACKEND != "jax", reason="only JAX divides a model")
def test_a_model_that_is_divided_among_devices_resumes(run):
    model = replica.wide()
    model.fit(table(36), verbose=0, **OPTIONS)
    for own in run.ranks:
        assert_close(own["halves"], (model.evaluate(table(17)), model.predict(table(17))))


@pytest.mark.skipif(BACKEND != "torch", reason="only torch leaves the sharing to the step")
def test_a_step_that_shares_no_gradients_is_noticed(run):
    assert all("self.ddp_model(x)" in own["unshared"] for own in run.ranks)


def test_what_cannot_be_shared_raises_in_every_process(run):
    for own in run.ranks:
        assert f"batch_size=7. Use a multiple of {run.replicas}" in own["odd batch"]
        if len(run.ranks) > 1:
            assert "Processes 0 and 1 differ in the values of 'x'" in own["other data"]
            assert "differ in seed (0 against 1)" in own["other seed"]


@pytest.mark.skipif(BACKEND != "tensorflow", reason="a strategy of TensorFlow")
def test_several_tensorflow_workers_are_refused():
    code = """
import tensorflow as tf, keras, keras_dataio as kd
with tf.distribute.MultiWorkerMirroredStrategy().scope():
    model = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
model.fit(kd.from_dict({"x": [[1.0]], "y": [0.5]}, label="y"))
"""
    assert "NotImplementedError: Keras cannot be fed an adapter" in run_python(code).stderr


@pytest.mark.skipif(BACKEND != "tensorflow", reason="a strategy of TensorFlow")
def test_a_strategy_takes_the_parts_of_an_input_pipeline(run):
    expected = [np.array_split(y, 2) for _, y in table(17).batches(8)]
    np.testing.assert_equal(run.ranks[0]["parts"], expected)


@needs_tensorflow
@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize(("pipelines", "replicas"), [(1, 2), (2, 2), (2, 4)])
def test_input_pipelines_give_each_replica_its_part(shuffle, pipelines, replicas):
    import tensorflow as tf

    data, parts = numbered(17), []
    for number in range(pipelines):
        context = tf.distribute.InputContext(pipelines, number, replicas)
        dataset = data.to_tf_dataset(8, shuffle, input_context=context)
        parts.append(ids(dataset.as_numpy_iterator()))
        assert len(parts[-1]) == dataset.cardinality()
    expected, each = ids(data.batches(8, shuffle))[: 2 if shuffle else 3], replicas // pipelines
    assert {len(own) for own in parts} == {len(expected) * each}
    for step, batch in enumerate(expected):
        shares = [share for own in parts for share in own[step * each : (step + 1) * each]]
        assert [row for share in shares for row in share] == batch
        assert np.ptp(list(map(len, shares))) <= (len(batch) % replicas > 0)
