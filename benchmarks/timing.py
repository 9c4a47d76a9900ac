"""Times runs against each other."""

import statistics
import time


def median_seconds(runs, rows, repeats):
    """Each run must return `rows`. They take turns, which spreads the machine's noise over all."""
    seconds = {run: [] for run in runs}
    for _ in range(1 + repeats):
        for run, times in seconds.items():
            start = time.perf_counter()
            seen = run()
            times.append(time.perf_counter() - start)
            if seen != rows:
                raise AssertionError(f"A run saw {seen} of {rows} rows.")
    # The first round pays for imports and compilation, on all sides.
    return {run: statistics.median(times[1:]) for run, times in seconds.items()}
