"""One training step, as a pure function of the state and one device's share of the batch."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict

from pcjax import losses
from pcjax.datasets.augment import augment
from pcjax.datasets.batch import Batch
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.models import Output, Training
from pcjax.ops.norm import sum_devices
from pcjax.training.optimizer import build_optimizer, learning_rate, norm_decay
from pcjax.training.state import TrainState


@dataclasses.dataclass(frozen=True)
class Recipe:
    """What stays the same throughout a run."""

    config: ConfigDict
    network: nn.Module
    preprocessing: Preprocessing
    steps: int
    class_weights: Float[np.ndarray, " classes"] | None = None

    @property
    def keeps_centers(self) -> bool:
        """A classifier's centres also score unknown shapes; a segmenter's serve only the loss."""
        return not self.preprocessing.blocks or self.config.loss.center_weight > 0

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """The config's optimizer, scheduled over this run."""
        return build_optimizer(self.config, self.steps)


class Report(NamedTuple):
    """What the host reads of a step, the same on every device."""

    committed: Bool[Array, ""]
    pairs: Int[Array, ""]  # the capacity that the neighbour search needed; 0 with no search
    metrics: dict[str, Float[Array, ""]]


def _examples(output: Output, batch: Batch) -> tuple[Array, Array, Array]:
    """Logits, embeddings and labels, with a row for each cloud or for each point."""
    labels = jnp.asarray(batch.labels)
    if labels.ndim == 2 and batch.mask is not None:
        labels = jnp.where(batch.mask, labels, -1)
    logits, embeddings = (x.reshape(labels.size, -1) for x in (output.logits, output.embedding))
    return logits, embeddings, labels.ravel()


def _loss_shares(
    recipe: Recipe, output: Output, batch: Batch, centers: Array, axis_name: str | None
) -> dict[str, Array]:
    """This device's share of the mean of each unweighted term, of `loss` and of `accuracy`."""
    settings, (logits, embeddings, labels) = recipe.config.loss, _examples(output, batch)
    counted = (labels >= 0).astype(logits.dtype)
    weights = counted
    if recipe.class_weights is not None:
        weights = counted * jnp.asarray(recipe.class_weights, logits.dtype)[labels]
    count, weight = sum_devices((counted.sum(), weights.sum()), axis_name)
    counted, weights = counted / jnp.maximum(count, 1), weights / jnp.maximum(weight, 1)

    entropies = losses.cross_entropy(logits, labels, settings.label_smoothing)
    terms = {"cross_entropy": (entropies * weights).sum()}
    loss = terms["cross_entropy"]
    if recipe.keeps_centers:
        terms["center_loss"] = (losses.center_loss(embeddings, labels, centers) * counted).sum()
        loss += settings.center_weight * terms["center_loss"]
    if output.feature_transform is not None:
        penalties = losses.orthogonality_penalty(output.feature_transform)
        terms["orthogonality"] = (penalties * counted).sum()
        loss += settings.orthogonality_weight * terms["orthogonality"]
    return {"loss": loss, **terms, "accuracy": ((logits.argmax(1) == labels) * counted).sum()}


def _sum_gradients(gradients: Any, split: Any, axis_name: str | None, clip_norm: float) -> Any:
    """The whole batch's gradient, clipped. That of a split kernel is complete already."""
    leaves, structure = jax.tree.flatten(gradients)
    flags = jax.tree.leaves(split)
    shared = [leaf for leaf, flag in zip(leaves, flags, strict=True) if flag]
    copied = sum_devices(
        [leaf for leaf, flag in zip(leaves, flags, strict=True) if not flag], axis_name
    )
    scale: Any = 1
    if clip_norm:
        squares = [sum(jnp.vdot(leaf, leaf) for leaf in part) for part in (copied, shared)]
        norm = jnp.sqrt(squares[0] + sum_devices(squares[1], axis_name))
        scale = clip_norm / jnp.maximum(norm, clip_norm)
    return jax.tree.unflatten(
        structure, [scale * (shared if flag else copied).pop(0) for flag in flags]
    )


def _augmented(recipe: Recipe, step: Array, batch: Batch) -> tuple[Batch, Array]:
    """The batch as the network sees it, and a dropout key per cloud."""
    step_key = jax.random.fold_in(jax.random.key(recipe.config.seed), step)
    augment_keys, dropout_keys = jax.vmap(
        lambda example: jax.random.split(jax.random.fold_in(step_key, example)), out_axes=1
    )(batch.ids)
    return augment(batch, augment_keys, recipe.config.augment, recipe.preprocessing), dropout_keys


def train_step(
    recipe: Recipe,
    capacity: int,
    axis_name: str | None,
    split: Any,
    state: TrainState,
    batch: Batch,
) -> tuple[TrainState, Report]:
    """Augments, differentiates and updates.

    A non-finite loss, or more neighbours than `capacity` on any device, returns the state
    unchanged and halted. So the host may queue steps ahead and read their reports late.
    `split` marks the parameters of which this device holds only some rows.
    """
    config, progress = recipe.config, state.step / recipe.steps
    batch, dropout_keys = _augmented(recipe, state.step, batch)
    training = Training(dropout_keys, norm_decay(config, progress), axis_name)

    def share_of_loss(params: Any) -> tuple[Array, Any]:
        variables = {**state.variables, "params": params}
        output: Any
        output, changed = recipe.network.apply(
            variables, batch, training, capacity, mutable=["batch_stats"]
        )
        shares = _loss_shares(recipe, output, batch, state.centers, axis_name)
        return shares["loss"], (shares, output, changed.get("batch_stats", {}))

    gradients, (shares, output, batch_stats) = jax.grad(share_of_loss, has_aux=True)(state.params)
    gradients = _sum_gradients(gradients, split, axis_name, config.optimizer.clip_norm)
    metrics = sum_devices(shares, axis_name)
    updates, optimizer = recipe.optimizer.update(gradients, state.optimizer, state.params)
    centers = state.centers
    if recipe.keeps_centers:
        _, embeddings, labels = _examples(output, batch)
        rate = config.loss.center_rate
        centers = losses.update_centers(centers, embeddings, labels, rate, axis_name)
    params = optax.apply_updates(state.params, updates)
    updated = TrainState(state.step + 1, state.halted, params, batch_stats, optimizer, centers)

    pairs = jnp.zeros((), jnp.int32) if output.pairs is None else output.pairs
    pairs = pairs if axis_name is None else lax.pmax(pairs, axis_name)
    committed = ~state.halted & jnp.isfinite(metrics["loss"]) & (pairs <= capacity)
    state = jax.tree.map(lambda new, old: jnp.where(committed, new, old), updated, state)
    metrics["learning_rate"] = learning_rate(config, progress)
    return state._replace(halted=~committed), Report(committed, pairs, metrics)
