"""The rows of `metrics.jsonl`, mirrored as TensorBoard events."""

import json
import time
from pathlib import Path
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from pcjax.io.files import replacing


def read_rows(folder: Path) -> list[dict[str, Any]]:
    """Every whole row of a run's log. A killed run may have left half a line at the end."""
    path = folder / "metrics.jsonl"
    text = path.read_text("utf-8") if path.exists() else ""
    return [json.loads(line) for line in text.split("\n")[:-1] if line]


class MetricsLog:
    """Appends rows from `step` on. Later rows are dropped, since those steps will run again."""

    def __init__(self, folder: Path, step: int) -> None:
        self._path = folder / "metrics.jsonl"
        kept = [json.dumps(row) + "\n" for row in read_rows(folder) if row["step"] <= step]
        with replacing(self._path) as scratch:
            scratch.write_text("".join(kept), "utf-8")
        # SummaryWriter has a thread of its own, which dies on a full disk and leaves us waiting.
        (folder / "tensorboard").mkdir(exist_ok=True)
        self._events = EventsWriter(str(folder / "tensorboard" / "events"))
        self._add_event(step + 1, session_log=SessionLog(status=SessionLog.START))

    def close(self) -> None:
        """Closes the file of events."""
        self._events.close()

    def write(self, step: int, split: str, values: dict[str, float]) -> None:
        """Appends one row."""
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps({"step": step, "split": split, **values}) + "\n")
        for name, value in values.items():
            self._add_event(step, summary=summary.scalar(f"{split}/{name}", value))
        self._events.flush()

    def _add_event(self, step: int, **content: object) -> None:
        self._events.write_event(Event(wall_time=time.time(), step=step, **content))
