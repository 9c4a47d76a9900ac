"""What must differ between the copies of a model on torch and TensorFlow, and what must not.

JAX computes a global batch as one array, so it has no copies.
"""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import keras
import numpy as np

from keras_dataio.bridge.replicas import BACKEND, Replicas


@contextmanager
def own_streams(model: keras.Model, replicas: Replicas) -> Iterator[None]:
    """Copies that were seeded alike draw differently within, and alike again afterwards."""
    with ExitStack() as stack:
        toggle_seeds(model, replicas)
        stack.callback(toggle_seeds, model, replicas)
        for generator in torch_generators() if replicas.processes > 1 else ():
            import torch

            seed = torch.randint(2**31, (), generator=generator, device=generator.device)
            stack.callback(generator.set_state, generator.get_state())
            generator.manual_seed(int(seed) + replicas.process)
        yield


def torch_generators() -> list[Any]:
    """Torch's own, which Keras's `Dropout` draws from when it has no seed."""
    if BACKEND != "torch":
        return []
    import torch

    found = [torch.default_generator]
    if torch.cuda.is_initialized():
        found.append(torch.cuda.default_generators[torch.cuda.current_device()])
    return found


def toggle_seeds(model: keras.Model, replicas: Replicas) -> None:
    """Gives each copy but the first its own random streams, or takes that back."""
    if replicas.count == 1 or BACKEND == "jax":
        return
    generators = (own for layer in model._flatten_layers() for own in layer._seed_generators)
    for state in {id(own): own.state for own in generators}.values():
        copies = {replicas.process: state}
        if BACKEND == "tensorflow":
            copies = dict(
                enumerate(model.distribute_strategy.experimental_local_results(state.value))
            )
        for number, copy in copies.items():
            seed_and_step = np.array(copy.numpy())
            seed_and_step[0] ^= zlib.crc32(b"%d" % number) >> 1 if number else 0
            copy.assign(seed_and_step)


def share_statistics(model: keras.Model, replicas: Replicas) -> None:
    """DDP sends rank 0's running statistics to all, but Keras does not register them as such."""
    if BACKEND != "torch" or replicas.processes == 1:
        return
    import torch.distributed

    for layer in model._flatten_layers():
        if isinstance(layer, keras.layers.BatchNormalization) and layer.built:
            for variable in (layer.moving_mean, layer.moving_variance):
                torch.distributed.broadcast(variable.value.data, 0)


def check_weights(model: keras.Model, replicas: Replicas) -> None:
    if BACKEND != "torch" or replicas.processes == 1:
        return
    sums = [own.value.detach().float().abs().sum().item() for own in model.trainable_weights]
    first, *others = replicas.gather(sums)
    if not np.allclose(first, others, rtol=1e-5, atol=0, equal_nan=True):
        raise RuntimeError(
            "The processes' weights have drifted apart. A custom `train_step` shares its gradients "
            "only if it calls `self.ddp_model(x)` in place of `self(x)`."
        )
