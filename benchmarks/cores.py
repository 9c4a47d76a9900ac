"""How the rows a second grow with the cores that the process may use. It needs Linux."""

import os
import tempfile
from pathlib import Path

import numpy as np

import keras_dataio as kd
from benchmarks import samples
from benchmarks.peers.contest import first_epoch, later_epochs, shuffled
from benchmarks.timing import in_new_process, median_seconds


def crops(folder, size, rng):
    samples.photographs(folder, size, rng, (333, 500))
    return lambda: kd.from_image_folder(folder, fields={"image": kd.Image(224, crop="random")})


JOBS = {
    "CSV": (samples.rows, 2_000_000, 256),
    "Text": (samples.lines, 500_000, 256),
    "TFRecord": (samples.records, 1_000_000, 256),
    "JPEG, random crops": (crops, 2_000, 32),
}


def rates(name):
    make, rows, batch = JOBS[name]
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
        os.environ["KERAS_DATAIO_CACHE"] = cache
        opener = make(Path(folder), rows, np.random.default_rng(0))
        for epoch in (first_epoch, later_epochs):
            (seconds,) = median_seconds([epoch(opener, shuffled(batch))()], rows, 3).values()
            yield rows / seconds


def cell(name):
    return " / ".join(f"{rate:,.0f}" for rate in rates(name))


def main():
    cores = sorted(os.sched_getaffinity(0))
    counts = sorted({min(4**n, len(cores)) for n in range(4)})
    print(f"| First / later epoch, rows/s | {' | '.join(f'{n} core(s)' for n in counts)} |")
    print("|---|" + "--:|" * len(counts))
    for name in JOBS:
        cells = []
        for count in counts:
            # It binds only this thread and new ones. The pools of Arrow and OpenCV would stay.
            os.sched_setaffinity(0, cores[:count])
            cells.append(in_new_process(cell, name))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
