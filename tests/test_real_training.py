"""The three main jobs, on public files. Skipped where the files are absent."""

import keras
import numpy as np
import pandas as pd
import pytest
from helpers import JIT, compiled, head, other_backend, run_python
from keras import layers

import keras_dataio as kd

PREDICT = """
import sys
import keras, keras_dataio as kd, numpy as np
model, rows, result = sys.argv[1:]
np.save(result, keras.saving.load_model(model).predict(kd.from_csv(rows), verbose=0))
"""


def test_titanic(shared, tmp_path):
    path, accuracies = shared / "csv" / "titanic_train.csv", []
    for seed in range(3):
        train, val = kd.from_csv(path, label="Survived", seed=seed).split(0.2)
        inputs = train.inputs()
        x = layers.Dense(32, "relu")(train.preprocessor()(inputs))
        model = keras.Model(inputs, layers.Dense(1, "sigmoid")(x))
        compiled(model, "binary_crossentropy", "adam", metrics=["accuracy"])
        history = model.fit(train, validation_data=val, epochs=20, verbose=0).history
        accuracies.append(history["val_accuracy"][-1])
    assert np.mean(accuracies) >= 0.78

    rows = pd.read_csv(path).drop(columns="Survived").iloc[:50, ::-1]
    rows.loc[0, "Embarked"] = "Unseen"
    saved, new, result = (tmp_path / name for name in ("model.keras", "new.csv", "result.npy"))
    rows.to_csv(new, index=False)
    model.save(saved)
    process = run_python(PREDICT, saved, new, result, KERAS_BACKEND=other_backend())
    assert process.returncode == 0, process.stderr
    found = np.load(result)
    np.testing.assert_allclose(found, model.predict(kd.from_csv(new), verbose=0), atol=1e-5)
    original = model.predict(kd.from_csv(path), verbose=0)
    np.testing.assert_allclose(found[1:], original[1:50], atol=1e-5)
    assert abs(found[0] - original[0]) > 1e-4


def test_adult(shared):
    train, val = kd.from_csv(shared / "csv" / "adult_train.csv", label="14").split(0.2)
    inputs = train.inputs()
    x = layers.Dense(64, "relu")(train.preprocessor()(inputs))
    model = keras.Model(inputs, layers.Dense(1, "sigmoid")(x))
    compiled(model, "binary_crossentropy", "adam", metrics=["accuracy"])
    history = model.fit(train, validation_data=val, batch_size=128, epochs=5, verbose=0).history
    assert history["val_accuracy"][-1] >= 0.85


@pytest.mark.filterwarnings("ignore:.*left out")
@pytest.mark.parametrize(
    ("name", "label", "classes"),
    [
        ("penguins", "species", 3),
        ("heart", "AHD", 2),
        ("winequality-red", "quality", 9),
        ("california_housing", "ocean_proximity", 5),
        ("banking77_train", "category", 77),
        ("seoul_bike", "Seasons", 4),
        ("oecd_bli_2015", "Value", None),
        ("air_quality_uci", "T", None),
    ],
)
def test_a_table_trains_with_no_option_but_its_label(shared, name, label, classes):
    train, val = kd.from_csv(shared / "csv" / f"{name}.csv", label=label).split(0.2)
    assert train.num_classes == classes
    loss = "sparse_categorical_crossentropy" if classes else "mae"
    optimizer = keras.optimizers.Adam(0.03)
    model = head(train, classes or 1, classes and "softmax", loss, optimizer=optimizer)
    before = model.evaluate(val, batch_size=256, verbose=0)
    model.fit(train, batch_size=256, epochs=2, verbose=0)
    assert model.evaluate(val, batch_size=256, verbose=0) < before


def test_flowers(shared):
    train = kd.from_tfrecords(
        shared / "tfrecord" / "flowers_slim.tfrecord",
        label="image/class/label",
        columns=["image/encoded"],
        fields={"image/encoded": kd.Image(224, crop="random")},
    )
    network = keras.Sequential(
        [
            train.inputs(),
            layers.Rescaling(1 / 127.5, -1),
            layers.Conv2D(16, 8, strides=8, activation="relu"),
            layers.GlobalAveragePooling2D(),
            layers.Dense(5, "softmax"),
        ]
    )
    augmentations = [kd.layers.RandomFlip(), kd.layers.RandAugment(), kd.layers.MixUp()]
    model = kd.AugmentedModel(network, augmentations, num_classes=5, label_smoothing=0.1)
    compiled(model, "categorical_crossentropy", keras.optimizers.Adam(0.01))
    before = model.evaluate(train, verbose=0)
    model.fit(train, epochs=50, verbose=0)
    assert model.jit_compile == JIT
    assert model.evaluate(train, verbose=0) < 0.9 * before


def test_multi30k(shared):
    def open_part(name, **options):
        folder = shared / "text" / "multi30k"
        parts = {"src": folder / f"{name}.en", "tgt": folder / f"{name}.de"}
        return kd.from_aligned_text(parts, label="tgt", **options)

    train, val = open_part("train", fields={"tgt": kd.Text(max_words=1000)}), open_part("val")
    inputs = train.inputs()
    source = layers.Embedding(len(train.vocabulary("src")), 32, mask_zero=True)(inputs["src"])
    target = layers.Embedding(len(train.vocabulary("tgt")), 32, mask_zero=True)(inputs["tgt"])
    state = layers.GlobalAveragePooling1D()(source)
    x = layers.GRU(32, return_sequences=True)(target, initial_state=state)
    model = keras.Model(inputs, layers.Dense(train.num_classes, "softmax")(x))
    compiled(model, "sparse_categorical_crossentropy", keras.optimizers.Adam(0.01))
    history = model.fit(train, validation_data=val, epochs=3, steps_per_epoch=25, verbose=0)
    first, second, third = history.history["val_loss"]
    assert np.log(train.num_classes) > first > second > third


def test_automatic_buckets_pad_multi30k_little(shared):
    folder = shared / "text" / "multi30k"
    parts = {side: folder / f"train.{side}" for side in ("en", "de")}
    batches = kd.from_aligned_text(parts, label="de", buckets=True).batches(64, shuffle=True)
    ids = np.concatenate([own.ravel() for x, _, _ in batches for own in x.values()])
    assert np.mean(ids == 0) < 0.15
