"""Prints how many times faster our augmentation is than Keras's, Pillow's and torchvision's.

It runs on the device that `KERAS_BACKEND` uses, and needs no other backend. torchvision takes part
if it is installed.
"""

import argparse
import contextlib
import importlib.util
import os
import warnings

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import numpy as np

import keras_dataio as kd

# isort: split
import keras

from benchmarks.augmentation import pillow, runs
from benchmarks.augmentation.recipes import geometry, pictures, rand_augment
from benchmarks.augmentation.runs import BACKEND

JOBS = {"RandAugment": rand_augment, "geometry": geometry}


def torchvision_runs(make, pixels):
    import torch
    from torchvision.transforms import v2

    device = "cuda" if torch.cuda.is_available() else "cpu"
    images, transform = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2), make(v2)
    steps = {
        "torchvision": lambda: torch.stack([transform(image) for image in images]),
        "torchvision, one draw a batch": lambda: transform(images),
    }
    return {
        name: runs.repeated(step, lambda result: result[0, 0, 0].cpu())
        for name, step in steps.items()
    }


def measure(job, side, batch, options, rng):
    pixels, compiled = pictures(batch, side, rng), BACKEND != "torch" or options.torch_compile
    ours, theirs, in_torchvision = JOBS[job]()
    contenders = {
        "ours": runs.layer_run(ours, pixels, compiled),
        "Keras": runs.layer_run(theirs, pixels.astype("float32"), False),
    }
    if BACKEND == "jax":  # `fit` would not compile them, but they can be. On TensorFlow they fail.
        contenders["Keras, forced to compile"] = runs.layer_run(
            JOBS[job]()[1], pixels.astype("float32"), True
        )
    if importlib.util.find_spec("torchvision"):
        contenders |= torchvision_runs(in_torchvision, pixels)
    with contextlib.ExitStack() as stack:
        if job == "RandAugment":
            contenders["Pillow"] = stack.enter_context(pillow.rand_augment(pixels))
        first, seconds = runs.race(contenders, options.rounds)
    own = seconds.pop("ours")
    ratios = "; ".join(
        f"{name} {peer / own:.2f}x ({batch / peer:,.0f})" for name, peer in seconds.items()
    )
    print(f"| {job} | {side} | {batch} | {batch / own:,.0f} | {first['ours']:.1f} s | {ratios} |")


def measure_resnet(options, rng):
    """The share of time that the usual ImageNet recipe adds to a train step."""
    batch, layers = options.batch, kd.layers
    data = pictures(batch, 224, rng), rng.integers(0, 1000, batch, "int32")
    data = keras.tree.map_structure(keras.ops.convert_to_tensor, data)
    mixing = layers.RandomChoice([layers.MixUp(), layers.CutMix()])
    recipe = [layers.RandomResizedCrop(224), layers.RandomFlip(), layers.RandAugment(), mixing]
    contenders = {}
    for name, own in (("plain", []), ("augmented", recipe)):
        network = keras.applications.ResNet50(weights=None)
        model = kd.AugmentedModel(network, [*own, layers.Normalize()])
        compiled = BACKEND != "torch" or options.torch_compile
        model.compile("sgd", "categorical_crossentropy", jit_compile=compiled)
        contenders[name] = runs.fit_run(model, data)
    _, seconds = runs.race(contenders, options.rounds, turn_seconds=4)
    added = seconds["augmented"] / seconds["plain"] - 1
    print(f"\nA ResNet-50 step takes {seconds['plain']:.3f} s, and augmentation adds {added:.1%}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--batch", type=int, default=32, help="at 224 px; 4 times that at 32 px")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--resnet", action="store_true", help="also time a ResNet-50 train step")
    parser.add_argument("--torch-compile", action="store_true", help="on torch, compile ours")
    parser.add_argument("--policy", default="float32", help="for the ResNet: mixed_bfloat16, ...")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(options.seed)
    print(f"Keras {keras.version()} on {BACKEND}, {runs.device()}, {os.cpu_count()} cores\n")
    print("| Job | Side | Batch | Images/s | First call | Times faster than (images/s) |")
    print("|---|--:|--:|--:|--:|---|")
    for job in options.only:
        for side, batch in ((32, 4 * options.batch), (224, options.batch)):
            measure(job, side, batch, options, rng)
    if options.resnet:
        keras.config.set_dtype_policy(options.policy)
        measure_resnet(options, rng)


if __name__ == "__main__":
    main()
