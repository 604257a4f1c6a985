"""The loss of each task, in Keras operations, which run on any backend."""

from typing import Any

from keras import ops

Tensor = Any
"""A tensor of the Keras backend, or a NumPy array."""


def detection_loss(targets: Tensor, scores: Tensor) -> Tensor:
    """Compute the cross-entropy, averaged over the samples and summed over the outputs.

    Args:
        targets: (batch, outputs), each 0, 1, or NaN where it does not count.
        scores: (batch, outputs), as logits.

    Returns:
        The scalar loss.
    """
    valid_mask = ops.isfinite(targets)
    losses = ops.binary_crossentropy(ops.where(valid_mask, targets, 0.0), scores, from_logits=True)
    totals = ops.sum(ops.where(valid_mask, losses, 0.0), axis=0)
    counts = ops.sum(ops.cast(valid_mask, "float32"), axis=0)
    return ops.sum(ops.divide_no_nan(totals, counts))


def rating_loss(targets: Tensor, predictions: Tensor) -> Tensor:
    """Compute the mean squared error over the targets that are not missing.

    Args:
        targets: (batch, outputs), with NaN where one is missing.
        predictions: (batch, outputs).

    Returns:
        The scalar loss.
    """
    valid_mask = ops.isfinite(targets)
    weights = ops.cast(valid_mask, "float32")
    errors = (ops.where(valid_mask, targets, 0.0) - predictions) * weights
    return ops.divide_no_nan(ops.sum(errors**2), ops.sum(weights))


LOSSES = {
    "detect": detection_loss,
    "outline": detection_loss,  # Only saved networks have this task, and they are not trained again.
    "rate": rating_loss,
    "classify": detection_loss,
    "regress": rating_loss,
}
