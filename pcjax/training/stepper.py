"""Feeding the devices: batches and steps are queued ahead, and reports are read late."""

import collections
import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax import lax

from pcjax import ops
from pcjax.datasets.batch import Batch, Examples, fewer_points, training_batch
from pcjax.errors import InputError
from pcjax.runtime import cluster, parallel
from pcjax.training.state import TrainState
from pcjax.training.step import Recipe, train_step

STEPS_AHEAD, BATCHES_AHEAD = 2, 4

log = logging.getLogger(__name__)


class Stepper:
    """Owns the state on the devices. `step` counts the steps that are known to have committed.

    Each choice here follows from the steps' reports, so all processes make it alike.
    """

    def __init__(self, recipe: Recipe, source: Examples, state: TrainState, capacity: int) -> None:
        self.recipe, self.source = recipe, source
        self.step, self.stopped = int(state.step), False
        self._split = parallel.split_leaves(state.params)
        capacity = max(cluster.gather(capacity)) or max(cluster.gather(self._first_capacity(state)))
        self._load(state, capacity)

    def _first_capacity(self, state: TrainState) -> int:
        """Room for half as many pairs again as one device's share of the first batch has."""
        config, network = self.recipe.config, self.recipe.network
        share = config.train.batch_size // jax.device_count()
        batch = training_batch(self.source, config.seed, 0, share)
        count = jax.jit(lambda *inputs: network.apply(*inputs, capacity=0).pairs)  # type: ignore[union-attr]
        if jax.eval_shape(count, state.variables, batch) is None:
            return 0
        return ops.room_for(int(count(state.variables, batch)) * 3 // 2)

    def _load(self, state: TrainState, capacity: int) -> None:
        self.capacity = capacity
        self._state = parallel.DeviceState(state._replace(halted=jax.numpy.zeros((), bool)))
        update = functools.partial(train_step, self.recipe, capacity, parallel.AXIS, self._split)

        def step(state: TrainState, inputs: tuple[Batch, Any]) -> Any:
            batch, stop = inputs
            state, report = update(state, batch)
            return state, (report, lax.pmax(stop[0], parallel.AXIS))

        self._run = self._state.compile(step)

    def state(self) -> TrainState:
        """A copy of the state on the host."""
        return self._state.to_host()

    def _batch(self, step: int) -> Batch:
        """This process's share of a step's batch."""
        seed, settings = self.recipe.config.seed, self.recipe.config.train
        share = jax.process_index(), jax.process_count()
        batch = training_batch(self.source, seed, step, settings.batch_size, share)
        if step < settings.coarse_fraction * self.recipe.steps:
            return fewer_points(batch, settings.coarse_points, (seed, step))
        return batch

    def _batches(self, until: int) -> Iterator[Batch]:
        """The batches from `step` on, which other threads read ahead."""
        with ThreadPoolExecutor(BATCHES_AHEAD) as threads:
            jobs = (threads.submit(self._batch, step) for step in range(self.step, until))
            ahead = collections.deque(itertools.islice(jobs, BATCHES_AHEAD))
            while ahead:
                yield ahead.popleft().result()
                ahead.extend(itertools.islice(jobs, 1))

    def advance(self, until: int, stop: Callable[[], bool]) -> Iterator[dict[str, float]]:
        """Yields each step's metrics, up to step `until`.

        Once `stop()` is true in any process, all of them set `stopped` and end at the same step.
        When it ends, nothing is in flight and the state is at `step`.
        """
        queued: collections.deque[Any] = collections.deque()
        batches = self._batches(until)
        while True:
            room = 0 if self.stopped else STEPS_AHEAD - len(queued)
            for batch in itertools.islice(batches, room):
                queued.append(self._run((batch, np.full(len(batch.ids), stop(), np.int32))))
            if not queued:
                return
            report, stopping = jax.device_get(queued.popleft())
            self.stopped |= bool(stopping)
            if report.committed:
                self.step += 1
                yield {name: float(value) for name, value in report.metrics.items()}
            elif report.pairs > self.capacity:
                queued.clear()  # They ran on a halted state, and changed nothing.
                self._load(self.state(), ops.room_for(report.pairs))
                batches = self._batches(until)
                log.info("Step %d is redone with room for %d pairs", self.step + 1, self.capacity)
            else:
                raise InputError(
                    f"The loss is not finite at step {self.step + 1}, so training stopped. Any "
                    "earlier checkpoint is kept. Lower optimizer.learning_rate or set "
                    "optimizer.clip_norm, with a new --workdir."
                )
