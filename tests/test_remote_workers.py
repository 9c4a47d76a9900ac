# ruff: noqa: F401, F811
import gc
import multiprocessing
import operator
import os

import numpy as np
import pytest
from helpers import encode_image
from records import tfrecord
from servers import local_only, web

import keras_dataio as kd


def test_a_spawned_worker_reads_the_copies_of_its_parent(web, monkeypatch):
    records = kd.from_tfrecords(web.put("r", tfrecord([{"x": [i] * 300} for i in range(40)])))
    table = kd.from_csv(web.put("t.csv", "x\n1\n2\n"))
    web.put("pets/a/1.png", encode_image(np.full((4, 4, 3), 7, "uint8")))
    adapters = [records, table, kd.from_image_folder(f"{web.url}/pets", 4)]
    expected = [own[0] for own in adapters]
    monkeypatch.setenv("KERAS_DATAIO_CACHE_GB", "0")
    with pytest.warns(UserWarning, match="limit"):
        kd.from_csv(web.put("other.csv", "x\n3\n"))
    web.downloads.clear()
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        found = pool.map_async(operator.itemgetter(0), adapters).get(100)
    np.testing.assert_equal(found, expected)
    assert not web.downloads


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_forked_worker_fetches_and_leaves_its_parents_connections_alone(web, monkeypatch):
    monkeypatch.setattr("keras_dataio.remote.web._SILENT_SECONDS", 5)
    monkeypatch.setattr("keras_dataio.remote.calls._ATTEMPTS", 1)
    web.put("pets/a/1.png", encode_image(np.full((4, 4, 3), 7, "uint8")))
    data = kd.from_image_folder(f"{web.url}/pets", 4)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: (data[0], gc.collect()), daemon=True
    )
    child.start()
    child.join(30)
    assert child.exitcode == 0 and len(web.downloads) == 1
    assert kd.from_csv(web.put("t.csv", "x\n1\n")).num_rows == 1
