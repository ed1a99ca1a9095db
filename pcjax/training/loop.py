"""The training loop. Every process steps, and the leader also records."""

import logging
import math
from pathlib import Path

import jax
import numpy as np

from pcjax.datasets.dataset import Dataset
from pcjax.runtime import cluster, parallel
from pcjax.tasks.model import Model
from pcjax.training import fine_tuning
from pcjax.training.recipe import Recipe
from pcjax.training.recorder import Recorder
from pcjax.training.signals import deferred_signals
from pcjax.training.state import TrainState, initial_state
from pcjax.training.stepper import Stepper

log = logging.getLogger(__name__)


def fresh_state(recipe: Recipe, dataset: Dataset, start: Model | None = None) -> TrainState:
    """The state of a new run, on the host. With `start`, it has that model's weights."""
    initial = jax.jit(lambda batch: initial_state(recipe, batch))
    state = parallel.to_host(initial(dataset.train.batch(np.arange(1))))
    return fine_tuning.inherit(state, start, dataset.preprocessing) if start else state


def fit(
    recipe: Recipe, dataset: Dataset, folder: Path, state: TrainState
) -> tuple[Model, int] | None:
    """Trains from `state` or a checkpoint. The leader gets the model that `eval.select` picks."""
    capacity, recorder = 0, None
    with deferred_signals() as signals:
        with cluster.failing_together():
            if cluster.is_leader():
                recorder = Recorder(recipe, dataset, folder, state)
                state, capacity = recorder.start, recorder.capacity
        try:
            stepper = Stepper(recipe, dataset.train, cluster.from_leader(state), capacity)
            _train(stepper, dataset, recorder, signals)
        except BaseException:
            if recorder:
                recorder.close()  # What was queued before the error is still written.
            raise
        with cluster.failing_together():
            if recorder:
                recorder.close()
        signals[:] = max(cluster.gather(signals))
        if signals:
            log.info("Stopped at step %d. The same command resumes from there.", stepper.step)
    state = stepper.settled()
    return recorder.chosen(state) if recorder else None


def _train(
    stepper: Stepper, dataset: Dataset, recorder: Recorder | None, signals: list[int]
) -> None:
    config, steps = stepper.recipe.config, stepper.recipe.steps
    clouds_between = config.eval.every_epochs * len(dataset.train)
    intervals = (
        config.train.checkpoint_every_steps,
        math.ceil(clouds_between / config.train.batch_size) or steps,
    )

    def stop() -> bool:
        return bool(signals or (recorder and recorder.failure))

    while stepper.step < steps and not stepper.stopped:
        save_at, evaluate_at = (min((stepper.step // n + 1) * n, steps) for n in intervals)
        for metrics in stepper.advance(min(save_at, evaluate_at), stop):
            if recorder:
                recorder.add_step(stepper.step, metrics)
        step, state = stepper.step, stepper.state()
        # The test data gets its last score from the final evaluation.
        evaluate = step == evaluate_at and (step < steps or bool(dataset.validation))
        # What may become the saved model is scored as it would be saved.
        saved = evaluate and (step == steps or config.eval.select == "best")
        scored = stepper.settled() if saved else state
        if recorder:
            save = stepper.stopped or step == save_at
            recorder.add_state(state, stepper.capacity, scored if evaluate else None, save)
