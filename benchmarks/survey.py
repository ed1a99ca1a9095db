"""A LAZ survey from file to file, each contender as a whole process.

python benchmarks/survey.py TILE.laz... [--model=aerial] [--trees=TREES.txt] [--points N...]

The survey is made of copies of the tiles, side by side. `boosted_trees.py fit` makes the trees.
They hold the whole survey in memory, so they get only those of up to ten million points.
"""

import argparse
import itertools
import json
import math
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import laspy
import numpy as np
import pyproj
from timing import print_header, print_row, run_child

MOST_FOR_TREES = 10**7
FIELDS = "intensity", "return_number", "number_of_returns", "gps_time"


def write_survey(path, tile_paths, count):
    tiles = [laspy.read(tile) for tile in tile_paths]
    per_row = math.ceil(math.sqrt(count / np.mean([len(tile) for tile in tiles])))
    header = laspy.LasHeader(version="1.4", point_format=6)
    header.add_crs(pyproj.CRS("EPSG:32631"))
    header.offsets = corner = np.array([500_000.0, 4_800_000, 0])
    depth = max(np.ptp(tile.y) for tile in tiles)
    with laspy.open(path, "w", header=header) as writer:
        for number, tile in enumerate(itertools.cycle(tiles)):
            if number % per_row == 0:
                corner = header.offsets + np.array([0, number // per_row * depth, 0])
            tile = tile.points[: count - writer.header.point_count]
            if not len(tile):
                break
            xyz = np.stack([tile.x, tile.y, tile.z], 1)
            xyz += corner - [*xyz[:, :2].min(0), np.quantile(xyz[:, 2], 0.05)]
            placed = laspy.ScaleAwarePointRecord.zeros(len(tile), header=header)
            placed.x, placed.y, placed.z = xyz.T
            for name in FIELDS:
                placed[name] = np.array(tile[name])
            writer.write_points(placed)
            corner[0] = xyz[:, 0].max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tiles", type=Path, nargs="+")
    parser.add_argument("--model", default="aerial")
    parser.add_argument("--trees", type=Path)
    parser.add_argument("--points", type=int, nargs="+", default=(10**6, 10**7))
    args = parser.parse_args()
    print_header("", "points", "seconds", "points a second", "peak GB")
    for count in args.points:
        with tempfile.TemporaryDirectory() as scratch:
            path, copy = Path(scratch, "survey.laz"), Path(scratch, "copy.laz")
            with ProcessPoolExecutor(1) as apart:  # A child's peak memory starts at its parent's.
                apart.submit(write_survey, path, args.tiles, count).result()
            flags = f"--model={args.model}", f"--output={copy}", "--classification", "--json"
            commands = {"pcjax": ("-m", "pcjax.main", "predict", path, *flags)}
            if args.trees and count <= MOST_FOR_TREES:
                script = Path(__file__).with_name("boosted_trees.py")
                commands["boosted trees"] = script, "label", args.trees, path, copy
            for name, words in commands.items():
                output, seconds, peak = run_child(sys.executable, *words)
                assert not output or sum(json.loads(output)["classes"].values()) == count
                cells = f"{count:,}", f"{seconds:.1f}", f"{count / seconds:,.0f}", f"{peak:.2f}"
                print_row(name, *cells)


if __name__ == "__main__":
    main()
