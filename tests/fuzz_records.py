"""Holds the record parser against protobuf's, on damaged records. Run it with NUMBA_BOUNDSCHECK=1.

The tests call `mutate`. As a script it is a coverage-guided fuzzer, and takes libFuzzer's flags.
"""

import contextlib
import importlib.util
import random
import sys
import tempfile
import types
import warnings
from pathlib import Path

import numpy as np
from records import frame, listed_like, parsed, serialise

import keras_dataio as kd

# A float32 tensor of shape (1, 2), as `tf.io.serialize_tensor` writes it.
TENSOR = b"\x08\x01\x12\x08\x12\x02\x08\x01\x12\x02\x08\x02\x22\x08" + bytes(8)
SEEDS = [
    serialise({"ints": [1, -5, 300], "floats": [0.5, 2.0], "words": [b"ab", b""], "none": None}),
    serialise({"id": 3, "steps": ([1.0, 2.0], None, [3.0]), "words": (b"a", b"b"), "no": ()}),
    serialise({"t": TENSOR}),
]


def check(record, folder):
    """Whether we read it. If we do, protobuf must read the same."""
    path = Path(folder, "record")
    path.unlink(missing_ok=True)
    path.write_bytes(frame(record))
    try:
        (ours,) = kd.from_tfrecords(path).to_arrow().to_pylist()
    except kd.DataError:
        return False
    for name, values in parsed(record).items():
        assert repr(listed_like(ours.get(name, []), values)) == repr(values), record
    if "t" in ours:
        tensor = kd.Feature("float32", (None, None), encoding="tensor")
        with contextlib.suppress(kd.DataError):
            kd.from_tfrecords(path, convert={"t": tensor}).to_arrow().validate(full=True)
    return True


def mutate(trials=2400):
    rng, accepted = random.Random(0), 0
    with tempfile.TemporaryDirectory() as folder:
        for trial in range(trials):
            record = bytearray(SEEDS[trial % len(SEEDS)])
            for _ in range(rng.randint(1, 2)):
                at = rng.randrange(len(record))
                removed, added = rng.choice([0, 1, 1, 1, 1, 3]), rng.choice([0, 1, 1, 1, 1, 2])
                record[at : at + removed] = rng.randbytes(added)
            accepted += check(bytes(record), folder)
    assert trials / 20 < accepted < trials * 0.9, accepted


def _uncompiled(atheris, name, **others):
    """A copy of a module of kernels in plain Python, whose branches the fuzzer can see."""
    module = vars(importlib.import_module(f"keras_dataio.sources.records.{name}"))
    copy = {**module, **{key: own for key, own in others.items() if key in module}}
    for key, value in module.items():
        if key not in others and hasattr(value, "py_func"):
            function = types.FunctionType(value.py_func.__code__, copy)
            copy[key] = atheris.instrument_func(function) if key != "word" else value
    return copy


def fuzz():
    import atheris

    wire = _uncompiled(atheris, "wire")
    shared = {name: wire[name] for name in ("byte", "varint", "field")}
    example = _uncompiled(atheris, "example_wire", **shared)
    tensor = _uncompiled(atheris, "tensor_wire", **shared)
    names, bounds = (
        np.frombuffer(b"tidnointswordsstepsfloats", np.uint8),
        [0, 1, 3, 5, 9, 14, 19, 25],
    )

    def steer(record):
        data, size = np.frombuffer(record, np.uint8), len(record)
        cells, bad = np.zeros((7, 1, 5), np.int64), np.zeros(1, bool)
        for section in (example["FEATURES"], example["FEATURE_LISTS"]):
            cells[:], scratch, others = 0, np.zeros(10, np.int64), np.zeros((4, 2), np.int64)
            example["locate"](
                data, [0], [size], section, names, bounds, scratch, cells, others, bad
            )
            if section == example["FEATURES"]:
                tensor["read_tensors"](
                    data, [int(cells[0, 0, 4]), size], np.zeros((1, 6), np.int64)
                )
        for own in () if bad[0] else cells:
            steps = np.zeros((own[0, 3], 5), np.int64)
            example["locate_steps"](data, own.astype(object), scratch, steps, bad)

    with tempfile.TemporaryDirectory() as folder:

        def one(record):
            with contextlib.suppress(OverflowError, IndexError):  # Python's integers do not wrap.
                steer(record)
            check(record, folder)

        corpus = Path(folder, "corpus")
        corpus.mkdir()
        for number, seed in enumerate(SEEDS):
            (corpus / str(number)).write_bytes(seed)
            check(seed, folder)
        warnings.simplefilter("ignore")
        atheris.Setup([*sys.argv, str(corpus)], one)
        atheris.Fuzz()


if __name__ == "__main__":
    fuzz()
