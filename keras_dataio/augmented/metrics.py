"""Questions about the metrics that a model was compiled with."""

from typing import Any

import keras

# Like those with thresholds, these take every label above 0 for a positive.
_COUNTING = (keras.metrics.FBetaScore, keras.metrics.BinaryAccuracy)


def _metrics(model: keras.Model) -> list[Any]:
    compiled = getattr(model, "_compile_metrics", None)
    given = [getattr(compiled, name, None) for name in ("_user_metrics", "_user_weighted_metrics")]
    # Keras resolves these two by the shapes.
    named = [own for own in keras.tree.flatten(given) if own not in (None, "accuracy", "acc")]
    return [keras.metrics.get(metric) for metric in named]


def counts_hard_labels(model: keras.Model) -> bool:
    """Whether a compiled metric would misread a soft label."""
    return any(hasattr(own, "thresholds") or isinstance(own, _COUNTING) for own in _metrics(model))


def sparse_metric(model: keras.Model) -> str | None:
    """The name of a compiled metric that takes class ids, if there is one."""
    for metric in _metrics(model):
        name = getattr(metric, "__name__", type(metric).__name__)
        is_iou = getattr(metric, "sparse_y_true", False) and not isinstance(
            metric, keras.metrics.BinaryIoU
        )
        if is_iou or name.lower().startswith("sparse"):
            return name
    return None
