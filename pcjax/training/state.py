"""The whole training state, as one tree with no device axis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Int, PyTree

from pcjax.datasets.batch import Batch
from pcjax.losses.objective import CENTERS
from pcjax.models.calling import initialize
from pcjax.training.recipe import Recipe


class TrainState(NamedTuple):
    """All that a step changes. Random keys and the place in the data follow from `step`."""

    step: Int[Array, ""]
    halted: Bool[Array, ""]  # A step failed, so later ones do nothing until the host clears this.
    params: PyTree
    batch_stats: PyTree
    optimizer: optax.OptState
    terms: dict[str, PyTree]  # what loss terms move by their own rule, such as the class centres

    @property
    def variables(self) -> dict[str, PyTree]:
        """What Flax's `apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}

    @property
    def weights(self) -> dict[str, PyTree]:
        """What a saved model holds."""
        return self.variables | ({"centers": self.terms[CENTERS]} if CENTERS in self.terms else {})


def initial_state(recipe: Recipe, batch: Batch) -> TrainState:
    """Fresh weights. Only the shapes of `batch` matter."""
    output, variables = initialize(recipe.network, batch, jax.random.key(recipe.config.seed))
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        halted=jnp.zeros((), bool),
        optimizer=recipe.optimizer.init(variables["params"]),
        terms=recipe.objective.init(output),
        **variables,
    )
