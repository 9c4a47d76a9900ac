"""The headline of `benchmarks.augmentation`."""

import numpy as np

from benchmarks.augmentation import recipes, runs
from benchmarks.peers.contest import Contest


def write_rand_augment(folder, rows, rng):
    np.save(folder / "pixels.npy", recipes.pictures(rows, 224, rng))


def rand_augment(folder, rows):
    pixels, is_torch = np.load(folder / "pixels.npy"), runs.BACKEND == "torch"

    def side(which, pixels, compiled, warm_up=0):
        def prepare():
            run = runs.layer_run(recipes.rand_augment()[which], pixels, compiled)
            if warm_up:
                run(warm_up)
            return lambda: run(1) or rows

        return prepare

    peers = {"Keras's": side(1, pixels.astype("float32"), False)}
    if runs.BACKEND == "jax":
        peers["Keras's, forced to compile"] = side(1, pixels.astype("float32"), True)
    # Eager torch replays our layers after 16 steps, which must not fall among the timed ones.
    ours = side(0, pixels, not is_torch, 20 if is_torch else 0)
    yield Contest("a batch", ours, peers, 10 if is_torch else 100)
