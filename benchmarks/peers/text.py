"""Two aligned files."""

import numpy as np
import tensorflow as tf

import keras_dataio as kd
from benchmarks.peers import pipelines
from benchmarks.peers.contest import first_epoch, later_epochs
from benchmarks.peers.pipelines import AUTO, PARALLEL, READ_BUFFER, SHUFFLE_BUFFER

BATCH = 256
BOUNDARIES = [10, 14, 18, 24]


def write_pairs(folder, rows, rng):
    """Pairs of 12 words on average, from 20,000 with Zipf's frequencies; one side is not ASCII."""
    for name, letters in (("src", "etaoinshrdlu"), ("tgt", "enisratdhuäöß")):
        words = ["".join(rng.choice(list(letters), rng.integers(2, 10))) for _ in range(20_000)]
        odds = 1 / np.arange(1, len(words) + 1)
        lengths = np.clip(rng.normal(12, 4, rows), 1, 40).astype(int)
        tokens = np.array(words, object)[rng.choice(len(words), lengths.sum(), p=odds / odds.sum())]
        lines = (" ".join(row) + "\n" for row in np.split(tokens, lengths.cumsum()[:-1]))
        (folder / f"{name}.txt").write_text("".join(lines), "utf-8")


def pairs(folder, rows):
    paths = {side: str(folder / f"{side}.txt") for side in ("src", "tgt")}
    words = (sorted({*(folder / f"{side}.txt").read_text("utf-8").split()}) for side in paths)
    tables = [pipelines.lookup_table(["<BOS>", "<EOS>", "<UNK>", *own], unknown=3) for own in words]

    def to_ids(lines, table):
        tokens = tf.strings.split(tf.strings.join(["<BOS>", lines, "<EOS>"], " "))
        return tf.ragged.map_flat_values(table.lookup, tokens).to_tensor()

    def parse(*sides):
        src, tgt = map(to_ids, sides, tables)
        y = tgt[:, 1:]
        return {"src": src, "tgt": tgt[:, :-1]}, y, tf.cast(y > 0, tf.float32)

    def read():
        sides = (tf.data.TextLineDataset(path, buffer_size=READ_BUFFER) for path in paths.values())
        return tf.data.Dataset.zip(*sides)

    def ours(**options):
        return kd.from_aligned_text(paths, label="tgt", **options)

    def unpadded(x, y, _):
        return {side: tf.boolean_mask(ids, ids > 0) for side, ids in x.items()}, y[y > 0]

    def bucketed():
        """It is given our buckets, pads each batch to its longest row, and makes no weights."""
        rows = read().batch(4096).map(parse, **PARALLEL).unbatch().map(unpadded)
        return (
            rows.cache()
            .shuffle(SHUFFLE_BUFFER)
            .bucket_by_sequence_length(
                lambda x, y: tf.maximum(tf.size(x["src"]), tf.size(y) + 1), BOUNDARIES, [BATCH] * 5
            )
            .prefetch(AUTO)
        )

    tunings = pipelines.tunings(read, parse, BATCH)
    yield from pipelines.contests("first epoch", first_epoch, ours, tunings, BATCH, 2.5)
    yield from pipelines.contests(
        "later epochs, bucketed",
        later_epochs,
        lambda: ours(buckets=BOUNDARIES),
        {"`tf.data`, cached": bucketed},
        BATCH,
        5,
    )
