"""The only module that knows pmap and the device axis.

Everywhere else a batch has its global size and the state has no device axis.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pcjax.errors import InputError

AXIS = "devices"


def check_batch_size(batch_size: int) -> None:
    """Refuses a global batch that the devices cannot share equally."""
    devices = jax.local_device_count()
    if batch_size % devices:
        raise InputError(
            f"train.batch_size is {batch_size}, which does not divide among {describe_devices()}. "
            f"It is the global batch: use a multiple of {devices}."
        )


def describe_devices() -> str:
    """For example "4 x NVIDIA A100"."""
    return f"{jax.local_device_count()} x {jax.local_devices()[0].device_kind}"


def replicate(tree: Any) -> Any:
    """A copy on every device, which `parallel_step` and `parallel_map` take without a transfer."""
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,))
    return jax.device_put(tree, jax.NamedSharding(mesh, jax.P()))


def to_host(tree: Any) -> Any:
    """NumPy copies, which outlive the donation of the device buffers."""
    return jax.tree.map(np.array, tree)


def _split(batch: Any) -> Any:
    devices = jax.local_device_count()
    return jax.tree.map(lambda x: x.reshape(devices, len(x) // devices, *x.shape[1:]), batch)


def parallel_step(step: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Compiles `step(state, share of the batch)`, whose results must agree on all devices.

    The state's buffers are donated.
    """
    mapped = jax.pmap(step, AXIS, in_axes=(None, 0), out_axes=None, donate_argnums=0)
    return lambda state, batch: mapped(state, _split(batch))


def parallel_map(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Callable[[], Any]]:
    """Compiles `function(shared, share of the batch)`, whose results have a row per example.

    A call starts the work and returns at once, with a function that waits for the results.
    """
    mapped = jax.pmap(function, AXIS, in_axes=(None, 0))

    def start(shared: Any, batch: Any) -> Callable[[], Any]:
        results = mapped(shared, _split(batch))
        return lambda: jax.tree.map(np.concatenate, to_host(results))

    return start
