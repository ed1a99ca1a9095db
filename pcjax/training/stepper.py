"""Feeding the devices: steps are queued ahead, and their reports are read late."""

import collections
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp

from pcjax import ops, parallel
from pcjax.data.batch import Examples, training_batch
from pcjax.errors import InputError
from pcjax.training.state import TrainState
from pcjax.training.step import Recipe, train_step

STEPS_AHEAD = 2

log = logging.getLogger(__name__)


class Stepper:
    """Owns the state on the devices. `step` counts the steps that are known to have committed."""

    def __init__(self, recipe: Recipe, source: Examples, state: TrainState, capacity: int) -> None:
        self.recipe, self.source = recipe, source
        self.step = int(state.step)
        self._split = parallel.split_leaves(state.params)
        self._load(state, capacity or self._first_capacity(state))

    def _first_capacity(self, state: TrainState) -> int:
        """Room for half as many pairs again as one device's share of the first batch has."""
        config, network = self.recipe.config, self.recipe.network
        share = config.train.batch_size // jax.local_device_count()
        batch = training_batch(self.source, config.seed, 0, share)
        count = jax.jit(lambda *inputs: network.apply(*inputs, capacity=0).pairs)  # type: ignore[union-attr]
        if jax.eval_shape(count, state.variables, batch) is None:
            return 0
        return ops.room_for(int(count(state.variables, batch)) * 3 // 2)

    def _load(self, state: TrainState, capacity: int) -> None:
        self.capacity = capacity
        self._state = parallel.DeviceState(state._replace(halted=jnp.zeros((), bool)))
        step = functools.partial(train_step, self.recipe, capacity, parallel.AXIS, self._split)
        self._run = self._state.compile(step)

    def state(self) -> TrainState:
        """A copy of the state on the host."""
        return self._state.to_host()

    def advance(self, until: int, stop: Callable[[], Any]) -> Iterator[dict[str, float]]:
        """Yields each step's metrics, up to step `until` or until `stop()` is true.

        When it ends, nothing is in flight and the state is at `step`.
        """
        config = self.recipe.config
        queued: collections.deque[Any] = collections.deque()
        while True:
            while len(queued) < STEPS_AHEAD and self.step + len(queued) < until and not stop():
                step = self.step + len(queued)
                batch = training_batch(self.source, config.seed, step, config.train.batch_size)
                queued.append(self._run(batch))
            if not queued:
                return
            report = parallel.to_host(queued.popleft())
            if report.committed:
                self.step += 1
                yield {name: float(value) for name, value in report.metrics.items()}
            elif report.pairs > self.capacity:
                queued.clear()  # They ran on a halted state, and changed nothing.
                self._load(self.state(), ops.room_for(report.pairs))
                log.info("Step %d is redone with room for %d pairs", self.step + 1, self.capacity)
            else:
                raise InputError(
                    f"The loss is not finite at step {self.step + 1}, so training stopped. Any "
                    "earlier checkpoint is kept. Lower optimizer.learning_rate or set "
                    "optimizer.clip_norm, with a new --workdir."
                )
