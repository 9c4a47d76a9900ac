"""The steps of one job. Each is meant for a new process, and imports its backend only there."""

import contextlib
import functools
import importlib

import numpy as np

from benchmarks.memory import Peak
from benchmarks.peers import JOBS
from benchmarks.timing import seconds_for


def _function(job, prefix=""):
    return getattr(importlib.import_module(f"benchmarks.peers.{JOBS[job].module}"), prefix + job)


def write(job, folder, rows, seed):
    with contextlib.redirect_stdout(None):  # TFDS prints.
        _function(job, "write_")(folder, rows, np.random.default_rng(seed))


def contests(job, folder, rows):
    """The title, the target and the peers' names of each."""
    return [(own.title, own.target, list(own.peers)) for own in _function(job)(folder, rows)]


def _side(job, folder, rows, number, peer):
    contest = list(_function(job)(folder, rows))[number]
    return contest.peers[peer] if peer else contest.ours


@functools.cache
def _prepared(*side):
    return _side(*side)()


def seconds(job, folder, rows, number, peer):
    """Of one run of a peer, or with `None` of ours. The process keeps it for the next."""
    return seconds_for(_prepared(job, folder, rows, number, peer), rows)


def peak_mb(job, folder, rows, number, peer):
    """What preparing and running one side adds to the process."""
    side = _side(job, folder, rows, number, peer)
    with Peak() as peak:
        side()()
    return peak.mb - peak.before
