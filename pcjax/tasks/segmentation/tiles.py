"""The labels of one tile. It needs only its arguments, so any thread or machine can run it."""

import collections
import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PyTree

from pcjax.datasets.batch import Batch
from pcjax.errors import InputError
from pcjax.geometry import grid, surroundings
from pcjax.geometry.buckets import Tile
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.tasks.forward import evaluated

# The network is compiled for these sizes only. Tiles are planned to fit the last, which sets the
# memory: a larger one would spend less on margins.
SIZES = 1 << 15, 1 << 17, 5 << 17
LEAST_CAPACITY = 0.375  # for each point


class Labeller(NamedTuple):
    """All that a worker needs of a model."""

    network: nn.Module  # with a `period`, a `reach` and a `span`
    settings: Preprocessing
    variables: PyTree
    learnt: tuple[int, ...]  # the codes of its classes

    def voxels(self, length: float) -> float:
        """A length in the network's unit, in voxels."""
        assert self.settings.blocks is not None
        return length * self.settings.blocks.unit / self.settings.blocks.spacing


class Labels(NamedTuple):
    """Each point's class number, and its probability."""

    classes: Int[np.ndarray, " points"]
    confidence: Float[np.ndarray, " points"]


_lock, _running = threading.Lock(), collections.Counter[jax.Device]()
_capacities: dict[int, int] = {}  # for each size that has needed more than the least


@contextlib.contextmanager
def _idle_device() -> Iterator[jax.Device]:
    """A device runs one program at a time. Each compiles its own, so the first is preferred."""
    with _lock:
        _running[device := min(jax.local_devices(), key=_running.__getitem__)] += 1
    try:
        yield device
    finally:
        with _lock:
            _running[device] -= 1


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _best(
    network: nn.Module,
    settings: Preprocessing,
    capacity: int,
    variables: PyTree,
    table: Array,
    count: Array,
) -> tuple[Array, Array, Array]:
    mask = jnp.arange(table.shape[1])[None] < count
    rows = settings.normalize(table.T[None], mask)
    applied = evaluated(
        network, variables, Batch(rows[..., :3], rows[..., 3:], mask, None, None), capacity
    )
    logits = applied.output.logits[0]
    confidence = 1 / jnp.exp(logits - logits.max(1, keepdims=True)).sum(1)
    return logits.argmax(1), confidence, jnp.zeros(()) if applied.pairs is None else applied.pairs


def _run(labeller: Labeller, table: Float[np.ndarray, "channels points"]) -> Labels:
    count = table.shape[1]
    size = next((size for size in SIZES if size >= count), 1 << (count - 1).bit_length())
    inputs = labeller.variables, np.pad(table, ((0, 0), (0, size - count))), np.int32(count)
    capacity = _capacities.get(size, int(LEAST_CAPACITY * size))
    with _idle_device() as device:
        inputs = jax.device_put(inputs, device)
        while True:
            classes, confidence, needed = jax.device_get(_best(*labeller[:2], capacity, *inputs))
            if needed <= capacity:
                return Labels(classes[:count], confidence[:count])
            while capacity < needed:
                _capacities[size] = capacity = 2 * capacity


def label_tile(labeller: Labeller, tile: Tile) -> Labels:
    """For the tile's own points."""
    network, settings = labeller.network, labeller.settings
    assert settings.blocks is not None
    period, reach = (labeller.voxels(length) for length in (network.period, network.reach))
    # The network's coarsest cells lie as they would in the whole scene.
    phase = np.round(tile.origin / period % 1, 6) % 1 * period
    low = np.floor((tile.core[0] + phase[:2]) / period + 1e-6) * period - phase[:2] - reach
    high = np.ceil((tile.core[1] + phase[:2]) / period - 1e-6) * period - phase[:2] + reach
    x, y = tile.table[:2]
    seen = np.flatnonzero((x >= low[0]) & (x < high[0]) & (y >= low[1]) & (y < high[1]))
    table = surroundings.describe(tile.table, settings, seen)
    places: slice | np.ndarray = slice(tile.own)
    for side in (0.25, 0.5, 1):  # In a scan so dense, one point can stand for its neighbours.
        if table.shape[1] > SIZES[-1]:
            firsts, merged = grid.group(table[:3].T, side)
            table, places = table[:, firsts], merged[places]
    storeys = surroundings.storeys(table, settings)
    table[:3] += phase[:, None].astype(np.float32)
    table[:3] *= np.float32(settings.blocks.spacing)
    classes, confidence = np.empty(table.shape[1], np.int32), np.empty(table.shape[1], np.float32)
    for own in storeys:  # Apart, so that what lies above or below a room changes nothing in it.
        classes[own], confidence[own] = _run(labeller, table[:, own])
    if not np.isfinite(confidence).all():
        raise InputError("its features are far beyond those of training, and overflow the network.")
    return Labels(classes[places], confidence[places])
