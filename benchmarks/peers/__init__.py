"""Each job beside its tuned peers.

A job's module has `write_<job>(folder, rows, rng)`, which makes the files, and `<job>(folder,
rows)`, which gives the contests on them.
"""

from typing import NamedTuple


class Job(NamedTuple):
    module: str
    title: str
    sizes: tuple[int, ...]
    backends: tuple[str, ...] = ("tensorflow",)
    has_targets: bool = True


ALL_BACKENDS = ("tensorflow", "jax", "torch")
JOBS = {
    "csv": Job("tables", "CSV, 20 columns", (20_000, 1_000_000)),
    "network": Job("arrays", "Small network, 40 columns", (100, 100_000), ALL_BACKENDS),
    "scalars": Job("records", "TFRecord, 40 scalars", (20_000, 400_000)),
    "crops": Job("images", "JPEG, random crops", (200, 2_000)),
    "megapixels": Job("images", "2-megapixel JPEG", (64, 400)),
    "pairs": Job("text", "Parallel text", (20_000, 500_000)),
    "digits": Job("datasets", "TFDS, like MNIST", (5_000, 60_000)),
    "rand_augment": Job("layers", "`RandAugment`, 224 px", (32,), ALL_BACKENDS),
    "sequences": Job("records", "`SequenceExample`", (2_000, 40_000), has_targets=False),
    "writing": Job("records", "`write_tfrecords`", (5_000, 100_000), has_targets=False),
}
