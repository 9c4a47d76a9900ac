"""How the rows a second grow with the cores that the process may use. It needs Linux."""

import os
import tempfile
from pathlib import Path

import numpy as np

import keras_dataio as kd
from benchmarks import samples
from benchmarks.peers.contest import shuffled
from benchmarks.timing import median_seconds


def crops(folder, size, rng):
    samples.photographs(folder, size, rng, (333, 500))
    return lambda: kd.from_image_folder(folder, fields={"image": kd.Image(224, crop="random")})


JOBS = {
    "CSV": (samples.rows, 2_000_000, 256),
    "Text": (samples.lines, 500_000, 256),
    "TFRecord": (samples.records, 1_000_000, 256),
    "JPEG, random crops": (crops, 2_000, 32),
}


def main():
    cores = sorted(os.sched_getaffinity(0))
    counts = sorted({min(4**n, len(cores)) for n in range(4)})
    print(f"| First / later epoch, rows/s | {' | '.join(f'{n} core(s)' for n in counts)} |")
    print("|---|" + "--:|" * len(counts))
    for name, (make, rows, batch) in JOBS.items():
        with tempfile.TemporaryDirectory() as folder:
            opener, cells = make(Path(folder), rows, np.random.default_rng(0)), []
            kept, epoch = opener(), shuffled(batch)
            for count in counts:
                os.sched_setaffinity(0, cores[:count])
                runs = [lambda o=opener, e=epoch: e(o()), lambda k=kept, e=epoch: e(k)]
                seconds = median_seconds(runs, rows, 3).values()
                cells.append(" / ".join(f"{rows / own:,.0f}" for own in seconds))
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
