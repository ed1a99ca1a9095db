"""Running a network: an ordinary Flax module, called as `network(batch, training)`.

A few layers need more than that: batch norm needs the devices, and the neighbour search its
capacity. They read these from the `Context`, so that no network has to pass them on.
"""

import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from flax.typing import VariableDict
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from pcjax.config.keys import as_tuples
from pcjax.config.names import resolve
from pcjax.datasets.batch import Batch
from pcjax.errors import InputError
from pcjax.ops.devices import AxisName

STORED, SOWN = ("params", "batch_stats"), ("losses", "metrics", "pairs")
MAX_PARAMETERS = 10**9

log = logging.getLogger(__name__)


class Output(NamedTuple):
    """What every network returns: a row per cloud, or in segmentation a row per point."""

    logits: Float[Array, "batch *points classes"]
    embedding: Float[Array, "batch *points width"]  # the classifier's input, before its dropout
    input_transform: Float[Array, "batch 3 3"] | None = None
    feature_transform: Float[Array, "batch size size"] | None = None


class Context(NamedTuple):
    """How the current call is run. The defaults serve a plain `network.apply`."""

    capacity: int | None = None  # the most pairs of neighbours, which a search needs under jit
    axis_name: AxisName = None  # the devices that share the batch
    norm_decay: float | Array = 0.9  # running = decay * running + (1 - decay) * batch


class Applied(NamedTuple):
    """A network's output, and what its layers left beside it."""

    output: Output
    batch_stats: VariableDict
    losses: dict[str, Array]  # from `self.sow("losses", name, value)`
    metrics: dict[str, Array]  # from `self.sow("metrics", name, value)`
    pairs: Int[Array, ""] | None  # the capacity that was needed; None with no neighbour search


_context = contextvars.ContextVar("context", default=Context())


def context() -> Context:
    """That of the network that is being traced."""
    return _context.get()


def _share_moments(method: Callable, args: tuple, kwargs: dict, call: Any) -> object:
    """Has Flax's batch norm see the whole batch, as it would on one device."""
    if isinstance(call.module, nn.BatchNorm) and call.module.axis_name is None:
        object.__setattr__(call.module, "axis_name", context().axis_name)
    return method(*args, **kwargs)


@contextlib.contextmanager
def running(within: Context) -> Iterator[None]:
    """Sets the context of the networks that are traced in this block."""
    token = _context.set(within)
    try:
        with nn.intercept_methods(_share_moments):
            yield
    finally:
        _context.reset(token)


def build_network(architecture: Mapping[str, object], classes: int) -> nn.Module:
    """The network that a config's `model`, or a saved model's architecture, describes."""
    fields = dict(as_tuples(architecture))
    return resolve("model", fields.pop("name"))(classes=classes, **fields)


def _streams(key: PRNGKeyArray, axis_name: AxisName) -> dict[str, PRNGKeyArray]:
    """Flax's dropout needs a key for each device. "params" also serves streams of other names."""
    own = jax.random.fold_in(key, 0 if axis_name is None else lax.axis_index(axis_name))
    return dict(zip(("dropout", "params"), jax.random.split(own), strict=True), clouds=key)


def _by_name(sown: VariableDict) -> dict[str, Array]:
    """The mean of each sown value. Those of one name, from any layers, are summed."""
    totals: dict[str, Array] = {}
    for path, value in jax.tree.leaves_with_path(sown):
        name = [part.key for part in path if hasattr(part, "key")][-1]
        totals[name] = totals.get(name, 0) + jnp.mean(value, dtype=jnp.result_type(value, float))
    return totals


def apply(
    network: nn.Module,
    variables: VariableDict,
    batch: Batch,
    key: PRNGKeyArray | None = None,
    within: Context = Context(),
) -> Applied:
    """With a `key` the network trains. Without one it is evaluated, and sees no labels."""
    training = key is not None
    batch = batch if training else batch._replace(labels=None, ids=None)
    # In evaluation, a network that draws random numbers gets the same ones every time.
    streams = _streams(jax.random.key(0) if key is None else key, within.axis_name)
    with running(within):
        output, changed = network.apply(
            variables, batch, training, rngs=streams, mutable=[*SOWN, *["batch_stats"] * training]
        )
    losses, metrics, pairs = (changed.get(name, {}) for name in SOWN)
    needed = jnp.stack(found).max() if (found := jax.tree.leaves(pairs)) else None
    return Applied(
        output, changed.get("batch_stats", {}), _by_name(losses), _by_name(metrics), needed
    )


def initialize(network: nn.Module, batch: Batch, key: PRNGKeyArray) -> tuple[Output, VariableDict]:
    """Fresh variables, and an output. A network that does not fit the data is refused."""
    with running(Context(capacity=0)):
        streams = {**_streams(key, None), "params": key}
        output, variables = network.init_with_output(streams, batch, True)
    name, wanted = type(network).__name__, (*batch.labels.shape, network.classes)
    if not isinstance(output, Output):
        raise InputError(f"{name} must return pcjax.models.Output(logits, embedding).")
    if output.logits.shape != wanted or output.embedding.shape[:-1] != wanted[:-1]:
        raise InputError(
            f"The data has a label per {'point' if len(wanted) > 2 else 'cloud'}, so it needs "
            f"logits {list(wanted)} and an embedding for each, but {name} gives "
            f"{list(output.logits.shape)} and {list(output.embedding.shape)}. Check model.name "
            "and train.init_from."
        )
    for other in set(variables) - {*STORED, *SOWN}:
        entries = jax.tree.leaves(variables[other], lambda entry: isinstance(entry, tuple))
        if not all(isinstance(entry, tuple) for entry in entries):  # sow makes tuples
            raise InputError(f"{name} keeps variables in {other!r}. Use 'batch_stats' for them.")
        log.warning("What %s sows in %r is not used. Sow in 'losses' or 'metrics'.", name, other)
    if (count := sum(x.size for x in jax.tree.leaves(variables.get("params")))) > MAX_PARAMETERS:
        raise InputError(f"{name} has {count:,} parameters. The limit is {MAX_PARAMETERS:,}.")
    return output, {collection: variables.get(collection, {}) for collection in STORED}
