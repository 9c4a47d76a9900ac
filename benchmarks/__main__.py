"""Prints how many times faster than `tf.data` a first shuffled epoch is, opening included."""

import argparse
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

from benchmarks import interfaces, jobs
from benchmarks.timing import median_seconds
from keras_dataio.threads import thread_count


def measure(name, job, repeats):
    contests = interfaces.contests(job)
    runs = [contest.ours for contest in contests.values()]
    runs += filter(
        None, (run for c in contests.values() for run in (*c.peers.values(), c.no_input))
    )
    rate = {run: job.rows / own for run, own in median_seconds(runs, job.rows, repeats).items()}
    for interface, contest in contests.items():
        tuning, peer = max(contest.peers.items(), key=lambda item: rate[item[1]])
        ceiling = f"{rate[contest.no_input] / rate[peer]:.1f}x" if contest.no_input else ""
        print(
            f"| {name} | {job.rows:,} | {interface} | {rate[contest.ours] / rate[peer]:.2f}x "
            f"| {ceiling} | {rate[peer]:,.0f} | {tuning} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(jobs.JOBS), default=list(jobs.JOBS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--corpus", nargs=2, type=Path, help="also time two aligned files of yours")
    arguments = parser.parse_args()
    libraries = ("keras", "tensorflow", "numpy", "pyarrow", "numba")
    versions = ", ".join(f"{name} {version(name)}" for name in libraries)
    print(f"{thread_count()} cores, Python {platform.python_version()}, {versions}\n")
    print("| Job | Rows | Through | Ratio | Ceiling | tf.data, rows/s | Its best tuning |")
    print("|---|--:|---|--:|--:|--:|---|")
    for name in arguments.only:
        make, *sizes = jobs.JOBS[name]
        for rows in sizes:
            with tempfile.TemporaryDirectory() as folder:
                job = make(Path(folder), rows, np.random.default_rng(arguments.seed))
                measure(name, job, arguments.repeats)
    if arguments.corpus:
        measure("corpus", jobs.corpus(*arguments.corpus), arguments.repeats)


if __name__ == "__main__":
    main()
