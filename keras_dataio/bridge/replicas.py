"""The processes and devices that Keras's own distribution spreads a call over."""

import json
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_dataio.adapter.fingerprint import Fingerprint, differences
from keras_dataio.errors import DataError

BACKEND = keras.backend.backend()


@dataclass(frozen=True)
class Replicas:
    """Who gets which rows of a global batch.

    Attributes:
        shard: `(rank, count)`. Processes that hold parts of one copy of a model have one rank.
        devices: Those that this process's share of a batch is divided among.
        process: This one's number among all `processes`.
    """

    shard: tuple[int, int] = (0, 1)
    devices: int = 1
    process: int = 0
    processes: int = 1

    @property
    def count(self) -> int:
        return self.shard[1] * self.devices

    def gather(self, value: Any) -> list[Any]:
        """Each process's JSON value. All of them must call it."""
        if self.processes == 1:
            return [value]
        text = json.dumps(value)
        if BACKEND == "torch":
            import torch.distributed

            texts = [""] * self.processes
            torch.distributed.all_gather_object(texts, text)
            return list(map(json.loads, texts))
        from jax.experimental.multihost_utils import process_allgather

        # Each new length is compiled anew.
        width = 1 << int(process_allgather(np.int32(len(text))).max()).bit_length()
        rows = process_allgather(np.frombuffer(text.ljust(width).encode(), np.uint8))
        return [json.loads(row.tobytes()) for row in rows]

    def check_alike(self, own: Fingerprint, remedy: str) -> None:
        """Raises in all processes, where one alone would leave the others waiting."""
        first, *others = self.gather(own)
        for number, other in enumerate(others, 1):
            if changed := differences(first, other):
                raise DataError(f"Processes 0 and {number} differ in {changed}. {remedy}")


def find_replicas(model: keras.Model, predicts: bool = False) -> Replicas:
    if BACKEND == "tensorflow":
        return _of_strategy(model.distribute_strategy)
    distribution = keras.distribution.distribution()
    if BACKEND == "torch":
        found = _of_torch(model, distribution, predicts)
    else:
        found = Replicas() if distribution is None else _of_jax(distribution)
    if found.processes > 1 and not getattr(distribution, "auto_shard_dataset", True):
        raise ValueError(
            "An adapter gives each process its share of the rows, which `auto_shard_dataset=False` "
            "forbids. Leave that out, and open all the data in every process."
        )
    return found


def _of_strategy(strategy: Any) -> Replicas:
    import tensorflow as tf

    remote = (
        tf.distribute.MultiWorkerMirroredStrategy,
        tf.distribute.ParameterServerStrategy,
        tf.distribute.TPUStrategy,
    )
    if isinstance(strategy, remote):
        raise NotImplementedError(
            f"Keras cannot be fed an adapter under {type(strategy).__name__}. Use the JAX or torch "
            "backend, or a custom loop over `data.to_tf_dataset(input_context=...)`."
        )
    return Replicas(devices=strategy.num_replicas_in_sync)


def _of_torch(model: keras.Model, distribution: Any, predicts: bool) -> Replicas:
    import torch.distributed as distributed

    if isinstance(distribution, keras.distribution.ModelParallel):
        raise NotImplementedError(
            "Adapters work under `ModelParallel` on JAX. On torch, use `DataParallel`."
        )
    if predicts or not (distributed.is_available() and distributed.is_initialized()):
        return Replicas()
    rank, count = distributed.get_rank(), distributed.get_world_size()
    if count > 1 and not hasattr(model, "ddp_model"):
        raise NotImplementedError(
            f"Keras {keras.__version__} does not share gradients or metrics among torch processes. "
            "Upgrade to 3.16, or write a loop over `data.batches(shard=(rank, count))`."
        )
    return Replicas((rank, count), 1, rank, count)


def _of_jax(distribution: Any) -> Replicas:
    import jax

    sharding = distribution.get_data_layout((None,)).backend_layout
    total = sharding.mesh.shape[sharding.spec[0]]
    held = sorted(
        {at.start or 0 for (at,) in sharding.addressable_devices_indices_map((total,)).values()}
    )
    rank, rest = divmod(held[0], len(held))
    if rest or total % len(held) or held[-1] - held[0] >= len(held):
        raise NotImplementedError(
            "Along the mesh's batch axis, each process needs equally many devices, side by side. "
            "Order them as `jax.devices()` does."
        )
    processes = sorted({device.process_index for device in sharding.device_set})
    if 1 < len(processes) < jax.process_count():
        raise NotImplementedError("The mesh must have devices of all processes, or of just one.")
    own = processes.index(jax.process_index())
    return Replicas((rank, total // len(held)), len(held), own, len(processes))
