import dataclasses

import keras
import numpy as np
import pytest
from helpers import compiled, encode_image, flat, whole
from keras import ops
from records import tfrecord

import keras_dataio as kd

Config = kd.ImageDatasetConfig


@pytest.fixture
def records(write, tmp_path):
    """Writes white PNG images with the labels 1 to 4, and gives a config for them."""

    def make(name="train-00000-of-00001", rows=10, shape=(8, 8, 3)):
        image = encode_image(np.full(shape, 255, "uint8"))
        write(
            tfrecord(
                [{"image/encoded": image, "image/class/label": i % 4 + 1} for i in range(rows)]
            ),
            name,
        )
        return Config(builder="records", data_dir=tmp_path, label_offset=1, batch_size=4)

    return make


def transformed(dataset, training=False):
    x, y = next(dataset.data.batches(shuffle=training))
    out = kd.layers.Pipeline(dataset.layers())({"images": x, "labels": y}, training=training)
    return out["images"], ops.convert_to_numpy(out["labels"])


def test_a_config_is_frozen_and_survives_json(tmp_path):
    params = {"policy": [[("Invert", 1.0, 3)]]}
    config = Config.imagenet(
        filenames=tmp_path / "*", augmenter="autoaugment", augmenter_params=params
    )
    params["policy"].clear()
    copy = Config.from_json(config.to_json())
    assert (copy, hash(copy)) == (config, hash(config))
    assert dict(copy.augmenter_params) == {"policy": ((("Invert", 1.0, 3),),)}
    with pytest.raises(dataclasses.FrozenInstanceError):
        config.batch_size = 1
    assert (config.replace(image_size="infer").image_size, config.image_size) == (None, 224)
    assert (config.builder, config.num_classes, config.batch_size) == ("records", 1000, 128)
    cifar = Config.cifar10()
    assert (cifar.builder, cifar.name, cifar.download, cifar.cache) == (
        "tfds",
        "cifar10",
        True,
        True,
    )


@pytest.mark.parametrize(
    "options",
    [
        {"builder": "files"},
        {"augmenter": "auto"},
        {"dtype": "int32"},
        {"num_devices": 3},
        {"batch_size": 0},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ValueError, match=next(iter(options)).removeprefix("num_")):
        Config(**options)


@pytest.mark.parametrize("channels", [1, 3])
def test_sizes_are_inferred_from_records(records, channels):
    records("train_extra-00000-of-00001"), records("training-1")
    dataset = kd.ImageDataset(records(shape=(8, 8, 3)[: 2 + (channels == 3)]))
    assert (dataset.input_shape, dataset.num_classes, dataset.num_examples) == (
        (8, 8, channels),
        4,
        10,
    )
    config = records("train-00001-of-00002", shape=(9, 9))
    with pytest.raises(kd.DataError, match="image_size"):
        kd.ImageDataset(config)
    with pytest.raises(kd.DataError, match="num_examples=30"):
        kd.ImageDataset(config, image_size=8, num_examples=30)


def test_model_gardens_worked_examples(records):
    config = records().replace(training=False, mean_subtract=True, standardize=True)
    images, labels = transformed(kd.ImageDataset(config))
    np.testing.assert_allclose(
        ops.convert_to_numpy(images)[0, 0, 0], [2.249, 2.429, 2.640], atol=1e-3
    )
    assert (labels[2].tolist(), labels.dtype) == ([0, 0, 1, 0], "float32")
    for subtract, divide, red in (
        (False, False, 255),
        (True, False, 131.325),
        (False, True, 4.3668),
    ):
        images, _ = transformed(kd.ImageDataset(config, mean_subtract=subtract, standardize=divide))
        assert float(images[0, 0, 0, 0]) == pytest.approx(red, rel=1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_layout_dtype_and_plain_labels(records, dtype):
    dataset = kd.ImageDataset(records(), data_format="channels_first", dtype=dtype, one_hot=False)
    images, labels = transformed(dataset, training=True)
    assert (tuple(images.shape), keras.backend.standardize_dtype(images.dtype)) == (
        (4, 3, 8, 8),
        dtype,
    )
    assert (labels.shape, labels.dtype) == ((4,), "int32")


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"batch_size": 50, "num_devices": 5}, (50, 10, 20)),
        ({"batch_size": 50, "num_devices": 4, "use_per_replica_batch_size": True}, (200, 50, 5)),
        ({"batch_size": 50, "split": "validation"}, (50, 50, 21)),
    ],
)
def test_batch_sizes_and_steps(options, sizes):
    dataset = kd.ImageDataset(
        builder="synthetic", image_size=2, num_classes=7, num_examples=1010, **options
    )
    assert (dataset.global_batch_size, dataset.per_replica_batch_size, dataset.num_steps) == sizes
    shard = (0, dataset.config.num_devices)
    batches = list(dataset.data.batches(shuffle=dataset.config.is_training, shard=shard))
    assert (len(batches[0][0]), len(batches)) == sizes[1:]
    assert (dataset.num_classes, batches[0][0].any(), batches[0][1].any()) == (7, False, False)


def test_a_part_of_the_training_split_must_say_what_it_is_for():
    config = Config(builder="synthetic", image_size=2, num_classes=2, split="train[:80%]")
    with pytest.raises(ValueError, match="training="):
        kd.ImageDataset(config)
    assert isinstance(kd.ImageDataset(config, training=True).layers()[0], kd.layers.RandomFlip)


@pytest.mark.parametrize("options", [{"label_offset": 2}, {"label_offset": 0, "num_classes": 4}])
def test_a_label_outside_the_classes_raises(records, options):
    with pytest.raises(kd.DataError, match=r"record \d .*label_offset"):
        kd.ImageDataset(records(), **options)


def test_workers_share_a_single_file_in_a_new_order_each_epoch(records):
    data = kd.ImageDataset(records(rows=40)).data
    epochs = [
        [flat(y for _, y in data.batches(None, True, e, (r, 2))) for r in (0, 1)] for e in (0, 1)
    ]
    assert epochs[0] != epochs[1]
    assert sorted(flat(epochs[0])) == sorted(flat(epochs[1])) == sorted([0, 1, 2, 3] * 10)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("augmenter", ["autoaugment", "randaugment"])
def test_the_seed_fixes_the_augmentation(records, augmenter, channels):
    config = records(rows=32).replace(augmenter=augmenter, num_channels=channels, batch_size=32)
    first, again, other = (
        ops.convert_to_numpy(transformed(kd.ImageDataset(config, seed=seed), True)[0])
        for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)
    assert (ops.convert_to_numpy(transformed(kd.ImageDataset(config))[0]) == 255).all()


@pytest.mark.parametrize("data_format", ["channels_last", "channels_first"])
def test_a_preset_trains_validates_and_reloads(records, data_format, tmp_path):
    records("validation-00000-of-00001", rows=5)
    options = {"data_dir": records().data_dir, "image_size": 6, "num_classes": 4, "batch_size": 4}
    config = Config.imagenet(
        **options, augmenter="randaugment", standardize=True, data_format=data_format
    )
    train, val = kd.ImageDataset(config), kd.ImageDataset(config, split="validation")
    layers = [
        keras.Input(train.input_shape),
        keras.layers.Flatten(),
        keras.layers.Dense(4, "softmax"),
    ]
    model = compiled(
        train.wrap(keras.Sequential(layers), label_smoothing=0.1), "categorical_crossentropy"
    )
    history = model.fit(train.data, validation_data=val.data, verbose=0).history
    assert int(model.optimizer.iterations.numpy()) == train.num_steps == 2
    model.save(tmp_path / "m.keras")
    predicted = keras.saving.load_model(tmp_path / "m.keras").predict(val.data, verbose=0)
    expected = -np.log(predicted[range(5), whole(val.data)[1]].clip(1e-7)).mean()
    assert history["val_loss"][0] == pytest.approx(expected, rel=1e-4)
