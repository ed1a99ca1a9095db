"""The built-in loss terms, each in the form that a user's own takes.

A term is a function `(output, batch) -> scalar`. A term with state that no gradient moves is a
class with `init`, `__call__` and `update`, as `CenterLoss` is. A term sees the whole batch, unless
it has a parameter `axis_name`: then it gets one device's share, and sums over the devices itself.
"""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pcjax import losses
from pcjax.datasets.batch import Batch
from pcjax.models.calling import Output
from pcjax.ops.devices import AxisName, mean_devices
from pcjax.ops.norm import sum_devices

FEW_ROWS = 100  # A class with fewer rows in a batch counts for less.

type Scalar = Float[Array, ""]
type Centers = Float[Array, "classes width"]


def labelled_rows(output: Output, batch: Batch) -> tuple[Array, Array, Array]:
    """Logits, embeddings and labels, with a row for each cloud or point. -1 labels the padding."""
    labels = jnp.asarray(batch.labels)
    if batch.mask is not None and labels.shape == batch.mask.shape:
        labels = jnp.where(batch.mask, labels, -1)
    logits, embeddings = (x.reshape(labels.size, -1) for x in (output.logits, output.embedding))
    return logits, embeddings, labels.ravel()


def _mean(values: Array, weights: Array, axis_name: AxisName) -> Scalar:
    weights = weights.astype(values.dtype)
    total, weight = sum_devices(((values * weights).sum(), weights.sum()), axis_name)
    return total / jnp.maximum(weight, 1)


def accuracy(output: Output, batch: Batch, *, axis_name: AxisName) -> Scalar:
    """The share of the labelled rows that are right."""
    logits, _, labels = labelled_rows(output, batch)
    return _mean((logits.argmax(1) == labels).astype(jnp.float32), labels >= 0, axis_name)


def cross_entropy(
    output: Output,
    batch: Batch,
    smoothing: float = 0.0,
    class_weights: Float[np.ndarray, " classes"] | None = None,
    *,
    axis_name: AxisName,
) -> Scalar:
    """The mean over the labelled rows."""
    logits, _, labels = labelled_rows(output, batch)
    weights = 1 if class_weights is None else jnp.asarray(class_weights)[labels]
    return _mean(
        losses.cross_entropy(logits, labels, smoothing), (labels >= 0) * weights, axis_name
    )


def soft_iou(output: Output, batch: Batch, *, axis_name: AxisName) -> Scalar:
    """One minus the mean IoU of the batch's classes, with probabilities in place of counts."""
    logits, _, labels = labelled_rows(output, batch)
    truth = jax.nn.one_hot(labels, logits.shape[1], dtype=logits.dtype)
    odds = jax.nn.softmax(logits) * (labels >= 0)[:, None]
    both, found, true = sum_devices([x.sum(0) for x in (odds * truth, odds, truth)], axis_name)
    return _mean(1 - both / (found + true - both + 1), jnp.minimum(true / FEW_ROWS, 1), None)


def doubt(output: Output, batch: Batch, *, axis_name: AxisName) -> Scalar:
    """How far the rows with no label are from equal odds for all classes. Others count as zero."""
    logits, _, labels = labelled_rows(output, batch)
    divergence = -jax.nn.log_softmax(logits).mean(1) - np.log(logits.shape[1])
    return mean_devices(jnp.where(labels < 0, divergence, 0).mean(), axis_name)


def orthogonality(output: Output, batch: Batch, *, axis_name: AxisName) -> Scalar | None:
    """The mean over the clouds, for a network that has a feature transform."""
    if output.feature_transform is None:
        return None
    return mean_devices(losses.orthogonality_penalty(output.feature_transform).mean(), axis_name)


@dataclasses.dataclass(frozen=True)
class CenterLoss:
    """Pulls each embedding towards its class's centre. The centres are the term's state."""

    rate: float = 0.3

    def init(self, output: Output) -> Centers:
        """The centres start at zero."""
        return jnp.zeros((output.logits.shape[-1], output.embedding.shape[-1]), jnp.float32)

    def __call__(
        self, output: Output, batch: Batch, centers: Centers, *, axis_name: AxisName
    ) -> Scalar:
        _, embeddings, labels = labelled_rows(output, batch)
        return _mean(losses.center_loss(embeddings, labels, centers), labels >= 0, axis_name)

    def update(
        self, output: Output, batch: Batch, centers: Centers, *, axis_name: AxisName
    ) -> Centers:
        """The centres after this batch."""
        _, embeddings, labels = labelled_rows(output, batch)
        return losses.update_centers(centers, embeddings, labels, self.rate, axis_name)
