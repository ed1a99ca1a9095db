"""Optimizers and schedules. Schedules are fractions of the run, so a short run anneals fully."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, PyTree
from ml_collections import ConfigDict

from pcjax.config.keys import FRACTION, NOT_NEGATIVE, POSITIVE, between, key, one_of
from pcjax.runtime.parallel import SPLIT_KERNEL


@dataclasses.dataclass(frozen=True)
class OptimizerKeys:
    """The keys of `optimizer`."""

    name: str = key(
        "adam",
        "The update rule. Muon takes the kernels, and AdamW the rest.",
        one_of("adam", "adamw", "sgd", "muon"),
    )
    learning_rate: float = key(1e-3, "The highest rate of the schedule.", POSITIVE)
    momentum: float = key(0.9, "SGD's momentum, or Adam's beta 1.", FRACTION)
    muon_iterations: int = key(5, "Newton-Schulz steps on each kernel's update.", between(1, 20))
    adam_share: float = key(1.0, "Beside Muon, AdamW has this share of the rate.", POSITIVE)
    weight_decay: float = key(
        0.0, "On kernels: decoupled in AdamW and Muon, else an L2 term.", NOT_NEGATIVE
    )
    clip_norm: float = key(0.0, "The largest global gradient norm; 0 for no limit.", NOT_NEGATIVE)
    schedule: str = key("staircase", "Of the rate.", one_of("staircase", "cosine", "constant"))
    warmup_fraction: float = key(0.0, "The share of the run in which the rate rises.", FRACTION)
    stage_fraction: float = key(
        200_000 / (250 * 9840),
        "The share of the run in each stage. PointNet's have 200,000 of 250 x 9,840 examples.",
        POSITIVE,
    )
    stage_factor: float = key(0.7, "Multiplies the staircase's rate at each stage.", POSITIVE)


def _stage(settings: OptimizerKeys, progress: ArrayLike) -> Array:
    return jnp.floor(progress / settings.stage_fraction)


def learning_rate(settings: OptimizerKeys, progress: ArrayLike) -> Array:
    """The rate at `progress`, which goes from 0 to 1 over the run."""
    rate = jnp.asarray(settings.learning_rate)
    if settings.schedule == "staircase":
        rate *= jnp.maximum(settings.stage_factor ** _stage(settings, progress), 0.01)
    elif settings.schedule == "cosine":
        rate *= (1 + jnp.cos(jnp.pi * progress)) / 2
    if settings.warmup_fraction:
        rate *= jnp.clip(progress / settings.warmup_fraction, 0.01, 1)
    return rate


def norm_decay(config: ConfigDict, progress: ArrayLike) -> Array | float:
    """The decay of batch norm's running averages: 0.5, 0.75, 0.875 and so on, up to 0.99."""
    if config.train.norm_decay is not None:
        return config.train.norm_decay
    return jnp.minimum(1 - 0.5 ** (_stage(config.optimizer, progress) + 1), 0.99)


def _muon(settings: OptimizerKeys) -> optax.GradientTransformation:
    """Jordan et al., 2024. It needs a whole matrix, so a kernel that devices split gets Adam."""

    def rule(path: tuple, leaf: Array) -> str:
        whole = getattr(path[-1], "key", None) != SPLIT_KERNEL
        return "muon" if leaf.ndim > 1 and whole else "adam"

    def as_matrix(leaf: Array) -> optax.contrib.MuonDimensionNumbers:
        return optax.contrib.MuonDimensionNumbers(tuple(range(leaf.ndim - 1)), leaf.ndim - 1)

    muon = optax.contrib.scale_by_muon(
        ns_steps=settings.muon_iterations,
        weight_dimension_numbers=functools.partial(jax.tree.map, as_matrix),
    )
    adam = optax.scale_by_adam(settings.momentum)

    def slowed(*arguments: PyTree) -> tuple[optax.Updates, optax.OptState]:
        updates, state = adam.update(*arguments)
        return optax.tree.scale(settings.adam_share, updates), state

    rules = {"muon": muon, "adam": adam._replace(update=slowed)}
    return optax.partition(rules, functools.partial(jax.tree.map_with_path, rule))


def build_optimizer(settings: OptimizerKeys, steps: int) -> optax.GradientTransformation:
    """The config's optimizer for a run of that many steps. The step clips the gradients."""
    if settings.name == "sgd":
        chain = [optax.trace(settings.momentum)]
    elif settings.name == "muon":
        chain = [_muon(settings)]
    else:
        chain = [optax.scale_by_adam(settings.momentum)]
    if settings.weight_decay:
        decay = optax.add_decayed_weights(
            settings.weight_decay, lambda params: jax.tree.map(lambda x: x.ndim > 1, params)
        )
        chain.insert(1 if settings.name in ("adamw", "muon") else 0, decay)
    rate = optax.scale_by_learning_rate(lambda step: learning_rate(settings, step / steps))
    return optax.chain(*chain, rate)
