"""TFRecord files of scalars and of sequences, and writing them."""

import numpy as np
import tensorflow as tf

import keras_dataio as kd
from benchmarks.peers import pipelines
from benchmarks.peers.contest import Contest, first_epoch, later_epochs
from benchmarks.peers.pipelines import AUTO, PARALLEL, READ_BUFFER, SHUFFLE_BUFFER

SHARDS = 4
FLOATS, INTEGERS = [f"f{i}" for i in range(30)], [f"i{i}" for i in range(9)] + ["y"]


def shards_in(folder):
    return [str(folder / f"shard-{i}.tfrecord") for i in range(SHARDS)]


def write_examples(folder, examples):
    writers = list(map(tf.io.TFRecordWriter, shards_in(folder)))
    for row, example in enumerate(examples):
        writers[row % SHARDS].write(example.SerializeToString())
    for writer in writers:
        writer.close()


def write_scalars(folder, rows, rng):
    def examples():
        for _ in range(rows):
            example = tf.train.Example()
            feature = example.features.feature
            for name, value in zip(FLOATS, rng.normal(size=30).tolist(), strict=True):
                feature[name].float_list.value.append(value)
            for name, value in zip(
                INTEGERS, rng.integers(0, [999] * 9 + [2]).tolist(), strict=True
            ):
                feature[name].int64_list.value.append(value)
            yield example

    write_examples(folder, examples())


def scalars(folder, rows):
    paths = shards_in(folder)
    spec = {name: tf.io.FixedLenFeature([], tf.float32) for name in FLOATS}
    spec |= {name: tf.io.FixedLenFeature([], tf.int64) for name in INTEGERS}

    def parse(records):
        x = tf.io.parse_example(records, spec)
        return x, x.pop("y")

    peers = {}
    for readers in (None, SHARDS):

        def read(readers=readers):
            return tf.data.TFRecordDataset(
                paths, buffer_size=READ_BUFFER, num_parallel_reads=readers
            )

        for name, pipeline in pipelines.tunings(read, parse, 256).items():
            peers[f"{name}, {readers or 1} reader(s)"] = pipeline
    return pipelines.contests(
        "first epoch", first_epoch, lambda: kd.from_tfrecords(paths, label="y"), peers, 256, 5
    )


def write_sequences(folder, rows, rng):
    def examples():
        for _ in range(rows):
            example = tf.train.SequenceExample()
            example.context.feature["y"].int64_list.value.append(rng.integers(2))
            steps = example.feature_lists.feature_list["x"].feature
            for step in rng.normal(size=(rng.integers(20, 100), 16)).tolist():
                steps.add().float_list.value.extend(step)
            yield example

    write_examples(folder, examples())


def sequences(folder, rows):
    paths = shards_in(folder)
    specs = (
        {"y": tf.io.FixedLenFeature([], tf.int64)},
        {"x": tf.io.FixedLenSequenceFeature([16], tf.float32)},
    )

    def parse(records):
        context, lists, _ = tf.io.parse_sequence_example(records, *specs)
        return lists["x"], context["y"]

    def first():
        records = tf.data.TFRecordDataset(paths, buffer_size=READ_BUFFER).shuffle(SHUFFLE_BUFFER)
        return records.batch(128).map(parse, **PARALLEL).prefetch(AUTO)

    def ours():
        return kd.from_tfrecords(paths, label="y")

    yield from pipelines.contests("first epoch", first_epoch, ours, {"`tf.data`": first}, 128)
    cached = {"`tf.data`, the same batches again": lambda: first().cache()}
    yield from pipelines.contests("later epochs", later_epochs, ours, cached, 128)


def write_writing(folder, rows, rng):
    np.save(folder / "columns.npy", rng.normal(size=(20, rows)).astype("float32"))


def writing(folder, rows):
    columns = dict(zip(FLOATS, np.load(folder / "columns.npy"), strict=False))

    def written(pattern):
        """All records are as long as the first, and have 16 bytes around them."""
        paths = list(folder.glob(pattern))
        size = int(np.fromfile(paths[0], "<u8", 1)[0]) + 16
        return sum(path.stat().st_size for path in paths) / size

    def ours():
        kd.write_tfrecords(columns, folder / "ours", shards=SHARDS, overwrite=True)
        return written("ours*-of-*")

    def examples():
        example = tf.train.Example()
        slots = [example.features.feature[name].float_list.value for name in columns]
        for row in np.column_stack(list(columns.values())).tolist():
            for slot, value in zip(slots, row, strict=True):
                slot[:] = [value]
            yield example

    def peer():
        write_examples(folder, examples())
        return written("shard-*")

    yield Contest("20 columns", lambda: ours, {"`TFRecordWriter`": lambda: peer})
