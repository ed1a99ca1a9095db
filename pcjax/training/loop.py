"""The training loop: steps, logging, periodic evaluation and checkpoints."""

import contextlib
import functools
import logging
import math
from pathlib import Path
from typing import Any

import jax
import numpy as np
import tqdm.auto

from pcjax import parallel
from pcjax.data.dataset import Dataset
from pcjax.inference.evaluation import score, summary
from pcjax.inference.model import Model
from pcjax.training import fine_tuning
from pcjax.training.checkpoints import Checkpoints
from pcjax.training.metrics_log import MetricsLog
from pcjax.training.signals import deferred_signals
from pcjax.training.state import TrainState, initial_state
from pcjax.training.step import Recipe
from pcjax.training.stepper import Stepper

log = logging.getLogger(__name__)


def _weights(state: TrainState) -> dict[str, Any]:
    return {**state.variables, "centers": state.centers}


def _start(
    recipe: Recipe, dataset: Dataset, checkpoints: Checkpoints, start: Model | None
) -> tuple[Any, Any]:
    """The arrays and the progress of the newest checkpoint, or those of a new run."""

    def fresh(batch: Any) -> dict[str, Any]:
        state = initial_state(recipe.network, recipe.optimizer, batch, recipe.config.seed)
        best = {"best": _weights(state)} if recipe.config.eval.select == "best" else {}
        return {"state": state, **best}

    batch = dataset.train.batch(np.arange(1))
    if restored := checkpoints.restore(jax.eval_shape(fresh, batch)):
        log.info("Resuming from step %d", restored[0]["state"].step)
        return restored
    progress = {"window": [], "capacity": 0, "best_score": -1.0, "best_step": 0}
    arrays = parallel.to_host(jax.jit(fresh)(batch))
    if start is not None:
        arrays["state"] = fine_tuning.inherit(arrays["state"], start, dataset.preprocessing)
    return arrays, progress


def fit(recipe: Recipe, dataset: Dataset, folder: Path, start: Model | None) -> tuple[Model, int]:
    """Trains to the end of the run. Returns the model that `eval.select` picks, and its step."""
    config, steps = recipe.config, recipe.steps
    batch_size, save_every = config.train.batch_size, config.train.checkpoint_every_steps
    evaluate_every = math.ceil(config.eval.every_epochs * len(dataset.train) / batch_size) or steps
    split = "validation" if dataset.validation else "test"
    as_model = functools.partial(
        Model, config.model.to_dict(), dataset.classes, dataset.preprocessing, codes=dataset.codes
    )

    with contextlib.ExitStack() as stack:
        signals = stack.enter_context(deferred_signals())
        checkpoints = stack.enter_context(Checkpoints(folder / "checkpoints"))
        arrays, progress = _start(recipe, dataset, checkpoints, start)
        stepper = Stepper(recipe, dataset.train, arrays.pop("state"), progress["capacity"])
        metrics = MetricsLog(folder, stepper.step, batch_size, progress["window"])
        stack.callback(metrics.close)
        bar = stack.enter_context(
            tqdm.auto.tqdm(total=steps, initial=stepper.step, unit="step", disable=None)
        )

        while stepper.step < steps and not signals:
            due = [(stepper.step // every + 1) * every for every in (save_every, evaluate_every)]
            for step_metrics in stepper.advance(min(steps, *due), stop=lambda: signals):
                metrics.window.append(step_metrics)
                bar.update()
                if stepper.step % config.train.log_every_steps == 0 or stepper.step == steps:
                    row = metrics.write_training(stepper.step)
                    _show(bar, row, stepper.step, steps, batch_size)

            step, state = stepper.step, stepper.state()
            # The test data gets its last score from the final evaluation.
            if step == min(due[1], steps) and (step < steps or dataset.validation):
                row = summary(score(as_model(_weights(state)), dataset.validation or dataset.test))
                merit = row.get("mean_iou", row["overall_accuracy"])
                metrics.write(step, split, row)
                bar.set_description(f"{split} accuracy {row['overall_accuracy']:.1%}")
                if "best" in arrays and merit >= progress["best_score"]:
                    arrays["best"] = _weights(state)
                    progress.update(best_score=merit, best_step=step)
            if signals or step in (due[0], steps):
                progress.update(window=list(metrics.window), capacity=stepper.capacity)
                checkpoints.save(step, {"state": state, **arrays}, progress)
        if signals:
            bar.close()
            log.info("Stopping at step %d. The same command resumes from there.", stepper.step)

    if "best" in arrays:
        return as_model(arrays["best"]), progress["best_step"]
    return as_model(_weights(stepper.state())), steps


def _show(bar: Any, row: dict[str, float], step: int, steps: int, batch_size: int) -> None:
    """Updates the progress bar, or logs a line where there is no terminal to draw one."""
    speed = row["clouds_per_second"]
    text = f"loss {row['loss']:.3f}, accuracy {row['accuracy']:.1%}, {speed:.1f} clouds/s"
    if bar.disable:
        left = tqdm.tqdm.format_interval((steps - step) * batch_size / speed)
        log.info("Step %d of %d: %s, %s left", step, steps, text, left)
    else:
        bar.set_postfix_str(text)
