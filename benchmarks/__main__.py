"""Prints how many times faster than its best peer each job is, and the peak memory of both."""

import argparse
import os
import platform
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import startup
from benchmarks.peers import ALL_BACKENDS, JOBS, measuring
from benchmarks.timing import in_new_process, new_process, take_turns

LIBRARIES = ("keras", "tensorflow", "jax", "torch", "numpy", "pyarrow", "numba", "pandas", "grain")


def race(contest, peers, repeats):
    """Our seconds, the best peer, and its seconds.

    The peers have their own process, since after any `from_generator` some run half as fast.
    """
    with new_process() as ours, new_process() as theirs:

        def timer(peer):
            return (theirs if peer else ours).submit(measuring.seconds, *contest, peer).result()

        seconds = take_turns(timer, [None, *peers], repeats, peers)
    best = min(peers, key=seconds.get)
    return seconds[None], best, seconds[best]


def measure(name, rows, options):
    job = JOBS[name]
    with tempfile.TemporaryDirectory() as folder:
        given = (name, Path(folder), rows)
        os.environ |= {"KERAS_BACKEND": job.backends[0], "KERAS_DATAIO_CACHE": f"{folder}/.cache"}
        in_new_process(measuring.write, *given, options.seed)
        for backend in job.backends:
            os.environ["KERAS_BACKEND"] = backend
            for number, (title, target, peers) in enumerate(
                in_new_process(measuring.contests, *given)
            ):
                if not (target or options.all):
                    continue
                own, peer, theirs = race((*given, number), peers, options.repeats)
                peaks = ["", ""]
                if target and rows == job.sizes[-1] and not options.no_memory:
                    peaks = [
                        f"{in_new_process(measuring.peak_mb, *given, number, side):,.0f}"
                        for side in (None, peer)
                    ]
                where = f" on {backend}" if job.backends[1:] else ""
                goal = f"{target:g}x{', missed' * (theirs / own < target)}" if target else ""
                cells = (f"{job.title}: {title}{where}", f"{rows:,}", peer, f"{rows / theirs:,.0f}")
                print(
                    "|", " | ".join([*cells, f"{theirs / own:.2f}x", goal, *peaks]), "|", flush=True
                )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(JOBS))
    parser.add_argument("--all", action="store_true", help="also what has no target")
    parser.add_argument("--rows", type=int, nargs="*", help="in place of each job's own sizes")
    parser.add_argument("--no-memory", action="store_true")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ |= {"NO_GCE_CHECK": "true", "TF_CPP_MIN_LOG_LEVEL": "3", "TQDM_DISABLE": "1"}
    versions = ", ".join(f"{name} {version(name)}" for name in LIBRARIES)
    print(f"{len(os.sched_getaffinity(0))} cores, Python {platform.python_version()}, {versions}\n")
    print("| Job | Rows | Best peer | Its rows/s | Ratio | Target | Our peak, MB | Its peak |")
    print("|---|--:|---|--:|--:|---|--:|--:|", flush=True)
    for name in options.only or [n for n, job in JOBS.items() if job.has_targets or options.all]:
        for rows in options.rows or JOBS[name].sizes:
            measure(name, rows, options)
    if not options.only:
        print()
        for backend in ALL_BACKENDS:  # Each has imported other libraries before us.
            os.environ["KERAS_BACKEND"] = backend
            print(f"On {backend}:", end=" ")
            startup.report()


if __name__ == "__main__":
    main()
