"""What glibc's allocator does with freed memory. Other allocators are left alone."""

import ctypes
import platform

IS_GLIBC = platform.libc_ver()[0] == "glibc"


def keep_freed_memory() -> None:
    """Has glibc reuse a step's scratch memory, which it would map afresh in every step."""
    if IS_GLIBC:
        trim_threshold, mmap_max, arena_max = -1, -4, -8  # from malloc.h
        for setting, value in ((trim_threshold, 2**31 - 1), (mmap_max, 0), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(setting, value)


def release_freed_memory() -> None:
    """Returns to the system what is free now, before work that needs blocks of other sizes."""
    if IS_GLIBC:
        ctypes.CDLL(None).malloc_trim(0)
