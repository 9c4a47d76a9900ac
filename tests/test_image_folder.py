from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import compiled, encode_image, whole

import keras_dataio as kd


@pytest.fixture
def folder(tmp_path):
    """Makes files. The k-th is an image of the value k, unless its content is given."""

    def make(*names, root="root [é]", **contents):
        images = {n: encode_image(np.full((4, 6, 3), k, "uint8")) for k, n in enumerate(names)}
        for name, content in (images | contents).items():
            (tmp_path / root / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / root / name).write_bytes(content)
        return tmp_path / root

    return make


def test_subfolders_are_classes_and_litter_is_ignored(folder):
    litter = (
        "LICENSE.txt",
        "b/Thumbs.db",
        "b/._1.png",
        ".ipynb_checkpoints/1.png",
        "__MACOSX/b/1.png",
    )
    root = folder(
        "a/2.PNG", "a/deep/1.jpeg", "b/1.png", "b/download", **dict.fromkeys(litter, b"x")
    )
    (root / "a" / "loop").symlink_to(root)
    data = kd.from_image_folder(root, image_size=(2, 3))
    x, y = whole(data)
    assert (x.shape, x[:, 0, 0, 0].tolist(), y.tolist()) == (
        (4, 2, 3, 3),
        [0, 1, 2, 3],
        [0, 0, 1, 1],
    )
    assert (data.class_names, data.index[2]) == (["a", "b"], str(Path("b", "1.png")))


def test_other_folders_are_read_with_the_models_size_and_classes(folder):
    train = kd.from_image_folder(
        folder("1.5/1.png", "b/1.png", "c/1.png"), 3, crop="random", channels=1
    )
    inputs = train.inputs()
    outputs = keras.layers.Dense(3, "softmax")(keras.layers.Flatten()(train.preprocessor()(inputs)))
    model = compiled(keras.Model(inputs, outputs), "sparse_categorical_crossentropy")
    val = folder("c/1.png", root="val")
    model.fit(train, validation_data=kd.from_image_folder(val, 3), verbose=0)
    assert whole(kd.from_image_folder(val, like=model))[1].tolist() == [2]
    new = kd.from_image_folder(folder("1.png", "2.png", root="new"))
    assert model.predict(new, verbose=0).shape == (2, 3)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/1.png", "b/1.png", "2.png"], "2.png' lies beside"),
        (["train/a/1.png", "Test/a/1.png"], "would be 'Test', 'train'"),
        (["seg_train/a/1.png", "seg_test/a/1.png", "sample/1.png"], "would be 'sample'"),
        (["photos/a/1.png", "photos/b/1.png"], "would be 'photos'"),
    ],
)
def test_an_unclear_layout_is_refused(folder, names, message):
    with pytest.raises(kd.DataError, match=message):
        kd.from_image_folder(folder(*names))
    assert len(whole(kd.from_image_folder(folder(*names), label=None))) == len(names)


def test_a_broken_image_names_its_path_or_is_skipped(folder):
    root = folder("a/1.png", "b/1.png", **{"b/empty.jpg": b"", "b/phone.heic": b"unknown"})
    with pytest.raises(kd.DataError, match=r"empty\.jpg.*not an image"):
        whole(kd.from_image_folder(root, 4))
    (root / "a" / "gone.png").symlink_to(root / "nowhere")
    with pytest.warns(UserWarning, match="skipped 3 bad rows of 5"):
        assert whole(kd.from_image_folder(root, 4, skip_bad_rows=True))[1].tolist() == [0, 1]


def test_a_folder_without_images(folder, tmp_path):
    for root in (folder(**{"notes.txt": b"x"}), tmp_path / "absent"):
        with pytest.raises(FileNotFoundError):
            kd.from_image_folder(root)


def test_folders_that_are_numbers(folder):
    root = folder("1/a.png", "10/a.png", "2/a.png")
    for classes in (None, list("abcdefghij")):
        fields = {"label": kd.Label(numbered_from=1, classes=classes)}
        assert whole(kd.from_image_folder(root, fields=fields))[1].tolist() == [0, 9, 1]
