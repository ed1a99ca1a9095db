"""Clocks, memory, child processes and tables. Memory is the host's, as Linux counts it."""

import os
import re
import statistics
import subprocess
import time
from pathlib import Path

from pcjax.runtime.allocator import release_freed_memory


def median_seconds(work, repeats=5, warmups=1):
    """`work` must return only when it is done."""
    seconds = []
    for _ in range(warmups + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[warmups:])


def queued_seconds(work, wait, least=0.2):
    """For `work` that only queues itself: the median, over runs of about `least` seconds."""

    def run(times):
        for _ in range(times):
            work()
        wait()

    times = max(round(least / median_seconds(lambda: run(1), 3, warmups=2)), 1)
    return median_seconds(lambda: run(times), warmups=0) / times


def working_gigabytes(work):
    """How far resident memory rises during `work`, after the allocator has let go of its spare."""

    def status(key):
        return int(re.search(rf"{key}:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1e6

    release_freed_memory()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = status("VmRSS")
    work()
    return status("VmHWM") - before


def run_child(*command):
    """A whole process's output, seconds, and peak resident gigabytes."""
    start = time.perf_counter()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE, text=True) as child:
        output = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"This failed: {' '.join(map(str, command))}")
    return output, time.perf_counter() - start, usage.ru_maxrss / 1e6


def print_header(*names):
    print(f"\n| {' | '.join(names)} |\n{'|---' * len(names)}|")


def print_row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
