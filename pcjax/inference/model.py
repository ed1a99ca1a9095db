"""A trained model: weights, with all that prediction needs."""

import dataclasses
import functools
from typing import Any

import flax.linen as nn

from pcjax.data.preprocessing import Preprocessing
from pcjax.inference.forward import Forward
from pcjax.models import build_network


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A classifier of point clouds."""

    architecture: dict[str, Any]  # the config's `model`
    classes: tuple[str, ...]
    preprocessing: Preprocessing
    weights: dict[str, Any] = dataclasses.field(repr=False)  # params, batch_stats and centers

    @property
    def network(self) -> nn.Module:
        """The Flax module."""
        return build_network(self.architecture, len(self.classes))

    @property
    def variables(self) -> dict[str, Any]:
        """What the module's `apply` takes."""
        return {name: tree for name, tree in self.weights.items() if name != "centers"}

    @functools.cached_property
    def forward(self) -> Forward:
        """Runs the network on prepared clouds."""
        return Forward(self.network, self.preprocessing, self.variables)
