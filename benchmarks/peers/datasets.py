"""A TFDS data set with the features of MNIST, made without a download."""

import io

import cv2
import grain
import numpy as np
import tensorflow_datasets as tfds
from sklearn.datasets import load_digits

import keras_dataio as kd
from benchmarks.peers import pipelines
from benchmarks.peers.contest import Contest, first_epoch, later_epochs, shuffled
from benchmarks.peers.pipelines import AUTO, SHUFFLE_BUFFER

tfds.core.utils.gcs_utils._is_gcs_disabled = True
BATCH = 128


def write_digits(folder, rows, rng):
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
            for row, pick in enumerate(np.random.default_rng(seed).integers(len(pngs), size=rows)):
                yield row, {"image": io.BytesIO(pngs[pick]), "label": row % 10}

    seed = rng.integers(2**32)
    for kind in ("tfrecord", "array_record"):
        Digits(data_dir=folder / kind, file_format=kind).download_and_prepare()


def digits(folder, rows):
    records, arrays = (folder / kind / "digits" / "1.0.0" for kind in ("tfrecord", "array_record"))

    def loaded():
        dataset = tfds.builder_from_directory(records).as_dataset("train", as_supervised=True)
        return dataset.cache().shuffle(SHUFFLE_BUFFER).batch(BATCH).prefetch(AUTO)

    def in_grain(threads):
        source = tfds.builder_from_directory(arrays).as_data_source("train")
        batches = grain.MapDataset.source(source).shuffle(seed=0).batch(BATCH)
        return batches.to_iter_dataset(grain.ReadOptions(threads, 2 * threads))

    def count(batches):
        return sum(len(batch["label"]) for batch in batches)

    peers = {"`tfds.load`, cached": loaded}
    for title, epoch in (("first epoch", first_epoch), ("later epochs", later_epochs)):
        others = {f"Grain, {n} threads": epoch(lambda n=n: in_grain(n), count) for n in (0, 2)}
        yield from pipelines.contests(
            title, epoch, lambda: kd.from_tfds(records), peers, BATCH, 2, others
        )
    ours = first_epoch(lambda: kd.from_tfds(arrays), shuffled(BATCH))
    yield Contest("first epoch, ArrayRecord", ours, pipelines.pulled(first_epoch, peers))
