"""Clocks, child processes and tables."""

import os
import statistics
import subprocess
import time


def median_seconds(work, repeats=5, warmups=1):
    """`work` must return only when it is done."""
    seconds = []
    for _ in range(warmups + repeats):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[warmups:])


def run_child(*command):
    """A whole process's output, seconds, and peak resident gigabytes (as Linux counts them)."""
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
