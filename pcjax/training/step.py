"""One training step, as a pure function of the state and one device's share of the batch."""

import dataclasses
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict

from pcjax import losses
from pcjax.data.augment import augment
from pcjax.data.batch import Batch
from pcjax.data.preprocessing import Preprocessing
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

    @property
    def optimizer(self) -> optax.GradientTransformation:
        """The config's optimizer, scheduled over this run."""
        return build_optimizer(self.config, self.steps)


class Report(NamedTuple):
    """What the host reads of a step, the same on every device."""

    committed: Bool[Array, ""]
    pairs: Int[Array, ""]  # the capacity that the neighbour search needed; 0 with no search
    metrics: dict[str, Float[Array, ""]]


def _loss_terms(
    config: ConfigDict, output: Output, labels: Any, centers: Array
) -> dict[str, Array]:
    """Each unweighted term, their weighted sum `loss`, and `accuracy`, per cloud."""
    terms = {
        "cross_entropy": losses.cross_entropy(output.logits, labels, config.loss.label_smoothing),
        "center_loss": losses.center_loss(output.embedding, labels, centers),
    }
    loss = terms["cross_entropy"] + config.loss.center_weight * terms["center_loss"]
    if output.feature_transform is not None:
        terms["orthogonality"] = losses.orthogonality_penalty(output.feature_transform)
        loss += config.loss.orthogonality_weight * terms["orthogonality"]
    return {"loss": loss, **terms, "accuracy": (output.logits.argmax(-1) == labels).astype(float)}


def train_step(
    recipe: Recipe, capacity: int, axis_name: str | None, state: TrainState, batch: Batch
) -> tuple[TrainState, Report]:
    """Augments, differentiates and updates.

    A non-finite loss, or more neighbours than `capacity` on any device, returns the state
    unchanged and halted. So the host may queue steps ahead and read their reports late.
    """
    config, progress = recipe.config, state.step / recipe.steps
    step_key = jax.random.fold_in(jax.random.key(config.seed), state.step)
    augment_keys, dropout_keys = jax.vmap(
        lambda example: jax.random.split(jax.random.fold_in(step_key, example)), out_axes=1
    )(batch.ids)
    batch = augment(batch, augment_keys, config.augment, recipe.preprocessing)
    training = Training(dropout_keys, norm_decay(config, progress), axis_name)

    def share_of_loss(params: Any) -> tuple[Array, Any]:
        variables = {**state.variables, "params": params}
        output: Any
        output, changed = recipe.network.apply(
            variables, batch, training, capacity, mutable=["batch_stats"]
        )
        terms = _loss_terms(config, output, batch.labels, state.centers)
        shares = {name: term.sum() / config.train.batch_size for name, term in terms.items()}
        return shares["loss"], (shares, output, changed.get("batch_stats", {}))

    gradients, (shares, output, batch_stats) = jax.grad(share_of_loss, has_aux=True)(state.params)
    gradients, metrics = sum_devices((gradients, shares), axis_name)
    updates, optimizer = recipe.optimizer.update(gradients, state.optimizer, state.params)
    centers = losses.update_centers(
        state.centers,
        output.embedding,
        jnp.asarray(batch.labels),
        config.loss.center_rate,
        axis_name,
    )
    params = optax.apply_updates(state.params, updates)
    updated = TrainState(state.step + 1, state.halted, params, batch_stats, optimizer, centers)

    pairs = jnp.zeros((), jnp.int32) if output.pairs is None else output.pairs.max()
    pairs = pairs if axis_name is None else lax.pmax(pairs, axis_name)
    committed = ~state.halted & jnp.isfinite(metrics["loss"]) & (pairs <= capacity)
    state = jax.tree.map(lambda new, old: jnp.where(committed, new, old), updated, state)
    metrics["learning_rate"] = learning_rate(config, progress)
    return state._replace(halted=~committed), Report(committed, pairs, metrics)
