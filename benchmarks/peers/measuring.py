"""The steps of one job. Each is meant for a new process, and imports its backend only there."""

import contextlib
import importlib

import numpy as np

from benchmarks.memory import Peak
from benchmarks.peers import JOBS
from benchmarks.timing import median_seconds


def _function(job, prefix=""):
    return getattr(importlib.import_module(f"benchmarks.peers.{JOBS[job].module}"), prefix + job)


def write(job, folder, rows, seed):
    with contextlib.redirect_stdout(None):  # TFDS prints.
        _function(job, "write_")(folder, rows, np.random.default_rng(seed))


def contests(job, folder, rows):
    """The title and the target of each."""
    return [(own.title, own.target) for own in _function(job)(folder, rows)]


def race(job, folder, rows, number, repeats):
    """Our seconds, the best peer, and its seconds."""
    contest = list(_function(job)(folder, rows))[number]
    ours, peers = contest.ours(), {side(): name for name, side in contest.peers.items()}
    seconds = median_seconds([ours, *peers], rows, repeats, peers)
    best = min(peers, key=seconds.get)
    return seconds[ours], peers[best], seconds[best]


def peak_mb(job, folder, rows, number, peer):
    """What preparing and running one side adds to the process."""
    contest = list(_function(job)(folder, rows))[number]
    with Peak() as peak:
        (contest.peers[peer] if peer else contest.ours)()()
    return peak.mb - peak.before
