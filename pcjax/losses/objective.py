"""What a run minimises: the config's `loss`, as a weighted sum of terms."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from pcjax.config.keys import FRACTION, NOT_NEGATIVE, between, key, one_of
from pcjax.config.names import resolve, takes, with_options
from pcjax.config.schema import ENTRIES
from pcjax.datasets.batch import Batch
from pcjax.errors import InputError
from pcjax.losses import terms
from pcjax.models.calling import Applied, Output
from pcjax.ops.devices import AxisName, mean_devices, whole_batch

CENTERS = "center_loss"
LOG_COLUMNS = ("step", "split", "loss", "accuracy", "learning_rate", "clouds_per_second")


@dataclasses.dataclass(frozen=True)
class LossKeys:
    """The keys of `loss`."""

    center_weight: float = key(
        0.0, "λ, on half the mean squared distance to the centre.", NOT_NEGATIVE
    )
    center_rate: float = key(0.3, "α, the rate at which the centres move.", between(0, 1))
    label_smoothing: float = key(0.0, "The share of a target spread over all classes.", FRACTION)
    class_weights: str = key(
        "none", "One over each class's share, or over its root.", one_of("none", "sqrt", "inverse")
    )
    orthogonality_weight: float = key(
        0.016, "On the feature transform. It equals PointNet's 0.001 at batch 32.", NOT_NEGATIVE
    )
    extra: dict = key(
        {}, "Further terms, each with a `weight`. Other keys are keyword arguments.", ENTRIES
    )


class Term(NamedTuple):
    """One term, with its options bound."""

    weight: float
    function: Any  # a function, or an object that also has `init` and `update`


def _term(label: str, name: str, weight: float = 1.0, **options: object) -> Term:
    if not (isinstance(weight, int | float) and np.isfinite(weight)):
        raise InputError(f"The weight of the loss term {label} must be a number, not {weight!r}.")
    found = resolve("loss", name)
    bound = with_options(f"the loss term {label}", found, options)
    return Term(weight, bound() if isinstance(found, type) else bound)


def _call(
    function: Callable, output: Output, batch: Batch, state: tuple, axis_name: AxisName
) -> PyTree:
    if takes(function, "axis_name"):
        return function(output, batch, *state, axis_name=axis_name)
    return function(*whole_batch((output, batch), axis_name), *state)


def _joined[Value](values: dict[str, Value], more: Mapping[str, Value]) -> dict[str, Value]:
    if taken := set(more) & {*values, *LOG_COLUMNS}:
        raise InputError(f"The log already has a value named {min(taken)}. Choose another name.")
    return {**values, **more}


class Objective:
    """The terms by the names that they are logged under. `states` are those of the terms."""

    def __init__(
        self, settings: LossKeys, keep_centers: bool, class_weights: np.ndarray | None = None
    ) -> None:
        entries: dict[str, dict[str, Any]] = {
            "cross_entropy": {
                "smoothing": settings.label_smoothing,
                "class_weights": class_weights,
            },
            CENTERS: {"weight": settings.center_weight, "rate": settings.center_rate},
            "orthogonality": {"weight": settings.orthogonality_weight},
        }
        entries = _joined({k: {"name": k, **v} for k, v in entries.items()}, settings.extra)
        if not (keep_centers or settings.center_weight):
            del entries[CENTERS]
        self.terms = {label: _term(label, **entries[label]) for label in sorted(entries)}

    def init(self, output: Output) -> dict[str, PyTree]:
        """The first state of each term that has one."""
        functions = {label: term.function for label, term in self.terms.items()}
        return {label: f.init(output) for label, f in functions.items() if hasattr(f, "update")}

    def __call__(
        self, applied: Applied, batch: Batch, states: dict[str, PyTree], axis_name: AxisName
    ) -> dict[str, Array]:
        """Over the whole batch: `loss`, `accuracy`, each term unweighted, and what was sown."""
        values = {}
        for label, term in self.terms.items():
            state = (states[label],) if label in states else ()
            value = _call(term.function, applied.output, batch, state, axis_name)
            if value is None and label == "orthogonality":
                continue
            if value is None or jnp.shape(value):
                raise InputError(f"The loss term {label} must return one number, such as a mean.")
            values[label] = jnp.asarray(value)
        sown, metrics = mean_devices((applied.losses, applied.metrics), axis_name)
        loss = sum(
            (self.terms[label].weight * v for label, v in values.items()), sum(sown.values())
        )
        accuracy = terms.accuracy(applied.output, batch, axis_name=axis_name)
        return {
            "loss": jnp.asarray(loss),
            "accuracy": accuracy,
            **_joined(_joined(values, sown), metrics),
        }

    def update(
        self, output: Output, batch: Batch, states: dict[str, PyTree], axis_name: AxisName
    ) -> dict[str, PyTree]:
        """The states after this batch."""
        return {
            label: _call(self.terms[label].function.update, output, batch, (state,), axis_name)
            for label, state in states.items()
        }
