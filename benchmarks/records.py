"""Times images, TFDS, sequences, buckets and writing against TensorFlow, epoch by epoch."""

import argparse
import io
import itertools
import os
import tempfile
from pathlib import Path

os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ["NO_GCE_CHECK"] = "true"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")

import cv2
import keras
import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds
from sklearn.datasets import load_digits, load_sample_images

import keras_dataio as kd
from benchmarks.interfaces import drain, fitter, loop
from benchmarks.jobs import PARALLEL, SHUFFLE_BUFFER, random_window, resized, text, write_examples
from benchmarks.timing import median_seconds

tfds.core.utils.gcs_utils._is_gcs_disabled = True
AUTO = tf.data.AUTOTUNE


def epochs(ours, firsts, laters, batch_size):
    """Contests by name. A first epoch opens the files, and a later one uses what it has kept."""
    kept, turn = ours(), itertools.count()
    warm = {name: make() for name, make in laters.items()}
    fit = {name: fitter(1) for name in ("ours", *firsts, *laters)}

    def pulled(makers):
        return [lambda m=m, c=c: c(m()) for m in makers for c in (loop, drain)]

    def fitted(makers):
        return [lambda n=n, m=m: fit[n](m(), shuffle=False) for n, m in makers.items()]

    again = {name: lambda own=own: own for name, own in warm.items()}
    return {
        "first, `batches`": (
            lambda: loop(ours().batches(batch_size, True)),
            pulled(firsts.values()),
        ),
        "later, `batches`": (
            lambda: loop(kept.batches(batch_size, True, next(turn))),
            pulled(again.values()),
        ),
        "first, `fit`": (lambda: fit["ours"](ours(), batch_size=batch_size), fitted(firsts)),
        "later, `fit`": (lambda: fit["ours"](kept, batch_size=batch_size), fitted(again)),
    }


def photographs(folder, rows, rng, size):
    """Windows of two photographs, tiled to `size`, in two classes."""
    photos = [np.tile(photo, (4, 4, 1)) for photo in load_sample_images().images]
    for row in range(rows):
        top, left = rng.integers(0, 400, 2)
        (folder / str(row % 2)).mkdir(exist_ok=True)
        pixels = photos[row % 2][top : top + size[0], left : left + size[1]]
        cv2.imwrite(str(folder / str(row % 2) / f"{row}.jpg"), pixels)


def files_of(folder):
    paths = sorted(map(str, folder.glob("*/*.jpg")))
    return tf.data.Dataset.from_tensor_slices((paths, [int(Path(p).parent.name) for p in paths]))


def random_crops(folder, rows, rng):
    photographs(folder, rows, rng, (333, 500))

    def decode_window(path, y):
        jpeg = tf.io.read_file(path)
        window = tf.concat(random_window(tf.image.extract_jpeg_shape(jpeg)), 0)
        return resized(tf.io.decode_and_crop_jpeg(jpeg, window, channels=3)), y

    def crop(image, y):
        corner, size = random_window(tf.shape(image))
        return resized(tf.slice(image, [corner[0], corner[1], 0], [size[0], size[1], 3])), y

    def first():
        return (
            files_of(folder).shuffle(rows).map(decode_window, **PARALLEL).batch(32).prefetch(AUTO)
        )

    def later():
        images = files_of(folder).map(
            lambda p, y: (tf.io.decode_jpeg(tf.io.read_file(p), 3), y), **PARALLEL
        )
        return images.cache().shuffle(rows).map(crop, **PARALLEL).batch(32).prefetch(AUTO)

    def ours(**options):
        return kd.from_image_folder(
            folder, fields={"image": kd.Image(224, crop="random", **options)}
        )

    found = epochs(ours, {"window": first}, {"cache": later}, 32)
    unkept = (lambda: loop(ours(cache_mb=0).batches(32, True)), found["first, `batches`"][1])
    return found | {"first, `batches`, nothing kept": unkept}


def large_photographs(folder, rows, rng):
    photographs(folder, rows, rng, (1200, 1800))

    def decoded():
        """Told that a quarter of the size is enough."""
        return files_of(folder).map(
            lambda p, y: (resized(tf.io.decode_jpeg(tf.io.read_file(p), 3, ratio=4)), y), **PARALLEL
        )

    firsts = {
        "reduced": lambda: decoded().batch(32).prefetch(AUTO),
        "Keras": lambda: keras.utils.image_dataset_from_directory(
            folder, image_size=(224, 224), verbose=False
        ),
    }
    laters = {"cache": lambda: decoded().cache().shuffle(rows).batch(32).prefetch(AUTO)}
    found = epochs(lambda: kd.from_image_folder(folder, 224), firsts, laters, 32)
    against_keras = (found["first, `batches`"][0], [lambda: loop(firsts["Keras"]())])
    return found | {"first, against `image_dataset_from_directory`": against_keras}


def digits(file_format):
    def job(folder, rows, rng):
        images = [cv2.resize(own * 15, (28, 28)).astype("uint8") for own in load_digits().images]
        pngs = [cv2.imencode(".png", own)[1].tobytes() for own in images]
        features = {
            "image": tfds.features.Image(shape=(28, 28, 1)),
            "label": tfds.features.ClassLabel(num_classes=10),
        }

        class Digits(tfds.core.GeneratorBasedBuilder, skip_registration=True):
            VERSION = "1.0.0"
            pkg_dir_path = folder  # TFDS would look for the files of a package.

            def _info(self):
                described = tfds.features.FeaturesDict(features)
                return tfds.core.DatasetInfo(
                    builder=self, features=described, supervised_keys=("image", "label")
                )

            def _split_generators(self, manager):
                return {"train": self._generate_examples()}

            def _generate_examples(self):
                for row, pick in enumerate(
                    np.random.default_rng(seed).integers(len(pngs), size=rows)
                ):
                    yield row, {"image": io.BytesIO(pngs[pick]), "label": row % 10}

        seed = rng.integers(2**32)
        builders = {
            kind: Digits(data_dir=folder / kind, file_format=kind)
            for kind in ("tfrecord", file_format)
        }
        for builder in builders.values():
            builder.download_and_prepare()

        def peer():
            found = tfds.builder_from_directory(builders["tfrecord"].data_dir)
            dataset = found.as_dataset("train", as_supervised=True)
            return dataset.cache().shuffle(SHUFFLE_BUFFER).batch(128).prefetch(AUTO)

        return epochs(
            lambda: kd.from_tfds(builders[file_format].data_dir),
            {"first": peer},
            {"later": peer},
            128,
        )

    return job


def sequences(folder, rows, rng):
    def examples():
        for _ in range(rows):
            example = tf.train.SequenceExample()
            example.context.feature["y"].int64_list.value.append(rng.integers(2))
            steps = example.feature_lists.feature_list["x"].feature
            for step in rng.normal(size=(rng.integers(20, 100), 16)).tolist():
                steps.add().float_list.value.extend(step)
            yield example

    paths = write_examples(folder, examples())
    specs = (
        {"y": tf.io.FixedLenFeature([], tf.int64)},
        {"x": tf.io.FixedLenSequenceFeature([16], tf.float32)},
    )

    def parse(records):
        context, lists, _ = tf.io.parse_sequence_example(records, *specs)
        return lists["x"], context["y"]

    def first():
        records = tf.data.TFRecordDataset(paths, buffer_size=1 << 22).shuffle(SHUFFLE_BUFFER)
        return records.batch(128).map(parse, **PARALLEL).prefetch(AUTO)

    # The peer's later epochs keep the batches of its first, unshuffled.
    return epochs(
        lambda: kd.from_tfrecords(paths, label="y"),
        {"parse": first},
        {"cache": lambda: first().cache()},
        128,
    )


def bucketed_text(folder, rows, rng):
    """The peer is given our buckets, and pads each batch to its longest row."""
    text(folder, rows, rng)
    paths, boundaries = {side: folder / f"{side}.txt" for side in ("src", "tgt")}, [10, 14, 18, 24]

    def ours():
        return kd.from_aligned_text(paths, label="tgt", buckets=boundaries)

    def unpadded(x, y, _):
        return {side: tf.boolean_mask(ids, ids > 0) for side, ids in x.items()}, y[y > 0]

    def later():
        pairs = ours().to_tf_dataset(256).unbatch().map(unpadded).cache().shuffle(SHUFFLE_BUFFER)
        return pairs.bucket_by_sequence_length(
            lambda x, y: tf.maximum(tf.size(x["src"]), tf.size(y) + 1), boundaries, [256] * 5
        ).prefetch(AUTO)

    found = epochs(ours, {}, {"cache": later}, 256)
    return {title: own for title, own in found.items() if title.startswith("later")}


def writing(folder, rows, rng):
    columns = {f"f{i}": rng.normal(size=rows).astype("float32") for i in range(20)}

    def ours():
        kd.write_tfrecords(columns, folder / "ours", shards=4, overwrite=True)
        return rows

    def examples():
        example = tf.train.Example()
        slots = [example.features.feature[name].float_list.value for name in columns]
        for row in np.column_stack(list(columns.values())).tolist():
            for slot, value in zip(slots, row, strict=True):
                slot[:] = [value]
            yield example

    return {
        "against `TFRecordWriter`": (ours, [lambda: write_examples(folder, examples()) and rows])
    }


# Each job with its small and its large number of rows.
JOBS = {
    "crops": (random_crops, 200, 2_000),
    "large": (large_photographs, 64, 400),
    "tfds": (digits("tfrecord"), 5_000, 60_000),
    "array_record": (digits("array_record"), 60_000),
    "sequences": (sequences, 2_000, 40_000),
    "buckets": (bucketed_text, 20_000, 100_000),
    "writing": (writing, 5_000, 100_000),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(JOBS), default=list(JOBS))
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    print("| Job | Rows | Epoch | Ratio | The best peer, rows/s |\n|---|--:|---|--:|--:|")
    for name in arguments.only:
        make, *sizes = JOBS[name]
        for rows in sizes:
            with tempfile.TemporaryDirectory() as folder:
                contests = make(Path(folder), rows, np.random.default_rng(arguments.seed))
                for title, (ours, peers) in contests.items():
                    seconds = median_seconds([ours, *peers], rows, arguments.repeats)
                    best = min(seconds[peer] for peer in peers)
                    print(
                        f"| {name} | {rows:,} | {title} | {best / seconds[ours]:.2f}x "
                        f"| {rows / best:,.0f} |",
                        flush=True,
                    )


if __name__ == "__main__":
    main()
