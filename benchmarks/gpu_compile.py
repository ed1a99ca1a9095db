"""What training and prediction become on an H100, found by compiling them with no GPU.

python benchmarks/gpu_compile.py [CONFIG...] [--json]

These are counts, not times. Autotuning is off, so a real card may multiply with other kernels.
It fails if any program has a loop of unknown length, on each turn of which the host would wait.
"""

import argparse
import functools
import json
import re
import tempfile
from collections import Counter
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental import topologies
from timing import print_header, print_row

import pcjax
from pcjax.data.batch import Batch
from pcjax.data.preprocessing import Blocks, Preprocessing
from pcjax.models import build_network
from pcjax.training.state import initial_state
from pcjax.training.step import Recipe, train_step

CONFIGS = "modelnet_center modelnet_pointwise modelnet_hybrid s3dis_pointwise s3dis_hybrid".split()
PAIRS_PER_POINT = 192  # about the capacity that training picks for full blocks of S3DIS
H100 = """platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" gpu_device_info {
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES } core_count: 132
  fpus_per_core: 128 clock_rate_ghz: 1.98 threads_per_warp: 32 threads_per_block_limit: 1024
  threads_per_core_limit: 2048 registers_per_core_limit: 65536 registers_per_block_limit: 65536
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 l2_cache_size: 52428800
  shared_memory_per_core: 233472 memory_bandwidth: 3352320000000 device_memory_size: 84942979072}"""


def find(pattern, text):
    return (match := re.search(pattern, text)) and match[1]


def count(program, kernels):
    """Launches, with known loops multiplied out and one turn of each other loop.

    `kernels` has the number that each instruction launches: a sort, for one, takes several.
    """
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) .*\{\n((?: .*\n)*)", program, re.MULTILINE))
    counts = {"launches": 0, "unknown_loops": 0, "float_scatters": 0}

    def walk(computation, runs):
        for name, opcode, rest in re.findall(r"%(\S+) = .+? ([\w-]+)\((.*)", bodies[computation]):
            called = [each for each in re.findall(r"%([\w.-]+)", rest) if each in bodies]
            if opcode == "while":
                turns = find(r'"known_trip_count":\{"n":"(\d+)"', rest)
                counts["unknown_loops"] += turns is None
                for part in called[1:] if turns else called:  # A known count skips the test.
                    walk(part, runs * int(turns or 1))
            elif opcode in ("call", "conditional"):
                for part in called:
                    walk(part, runs)
            else:
                counts["launches"] += kernels[name] * runs
            if opcode == "fusion":
                walk(called[0], 0)  # only for its scatters
            if opcode == "scatter" and "unique_indices=true" not in rest:
                counts["float_scatters"] += bool(
                    find(r"ROOT \S+ = [bf]\S+ (add)\(", bodies[called[0]])
                )

    walk(find(r"\nENTRY %(\S+)", program), 1)
    return counts


def measure(function, *arguments, **options):
    """Compiles for one H100. Arguments are trees of anything with a shape and a dtype."""
    topology = topologies.get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1")
    sharding = jax.sharding.make_single_device_sharding(topology.devices[0])
    arguments = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), arguments
    )
    lowered = jax.jit(function, out_shardings=sharding, **options).lower(*arguments)
    with tempfile.TemporaryDirectory() as folder:
        compiled = lowered.compile({"xla_gpu_autotune_level": 0, "xla_dump_to": folder})
        thunks = next(Path(folder).glob("*thunk_metadata.txt")).read_text()
    counts = count(compiled.as_text(), Counter(re.findall(r'annotation: "(.*)"', thunks)))
    return {**counts, "temporary_gb": round(compiled.memory_analysis().temp_size_in_bytes / 1e9, 2)}


def measure_config(name):
    config = pcjax.load_config(name)
    clouds, points = config.train.batch_size, config.data.num_points
    scenes = "block_size" in config.data
    batch = Batch(
        np.zeros((clouds, points, 3), "f4"),
        np.zeros((clouds, points, 6 * scenes), "f4"),
        np.ones((clouds, points), bool) if scenes else None,
        np.zeros((clouds, points) if scenes else clouds, "i4"),
        np.zeros(clouds, "i4"),
    )
    network = build_network(config.model.to_dict(), 13 if scenes else 40)
    preprocessing = Preprocessing(points, "z", blocks=Blocks(1.0, 0.03) if scenes else None)
    recipe, capacity = (
        Recipe(config, network, preprocessing, 1000),
        clouds * points * PAIRS_PER_POINT,
    )
    state = jax.eval_shape(lambda batch: initial_state(network, recipe.optimizer, batch, 0), batch)
    whole = jax.tree.map(lambda _: False, state.params)
    step = functools.partial(train_step, recipe, capacity, None, whole)
    training = measure(step, state, batch, donate_argnums=0)
    predict = functools.partial(network.apply, capacity=capacity)
    return {"config": name, **training, "prediction": measure(predict, state.variables, batch)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", metavar="CONFIG", default=CONFIGS)
    parser.add_argument("--json", action="store_true", help="print one JSON object per config")
    args, loops = parser.parse_args(), 0
    jax.config.update("jax_platforms", "cpu")  # Otherwise the plugin asks for all of CUDA.
    if not args.json:
        names = "launches", "loops of unknown length", "float scatters", "temporary GB"
        print_header("training step; prediction", *names)
    for name in args.configs:
        with mock.patch("jax.default_backend", return_value="gpu"):
            row = measure_config(name)
        loops += row["unknown_loops"] + row["prediction"]["unknown_loops"]
        if args.json:
            print(json.dumps(row), flush=True)
        else:
            print_row(name, *(f"{row[key]}; {value}" for key, value in row["prediction"].items()))
    if loops:
        raise SystemExit("A program has a loop of unknown length.")


if __name__ == "__main__":
    main()
