"""Several processes as one job. Every function also serves a process that is alone.

All processes must call these functions in the same order, because each call waits for the others.
"""

import contextlib
import json
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental import multihost_utils
from jaxtyping import PyTree

from pcjax.errors import InputError

LOOPBACK = ("127.", "localhost:", "[::1]:")


def join(coordinator: str, processes: int, process: int) -> None:
    """Meets the other processes at process 0's address. Call it before JAX runs."""
    host, _, port = coordinator.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 1 << 16):
        raise InputError(f"--coordinator must be HOST:PORT, not {coordinator}.")
    if not 0 <= process < processes:
        raise InputError(f"--process counts from 0 to below --processes, but is {process}.")
    # JAX would take SIGTERM for itself, and listen on every interface even for a local job.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator,
        processes,
        process,
        cluster_detection_method="deactivate",
        coordinator_bind_address=coordinator if coordinator.startswith(LOOPBACK) else None,
    )


def is_leader() -> bool:
    """Whether this is the one process that reads and writes the run folder."""
    return jax.process_index() == 0


def gather(value: PyTree) -> list[PyTree]:
    """Each process's value, in the order of the processes. It must be fit for JSON."""
    if jax.process_count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = multihost_utils.process_allgather(np.int32(len(text))).max()
    texts = multihost_utils.process_allgather(np.frombuffer(text.ljust(longest), np.uint8))
    return [json.loads(row.tobytes()) for row in texts]


def from_leader(arrays: PyTree) -> PyTree:
    """The leader's tree of arrays. The other processes pass one of the same shapes."""
    return arrays if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(arrays)


@contextlib.contextmanager
def failing_together() -> Iterator[None]:
    """If the block fails in one process, it fails in all, and none is left waiting."""
    try:
        yield
    except Exception as error:
        gather(str(error) or repr(error))
        raise
    for process, message in enumerate(gather(None)):
        if message:
            raise InputError(f"Process {process} stopped the job: {message}")
