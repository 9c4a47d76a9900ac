"""Records what layers do on eager torch, and replays it once the batches keep their shape.

Keras compiles no torch step unless asked, and a recipe is over a thousand small operations. On a
GPU their Python calls take many times as long as the work, so there a CUDA graph launches them.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras

from keras_dataio.layers.functional.tensors import Tensor
from keras_dataio.layers.sample import Sample

Program = Callable[..., Any]

# Recording takes about a second, so a short run, or sizes that keep changing, go without.
_CALLS_BEFORE_RECORDING = 16
_SETTINGS = (int, float, str, tuple)


@dataclass
class _History:
    last: object = None
    repeats: int = 0
    recorded: object = None
    program: Program | None = None


# Not on the layers, which must stay fit to copy and to pickle.
_HISTORIES: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def transform(layer: Any, sample: Sample, training: bool) -> Sample:
    """What `layer.transform` gives."""
    key = _key(layer, sample) if training and keras.backend.backend() == "torch" else None
    if key is not None:
        history = _HISTORIES.setdefault(layer, _History())
        history.repeats = history.repeats + 1 if key == history.last else 1
        history.last = key
        streams = [own.generator.state for own in layer._flatten_layers()]
        inputs = [own.contiguous() for own in keras.tree.flatten(sample)]
        inputs += [own.value for own in streams]
        if key != history.recorded and history.repeats > _CALLS_BEFORE_RECORDING:
            history.recorded, history.program = key, None  # Frees the old one's memory first.
            history.program = _record(layer, sample, streams, inputs)
        if key == history.recorded and history.program:
            result, states = history.program(*inputs)
            for stream, state in zip(streams, states, strict=True):
                stream.assign(state)
            return dict(result)
    return dict(layer.transform(sample, training))


def _key(layer: Any, sample: Sample) -> object:
    """All that a recording depends on, or `None` if the call must run as it is written."""
    import torch

    # Recording patches `torch.nn.Module` for all threads.
    if torch.compiler.is_compiling() or threading.current_thread() is not threading.main_thread():
        return None
    layers, inputs = layer._flatten_layers(), keras.tree.flatten_with_path(sample)
    device = layer.generator.state.value.device
    if (
        # Other code may count, print or draw in Python.
        not all(type(own).__module__.startswith(f"{__package__}.") for own in layers)
        # A Keras mask is an attribute of its tensor.
        or any(type(x) is not torch.Tensor or vars(x) for _, x in inputs)
        or any(x.requires_grad or x.device != device for _, x in inputs)
        or torch.is_inference_mode_enabled()
        or (device.type == "cuda" and torch.cuda.is_current_stream_capturing())
    ):
        return None
    return (
        [(path, x.shape, x.dtype, device) for path, x in inputs],
        [value for own in layers for value in vars(own).values() if isinstance(value, _SETTINGS)],
    )


def _record(layer: Any, sample: Sample, streams: list[Any], inputs: list[Tensor]) -> Program | None:
    """A pure function from the sample's tensors and the streams' states to the new ones."""
    import torch
    from torch.fx.experimental.proxy_tensor import make_fx

    def step(*inputs: Tensor) -> tuple[Sample, list[Tensor]]:
        tensors, states = inputs[: -len(streams)], inputs[-len(streams) :]
        with keras.StatelessScope(list(zip(streams, states, strict=True))) as scope:
            result = layer.transform(keras.tree.pack_sequence_as(sample, tensors), True)
        return dict(result), [scope.get_current_value(own) for own in streams]

    # Copies, since one tensor under two keys would be recorded as one input.
    inputs = [own.detach().clone() for own in inputs]
    try:
        program: Program = make_fx(step)(*inputs)
    except RuntimeError:  # An operation of Keras's has read a value back to the host.
        return None
    if inputs[0].is_cuda and not torch.are_deterministic_algorithms_enabled():
        return _CudaGraph(program, inputs)
    return program


class _CudaGraph:
    """It reads its inputs from `slots`, and always writes to the same memory."""

    def __init__(self, program: Program, slots: list[Tensor]) -> None:
        import torch

        self._program = program  # It owns the constants.
        self._slots, self._graph = slots, torch.cuda.CUDAGraph()
        with (
            torch.cuda.device(slots[0].device),
            torch.cuda.graph(
                self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"
            ),
        ):
            self._results = program(*slots)

    def __call__(self, *inputs: Tensor) -> Any:
        for slot, values in zip(self._slots, inputs, strict=True):
            slot.copy_(values)
        self._graph.replay()
        return keras.tree.map_structure(lambda own: own.clone(), self._results)
