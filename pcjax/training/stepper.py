"""Feeding the devices: batches and steps are queued ahead, and reports are read late."""

import collections
import functools
import itertools
import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, PyTree

from pcjax import models, ops
from pcjax.datasets.batch import Batch, Examples, training_batch
from pcjax.errors import InputError
from pcjax.runtime import cluster, parallel
from pcjax.training.recipe import Recipe, points_at
from pcjax.training.state import TrainState
from pcjax.training.step import Report, train_step

STEPS_AHEAD, BATCHES_AHEAD = 2, 4
SHORT_RUN, SETTLING_BATCHES = 1000, 16

log = logging.getLogger(__name__)


class Stepper:
    """Owns the state on the devices. `step` counts the steps that are known to have succeeded.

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
        within = models.Context(capacity=0)
        count = jax.jit(
            lambda variables, x: models.apply(network, variables, x, None, within).pairs
        )
        if jax.eval_shape(count, state.variables, batch) is None:
            return 0
        return ops.room_for(int(count(state.variables, batch)) * 3 // 2)

    def _load(self, state: TrainState, capacity: int) -> None:
        self.capacity = capacity
        self._state = parallel.DeviceState(state._replace(halted=jax.numpy.zeros((), bool)))
        update = functools.partial(train_step, self.recipe, capacity, parallel.AXIS, self._split)

        def step(
            state: TrainState, inputs: tuple[Batch, Array]
        ) -> tuple[TrainState, tuple[Report, Array]]:
            batch, stop = inputs
            state, report = update(state, batch)
            return state, (report, lax.pmax(stop[0], parallel.AXIS))

        self._run = self._state.compile(step)

    def state(self) -> TrainState:
        """A copy of the state on the host."""
        return self._state.to_host()

    def settled(self) -> TrainState:
        """The state, with batch norm's statistics measured afresh if the run is still short.

        Early on, running averages lag far behind the weights. Each is `decay * old + (1 - decay) *
        batch`, so a step from zeros and a step from ones reveal both, for any kind of batch norm.
        """
        state = self.state()
        if self.step > SHORT_RUN or not jax.tree.leaves(state.batch_stats):
            return state

        def after_step(fill: int, offset: int) -> PyTree:
            filled = jax.tree.map(lambda x: np.full_like(x, fill), state.batch_stats)
            self._state.put(state._replace(batch_stats=filled))
            batch = self._batch(self.step + offset)
            report, _ = self._run((batch, np.zeros(len(batch.ids), np.int32)))
            return self.state().batch_stats if report.committed else None

        def measured(
            running: np.ndarray, from_ones: np.ndarray, *from_zeros: np.ndarray
        ) -> np.ndarray:
            share = 1 - (from_ones - from_zeros[0])
            mean = np.mean(from_zeros, 0) / np.maximum(share, 1e-5)
            return np.where(share > 1e-5, mean, running).astype(running.dtype)

        offsets = range(min(self.step, SETTLING_BATCHES))
        found = {offset: stats for offset in offsets if (stats := after_step(0, offset))}
        ones = after_step(1, min(found)) if found else None
        self._state.put(state)
        if not ones:
            return state
        return state._replace(
            batch_stats=jax.tree.map(measured, state.batch_stats, ones, *found.values())
        )

    def _batch(self, step: int) -> Batch:
        """This process's share of a step's batch."""
        seed, settings = self.recipe.config.seed, self.recipe.config.train
        share = jax.process_index(), jax.process_count()
        points, even = points_at(settings, step, self.recipe.steps), settings.coarse_even
        return training_batch(self.source, seed, step, settings.batch_size, share, points, even)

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
        queued: collections.deque[tuple[Report, Array]] = collections.deque()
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
