"""The pointwise operator alone, on one device: channels, the kNN variant, and one large cloud.

python benchmarks/convolution.py [--data SHAPES.npy]
"""

import argparse
import functools
import resource
from pathlib import Path

import inputs
import jax
import numpy as np
from timing import median_seconds, print_header, print_row

from pcjax import ops
from pcjax.datasets.scenes.synthetic import sample_room
from pcjax.runtime.allocator import keep_freed_memory


def seconds(function, *arguments, repeats=3):
    return median_seconds(lambda: jax.block_until_ready(function(*arguments)), repeats)


def time_batch(points, name, widths, **settings):
    cells = ops.neighbor_cells(points, **settings)
    capacity = ops.room_for(cells.needed)
    search = seconds(
        jax.jit(lambda x: ops.neighbor_cells(x, capacity=capacity, **settings)), points
    )
    gradients = jax.grad(lambda *inputs: (ops.pointwise_conv(*inputs) ** 2).sum(), (0, 1))
    for width in widths:
        arguments = (
            np.ones((*points.shape[:2], width), "f4"),
            np.ones((3, 3, 3, width, width), "f4"),
        )
        times = [seconds(jax.jit(f), *arguments, cells) for f in (ops.pointwise_conv, gradients)]
        print_row(
            name, width, f"{int(cells.needed):,}", *(f"{t * 1e3:.0f}" for t in (search, *times))
        )


def time_large_cloud(count):
    """Synthetic rooms side by side, through the two public functions with no jit around them."""
    rooms = [
        sample_room(seed).points + np.array([7 * seed, 0, 0]) for seed in range(count // 60_000 + 1)
    ]
    points = np.concatenate(rooms, dtype=np.float32)
    points = points[np.argsort(points[:, 0])[:count]][None]
    features, weights = np.ones((1, count, 9), "f4"), np.ones((3, 3, 3, 9, 9), "f4")
    search = functools.partial(ops.neighbor_cells, points, 0.1)
    taken = seconds(lambda: ops.pointwise_conv(features, weights, search()), repeats=1)
    pairs, peak = int(search().needed), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print_row(
        f"{count:,}", f"{pairs:,}", f"{taken:.2f}", f"{taken / pairs * 1e9:.0f}", f"{peak:.1f}"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    points, source = inputs.shapes(parser.parse_args().data, 32, 2048)
    keep_freed_memory()
    print(f"32 x 2048 points, {source}, dilation 1")
    print_header("cells", "channels", "pairs", "search, ms", "forward, ms", "with backward, ms")
    time_batch(points, "size 0.1", (9, 32, 64), cell_size=0.1)
    time_batch(points, "k = 32", (9,), k=32)
    print("\nOne cloud of synthetic rooms, cell size 0.1, 9 channels, search and forward")
    print_header("points", "pairs", "seconds", "ns a pair", "peak GB so far")
    for count in (20_000, 200_000):
        time_large_cloud(count)


if __name__ == "__main__":
    main()
