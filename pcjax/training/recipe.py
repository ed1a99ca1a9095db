"""What stays the same throughout a run: its network, objective, optimizer and length."""

import dataclasses
import math

import flax.linen as nn
import numpy as np
import optax
from jaxtyping import PyTree
from ml_collections import ConfigDict

from pcjax import losses
from pcjax.config.keys import FRACTION, POINTS, STEPS, between, key, several
from pcjax.datasets.dataset import Dataset
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.losses.objective import Objective
from pcjax.models import build_network
from pcjax.models.pointwise import PointwiseCNN, TiedPointwiseCNN
from pcjax.tasks.model import task_named
from pcjax.training.optimizer import build_optimizer

AUTOMATIC_EPOCHS = 100


@dataclasses.dataclass(frozen=True)
class TrainKeys:
    """The keys of `train`."""

    batch_size: int = key(32, "Clouds a step, shared among all devices.", between(1, 2**16))
    epochs: int | None = key(250, "Unset, it is 100, within `automatic_steps`.", between(1, 10**6))
    automatic_steps: tuple[int, int] = key(
        (500, 20_000), "The least and most steps if `epochs` is unset.", several(STEPS, 2, 2)
    )
    steps: int | None = key(None, "The length of the run, in place of `epochs`.", STEPS)
    norm_decay: float | None = key(
        None, "Of the built-in batch norms' averages. Unset, it rises from 0.5 to 0.99.", FRACTION
    )
    coarse_fraction: float = key(0.0, "The share of the run that sees fewer points.", FRACTION)
    coarse_points: int = key(512, "The points of each cloud in that part of the run.", POINTS)
    coarse_doublings: int = key(
        0, "How often they double within it. Each stage is half as long as the last.", between(0, 8)
    )
    coarse_even: bool = key(False, "They are farthest points, and not a random choice.")
    tied_runs: int = key(
        0,
        "Pointwise CNN: the sorted points form so many runs, each of which learns one set of the "
        "head's weights. 0 is the paper's way, a set for each point.",
        between(0, 4096),
    )
    init_from: str = key("", "A saved model to fine-tune, with a new classifier.")
    log_every_steps: int = key(50, "Steps between rows of the log.", STEPS)
    checkpoint_every_steps: int = key(1000, "Steps between checkpoints.", STEPS)
    profile_steps: int = key(0, "Steps to trace into the run's `profile/`.", between(0, 10_000))


def count_steps(train: TrainKeys, examples: int) -> int:
    """The length of the run."""
    steps = math.ceil((train.epochs or AUTOMATIC_EPOCHS) * examples / train.batch_size)
    least, most = train.automatic_steps
    steps = train.steps or (steps if train.epochs else min(max(steps, least), most))
    if not STEPS.holds(steps):
        raise InputError(f"train.epochs gives {steps:,} steps. The limits are {STEPS.wanted}.")
    return steps


def points_at(train: TrainKeys, step: float, steps: int) -> int | None:
    """The most points of a cloud in this step; None for all."""
    whole = train.coarse_fraction * steps / (1 - 0.5 ** (train.coarse_doublings + 1))
    ends = [whole * (1 - 0.5**stage) for stage in range(1, train.coarse_doublings + 1)]
    if step >= train.coarse_fraction * steps:
        return None
    return train.coarse_points << sum(step >= end for end in ends)


def _tied(network: nn.Module, train: TrainKeys, points: int) -> nn.Module:
    if not isinstance(network, PointwiseCNN) or train.init_from:
        raise InputError("train.tied_runs is for a new run of model.name=pointwise. Set it to 0.")
    if math.gcd(points, train.coarse_points if train.coarse_fraction else 0) % train.tied_runs:
        raise InputError(
            f"train.tied_runs is {train.tied_runs}, which must divide data.num_points ({points}) "
            "and train.coarse_points."
        )
    return TiedPointwiseCNN.of(network, train.tied_runs)


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A config, made ready for one data set."""

    config: ConfigDict
    network: nn.Module
    objective: Objective
    optimizer: optax.GradientTransformation
    preprocessing: Preprocessing
    steps: int

    @classmethod
    def of(cls, config: ConfigDict, dataset: Dataset) -> "Recipe":
        """A network may declare its `least_batch`, and that it has `fixed_points`."""
        network, train = build_network(config.model.to_dict(), len(dataset.classes)), config.train
        if train.batch_size < (least := getattr(network, "least_batch", 1)):
            raise InputError(
                f"train.batch_size is {train.batch_size}, which is too small for batch norm. "
                f"Use {least} or more."
            )
        if train.tied_runs:
            network = _tied(network, train, dataset.preprocessing.num_points)
        if train.coarse_fraction and getattr(network, "fixed_points", False):
            raise InputError(
                "train.coarse_fraction must be 0: this network's head fixes the points."
            )
        weights = None
        if config.loss.class_weights != "none":
            chunks = dataset.train.label_chunks()
            counts = np.sum([np.bincount(x[x >= 0], minlength=network.classes) for x in chunks], 0)
            weights = losses.class_weights(counts, config.loss.class_weights)
        objective = Objective(config.loss, task_named(dataset.task).needs_centers, weights)
        steps = count_steps(train, len(dataset.train))
        optimizer = build_optimizer(config.optimizer, steps)
        return cls(config, network, objective, optimizer, dataset.preprocessing, steps)

    def for_saving(self, weights: dict[str, PyTree]) -> dict[str, PyTree]:
        """Trained weights, as those of the config's `model`."""
        if not isinstance(self.network, TiedPointwiseCNN):
            return weights
        points = self.preprocessing.num_points
        return {**weights, "params": self.network.untie(weights["params"], points)}
