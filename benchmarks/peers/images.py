"""Folders of JPEG files."""

from pathlib import Path

import keras
import tensorflow as tf

import keras_dataio as kd
from benchmarks.peers import pipelines
from benchmarks.peers.contest import Contest, first_epoch, later_epochs, shuffled
from benchmarks.peers.pipelines import AUTO, PARALLEL
from benchmarks.samples import photographs

BATCH = 32


def files_of(folder):
    paths = sorted(map(str, folder.glob("*/*.jpg")))
    return tf.data.Dataset.from_tensor_slices((paths, [int(Path(p).parent.name) for p in paths]))


def random_window(shape):
    """Model Garden's, like ours."""
    whole = [[[0.0, 0, 1, 1]]]
    begin, size, _ = tf.image.sample_distorted_bounding_box(
        shape, whole, 0, 0.1, [0.75, 1.33], [0.05, 1.0], 100
    )
    return begin[:2], size[:2]


def resized(image):
    return tf.cast(tf.image.resize(image, (224, 224)), tf.uint8)


def write_crops(folder, rows, rng):
    photographs(folder, rows, rng, (333, 500))


def crops(folder, rows):
    def decode_window(path, y):
        jpeg = tf.io.read_file(path)
        window = tf.concat(random_window(tf.image.extract_jpeg_shape(jpeg)), 0)
        return resized(tf.io.decode_and_crop_jpeg(jpeg, window, channels=3)), y

    def crop(image, y):
        corner, size = random_window(tf.shape(image))
        return resized(tf.slice(image, [corner[0], corner[1], 0], [size[0], size[1], 3])), y

    def first():
        return (
            files_of(folder)
            .shuffle(rows)
            .map(decode_window, **PARALLEL)
            .batch(BATCH)
            .prefetch(AUTO)
        )

    def later():
        images = files_of(folder).map(
            lambda p, y: (tf.io.decode_jpeg(tf.io.read_file(p), 3), y), **PARALLEL
        )
        return images.cache().shuffle(rows).map(crop, **PARALLEL).batch(BATCH).prefetch(AUTO)

    def ours(**options):
        return kd.from_image_folder(
            folder, fields={"image": kd.Image(224, crop="random", **options)}
        )

    firsts, laters = {"`tf.data`, only the window": first}, {"`tf.data`, cached": later}
    yield from pipelines.contests("first epoch", first_epoch, ours, firsts, BATCH, 1.3)
    unkept = first_epoch(lambda: ours(cache_mb=0), shuffled(BATCH))
    yield Contest("first epoch, `cache_mb=0`", unkept, pipelines.pulled(first_epoch, firsts), 1.3)
    yield from pipelines.contests("later epochs", later_epochs, ours, laters, BATCH, 3)


def write_megapixels(folder, rows, rng):
    photographs(folder, rows, rng, (1200, 1800))


def megapixels(folder, rows):
    def decoded():
        """Told that a quarter of the size is enough."""
        return files_of(folder).map(
            lambda p, y: (resized(tf.io.decode_jpeg(tf.io.read_file(p), 3, ratio=4)), y), **PARALLEL
        )

    def ours():
        return kd.from_image_folder(folder, 224)

    def in_keras():
        return keras.utils.image_dataset_from_directory(
            folder, image_size=(224, 224), verbose=False
        )

    firsts = {"`tf.data`, a quarter of the size": lambda: decoded().batch(BATCH).prefetch(AUTO)}
    yield from pipelines.contests("first epoch", first_epoch, ours, firsts, BATCH, 2)
    peers = pipelines.pulled(first_epoch, {"`image_dataset_from_directory`": in_keras})
    yield Contest("first epoch", first_epoch(ours, shuffled(BATCH)), peers, 2)
    laters = {
        "`tf.data`, cached": lambda: decoded().cache().shuffle(rows).batch(BATCH).prefetch(AUTO)
    }
    yield from pipelines.contests("later epochs", later_epochs, ours, laters, BATCH)
