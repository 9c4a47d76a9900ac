"""Each source and field, and awkward shapes, through each interface at two sizes.

It shows what grows faster than its data.
"""

import argparse
import importlib.util
import os
import shutil
import tempfile
import time
import warnings
from pathlib import Path

import keras
import numpy as np

from benchmarks.memory import Peak
from benchmarks.samples import SAMPLES


def model_for(data):
    """It does next to nothing with each input."""
    inputs = data.inputs()
    is_table = all(len(own.shape) < 3 and all(own.shape[1:]) for own in keras.tree.flatten(inputs))
    parts = [data.preprocessor()(inputs)] if is_table else keras.tree.flatten(inputs)
    means = [
        keras.ops.mean(keras.ops.cast(own, "float32"), tuple(range(1, len(own.shape))))
        for own in parts
    ]
    model = keras.Model(inputs, keras.layers.Dense(1)(keras.ops.stack(means, 1)))
    model.compile(keras.optimizers.SGD(0.0), "mae")
    return model


def timed(run):
    start = time.perf_counter()
    result = run()
    return time.perf_counter() - start, result


def seconds(opener):
    """The best of three for each step. What is repeated in use has compiled by then."""
    found = {"open": np.inf, "first batch": np.inf}
    for _ in range(3):
        shutil.rmtree(os.environ["KERAS_DATAIO_CACHE"], ignore_errors=True)
        opening, data = timed(opener)
        found["open"] = min(found["open"], opening)
        found["first batch"] = min(found["first batch"], timed(lambda data=data: data[0])[0])
    model = model_for(data)
    runs = {
        "`batches`": lambda: sum(1 for _ in data.batches(shuffle=True)),
        "indexing": lambda: sum(1 for _ in map(data.__getitem__, range(len(data)))),
        "`fit`": lambda: model.fit(data, verbose=0),
        "`evaluate`": lambda: model.evaluate(data, verbose=0),
        "`predict`": lambda: model.predict(data, verbose=0),
        "one row": lambda: model.predict(data.select([1]), verbose=0),
    }
    if keras.backend.backend() == "tensorflow":
        runs["`to_tf_dataset`"] = lambda: data.to_tf_dataset().reduce(0, lambda n, _: n + 1)
    return found | {name: min(timed(run)[0] for _ in range(3)) for name, run in runs.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(SAMPLES), default=list(SAMPLES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    print(f"On {keras.backend.backend()}: milliseconds, and their ratio to a tenth of the size.\n")
    header = None
    for name in arguments.only:
        (make, size, title), times = SAMPLES[name], []
        if name == "stream" and not importlib.util.find_spec("tensorflow"):
            continue
        for own in (size // 10, size):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["KERAS_DATAIO_CACHE"] = f"{folder}/.cache"
                opener = make(Path(folder), own, np.random.default_rng(arguments.seed))
                with Peak() as peak:
                    times.append(seconds(opener))
        small, large = times
        if not header:
            header = f"| | {' | '.join(large)} | MB |\n|---|" + "--:|" * (len(large) + 1)
            print(header)
        cells = (f"{large[step] * 1000:,.0f} ({large[step] / small[step]:.0f}x)" for step in large)
        added = peak.mb - peak.before
        print(f"| {size:,} {title} | {' | '.join(cells)} | {added:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
