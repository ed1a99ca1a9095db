"""The sampling and grouping operators beside fpsample and SciPy's k-d tree, on synthetic shapes.

python benchmarks/grouping.py
"""

import fpsample
import jax
import numpy as np
from scipy.spatial import KDTree
from timing import median_seconds, print_header, print_row

from pcjax import ops, runtime
from pcjax.datasets import synthetic

SIZES = (32, 1024, 512, 0.2), (1, 100_000, 4096, 0.02)  # clouds, points, centres, radius
K = 32


def contenders(clouds, count, radius):
    """By name: ours on the batch, and the peer on one cloud with its centres."""
    centres = np.array(ops.group(clouds, ops.farthest_points(clouds, count)))
    index = np.array(ops.nearest(centres, clouds, K).index)

    def interpolated(cloud, own, _):
        distances, places = KDTree(own).query(cloud, 3, workers=-1)
        weights = 1 / (distances[..., None] ** 2 + 1e-8)
        return (weights * own[places]).sum(1) / weights.sum(1)

    return (centres, index), {
        "farthest_points": (
            lambda: ops.farthest_points(clouds, count),
            lambda x, *_: fpsample.bucket_fps_kdline_sampling(x, count, 3 if len(x) < 9999 else 7),
        ),
        "nearest": (
            lambda: ops.nearest(centres, clouds, K),
            lambda x, own, _: KDTree(x).query(own, K, workers=-1),
        ),
        "ball_query": (
            lambda: ops.ball_query(centres, clouds, radius, K),
            lambda x, own, _: KDTree(x).query(own, K, distance_upper_bound=radius, workers=-1),
        ),
        "group": (lambda: ops.group(clouds, index), lambda x, _, places: x.take(places, 0)),
        "interpolate": (lambda: ops.interpolate(clouds, centres, centres), interpolated),
    }


def compare(ours, peer, *arrays):
    own = median_seconds(lambda: jax.block_until_ready(ours()), 3)
    other = median_seconds(lambda: list(map(peer, *arrays)), 3)
    return f"{1000 * own:.1f}", f"{1000 * other:.1f}", f"{other / own:.2f}"


def main():
    runtime.configure(1)
    rng = np.random.default_rng(0)
    print_header("", "clouds x points, centres", "pcjax, ms", "peer, ms", "speed against the peer")
    for batch, points, count, radius in SIZES:
        kinds = rng.choice(synthetic.CLASSES, batch)
        clouds = np.float32([synthetic.sample_shape(kind, points, rng) for kind in kinds])
        inputs, pairs = contenders(clouds, count, radius)
        for name, pair in pairs.items():
            print_row(name, f"{batch} x {points:,}, {count:,}", *compare(*pair, clouds, *inputs))


if __name__ == "__main__":
    main()
