"""One training step, as a pure function of the state and one device's share of the batch."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from pcjax import models
from pcjax.datasets.augment import augment
from pcjax.datasets.batch import Batch
from pcjax.ops.devices import AxisName
from pcjax.ops.norm import sum_devices
from pcjax.training.optimizer import learning_rate, norm_decay
from pcjax.training.recipe import Recipe
from pcjax.training.state import TrainState


class Report(NamedTuple):
    """What the host reads of a step, the same on every device."""

    committed: Bool[Array, ""]  # false if the step left the state as it was
    pairs: Int[Array, ""]  # the capacity that the neighbour search needed; 0 with no search
    metrics: dict[str, Float[Array, ""]]


def _sum_gradients(
    gradients: PyTree, split: PyTree, axis_name: AxisName, clip_norm: float
) -> PyTree:
    """The whole batch's gradient, clipped. That of a split kernel is complete already."""
    leaves, structure = jax.tree.flatten(gradients)
    flags = jax.tree.leaves(split)
    shared = [leaf for leaf, flag in zip(leaves, flags, strict=True) if flag]
    copied = sum_devices(
        [leaf for leaf, flag in zip(leaves, flags, strict=True) if not flag], axis_name
    )
    scale: Array | int = 1
    if clip_norm:
        squares = [sum(jnp.vdot(leaf, leaf) for leaf in part) for part in (copied, shared)]
        norm = jnp.sqrt(squares[0] + sum_devices(squares[1], axis_name))
        scale = clip_norm / jnp.maximum(norm, clip_norm)
    return jax.tree.unflatten(
        structure, [scale * (shared if flag else copied).pop(0) for flag in flags]
    )


def train_step(
    recipe: Recipe,
    capacity: int,
    axis_name: AxisName,
    split: PyTree,
    state: TrainState,
    batch: Batch,
) -> tuple[TrainState, Report]:
    """Augments, differentiates and updates.

    A step fails if its loss is not finite, or if any device finds more pairs of neighbours than
    `capacity`. It then returns the state unchanged but marked as halted, and later steps change
    nothing either. So the host can queue steps without waiting for each one's report.
    `split` marks the parameters of which this device holds only some rows.
    """
    config, progress = recipe.config, state.step / recipe.steps
    augment_key, key = jax.random.split(jax.random.fold_in(jax.random.key(config.seed), state.step))
    batch = augment(augment_key, batch, config.augment, recipe.preprocessing, axis_name)
    context = models.Context(capacity, axis_name, norm_decay(config, progress))

    def share_of_loss(params: PyTree) -> tuple[Array, PyTree]:
        applied = models.apply(
            recipe.network, {**state.variables, "params": params}, batch, key, context
        )
        metrics = recipe.objective(applied, batch, state.terms, axis_name)
        # Each device has the whole batch's loss, and their gradients are summed.
        return metrics["loss"] / sum_devices(1, axis_name), (metrics, applied)

    gradients, (metrics, applied) = jax.grad(share_of_loss, has_aux=True)(state.params)
    gradients = _sum_gradients(gradients, split, axis_name, config.optimizer.clip_norm)
    updates, optimizer = recipe.optimizer.update(gradients, state.optimizer, state.params)
    params = optax.apply_updates(state.params, updates)
    terms = recipe.objective.update(applied.output, batch, state.terms, axis_name)
    updated = TrainState(
        state.step + 1, state.halted, params, applied.batch_stats, optimizer, terms
    )

    pairs = jnp.zeros((), jnp.int32) if applied.pairs is None else applied.pairs
    pairs = pairs if axis_name is None else lax.pmax(pairs, axis_name)
    committed = ~state.halted & jnp.isfinite(metrics["loss"]) & (pairs <= capacity)
    state = jax.tree.map(lambda new, old: jnp.where(committed, new, old), updated, state)
    metrics["learning_rate"] = learning_rate(config.optimizer, progress)
    return state._replace(halted=~committed), Report(committed, pairs, metrics)
