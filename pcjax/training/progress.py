"""Watching the steps go by: their mean metrics and speed, the progress bar, and the profiler."""

import contextlib
import logging
import time
from pathlib import Path

import jax
import tqdm.auto

from pcjax.training.recipe import Recipe

STEPS_BEFORE_PROFILE = 3  # They include the compilation.

log = logging.getLogger(__name__)


class Progress:
    """Follows a run from `step` on. `window` has the metrics of each step since the last row."""

    def __init__(
        self, recipe: Recipe, folder: Path, step: int, window: list[dict[str, float]]
    ) -> None:
        self.window, self._steps, self._settings = window, recipe.steps, recipe.config.train
        if step:
            log.info("Resuming from step %d", step)
        self._bar = tqdm.auto.tqdm(total=recipe.steps, initial=step, unit="step", disable=None)
        self._last_row = step, time.perf_counter()
        self._profile, self._profile_folder = contextlib.ExitStack(), folder / "profile"
        self._profile_from = step + STEPS_BEFORE_PROFILE

    def close(self) -> None:
        """Ends the bar, and any trace."""
        self._bar.close()
        self._profile.close()

    def add(self, step: int, metrics: dict[str, float]) -> dict[str, float] | None:
        """When a row is due: the window's means, and the speed by the wall clock since the last."""
        self.window.append(metrics)
        self._bar.update()
        self._trace(step - self._profile_from)
        if step % self._settings.log_every_steps and step < self._steps:
            return None
        row = {
            name: sum(metrics[name] for metrics in self.window) / len(self.window)
            for name in sorted(metrics)
        }
        (last_step, last_time), now = self._last_row, time.perf_counter()
        step_seconds = (now - last_time) / (step - last_step)
        row["clouds_per_second"] = speed = self._settings.batch_size / step_seconds
        self.window, self._last_row = [], (step, now)

        text = f"loss {row['loss']:.3f}, accuracy {row['accuracy']:.1%}, {speed:.1f} clouds/s"
        if self._bar.disable:  # There is no terminal to draw on.
            left = tqdm.tqdm.format_interval((self._steps - step) * step_seconds)
            log.info("Step %d of %d: %s, %s left", step, self._steps, text, left)
        else:
            self._bar.set_postfix_str(text)
        return row

    def show_score(self, split: str, accuracy: float) -> None:
        """Puts the latest periodic score on the bar."""
        self._bar.set_description(f"{split} accuracy {accuracy:.1%}")

    def _trace(self, traced: int) -> None:
        if traced == self._settings.profile_steps:
            self._profile.close()
        elif traced == 0:
            log.info("Writing a trace to %s", self._profile_folder)
            trace = jax.profiler.trace(self._profile_folder, create_perfetto_trace=True)
            self._profile.enter_context(trace)
