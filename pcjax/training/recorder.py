"""What a run leaves behind as it trains: log rows, periodic scores and checkpoints.

One thread does these jobs in the order of their steps, while the devices go on training. So a
checkpoint holds every score up to its step, and a resumed run writes the same log.
"""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from jaxtyping import PyTree

from pcjax.datasets.dataset import Dataset
from pcjax.ops.metrics import summary
from pcjax.tasks.model import Model, task_named
from pcjax.training.checkpoints import Checkpoints
from pcjax.training.metrics_log import MetricsLog
from pcjax.training.progress import Progress
from pcjax.training.recipe import Recipe
from pcjax.training.run_folder import writing
from pcjax.training.state import TrainState


class Recorder:
    """Resumes the run in `folder`, or starts it from `fresh`, and then writes it.

    `start` and `capacity` are what training goes on from. A job's error is kept in `failure`,
    ends all later jobs, and is raised by `close`.
    """

    def __init__(self, recipe: Recipe, dataset: Dataset, folder: Path, fresh: TrainState) -> None:
        self._recipe, self._dataset, self._folder = recipe, dataset, folder
        arrays: dict[str, PyTree] = {"state": fresh}
        if recipe.config.eval.select == "best":
            arrays["best"] = fresh.weights
        record: PyTree = {"window": [], "capacity": 0, "best_score": -1.0, "best_step": 0}
        with writing(folder), contextlib.ExitStack() as stack:
            self._checkpoints = stack.enter_context(Checkpoints(folder / "checkpoints"))
            arrays, record = self._checkpoints.restore(arrays) or (arrays, record)
            self.start, self.capacity = arrays.pop("state"), record["capacity"]
            self._kept, self._record = arrays, record
            step = int(self.start.step)
            self._log = stack.enter_context(contextlib.closing(MetricsLog(folder, step)))
            progress = Progress(recipe, folder, step, record["window"])
            self._progress = stack.enter_context(contextlib.closing(progress))
            self._thread = stack.enter_context(ThreadPoolExecutor(1))
            self._stack = stack.pop_all()
        self._holding: Future[None] | None = None
        self.failure: Exception | None = None

    def close(self) -> None:
        """Waits until all is written."""
        with writing(self._folder):
            self._stack.close()
            if self.failure:
                raise self.failure

    def add_step(self, step: int, metrics: dict[str, float]) -> None:
        """Notes a step that has succeeded."""
        if row := self._progress.add(step, metrics):
            self._queue(lambda: self._log.write(step, "train", row))

    def add_state(
        self, state: TrainState, capacity: int, scored: TrainState | None, save: bool
    ) -> None:
        """Scores `scored` and saves `state`. It waits for the last call, so that none pile up."""
        step, window = int(state.step), list(self._progress.window)

        def job() -> None:
            if scored is not None:
                self._evaluate(step, scored)
            if save:
                self._record.update(window=window, capacity=capacity)
                self._checkpoints.save(step, {"state": state, **self._kept}, self._record)

        if self._holding:
            self._holding.result()
        self._holding = self._queue(job)

    def chosen(self, last: TrainState) -> tuple[Model, int]:
        """After `close`: the model that `eval.select` picks, and its step."""
        if "best" in self._kept:
            return self._model(self._kept["best"]), self._record["best_step"]
        return self._model(last.weights), int(last.step)

    def _queue(self, job: Callable[[], None]) -> Future[None]:
        def run() -> None:
            try:
                if not self.failure:
                    job()
            except Exception as error:
                self.failure = error

        return self._thread.submit(run)

    def _model(self, weights: dict[str, PyTree]) -> Model:
        dataset, architecture = self._dataset, self._recipe.config.model.to_dict()
        weights = self._recipe.for_saving(weights)
        return task_named(dataset.task)(
            architecture, dataset.classes, dataset.preprocessing, weights, dataset.codes
        )

    def _evaluate(self, step: int, state: TrainState) -> None:
        validation = self._dataset.validation
        split = "validation" if validation else "test"
        model = self._model(state.weights)
        row = summary(model.score(validation or self._dataset.test))
        self._log.write(step, split, row)
        self._progress.show_score(split, row["overall_accuracy"])
        merit = row[model.merit]
        if "best" in self._kept and merit >= self._record["best_score"]:
            self._kept["best"] = state.weights
            self._record.update(best_score=merit, best_step=step)
