"""Commands as whole processes, and reading beside the libraries underneath, on synthetic files.

python benchmarks/files.py --model=RUN_OF_A_CLASSIFIER [--points=N]
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path

import inputs
import laspy
import numpy as np
import pypcd4
import trimesh
from timing import median_seconds, print_header, print_row, run_child

import pcjax
from pcjax.io.copies import write_copy

LIBRARIES = {  # Each also gives coordinates as one float64 array, as `pcjax.read` does.
    "las": lambda path: laspy.read(path).xyz,
    "laz": lambda path: laspy.read(path).xyz,
    "ply": lambda path: trimesh.load(path, process=False).vertices,
    "pcd": lambda path: pypcd4.PointCloud.from_path(path).numpy(("x", "y", "z")).astype(float),
    "xyz": lambda path: np.loadtxt(path, skiprows=1),
}


def time_commands(model, folder):
    paths = [folder / f"{index}.xyz" for index in range(1000)]
    for path, points in zip(paths, inputs.shapes(None, len(paths), 1000)[0], strict=True):
        np.savetxt(path, points, "%.4f")
    print_header("", "seconds")
    for name, words in (
        ("`--help`", ["--help"]),
        ("`predict`, one file", ["predict", f"--model={model}", paths[0]]),
        ("`predict`, 1,000 files", ["predict", f"--model={model}", folder]),
    ):
        command = sys.executable, "-m", "pcjax.main", *words
        print_row(name, f"{median_seconds(lambda c=command: run_child(*c), 3):.2f}")
    loaded = pcjax.load(model)
    by_hand = median_seconds(lambda: loaded.classify(np.stack(list(map(np.loadtxt, paths)))), 3)
    print_row("`np.loadtxt` on them and one `classify`, without start-up", f"{by_hand:.2f}")
    print_row(
        "`classify` on their paths", f"{median_seconds(lambda: loaded.classify(paths), 3):.2f}"
    )


def time_reading(count, folder):
    rng = np.random.default_rng(0)
    colors = rng.integers(256, size=(count, 3), dtype=np.uint8)
    cloud = pcjax.Cloud(rng.uniform(0, 100, (count, 3)).round(3), {"colors": colors})
    print_header(f"{count:,} points", "`pcjax.read`, s", "library, s", "ratio", "copy, s")
    for suffix, library in LIBRARIES.items():
        pcjax.write(path := folder / f"large.{suffix}", cloud)
        ours, theirs = (median_seconds(lambda f=f, p=path: f(p), 2) for f in (pcjax.read, library))
        target, zeros = folder / f"copy.{suffix}", np.zeros(count)
        copy = functools.partial(
            write_copy, [(pcjax.read(path), zeros, zeros)], path, target, False
        )
        figures = ours, theirs, ours / theirs, median_seconds(copy, 1)
        print_row(suffix, *(f"{figure:.2f}" for figure in figures))
        path.unlink()
        target.unlink()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--points", type=int, default=10**7)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        time_commands(args.model, Path(scratch))
        time_reading(args.points, Path(scratch))


if __name__ == "__main__":
    main()
