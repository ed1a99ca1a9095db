"""JAX settings for a process that belongs to pcjax. Importing the library sets none of them."""

import contextlib
import os

import jax
import psutil

from pcjax.io.cache import cache_folder
from pcjax.runtime.allocator import keep_freed_memory

BYTES_PER_CPU_DEVICE = 2 << 30  # a copy of the largest training state, with room to work


def cores() -> list[int]:
    """Those that this process may use."""
    return sorted(
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )


def room_for_devices() -> int:
    """One for each core, as far as the free memory goes."""
    return max(min(len(cores()), psutil.virtual_memory().available // BYTES_PER_CPU_DEVICE), 1)


def configure(batch_size: int | None = None) -> None:
    """Turns on the compilation cache and makes a CPU device per core. Call it before JAX runs.

    The number of CPU devices divides `batch_size`. The user's own JAX settings stand.
    """
    keep_freed_memory()
    if jax.config.jax_compilation_cache_dir is None:  # type: ignore[attr-defined]
        jax.config.update("jax_compilation_cache_dir", str(cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    if "JAX_NUM_CPU_DEVICES" in os.environ or "device_count" in os.environ.get("XLA_FLAGS", ""):
        return
    most = room_for_devices()
    devices = max(count for count in range(1, most + 1) if (batch_size or most) % count == 0)
    with contextlib.suppress(RuntimeError):  # The user's module made an array, so JAX has started.
        jax.config.update("jax_num_cpu_devices", devices)
