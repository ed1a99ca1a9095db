"""Optimizers and schedules. Schedules are fractions of the run, so a short run anneals fully."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array
from ml_collections import ConfigDict

AUTOMATIC_EPOCHS = 100


def count_steps(config: ConfigDict, examples: int) -> int:
    """The length of the run."""
    train = config.train
    steps = math.ceil((train.epochs or AUTOMATIC_EPOCHS) * examples / train.batch_size)
    least, most = train.automatic_steps
    return train.steps or (steps if train.epochs else min(max(steps, least), most))


def _stage(config: ConfigDict, progress: Any) -> Array:
    return jnp.floor(progress / config.optimizer.stage_fraction)


def learning_rate(config: ConfigDict, progress: Any) -> Array:
    """The rate at `progress`, which goes from 0 to 1 over the run."""
    settings = config.optimizer
    rate = jnp.asarray(settings.learning_rate)
    if settings.schedule == "staircase":
        rate *= jnp.maximum(settings.stage_factor ** _stage(config, progress), 0.01)
    elif settings.schedule == "cosine":
        rate *= (1 + jnp.cos(jnp.pi * progress)) / 2
    if settings.warmup_fraction:
        rate *= jnp.clip(progress / settings.warmup_fraction, 0.01, 1)
    return rate


def norm_decay(config: ConfigDict, progress: Any) -> Array | float:
    """The decay of batch norm's running averages: 0.5, 0.75, 0.875 and so on, up to 0.99."""
    if config.train.norm_decay is not None:
        return config.train.norm_decay
    return jnp.minimum(1 - 0.5 ** (_stage(config, progress) + 1), 0.99)


def build_optimizer(config: ConfigDict, steps: int) -> optax.GradientTransformation:
    """The config's optimizer for a run of that many steps. The step clips the gradients."""
    settings = config.optimizer
    if settings.name == "sgd":
        chain = [optax.trace(settings.momentum)]
    else:
        chain = [optax.scale_by_adam(settings.momentum)]
    if settings.weight_decay:
        decay = optax.add_decayed_weights(
            settings.weight_decay, lambda params: jax.tree.map(lambda x: x.ndim > 1, params)
        )
        chain.insert(1 if settings.name == "adamw" else 0, decay)
    rate = optax.scale_by_learning_rate(lambda step: learning_rate(config, step / steps))
    return optax.chain(*chain, rate)
