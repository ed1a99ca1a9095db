"""`pcjax predict` from file to file, as a whole process, on rooms tiled to large scenes.

python benchmarks/scenes.py --model=RUN [--data=FOLDER_OF_ROOMS] [--points N...] [--format=laz]
"""

import argparse
import itertools
import json
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from timing import print_header, print_row, run_child

import pcjax
from pcjax.datasets.scenes.synthetic import sample_room
from pcjax.io.formats import find_files


def write_tiled(path, folder, count):
    """Rooms in rows, wall to wall, until there are that many points."""
    rooms = list(map(pcjax.read, find_files(folder)) if folder else map(sample_room, range(8)))
    per_row = math.ceil(math.sqrt(count / np.mean([len(room.points) for room in rooms])))
    placed, corner, depth = [], np.zeros(3), 0
    for index, room in enumerate(itertools.cycle(rooms)):
        if index % per_row == 0:
            corner, depth = np.array([0.0, corner[1] + depth, 0]), 0
        placed.append((room.points - room.points.min(0) + corner, room.fields["colors"]))
        width, length, _ = np.ptp(room.points, axis=0)
        corner[0], depth = corner[0] + width, max(depth, length)
        if sum(len(points) for points, _ in placed) >= count:
            break
    points, colors = (np.concatenate(parts)[:count] for parts in zip(*placed, strict=True))
    pcjax.write(path, pcjax.Cloud(points, {"colors": colors}))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--points", type=int, nargs="+", default=(10**6, 10**7))
    parser.add_argument("--format", default="ply")
    args = parser.parse_args()
    print(f"{args.data or 'synthetic rooms'}, as {args.format}")
    print_header("points", "seconds", "points a second", "peak GB")
    for count in args.points:
        with tempfile.TemporaryDirectory() as scratch:
            path = Path(scratch) / f"scene.{args.format}"
            with ProcessPoolExecutor(1) as apart:  # A child's peak memory starts at its parent's.
                apart.submit(write_tiled, path, args.data, count).result()
            flags = f"--model={args.model}", f"--output={scratch}/out", "--json"
            output, seconds, peak = run_child(
                sys.executable, "-m", "pcjax.main", "predict", path, *flags
            )
        labelled = sum(json.loads(output)["classes"].values())
        print_row(f"{labelled:,}", f"{seconds:.1f}", f"{labelled / seconds:,.0f}", f"{peak:.2f}")


if __name__ == "__main__":
    main()
