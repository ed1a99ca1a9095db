"""The C allocator's settings, for a process that belongs to pcjax."""

import ctypes
import platform


def keep_freed_memory() -> None:
    """Has glibc reuse a step's scratch memory, which it would map afresh in every step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for setting, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)
