"""The only module that knows pmap and the device axis.

Everywhere else a batch has its global size and the state has no device axis. Each device holds
a copy of the state, except for arrays named `split_kernel`: of those it holds a share of the rows.
Training spans the devices of all processes, each of which passes its own share of the batch.
Inference stays within one process.
"""

import collections
import functools
import logging
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from pcjax.errors import InputError

AXIS = "devices"
SPLIT_KERNEL = "split_kernel"
DEVICE_FILES = Path("/dev")

type Groups[Leaf] = tuple[list[Leaf], ...]  # a state's copied leaves, then its split ones

log = logging.getLogger(__name__)


def check_batch_size(batch_size: int) -> None:
    """Refuses a global batch that the devices cannot share equally."""
    devices = jax.device_count()
    if len(set(collections.Counter(each.process_index for each in jax.devices()).values())) > 1:
        raise InputError(
            "The processes have different numbers of devices. Make them equal, with "
            "CUDA_VISIBLE_DEVICES or JAX_NUM_CPU_DEVICES."
        )
    if batch_size % devices:
        raise InputError(
            f"train.batch_size is {batch_size}, which does not divide among {describe_devices()}. "
            f"It is the global batch: use a multiple of {devices}."
        )


def describe_devices() -> str:
    """For example "4 x NVIDIA A100", or "8 x cpu in 2 processes"."""
    processes = f" in {jax.process_count()} processes" * (jax.process_count() > 1)
    return f"{jax.device_count()} x {jax.local_devices()[0].device_kind}{processes}"


def has_nvidia_gpu() -> bool:
    """Whether the machine has one, usable or not."""
    return any(DEVICE_FILES.glob("nvidia[0-9]*"))


def warn_of_unused_gpu() -> None:
    """Says so if JAX runs on the CPU beside an NVIDIA GPU, unless the user chose that."""
    unasked = jax.default_backend() == "cpu" and not jax.config.jax_platforms  # type: ignore[attr-defined]
    if unasked and has_nvidia_gpu():
        log.warning(
            "This machine has an NVIDIA GPU that JAX cannot use, so pcjax runs on the CPU. Install "
            '"jax[cuda12]" or "jax[cuda13]", and check nvidia-smi and CUDA_VISIBLE_DEVICES.'
        )


def _sharding(*axes: str) -> jax.NamedSharding:
    return jax.NamedSharding(
        jax.sharding.Mesh(np.array(jax.local_devices()), (AXIS,)), jax.P(*axes)
    )


def replicate(tree: PyTree) -> PyTree:
    """A copy on every device, which `parallel_map` takes without a transfer."""
    return jax.device_put(tree, _sharding())


def split_leaves(tree: PyTree) -> PyTree:
    """Which arrays of a state the devices share by rows. Rows that do not divide are copied."""

    def is_split(path: jax.tree_util.KeyPath, leaf: np.ndarray) -> bool:
        named = getattr(path[-1], "key", None) == SPLIT_KERNEL
        return named and len(leaf) % jax.device_count() == 0

    return jax.tree.map_with_path(is_split, tree)


def to_host(tree: PyTree) -> PyTree:
    """NumPy copies, which outlive the donation of the device buffers."""
    return jax.tree.map(np.array, jax.device_get(tree))


def _split(batch: PyTree) -> PyTree:
    devices = jax.local_device_count()
    return jax.tree.map(lambda x: x.reshape(devices, len(x) // devices, *x.shape[1:]), batch)


def _ignoring_empty(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """`function`, reading no empty input, such as the features of plain xyz.

    JAX 0.11.2 crashes when it compiles a program for several devices that reads one.
    """

    @functools.wraps(function)
    def call(*inputs: PyTree) -> PyTree:
        return function(*jax.tree.map(lambda x: x if x.size else jnp.zeros_like(x), inputs))

    return call


class DeviceState:
    """A state on the devices, which steps replace in its own buffers."""

    def __init__(self, state: PyTree) -> None:
        self._unflatten = functools.partial(jax.tree.unflatten, jax.tree.structure(state))
        self._axes = tuple(0 if split else None for split in jax.tree.leaves(split_leaves(state)))
        self.put(state)

    def put(self, state: PyTree) -> None:
        """Replaces the state with one of the same shapes."""

        def place(leaf: np.ndarray, axis: int | None) -> jax.Array:
            if axis is None:
                return replicate(leaf)
            rows = np.split(leaf, jax.process_count())[jax.process_index()]
            return jax.device_put(_split(rows), _sharding(AXIS))

        self._groups = self._group(list(map(place, jax.tree.leaves(state), self._axes)))

    def _group[Leaf](self, leaves: list[Leaf]) -> Groups[Leaf]:
        """Copied leaves, then split ones. An axis for each leaf would slow every call of pmap."""
        pairs = list(zip(leaves, self._axes, strict=True))
        return tuple([leaf for leaf, axis in pairs if axis == wanted] for wanted in (None, 0))

    def _ungroup[Leaf](self, groups: Groups[Leaf]) -> PyTree:
        copied, split = map(iter, groups)
        return self._unflatten([next(copied if axis is None else split) for axis in self._axes])

    def compile(
        self, step: Callable[[PyTree, PyTree], tuple[PyTree, PyTree]]
    ) -> Callable[[PyTree], PyTree]:
        """From `step(state, share of the batch) -> (state, report)` to `run(batch) -> report`.

        The report must be the same on all devices. A run returns before its work is done.
        """

        def flat_step(groups: Groups[jax.Array], batch: PyTree) -> tuple[Groups[jax.Array], PyTree]:
            state, report = step(self._ungroup(groups), batch)
            return self._group(jax.tree.leaves(state)), report

        mapped = jax.pmap(
            _ignoring_empty(flat_step),
            AXIS,
            in_axes=((None, 0), 0),
            out_axes=((None, 0), None),
            devices=sorted(jax.devices(), key=lambda device: device.process_index),
            donate_argnums=0,
        )

        def run(batch: PyTree) -> PyTree:
            self._groups, report = mapped(self._groups, _split(batch))
            return report

        return run

    def to_host(self) -> PyTree:
        """A NumPy copy with no device axis. All processes must call this together."""

        def join(leaf: np.ndarray) -> np.ndarray:
            if jax.process_count() > 1:
                leaf = multihost_utils.process_allgather(leaf, tiled=True)
            return leaf.reshape(-1, *leaf.shape[2:])

        copied, split = to_host(self._groups)
        return self._ungroup((copied, list(map(join, split))))


def parallel_map(
    function: Callable[[PyTree, PyTree], PyTree],
) -> Callable[[PyTree, PyTree], Callable[[], PyTree]]:
    """Compiles `function(shared, share of the batch)`, whose results have a row per example.

    A call starts the work and returns at once, with a function that waits for the results.
    """
    mapped = jax.pmap(
        _ignoring_empty(function), AXIS, in_axes=(None, 0), devices=jax.local_devices()
    )

    def start(shared: PyTree, batch: PyTree) -> Callable[[], PyTree]:
        results = mapped(shared, _split(batch))
        return lambda: jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), to_host(results))

    return start
