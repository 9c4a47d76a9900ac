"""Records what layers do on eager torch, and replays it once the batches keep their shape.

Keras compiles no torch step unless asked, and a recipe is over a thousand small operations. For
small images, and on a GPU, Keras's Python round them takes longer than the work.
"""

import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import keras
import numpy as np

from keras_dataio.layers.functional.tensors import Tensor
from keras_dataio.layers.sample import Sample

Program = Callable[..., Any]

# Recording takes about a second, so a short run, or sizes that keep changing, go without.
_CALLS_BEFORE_RECORDING = 16


@dataclass
class _History:
    last: object = None
    repeats: int = 0
    patience: int = _CALLS_BEFORE_RECORDING
    recorded: object = None
    program: Program | None = None


# Not on the layers, which must stay fit to copy and to pickle.
_HISTORIES: weakref.WeakKeyDictionary[Any, _History] = weakref.WeakKeyDictionary()


def transform(layer: Any, sample: Sample, training: bool) -> Sample:
    """What `layer.transform` gives."""
    if training and keras.backend.backend() == "torch" and _can_record(layer):
        from torch.utils import _pytree  # Unlike `keras.tree`, it keeps the order of a dict.

        tensors, nesting = _pytree.tree_flatten(sample)
        streams = [own.generator.state for own in layer._flatten_layers()]
        inputs = [*tensors, *(own.value for own in streams)]
        if _are_plain(inputs) and (program := _program(layer, nesting, streams, inputs)):
            result, states = program(*inputs)
            for stream, state in zip(streams, states, strict=True):
                stream.assign(state)
            return dict(result)
    return dict(layer.transform(sample, training))


def _can_record(layer: Any) -> bool:
    import torch

    return not (
        torch.compiler.is_compiling()
        or torch.is_inference_mode_enabled()
        or torch._C._are_functorch_transforms_active()
        # Recording patches `torch.nn.Module` for all threads.
        or threading.current_thread() is not threading.main_thread()
    ) and all(
        # Other code may count, print or draw in Python, or have weights.
        type(own).__module__.startswith(f"{__package__}.") and hasattr(own, "generator")
        for own in layer._flatten_layers()
    )


def _are_plain(inputs: list[Any]) -> bool:
    import torch

    return not (
        # A Keras mask is an attribute of its tensor.
        any(type(x) not in (torch.Tensor, torch.nn.Parameter) or vars(x) for x in inputs)
        or any(x.requires_grad or x.device != inputs[-1].device for x in inputs)
        or (inputs[-1].is_cuda and torch.cuda.is_current_stream_capturing())
    )


def _program(layer: Any, nesting: Any, streams: list[Any], inputs: list[Tensor]) -> Program | None:
    """Counts this call, and gives the recording for it if there is one by now."""
    key = (
        nesting,
        [(x.shape, x.stride(), x.dtype, x.device) for x in inputs],
        [_snapshot(own) for own in layer._flatten_layers()],
    )
    history = _HISTORIES.setdefault(layer, _History())
    history.repeats = history.repeats + 1 if key == history.last else 1
    history.last = key
    if key != history.recorded and history.repeats > history.patience:
        history.patience *= 2  # Or sizes that come in runs would spend their time recording.
        history.recorded, history.program = key, _record(layer, nesting, streams, inputs)
    return history.program if key == history.recorded else None


def _snapshot(layer: Any) -> object:
    """It differs from an earlier one if a setting has changed."""

    def copied(value: Any) -> object:
        if isinstance(value, int | float | str):
            return value
        if isinstance(value, list | tuple):
            return list(map(copied, value))
        if isinstance(value, np.ndarray | np.generic):
            return value.tolist()
        if isinstance(value, keras.Variable) or keras.ops.is_tensor(value):
            return object()  # It can change on the device, unseen.
        return id(value)

    public = [value for name, value in vars(layer).items() if not name.startswith("_")]
    return copied([layer.compute_dtype, *public])


def _record(layer: Any, nesting: Any, streams: list[Any], inputs: list[Tensor]) -> Program | None:
    """A pure function from the sample's tensors and the streams' states to the new ones."""
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils import _pytree

    nestings = []

    def step(*inputs: Tensor) -> list[Tensor]:
        tensors, states = inputs[: -len(streams)], inputs[-len(streams) :]
        with keras.StatelessScope(list(zip(streams, states, strict=True))) as scope:
            result = layer.transform(_pytree.tree_unflatten(tensors, nesting), True)
        outputs, own = _pytree.tree_flatten((result, list(map(scope.get_current_value, streams))))
        nestings.append(own)
        return outputs

    try:  # New objects, since one tensor under two keys would be recorded as one input.
        program: Program = make_fx(step)(*(own.detach() for own in inputs))
    except RuntimeError:  # An operation of Keras's has read a value back to the host.
        return None
    return lambda *inputs: _pytree.tree_unflatten(program(*inputs), nestings[0])
