"""The rows of `metrics.jsonl`, mirrored as TensorBoard events."""

import json
import time
from pathlib import Path
from typing import Any

import tensorboardX

from pcjax.files import replacing


def read_rows(folder: Path) -> list[dict[str, Any]]:
    """Every whole row of a run's log. A killed run may have left half a line at the end."""
    path = folder / "metrics.jsonl"
    text = path.read_text("utf-8") if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1] if line]


class MetricsLog:
    """Appends rows from `step` on. Later rows are dropped, since those steps will run again."""

    def __init__(self, folder: Path, step: int, batch_size: int, window: list[Any]) -> None:
        self.window = window  # the metrics of each step since the last training row
        self._path, self._batch_size = folder / "metrics.jsonl", batch_size
        kept = [json.dumps(row) + "\n" for row in read_rows(folder) if row["step"] <= step]
        with replacing(self._path) as scratch:
            scratch.write_text("".join(kept), "utf-8")
        self._events = tensorboardX.SummaryWriter(str(folder / "tensorboard"), purge_step=step + 1)
        self._last_row = step, time.perf_counter()

    def close(self) -> None:
        """Flushes the events."""
        self._events.close()

    def write_training(self, step: int) -> dict[str, float]:
        """A row with the window's means, and the speed by the wall clock since the last row."""
        last_step, last_time = self._last_row
        row = {
            name: sum(metrics[name] for metrics in self.window) / len(self.window)
            for name in sorted(self.window[0])
        }
        clouds = (step - last_step) * self._batch_size
        row["clouds_per_second"] = clouds / (time.perf_counter() - last_time)
        self.window = []
        self.write(step, "train", row)
        return row

    def write(self, step: int, split: str, values: dict[str, float]) -> None:
        """Appends one row."""
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, "split": split, **values}) + "\n")
        for name, value in values.items():
            self._events.add_scalar(f"{split}/{name}", value, step)
        self._last_row = step, time.perf_counter()
