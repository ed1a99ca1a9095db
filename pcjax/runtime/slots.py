"""Dividing one machine among processes: a GPU for each, or else an equal share of the cores."""

import os
import subprocess
import sys
from collections.abc import Sequence
from typing import IO, NamedTuple

import numpy as np

from pcjax import runtime
from pcjax.runtime import parallel

COUNT_GPUS = "import jax; print(sum(device.platform == 'gpu' for device in jax.devices()))"


class Slot(NamedTuple):
    """What one process may use."""

    environment: dict[str, str]
    cores: Sequence[int] = ()  # all of them, if empty

    def start(self, command: Sequence[str], output: IO[str]) -> subprocess.Popen:
        """In a process group of its own, since a second signal would stop its saving."""
        process = subprocess.Popen(
            command,
            stdout=output,
            stderr=output,
            env=os.environ | self.environment,
            start_new_session=True,
        )
        if self.cores and hasattr(os, "sched_setaffinity"):
            os.sched_setaffinity(process.pid, self.cores)
        return process


def _gpus() -> list[str]:
    """Asks another process, because this one would reserve their memory."""
    if not parallel.has_nvidia_gpu():
        return []
    count = subprocess.run(
        [sys.executable, "-c", COUNT_GPUS], capture_output=True, check=False
    ).stdout
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return (
        visible.split(",")[: int(count or 0)] if visible else list(map(str, range(int(count or 0))))
    )


def divide(most: int) -> list[Slot]:
    """Up to `most` slots that share all of the machine."""
    if gpus := _gpus():
        return [Slot({"CUDA_VISIBLE_DEVICES": gpu}) for gpu in gpus[:most]]
    shares = np.array_split(runtime.cores(), min(most, runtime.room_for_devices()))
    return [Slot({}, share.tolist()) for share in shares]
