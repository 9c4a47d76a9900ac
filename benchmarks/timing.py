"""Times runs against each other."""

import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor


def new_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def in_new_process(function, *arguments):
    with new_process() as pool:
        return pool.submit(function, *arguments).result()


def seconds_for(run, rows):
    """The run must return `rows`."""
    start = time.perf_counter()
    seen = run()
    seconds = time.perf_counter() - start
    if seen != rows:
        raise AssertionError(f"A run saw {seen} of {rows} rows.")
    return seconds


def take_turns(timer, runs, repeats, rivals=()):
    """The median of `timer(run)` for each run. Turns spread the machine's noise over all.

    Args:
        rivals: Runs of which only the fastest matters. One that is far behind stops early.
    """
    seconds, going = {run: [] for run in runs}, list(runs)
    for _ in range(1 + repeats):
        for run in going:
            seconds[run].append(timer(run))
        best = {run: min(seconds[run][1:]) for run in rivals if seconds[run][1:]}
        going = [run for run in going if best.get(run, 0) <= 1.5 * min(best.values(), default=0)]
    # The first round pays for imports and compilation, on all sides.
    return {run: statistics.median(times[1:]) for run, times in seconds.items()}


def median_seconds(runs, rows, repeats):
    return take_turns(lambda run: seconds_for(run, rows), runs, repeats)
