"""Hua et al.'s timing test: the four convolutions on 128 clouds of 2,048 points. Prints JSON.

python benchmarks/paper_timing.py [--data SHAPES.npy]
"""

import argparse
import json
from pathlib import Path

import flax.linen as nn
import inputs
import jax
import numpy as np
from timing import median_seconds

from pcjax import ops, runtime
from pcjax.datasets.batch import Source
from pcjax.models.calling import Context, running
from pcjax.models.pointwise import PointwiseTrunk
from pcjax.runtime import parallel

CLOUDS, POINTS = 128, 2048


class Convolutions(PointwiseTrunk):
    @nn.compact
    def __call__(self, batch, capacity):
        with running(Context(capacity)):
            return (self.convolve(batch)[0] ** 2).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path)
    points, source = inputs.shapes(parser.parse_args().data, CLOUDS, POINTS)
    runtime.configure(CLOUDS)
    network, batch = Convolutions(0), Source.of(points, np.zeros(CLOUDS)).batch(np.arange(CLOUDS))
    shares = np.split(points, jax.local_device_count())
    capacity = ops.room_for(max(ops.neighbor_cells(share, 0.1).needed for share in shares))
    variables = jax.jit(lambda x: network.init(jax.random.key(0), x, 0))(batch)

    def seconds(function):
        start = parallel.parallel_map(
            lambda *inputs: jax.tree.map(lambda x: x[None], function(*inputs, capacity))
        )
        if not all(np.isfinite(x).all() for x in jax.tree.leaves(start(variables, batch)())):
            raise SystemExit("A dilated layer has more pairs than there is room for.")
        return median_seconds(lambda: start(variables, batch)(), repeats=3, warmups=0)

    forward, both = seconds(network.apply), seconds(jax.grad(network.apply))
    times = {"forward": round(forward, 3), "backward": round(both - forward, 3)}
    print(json.dumps({**times, "data": source, "hardware": parallel.describe_devices()}))


if __name__ == "__main__":
    main()
