"""The usual alternative for aerial lidar: LightGBM on each point's local shape, on all cores.

python benchmarks/boosted_trees.py fit TREES.txt TRAINING_FILE... [--ignore 0 1]
python benchmarks/boosted_trees.py score TREES.txt TEST_FILE... [--ignore 0 1]
python benchmarks/boosted_trees.py label TREES.txt SURVEY.laz COPY.laz

It gets pcjax's ground filter, so that the two differ only in the classifier and its features.
"""

import argparse
import json
from pathlib import Path

import laspy
import lightgbm
import numpy as np
import pgeof
from scipy.spatial import KDTree

from pcjax.geometry import grid, terrain

SCALES, NEIGHBORS, GROUND_VOXEL = (0.3, 0.9, 2.7), 16, 0.4  # lengths in metres
TREES, TRAINING_POINTS = 100, 200_000


def features(las):
    xyz = (las.xyz - las.header.mins).astype("f4")
    height = GROUND_VOXEL * terrain.heights(np.ascontiguousarray(xyz.T / GROUND_VOXEL))
    returns, brightness = np.maximum(las.number_of_returns, 1), np.log1p(las.intensity, dtype="f4")
    echo = np.array(las.return_number) / returns
    tables = [np.stack([height, echo, returns, brightness - np.median(brightness)], 1, dtype="f4")]
    for scale in SCALES:
        kept, cell_of = grid.group(xyz, scale)
        nearest = KDTree(xyz[kept]).query(xyz[kept], NEIGHBORS, workers=-1)[1].astype("u4")
        offsets = NEIGHBORS * np.arange(len(kept) + 1, dtype="u4")
        around = tables[0][kept][nearest]
        shape = pgeof.compute_features(xyz[kept], nearest.ravel(), offsets)
        tables.append(np.column_stack([shape, around.mean(1), around[..., 0].std(1)])[cell_of])
    return np.concatenate(tables, 1)


def labelled(paths, ignore):
    scans = list(map(laspy.read, paths))
    codes = np.concatenate([las.classification for las in scans])
    wanted = ~np.isin(codes, ignore)
    return np.concatenate(list(map(features, scans)))[wanted], codes[wanted]


def fit(trees, paths, ignore):
    rows, codes = labelled(paths, ignore)
    known, classes = np.unique(codes, return_inverse=True)
    some = np.random.default_rng(0).permutation(len(rows))[:TRAINING_POINTS]
    settings = {"objective": "multiclass", "num_class": len(known), "verbose": -1}
    settings |= {"feature_fraction": 0.5, "lambda_l2": 10}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows[some], classes[some]), TREES)
    trees.write_text(json.dumps([known.tolist(), booster.model_to_string()]))


def predict(trees, rows):
    known, text = json.loads(trees.read_text())
    return np.take(known, lightgbm.Booster(model_str=text).predict(rows, raw_score=True).argmax(1))


def score(trees, paths, ignore):
    rows, codes = labelled(paths, ignore)
    found = predict(trees, rows)
    ious = [np.mean((found == codes)[(found == c) | (codes == c)]) for c in np.unique(codes)]
    print(json.dumps({"overall_accuracy": np.mean(found == codes), "mean_iou": np.mean(ious)}))


def label(trees, paths, _):
    las = laspy.read(paths[0])
    las.classification = predict(trees, features(las))
    las.write(paths[1])


if __name__ == "__main__":
    actions = {action.__name__: action for action in (fit, score, label)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=actions)
    parser.add_argument("trees", type=Path)
    parser.add_argument("files", type=Path, nargs="+")
    parser.add_argument("--ignore", type=int, nargs="+", default=[])
    args = parser.parse_args()
    actions[args.action](args.trees, args.files, args.ignore)
