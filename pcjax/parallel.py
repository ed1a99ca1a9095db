"""The only module that knows pmap and the device axis.

Everywhere else a batch has its global size and the state has no device axis. Each device holds
a copy of the state, except for arrays named `split_kernel`: of those it holds a share of the rows.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pcjax.errors import InputError

AXIS = "devices"
SPLIT_KERNEL = "split_kernel"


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


def _sharding(*axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(
        jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,)), jax.P(*axes)
    )


def replicate(tree: Any) -> Any:
    """A copy on every device, which `parallel_map` takes without a transfer."""
    return jax.device_put(tree, _sharding())


def split_leaves(tree: Any) -> Any:
    """Which arrays of a state the devices share by rows. Rows that do not divide are copied."""

    def is_split(path: Any, leaf: Any) -> bool:
        named = getattr(path[-1], "key", None) == SPLIT_KERNEL
        return named and len(leaf) % jax.local_device_count() == 0

    return jax.tree.map_with_path(is_split, tree)


def to_host(tree: Any) -> Any:
    """NumPy copies, which outlive the donation of the device buffers."""
    return jax.tree.map(np.array, tree)


def _split(batch: Any) -> Any:
    devices = jax.local_device_count()
    return jax.tree.map(lambda x: x.reshape(devices, len(x) // devices, *x.shape[1:]), batch)


class DeviceState:
    """A state on the devices, which steps replace in its own buffers."""

    def __init__(self, state: Any) -> None:
        self._split = split_leaves(state)

        def place(leaf: Any, split: bool) -> Any:
            return jax.device_put(_split(leaf), _sharding(AXIS)) if split else replicate(leaf)

        self._state = jax.tree.map(place, state, self._split)

    def compile(self, step: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
        """From `step(state, share of the batch) -> (state, report)` to `run(batch) -> report`.

        The report must be the same on all devices. A run returns before its work is done.
        """
        axes = jax.tree.map(lambda split: 0 if split else None, self._split)
        mapped = jax.pmap(step, AXIS, in_axes=(axes, 0), out_axes=(axes, None), donate_argnums=0)

        def run(batch: Any) -> Any:
            self._state, report = mapped(self._state, _split(batch))
            return report

        return run

    def to_host(self) -> Any:
        """A NumPy copy with no device axis."""

        def join(leaf: Any, split: bool) -> Any:
            return leaf.reshape(-1, *leaf.shape[2:]) if split else leaf

        return jax.tree.map(join, to_host(self._state), self._split)


def parallel_map(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Callable[[], Any]]:
    """Compiles `function(shared, share of the batch)`, whose results have a row per example.

    A call starts the work and returns at once, with a function that waits for the results.
    """
    mapped = jax.pmap(function, AXIS, in_axes=(None, 0))

    def start(shared: Any, batch: Any) -> Callable[[], Any]:
        results = mapped(shared, _split(batch))
        return lambda: jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), to_host(results))

    return start
