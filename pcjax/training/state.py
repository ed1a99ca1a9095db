"""The whole training state, as one tree with no device axis."""

from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int

from pcjax.datasets.batch import Batch


class TrainState(NamedTuple):
    """All that a step changes. Random keys and the place in the data follow from `step`."""

    step: Int[Array, ""]
    halted: Bool[Array, ""]  # A step failed. No step commits until the host clears this.
    params: Any
    batch_stats: Any
    optimizer: optax.OptState
    centers: Float[Array, "classes width"]  # moved by their own rule, not by a gradient

    @property
    def variables(self) -> dict[str, Any]:
        """What Flax's `apply` takes."""
        return {"params": self.params, "batch_stats": self.batch_stats}

    @property
    def weights(self) -> dict[str, Any]:
        """What a saved model holds."""
        return {**self.variables, "centers": self.centers}


def initial_state(
    network: nn.Module, optimizer: optax.GradientTransformation, batch: Batch, seed: int
) -> TrainState:
    """Fresh weights, and centres at zero. Only the shapes of `batch` matter."""
    output, variables = network.init_with_output(jax.random.key(seed), batch, capacity=0)
    return TrainState(
        step=jnp.zeros((), jnp.int32),
        halted=jnp.zeros((), bool),
        params=variables["params"],
        batch_stats=variables.get("batch_stats", {}),
        optimizer=optimizer.init(variables["params"]),
        centers=jnp.zeros((output.logits.shape[-1], output.embedding.shape[-1]), jnp.float32),
    )
