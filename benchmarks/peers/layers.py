"""The headline of `benchmarks.augmentation`."""

import numpy as np

from benchmarks.augmentation import recipes, runs
from benchmarks.peers.contest import Contest


def write_rand_augment(folder, rows, rng):
    np.save(folder / "pixels.npy", recipes.pictures(rows, 224, rng))


def rand_augment(folder, rows):
    pixels, is_torch = np.load(folder / "pixels.npy"), runs.BACKEND == "torch"

    def side(which, pixels, compiled):
        def prepare():
            run = runs.layer_run(recipes.rand_augment()[which], pixels, compiled)
            return lambda: run(1) or rows

        return prepare

    peers = {"Keras's": side(1, pixels.astype("float32"), False)}
    if runs.BACKEND == "jax":
        peers["Keras's, forced to compile"] = side(1, pixels.astype("float32"), True)
    yield Contest("a batch", side(0, pixels, not is_torch), peers, 10 if is_torch else 100)
