"""What training and prediction become on an H100, found by compiling them with no GPU.

python benchmarks/gpu_compile.py [CONFIG...] [--data=FOLDER] [--json]

These are counts, not times. Autotuning is off, so a real card may multiply with other kernels.
It fails if a training step is over its limit of launches or memory, or if any program has a loop
of unknown length, on each turn of which the host would wait.
"""

import argparse
import dataclasses
import functools
import importlib.util
import json
import re
import tempfile
from collections import Counter
from pathlib import Path

import jax
import numpy as np
from jax.experimental import topologies
from timing import print_header, print_row

import pcjax
from pcjax import models
from pcjax.config import base_config
from pcjax.config.names import resolve
from pcjax.datasets.batch import training_batch
from pcjax.ops import looping
from pcjax.tasks.model import load_data
from pcjax.training.recipe import Recipe
from pcjax.training.state import initial_state
from pcjax.training.step import train_step
from pcjax.training.stepper import Stepper

MOST_LAUNCHES = {
    "modelnet_center": 600,
    "modelnet_pointwise": 600,
    "modelnet_hybrid": 600,
    "s3dis_pointwise": 600,
    "s3dis_hybrid": 600,
    "s3dis_unet": 1200,
}
MOST_GB = 12  # what JAX takes of a T4
# For each data set: the synthetic one that stands in for it, its examples, and the real classes.
STAND_INS = {"modelnet40": ("synthetic", 64, 40), "s3dis": ("synthetic_rooms", 2, 13)}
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
    memory = compiled.memory_analysis()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {**counts, "memory_gb": round((held + memory.temp_size_in_bytes) / 1e9, 2)}


def load(name, folder):
    """A config and its data. With no folder, a benchmark's data is synthetic."""
    config = pcjax.load_config(name, {"data.dir": folder} if folder else {})
    if "crops" in config.data and config.data.crops is None:  # as training decides it
        config.data.crops = hasattr(resolve("model", config.model.name), "reach")
    if config.data.dir or config.data.name not in STAND_INS:
        return config, load_data(config.data.to_dict(), config.seed)
    stand_in, examples, classes = STAND_INS[config.data.name]
    known = base_config(stand_in).data
    data = {key: value for key, value in config.data.to_dict().items() if key in known}
    dataset = load_data({**data, "name": stand_in, "examples": examples}, config.seed)
    return config, dataclasses.replace(dataset, classes=tuple(map(str, range(classes))))


def measure_config(name, folder=None):
    config, dataset = load(name, folder)
    recipe = Recipe.of(config, dataset)
    batch = training_batch(dataset.train, config.seed, 0, config.train.batch_size)
    shapes = jax.eval_shape(functools.partial(initial_state, recipe), batch)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), shapes)
    capacity = Stepper(recipe, dataset.train, state, 0).capacity  # as a run would choose it

    def predict(variables, batch):
        return models.apply(recipe.network, variables, batch, None, models.Context(capacity)).output

    whole = jax.tree.map(lambda _: False, state.params)
    step = functools.partial(train_step, recipe, capacity, None, whole)
    with looping.using(looping.ACCELERATOR):
        training = measure(step, state, batch, donate_argnums=0)
        prediction = measure(predict, state.variables, batch)
    sizes = {"batch": list(batch.points.shape[:2]), "capacity": capacity}
    return {"config": name, **sizes, **training, "prediction": prediction}


def faults(row):
    """The limits that a config's row breaks. A config that is not listed may launch any number."""
    name = row["config"]
    if row["unknown_loops"] or row["prediction"]["unknown_loops"]:
        yield f"{name} has a loop of unknown length."
    if row["launches"] > (most := MOST_LAUNCHES.get(Path(name).stem, np.inf)):
        yield f"{name} has {row['launches']:,} launches a step. The limit is {most:,}."
    if row["memory_gb"] > MOST_GB:
        yield f"{name} needs {row['memory_gb']} GB. The limit is {MOST_GB}."


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="*", metavar="CONFIG", default=list(MOST_LAUNCHES))
    parser.add_argument("--data", metavar="FOLDER", help="real data, which sizes the search")
    parser.add_argument("--json", action="store_true", help="print one JSON object per config")
    args, found = parser.parse_args(), []
    if not any(importlib.util.find_spec(f"jax_cuda{n}_plugin") for n in (12, 13)):
        raise SystemExit('This needs the compiler for CUDA. Run pip install ".[gpu-check]".')
    jax.config.update("jax_platforms", "cpu")  # Otherwise the plugin asks for all of CUDA.
    jax.config.update("jax_num_cpu_devices", 1)
    if not args.json:
        names = "launches", "loops of unknown length", "float scatters", "GB"
        print_header("training step; prediction", "batch", "capacity a point", *names)
    for name in args.configs:
        row = measure_config(name, args.data)
        found += faults(row)
        if args.json:
            print(json.dumps(row), flush=True)
        else:
            clouds, points = row["batch"]
            room = f"{row['capacity'] / (clouds * points):.3g}"
            counts = (f"{row[key]}; {value}" for key, value in row["prediction"].items())
            print_row(name, f"{clouds} × {points:,}", room, *counts)
    if found:
        raise SystemExit("\n".join(found))


if __name__ == "__main__":
    main()
