"""Every command and public function, cold and warm, on small and large synthetic inputs.

python benchmarks/sweep.py [PART...] [--files N]

A cold call starts with nothing compiled or prepared. A warm one repeats it, and should compile
nothing.
"""

import argparse
import functools
import os
import sys
import tempfile
import time
from pathlib import Path

import inputs
import jax
import numpy as np
from timing import print_header, print_row, run_child

import pcjax
from pcjax import ops, runtime
from pcjax.datasets.batch import Source
from pcjax.datasets.dataset import Dataset
from pcjax.datasets.scenes.synthetic import sample_room
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.training.loop import fresh_state
from pcjax.training.recipe import Recipe
from pcjax.training.stepper import Stepper

compilations = []


def measure(name, work, amount, unit):
    cells = []
    for _ in ("cold", "warm"):
        compilations.clear()
        start = time.perf_counter()
        jax.block_until_ready(work())
        seconds = time.perf_counter() - start
        cells += [f"{seconds:.3f}", len(compilations)]
    print_row(name, *cells, f"{1e6 * seconds / amount:.3g} µs a {unit}")


def clouds(kind, count, points):
    """Thin is a wire, dense a small ball with one stray point, and sparse fills a cube."""
    if kind == "surface":
        return inputs.shapes(None, count, points)[0]
    cube = np.random.default_rng(0).uniform(-1, 1, (count, points, 3)).astype("f4")
    cloud = cube * np.float32({"thin": (1, 0.005, 0.005), "dense": 0.05, "sparse": 1}[kind])
    cloud[:, 0, 0] = 1
    return cloud


def objects(_):
    model = pcjax.load("modelnet40")
    sizes = [("surface", n, 1000) for n in (1, 5, 256)] + [("surface", 1, n) for n in (256, 16384)]
    for kind, count, points in [
        *sizes,
        *((kind, 32, 1000) for kind in ("thin", "dense", "sparse")),
    ]:
        work = functools.partial(model.classify, clouds(kind, count, points))
        measure(f"`classify`, {count} x {points}, {kind}", work, count, "cloud")
    shapes = list(clouds("surface", 64, 1000))
    measure("`embed`, 64", lambda: model.embed(shapes), 64, "cloud")
    measure("`retrieve`, 1 in 64", lambda: model.retrieve(shapes[0], shapes), 65, "cloud")
    measure("`critical_points`", lambda: model.critical_points(shapes[0]), 1, "cloud")


def operator(_):
    def convolve(points, settings):
        cells = ops.neighbor_cells(points, **settings)
        features, weights = np.ones((*points.shape[:2], 8), "f4"), np.ones((3, 3, 3, 8, 8), "f4")
        return ops.pointwise_conv(features, weights, cells)

    fixed = {"cell_size": 0.1}
    for kind, count, points, settings in (
        ("surface", 1, 256, fixed),
        ("surface", 256, 256, fixed),
        ("surface", 4, 3000, fixed),
        ("surface", 1, 16384, fixed),
        *((kind, 4, 3000, fixed) for kind in ("thin", "dense", "sparse")),
        ("surface", 4, 3000, {"k": 16}),
        ("surface", 1, 16384, {"k": 16}),
    ):
        batch = clouds(kind, count, points)
        name = f"search and convolution, {count} x {points}, {kind}{', kNN' * ('k' in settings)}"
        pairs = int(ops.neighbor_cells(batch, **settings).needed)
        jax.clear_caches()
        measure(name, functools.partial(convolve, batch, settings), pairs, "pair")
    batch = clouds("surface", 16, 16384)
    for order in (ops.xyz_order, ops.morton_order):
        measure(f"`{order.__name__}`, 16 x 16384", lambda f=order: f(batch), 16 * 16384, "point")


def training(_):
    for name, count, points in (
        ("modelnet_center", 256, 256),
        ("modelnet_center", 4, 16384),
        ("modelnet_hybrid", 256, 256),
        ("modelnet_hybrid", 4, 16384),
        ("modelnet_pointwise", 256, 256),
        ("modelnet_pointwise", 6, 3000),
    ):
        count = -(-count // jax.device_count()) * jax.device_count()
        config = pcjax.load_config(name, {"train.batch_size": count, "train.coarse_fraction": 0})
        source = Source.of(clouds("surface", count, points), np.arange(count) % 8)
        dataset = Dataset("", tuple("abcdefgh"), Preprocessing(points, "z"), source, source)
        config.train.steps = 99
        recipe = Recipe.of(config, dataset)
        stepper = Stepper(recipe, source, fresh_state(recipe, dataset), 0)

        def two_steps(stepper=stepper):
            return list(stepper.advance(stepper.step + 2, lambda: False))

        measure(f"2 steps, `{name}`, {count} x {points}", two_steps, 2 * count * points, "point")


def scenes(args):
    config = pcjax.load_config("demo_rooms", {"train.steps": 1, "data.examples": 1})
    pcjax.train(config, args.scratch / "rooms")
    model = pcjax.load(args.scratch / "rooms")
    for density in (20, 1000, 10_000):
        room = sample_room(1, density)
        count = len(room.points)
        measure(f"`segment`, a room of {count:,}", lambda r=room: model.segment(r), count, "point")
        measure(f"`view`, {count:,}", lambda r=room: pcjax.view(r).html(), count, "point")
    for suffix in ("ply", "pcd", "laz", "csv", "npz"):
        path = args.scratch / f"room.{suffix}"
        measure(f"`write`, {suffix}", functools.partial(pcjax.write, path, room), count, "point")
        measure(f"`read`, {suffix}", functools.partial(pcjax.read, path), count, "point")


def commands(args):
    print_header("command, as a whole process", "files", "cold, s", "warm, s", "warm, GB")
    shapes = clouds("surface", 200, 300)
    for count in (10, args.files):
        folder, run = args.scratch / f"files_{count}", args.scratch / f"run_{count}"
        for index in range(count):
            (folder / str(index % 2)).mkdir(parents=True, exist_ok=True)
            points = shapes[index % len(shapes)] + index
            pcjax.write(folder / f"{index % 2}/{index}.ply", pcjax.Cloud(points))
        train = "--config=folder_classify", f"--config.data.dir={folder}", "--config.train.steps=1"
        for command, *words in (
            ("inspect", folder),
            ("train", *train, f"--workdir={run}"),
            ("evaluate", f"--model={run}"),
            ("predict", f"--model={run}", folder),
            ("embed", f"--model={run}", folder, f"--output={run}.npz"),
            *[("export", f"--model={run}", f"--output={run}.shlo")] * (count == 10),
        ):
            os.environ["PCJAX_CACHE"] = str(args.scratch / f"cache_{command}_{count}")
            line = sys.executable, "-m", "pcjax.main", command, *words
            (_, cold, _), (_, warm, memory) = run_child(*line), run_child(*line)
            print_row(f"`{command}`", f"{count:,}", f"{cold:.1f}", f"{warm:.1f}", f"{memory:.1f}")


# Commands come first, since a child's peak memory counts from its parent's size.
PARTS = {part.__name__: part for part in (commands, objects, operator, training, scenes)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--files", type=int, default=20_000)
    args = parser.parse_args()
    if wrong := {*args.parts} - {*PARTS}:
        parser.error(f"there is no part {min(wrong)}")
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: (
            event.endswith("backend_compile_duration") and compilations.append(1)
        )
    )
    with tempfile.TemporaryDirectory() as scratch:
        args.scratch = Path(scratch)
        os.environ["PCJAX_CACHE"] = scratch
        runtime.configure()
        for name in args.parts or PARTS:
            if name != "commands":
                print_header(name, "cold, s", "compilations", "warm, s", "compilations", "warm")
            PARTS[name](args)


if __name__ == "__main__":
    main()
