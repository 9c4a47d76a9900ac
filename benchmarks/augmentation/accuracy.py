"""Prints the test accuracy of one small network with and without augmentation, over three seeds."""

import argparse

import numpy as np

import keras_dataio as kd

# isort: split
import keras


def network(classes):
    layers = [keras.Input((32, 32, 3)), keras.layers.Rescaling(1 / 64, -2)]
    for filters in (16, 32, 64):
        layers += [keras.layers.Conv2D(filters, 3, padding="same", activation="relu")]
        layers += [keras.layers.MaxPooling2D()]
    return keras.Sequential(
        [*layers, keras.layers.Flatten(), keras.layers.Dense(classes, "softmax")]
    )


RECIPES = {
    "none": lambda: [],
    "flip and crop": lambda: [kd.layers.RandomFlip(), kd.layers.RandomCrop(32, padding=4)],
    "those and TrivialAugment": lambda: [*RECIPES["flip and crop"](), kd.layers.TrivialAugment()],
}


def accuracy(arrays, recipe, seed, epochs):
    keras.utils.set_random_seed(seed)
    train, test = (
        kd.from_dict({"x": arrays[f"x_{part}"], "y": arrays[f"y_{part}"]}, label="y", seed=seed)
        for part in ("train", "test")
    )
    model = kd.AugmentedModel(network(train.num_classes), RECIPES[recipe]())
    rate = keras.optimizers.schedules.CosineDecay(2e-3, epochs * len(train))
    model.compile(keras.optimizers.Adam(rate), "categorical_crossentropy", metrics=["accuracy"])
    model.fit(train, epochs=epochs, verbose=0)
    return model.evaluate(test, verbose=0)[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="an .npz of 32 px images: x_train, y_train, x_test, y_test")
    parser.add_argument("--epochs", type=int, default=30)
    options = parser.parse_args()
    arrays = np.load(options.file)
    print("| Augmentation | Seed 0 | Seed 1 | Seed 2 |\n|---|--:|--:|--:|")
    for recipe in RECIPES:
        scores = [f"{accuracy(arrays, recipe, seed, options.epochs):.3f}" for seed in range(3)]
        print(f"| {recipe} | {' | '.join(scores)} |", flush=True)


if __name__ == "__main__":
    main()
