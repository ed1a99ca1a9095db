"""Training and inference beside PyTorch, each contender in a process of its own.

python benchmarks/networks.py [NETWORK...] [--data SHAPES.npy] [--data ROOMS] [--form FORM]

Each --form, such as --form=compiled,graph, is one PyTorch contender, in place of the usual ones.
Both sides use float32. On a GPU, products use TF32 unless JAX_DEFAULT_MATMUL_PRECISION=highest.
"""

import argparse
import functools
import itertools
import json
import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import inputs
import jax
import jax.numpy as jnp
import numpy as np
from timing import median_seconds, print_header, print_row, run_child

from pcjax import runtime
from pcjax.runtime import parallel

# "reuse" gives PyTorch the allocator setting that the pcjax command uses.
COMPILED = ("eager", "compiled", "compiled, reuse")
# Lists of pairs change size, which breaks a compiled graph into pieces, so eager may be faster.
EAGER = ("eager", "eager, reuse", "compiled, reuse")
# On a GPU the lists have fixed sizes. "graph" captures a whole step as one CUDA graph, and
# "products" has matrix products in place of convolutions of width 1.
ON_GPU = {
    COMPILED: ("eager", "compiled, graph", "compiled, graph, products"),
    EAGER: ("eager", "compiled, graph"),
}
FORM_WORDS = {"eager", "compiled", "reuse", "graph", "products"}
GPU_STEPS = 20  # times as many as on a CPU


def products(*widths):
    return sum(inputs * outputs for inputs, outputs in itertools.pairwise(widths))


# Multiply-adds a point. Backward takes twice the forward's, but only 2 x 128² for a fused pool.
NARROW = products(3, 64, 128) + products(3, 64, 64, 64, 128) + products(64, 64, 128)
POINTNET = {
    "training": 3 * (NARROW + 128 * 1024 + 2 * 128**2),
    "inference": NARROW + 3 * 128 * 1024,
}
WIDE = products(9, 64, 64, 64, 128, 1024, 512, 256, 13)


class Case(NamedTuple):
    config: str
    batch_size: int
    points: int
    steps: int
    forms: tuple
    multiply_adds: dict | None = None


CASES = {
    "pointnet": Case("modelnet_center", 32, 1024, 60, COMPILED, POINTNET),
    "pointwise": Case("modelnet_pointwise", 32, 2048, 30, EAGER),
    "pointnet_segment": Case(
        "s3dis_pointnet", 24, 4096, 12, COMPILED, {"training": 3 * WIDE, "inference": WIDE}
    ),
    "pointwise_segment": Case("s3dis_pointwise", 8, 4096, 18, EAGER),
}


@functools.cache
def matmul_rate():
    """Multiply-adds a second on all devices, in the float32 product of the best of a few sizes."""

    def rate(size):
        repeats = max(2**35 // size**3, 1)
        squares = jnp.full((jax.local_device_count(), size, size), 1 / size, jnp.float32)
        power = jax.pmap(lambda x: jax.lax.fori_loop(0, repeats, lambda _, y: y @ x, x))
        seconds = median_seconds(lambda: power(squares).block_until_ready())
        return len(squares) * repeats * size**3 / seconds

    return max(map(rate, (256, 512, 1024, 4096) if jax.default_backend() == "cpu" else (16384,)))


def compare(name, case, data, forms):
    if jax.default_backend() != "cpu":
        case = case._replace(steps=GPU_STEPS * case.steps, forms=ON_GPU[case.forms])
    if name.endswith("_segment"):
        rows, source = inputs.blocks(next(filter(Path.is_dir, data), None), 2 * case.batch_size)
    else:
        path = next(filter(Path.is_file, data), None)
        rows, source = inputs.shapes(path, 4 * case.batch_size, case.points)
    print(f"\n{name}: {case.batch_size} x {case.points} points, {source}")
    print_header("", "training, clouds/s", "inference, clouds/s", "a step, GB", "process, GB")
    with tempfile.TemporaryDirectory() as scratch:
        np.save(path := Path(scratch) / "rows.npy", rows)
        worker, ours = Path(__file__).with_name("contenders.py"), None
        for form in ("pcjax", *(forms or case.forms)):
            words = form, name, case.config, path, case.batch_size, case.steps
            output, _, gigabytes = run_child(sys.executable, worker, *words)
            training, inference, step = json.loads(output)
            speeds = {"training": training, "inference": inference}
            ratios = {k: f" ({ours[k] / v:.1f}x)" if ours else "" for k, v in speeds.items()}
            cells = [f"{speed:.1f}{ratios[key]}" for key, speed in speeds.items()]
            print_row(
                f"PyTorch {form}" if ours else form, *cells, f"{step:.2f}", f"{gigabytes:.1f}"
            )
            ours = ours or speeds
    if case.multiply_adds:
        rate = matmul_rate()
        limits = {key: rate / (count * case.points) for key, count in case.multiply_adds.items()}
        cells = [f"{limit:.1f} ({ours[key] / limit:.0%})" for key, limit in limits.items()]
        print_row(f"matmul limit, at {2 * rate / 1e9:.0f} GFLOP/s", *cells, "", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("networks", nargs="*", metavar="NETWORK", help=", ".join(CASES))
    parser.add_argument("--data", type=Path, action="append", default=[])
    parser.add_argument("--form", action="append", default=[], help=", ".join(sorted(FORM_WORDS)))
    args = parser.parse_args()
    if wrong := [path for path in args.data if not path.exists()] + [*{*args.networks} - {*CASES}]:
        parser.error(f"there is no {wrong[0]}")
    words = {word.strip() for form in args.form for word in form.split(",")}
    if wrong := words - FORM_WORDS:
        parser.error(f"there is no form {min(wrong)}")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # The contenders need the GPU too.
    runtime.configure()
    if "graph" in words and jax.default_backend() == "cpu":
        parser.error("the form graph needs a GPU")
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("jax", "torch"))
    print(f"{parallel.describe_devices()}, {versions}")
    for name in args.networks or CASES:
        compare(name, CASES[name], args.data, args.form)


if __name__ == "__main__":
    main()
