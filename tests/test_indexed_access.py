import keras
import numpy as np
import pandas as pd
import pytest
from helpers import encode_image, flat, whole
from records import tfrecord

import keras_dataio as kd

COLUMNS = {"a": [i / 2 for i in range(9)], "b": [i % 2 for i in range(9)], "y": list(range(9))}


@pytest.fixture(params=["dict", "csv", "parquet", "tfrecord", "text", "folder"])
def data(request, write, tmp_path):
    frame = pd.DataFrame(COLUMNS)
    if request.param == "parquet":
        frame.to_parquet(tmp_path / "t.parquet")
    for i in range(9 * (request.param == "folder")):
        (tmp_path / str(i)).mkdir()
        write(encode_image(np.full((2, 2), i, "uint8")), f"{i}/image.png")
    lines = {name: "\n".join(map(str, values)) for name, values in COLUMNS.items()}
    return {
        "dict": lambda: kd.from_dict(COLUMNS, label="y"),
        "csv": lambda: kd.from_csv(write(frame.to_csv(index=False)), label="y"),
        "parquet": lambda: kd.from_parquet(tmp_path / "t.parquet", label="y"),
        "tfrecord": lambda: kd.from_tfrecords(write(tfrecord(frame.to_dict("records"))), label="y"),
        "text": lambda: kd.from_aligned_text({n: write(t, n) for n, t in lines.items()}, label="y"),
        "folder": lambda: kd.from_image_folder(tmp_path),
    }[request.param]()


def test_one_index_or_many(data):
    everything = whole(data)
    for index in (4, -1, np.uint64(2), [7, 0, 7], slice(2, 5)):
        expected = keras.tree.map_structure(lambda values, at=index: values[at], everything)
        np.testing.assert_equal(data.get(index), expected)
    assert data.get([7, 0, 7])[1].tolist() == [7, 0, 7]
    assert [len(values) for values in data.to_dict([7, 0]).values()] == [2] * len(data.columns)
    for index in (9, -10, [0, 9], 2**70, np.uint64(2**64 - 1)):
        with pytest.raises(IndexError, match="out of range: there are 9"):
            data.get(index)


@pytest.mark.parametrize("in_memory", [None, False])
def test_materialized_rows_outlive_their_files(data, tmp_path, in_memory, cache_folder):
    part = data.select([8, 1, 3, 4])
    expected, held = list(part.batches(3, shuffle=True)), part.materialize(in_memory)
    for path in filter(lambda path: path.is_file(), tmp_path.rglob("*")):
        path.write_bytes(b"")
    np.testing.assert_equal(list(held.batches(3, shuffle=True)), expected)
    assert held.index.tolist() == part.index.tolist()
    assert not list(cache_folder.iterdir())


def test_materializing_copies_arrays_and_keeps_the_training_codebook():
    values = np.arange(10.0)
    train, val = kd.from_dict({"x": values}).split(0.2)
    held, expected = val.materialize(), val.to_dict()["x"].tolist()
    values[:] = -values
    assert held.to_dict()["x"].tolist() == expected
    assert held.codebook is train.codebook


def test_the_index_source():
    assert kd.from_range(5).get(2) == 2
    with pytest.raises(IndexError, match="Row 5 is out of range"):
        kd.from_range(5).get(5)
    assert sorted(flat(kd.from_range(50).batches(8, shuffle=True))) == list(range(50))
    huge = kd.from_range(2**62).to_dict([2**62 - 1])["index"]
    assert (huge.dtype, huge.tolist()) == ("uint64", [2**62 - 1])
    with pytest.raises(ValueError, match="at least 1"):
        kd.from_range(0)
