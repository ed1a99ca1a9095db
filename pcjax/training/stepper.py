"""Feeding the devices: steps are queued ahead, and their reports are read late."""

import collections
import functools
from collections.abc import Callable, Iterator
from typing import Any

from pcjax import parallel
from pcjax.data.batch import Source, training_batch
from pcjax.errors import InputError
from pcjax.training.state import TrainState
from pcjax.training.step import Recipe, train_step

STEPS_AHEAD = 2


class Stepper:
    """Owns the state on the devices. `step` counts the steps that are known to have committed."""

    def __init__(self, recipe: Recipe, source: Source, state: TrainState, capacity: int) -> None:
        self.recipe, self.source = recipe, source
        self.step = int(state.step)
        self.state: TrainState = parallel.replicate(state)
        self._compile(capacity)

    def _compile(self, capacity: int) -> None:
        self.capacity = capacity
        step = functools.partial(train_step, self.recipe, capacity, parallel.AXIS)
        self._train_step = parallel.parallel_step(step)

    def advance(self, until: int, stop: Callable[[], Any]) -> Iterator[dict[str, float]]:
        """Yields each step's metrics, up to step `until` or until `stop()` is true.

        When it ends, nothing is in flight and `state` is at `step`.
        """
        config = self.recipe.config
        queued: collections.deque[Any] = collections.deque()
        while True:
            while len(queued) < STEPS_AHEAD and self.step + len(queued) < until and not stop():
                step = self.step + len(queued)
                batch = training_batch(self.source, config.seed, step, config.train.batch_size)
                self.state, report = self._train_step(self.state, batch)
                queued.append(report)
            if not queued:
                return
            report = parallel.to_host(queued.popleft())
            if report.committed:
                self.step += 1
                yield {name: float(value) for name, value in report.metrics.items()}
            else:
                raise InputError(
                    f"The loss is not finite at step {self.step + 1}, so training stopped. Any "
                    "earlier checkpoint is kept. Lower optimizer.learning_rate or set "
                    "optimizer.clip_norm, with a new --workdir."
                )
