# ruff: noqa: F401, F811
import multiprocessing
import operator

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
