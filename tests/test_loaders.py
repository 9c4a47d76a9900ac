import contextlib
import copy
import gzip
import itertools
import multiprocessing
import os
import pickle
import re
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import every_adapter
import keras
import numpy as np
import pytest
from helpers import encode_image, whole
from records import tfrecord

import keras_dataio as kd

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*", "ignore:This DataLoader will create")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    every_adapter.write_files(folder)
    return folder


@pytest.fixture(scope="module")
def expected(folder, tmp_path_factory):
    """The batches of a pass over each, from other adapters than those under test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_DATAIO_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.chdir(folder)
        return {name: list(data.batches()) for name, data in every_adapter.open_all().items()}


@pytest.fixture
def adapters(folder):
    """Opened by relative paths, in a folder that is no longer the working one."""
    with contextlib.chdir(folder):
        return every_adapter.open_all()


@pytest.fixture
def broken(write, tmp_path):
    """Its second batch cannot be read."""
    picture = encode_image(np.zeros((4, 4), "uint8"))
    paths = [write(picture, f"{i}.png") for i in range(2)]
    data = kd.from_image_folder(tmp_path, batch_size=1)
    data[0]
    paths[1].write_bytes(picture[:40])
    return data


@pytest.fixture
def torch_data():
    return pytest.importorskip("torch.utils.data")


@pytest.fixture
def grain():
    grain = pytest.importorskip("grain")
    pytest.importorskip("absl.flags").FLAGS.mark_as_parsed()
    return grain


def assert_same(found, wanted, name=""):
    found, wanted = keras.tree.flatten(found), keras.tree.flatten(wanted)
    assert len(found) == len(wanted), name
    for own, other in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(np.asarray(own), other, name, strict=True)


def assert_all(batches, expected):
    batches = iter(batches)
    for name, wanted in expected.items():
        assert_same([next(batches) for _ in wanted], wanted, name)
    assert next(batches, None) is None


def stacked(rows):
    return keras.tree.map_structure(lambda *values: np.stack(values), *rows)


def reloaded(data):
    return pickle.loads(pickle.dumps(data))


def test_rows_stack_into_the_batches(adapters, expected):
    for name, data in adapters.items():
        rows, last = data.rows, range((len(data) - 1) * 32, data.num_rows)
        assert len(rows) == data.num_rows
        assert_same(stacked([rows[i] for i in last]), expected[name][-1], name)
        assert_same(stacked(rows.__getitems__(list(last))), expected[name][-1], name)
        assert_same(rows[np.int64(-1)], rows[last[-1]], name)
    assert rows.__getitems__([]) == []
    assert len(list(rows)) == len(rows)
    for read in (lambda: rows[len(rows)], lambda: rows.__getitems__([0, -len(rows) - 1])):
        with pytest.raises(IndexError, match="out of range"):
            read()


def test_rows_can_have_the_crops_of_an_epoch(adapters):
    data = adapters["paths"]
    crops = [stacked(list(data.rows.for_epoch(epoch)))[0] for epoch in (0, 1)]
    for epoch, own in enumerate(crops):
        ((images, _),) = data.batches(shuffle=True, epoch=epoch)
        assert sorted(map(bytes, images)) == sorted(map(bytes, own))
    assert not np.array_equal(*crops)
    with pytest.raises(ValueError, match="epoch"):
        data.rows.for_epoch(-1)


def test_copies_give_the_same_batches_whatever_is_done_to_a_batch(adapters, expected):
    for name, data in adapters.items():
        for own in (reloaded(reloaded(data)), copy.deepcopy(data), data):
            for array in keras.tree.flatten([own[0], own.rows[0], own.rows.__getitems__([1])]):
                if array.ndim:
                    array[...] = 9
            assert_same([own[i] for i in range(len(own))], expected[name], name)
            assert (repr(own), repr(own.rows)) == (repr(data), repr(data.rows))
            assert own.codebook == data.codebook
            assert own.to_arrow().equals(data.to_arrow())
        assert "0x" not in repr(data.rows)


def start_loader(torch_data, dataset, method, workers=2):
    options = {"num_workers": workers, "multiprocessing_context": method, "timeout": 300}
    return iter(torch_data.DataLoader(dataset, batch_size=None, **options))


@pytest.mark.parametrize(("method", "workers"), [("spawn", 1), ("fork", 2)])
def test_torch_workers(torch_data, adapters, expected, method, workers):
    if method not in multiprocessing.get_all_start_methods():
        pytest.skip(f"there is no {method}")
    everything = torch_data.ConcatDataset(adapters.values())
    assert_all(start_loader(torch_data, everything, method, workers), expected)


def test_torch_batches_rows(torch_data, adapters, expected):
    with warnings.catch_warnings(action="error"):
        for name, data in adapters.items():
            assert_same(list(torch_data.DataLoader(data.rows, 32)), expected[name], name)


@needs_fork
def test_forked_workers_of_rows_in_a_wrapper_do_not_learn(torch_data, adapters, expected):
    rows = torch_data.Subset(adapters["words"].rows, range(32))
    loader = torch_data.DataLoader(rows, 32, num_workers=1, multiprocessing_context="fork")
    assert_same(list(loader), expected["words"][:1])
    assert adapters["part"].known_codebook is None


@needs_fork
def test_a_worker_decodes_on_one_thread_and_keeps_no_images(torch_data, write, tmp_path):
    for i in range(12):
        write(encode_image(np.full((700, 700, 3), i, "uint8"), "JPEG"), f"{i}.jpg")
    data = kd.from_image_folder(tmp_path, image_size=600, batch_size=1)
    first = data[0]

    class Watched(list):
        def __getitem__(self, _):
            tracemalloc.start()
            before = len(list(Path("/proc/self/task").glob("*")))
            for i in range(12):
                assert data[i].shape == first.shape
            threads = len(list(Path("/proc/self/task").glob("*"))) - before
            return threads, tracemalloc.get_traced_memory()[0], cv2.getNumThreads()

    import cv2

    ((threads, held, opencv),) = start_loader(torch_data, Watched([0]), "fork", 1)
    assert (threads, opencv) == (0, 1)
    assert held < 2 * first.nbytes


@needs_fork
def test_a_fork_while_another_thread_is_encoding():
    parent, inside, done = os.getpid(), threading.Event(), threading.Event()

    def words(texts):
        if os.getpid() == parent and texts[:1] == ["b a"]:
            inside.set()
            done.wait(60)
        return [text.split() for text in texts]

    train = kd.from_dict({"t": ["a a b"]}, fields={"t": kd.Text(tokenizer=words)})
    data = kd.from_dict({"t": ["b a"]}, like=train)
    with ThreadPoolExecutor() as pool:
        batch = pool.submit(data.__getitem__, 0)
        assert inside.wait(60)
        child = multiprocessing.get_context("fork").Process(target=lambda: data[0], daemon=True)
        child.start()
        child.join(30)
        done.set()
    assert child.exitcode == 0
    assert batch.result().tolist() == [[1, 5, 4, 2]]


def test_grain_workers(grain, adapters, expected, broken):
    everything = grain.MapDataset.concatenate(list(map(grain.MapDataset.source, adapters.values())))
    sampler = grain.samplers.SequentialSampler(len(everything), grain.sharding.NoSharding())
    assert_all(grain.DataLoader(data_source=everything, sampler=sampler, worker_count=1), expected)

    # Both loaders send their source in the same way, so a few adapters do for the second.
    few = {name: expected[name] for name in ("cached csv", "arrays", "folder", "words", "range")}
    sources = [grain.MapDataset.source(adapters[name]) for name in few]
    batches = iter(
        grain.MapDataset.concatenate([*sources, grain.MapDataset.source(broken)])
        .to_iter_dataset()
        .mp_prefetch(grain.MultiprocessingOptions(num_workers=1))
    )
    assert_all(itertools.islice(batches, sum(map(len, sources))), few)
    with pytest.raises(kd.DataError, match=r"1\.png"):
        list(batches)


def test_grain_threads_on_fresh_adapters(grain, adapters, expected):
    for name, data in adapters.items():
        rows = grain.MapDataset.source(data.rows).to_iter_dataset(grain.ReadOptions(16, 64))
        assert_same(list(rows.batch(32)), expected[name], name)


def test_threads_learn_once():
    calls = []

    def words(texts):
        calls.extend(texts)
        time.sleep(0.01)
        return [text.split() for text in texts]

    def opened():
        return kd.from_dict({"t": ["a b"] * 16}, fields={"t": kd.Text(tokenizer=words)})

    opened().rows[0]
    alone = len(calls)
    with ThreadPoolExecutor(16) as pool:
        list(pool.map(opened().rows.__getitem__, range(16)))
    assert len(calls) == 2 * alone


def test_grain_restores_its_checkpoint_on_data_opened_again(grain, folder):
    def start(name):
        rows = kd.from_csv(folder / name, label="y").rows
        sampler = grain.samplers.IndexSampler(len(rows), shuffle=True, num_epochs=1, seed=1)
        return iter(grain.DataLoader(data_source=rows, sampler=sampler))

    first, second = start("t.csv"), start("t.csv")
    next(first)
    second.set_state(state := first.get_state())
    assert_same(list(second), list(first))
    with pytest.raises(ValueError, match="does not match"):
        start("t.csv.gz").set_state(state)


LARGE = 200_000


@pytest.fixture
def large(write, tmp_path):
    """Opens a few MB of each kind."""
    values = np.random.default_rng(0).random((LARGE, 4), "float32")

    def table(**options):
        lines = map("{},{}.5,1.5\n".format, range(LARGE), range(LARGE))
        return kd.from_csv(write("a,b,y\n" + "".join(lines)), label="y", **options)

    def records(pack):
        rows = tfrecord([{"x": [float(i)] * 300, "y": i} for i in range(50)]) * 50
        return kd.from_tfrecords(write(pack(rows), "r.tfrecord"), label="y")

    def memmap():
        np.save(tmp_path / "m.npy", values)
        return np.load(tmp_path / "m.npy", mmap_mode="r")

    return lambda kind: {
        "csv": table,
        "cached csv": lambda: table(in_memory=False),
        "part": lambda: table(in_memory=False).split(0.5)[1],
        "records": lambda: records(bytes),
        "gzip records": lambda: records(gzip.compress),
        "memmap": lambda: kd.from_dict({"x": memmap()}),
        "closure": lambda: kd.from_range(9).map(lambda i, rows=memmap(): rows[i]),  # noqa: B008
        "materialized": lambda: table().materialize(in_memory=False),
        "synthetic": lambda: kd.synthetic(10_000, image_size=32, num_classes=2),
        "arrays": lambda: kd.from_dict({"x": values}),
    }[kind]()


def entries(cache_folder):
    return {path.name: path.stat().st_ino for path in cache_folder.iterdir()}


@pytest.mark.parametrize(
    "kind",
    [
        "csv",
        "cached csv",
        "part",
        "records",
        "gzip records",
        "memmap",
        "closure",
        "materialized",
        "synthetic",
    ],
)
def test_large_data_is_neither_in_the_pickle_nor_in_the_copy(large, kind, cache_folder):
    data = large(kind)
    sent, written = pickle.dumps(data), entries(cache_folder)
    assert len(sent) < 150_000
    assert bool(written) == (kind not in ("records", "closure", "synthetic"))
    pickle.dumps(data)
    assert entries(cache_folder) == written
    tracemalloc.start()
    twin = pickle.loads(sent)
    twin.rows[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500_000
    rows = np.random.default_rng(0).integers(data.num_rows, size=200)
    assert_same(twin.get(rows), data.get(rows))
    assert twin.to_arrow(rows).equals(data.to_arrow(rows))


def clear(cache_folder):
    for path in cache_folder.iterdir():
        path.unlink()


def test_a_pickle_holds_the_users_own_arrays(large, cache_folder):
    data = large("arrays")
    sent = pickle.dumps(data)
    assert entries(cache_folder)
    clear(cache_folder)
    assert_same(whole(pickle.loads(sent)), whole(data))


def test_a_pickle_holds_no_columns_that_were_cut_off():
    values = np.zeros((1000, 2))
    values[:, 1] = 1234.5678
    assert values[0, 1].tobytes() not in pickle.dumps(kd.from_dict({"x": values[:, 0]}))


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: os.truncate(path, 4096)])
def test_a_lost_entry_raises(large, cache_folder, damage):
    sent = pickle.dumps(large("cached csv"))
    for path in cache_folder.iterdir():
        damage(path)
    with pytest.raises(kd.DataError, match=r"no longer there\. Open the data again"):
        pickle.loads(sent)


def test_a_cache_that_is_cleared_or_too_small_is_written_again(large, cache_folder, monkeypatch):
    monkeypatch.setenv("KERAS_DATAIO_CACHE_GB", "0.0001")
    data = large("cached csv")
    for _ in range(2):
        sent = pickle.dumps(data)
        assert len(sent) < 150_000
        assert_same(whole(pickle.loads(sent)), whole(data))
        clear(cache_folder)


def test_without_a_cache_the_pickle_carries_the_rows(large, write, monkeypatch):
    monkeypatch.setenv("KERAS_DATAIO_CACHE", str(write("", "file") / "cache"))
    data = large("csv")
    with pytest.warns(UserWarning, match="own copy.*KERAS_DATAIO_CACHE"):
        assert_same(whole(reloaded(data)), whole(data))


@pytest.mark.parametrize(("kind", "name"), [("records", "r.tfrecord"), ("memmap", "m.npy")])
@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_changed_file_raises(large, tmp_path, kind, name, is_replaced):
    data, path = large(kind), tmp_path / name
    sent, wanted, then = pickle.dumps(data), whole(data), path.stat()
    if is_replaced:
        path.unlink()
    path.write_bytes(bytes(then.st_size))
    os.utime(path, ns=(0, then.st_mtime_ns + (not is_replaced)))
    with pytest.raises(kd.DataError, match=f"{name} has changed"):
        pickle.loads(sent)
    if is_replaced:  # This process still has the old one mapped.
        assert_same(whole(reloaded(data)), wanted)


def test_a_memmap_that_differs_from_its_file_is_copied(tmp_path):
    path = tmp_path / "m.npy"
    np.save(path, np.zeros((50, 300), "float32"))
    private, old = np.load(path, mmap_mode="c"), np.load(path, mmap_mode="r")
    private[7, 7] = 1
    assert_same(whole(reloaded(kd.from_dict({"x": private}))), np.array(private))
    path.unlink()
    np.save(path, np.ones((50, 300), "float32"))
    assert not whole(reloaded(kd.from_dict({"x": old}))).any()


def test_a_mapped_function_is_sent_as_it_is_now():
    shift = np.zeros(400_000, "float32")
    data = kd.from_range(3).map(lambda i: shift[i] + data_rows())

    def data_rows():
        return data.num_rows

    assert reloaded(data)[0].tolist() == [3, 3, 3]
    shift[1] = 5
    assert reloaded(data)[0].tolist() == [3, 8, 3]


def test_rows_that_cannot_be_read_alone_can_still_be_pickled(write):
    twin = reloaded(kd.from_csv(write("a,y\n1,1\n2,\n"), label="y"))
    with pytest.raises(kd.DataError, match="line 3"):
        twin[0]


class Deleting:
    """Deletes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.remove, (self.path,)


def test_a_worker_maps_arrays_and_reports_errors(torch_data, large, broken, tmp_path, cache_folder):
    arrays = kd.from_dict({"x": np.ones((1000, 500), "float32")}, batch_size=1000)
    both = torch_data.ConcatDataset([arrays, broken, large("records")])
    both.__dict__ = {"first": Deleting(tmp_path / "r.tfrecord"), **vars(both)}
    # A forkserver's worker is sent the same pickle as a spawned one.
    batches = start_loader(torch_data, both, "forkserver" if hasattr(os, "fork") else "spawn", 1)
    assert sum(path.stat().st_size for path in cache_folder.iterdir()) > 2_000_000
    assert next(batches).all()
    next(batches)
    for message in (r"1\.png", r"r\.tfrecord has changed or gone"):
        with pytest.raises(kd.DataError, match=message):
            next(batches)
    batches._shutdown_workers()  # Left to the garbage collector, it waits for five seconds.


def test_the_examples_of_the_manual_run(torch_data, grain, folder, monkeypatch):
    monkeypatch.chdir(folder)
    page = (Path(__file__).parents[1] / "docs" / "loaders.md").read_text("utf-8")
    names = {"kd": kd}
    blocks = re.findall("```python\n(.*?)```", page, re.DOTALL)
    assert len(blocks) == 2
    for block in blocks:
        exec(block.replace("train.csv", "t.csv").replace("workers=4", "workers=0"), names)
        for name in ("batches", "shuffled"):
            assert sum(len(y) for _, y in names.pop(name)) == every_adapter.ROWS
