"""How a ModelNet40 model holds up to the defects of scans. It gives the model card's figures.

python benchmarks/robustness.py --data MODELNET40_HDF5 --meshes RAW_MODELNET [--model RUN]
"""

import argparse
from pathlib import Path

import numpy as np
from scipy.spatial import ConvexHull
from scipy.spatial.transform import Rotation
from timing import print_header, print_row

import pcjax
from pcjax import runtime
from pcjax.geometry import sampling
from pcjax.ops import metrics
from pcjax.tasks.model import load_data

DRAWS, NONSENSE, FLIP_RADIUS = 5, 100, 100


def turned(points, angle, axes=(0, 1)):
    """From the first of these axes towards the second; by default about z."""
    points, (first, second) = points.copy(), axes
    flat = (points[:, first] + 1j * points[:, second]) * np.exp(1j * angle)
    points[:, first], points[:, second] = flat.real, flat.imag
    return points


def one_side(points, rng):
    """What a camera sees from three radii away, level or up to 45° above (Katz et al., 2007)."""
    camera = turned(np.array([[3.0, 0, 0]]), rng.uniform(0, np.pi / 4), (0, 2))
    rays = points - turned(camera, rng.uniform(0, 2 * np.pi))
    lengths = np.linalg.norm(rays, axis=1, keepdims=True)
    flipped = rays * (2 * FLIP_RADIUS / lengths - 1)
    seen = ConvexHull(np.vstack([flipped, np.zeros(3)]), qhull_options="QJ").vertices
    return points[seen[seen < len(points)]]


def with_dust(points, rng):
    count = len(points) // 50
    return np.vstack([points[count:], rng.uniform(-1, 1, (count, 3))])


def flag_nonsense(model, rng):
    def placed(points):
        points = points * rng.uniform(0.5, 1, 3) + rng.normal(
            0, rng.choice([0, 0.005]), points.shape
        )
        return (
            rng.permutation(points.T).T
            if rng.random() < 0.5
            else Rotation.random(rng=rng).apply(points)
        )

    print_header(f"synthetic shapes, {NONSENSE} of each", "unknown")
    for name, draw in (
        ("Gaussian blobs", lambda: rng.normal(0, 0.5, (1024, 3))),
        ("filled boxes", lambda: rng.uniform(-1, 1, (1024, 3))),
        ("planes", lambda: rng.uniform(-1, 1, (1024, 3)) * [1, 1, 0]),
        ("lines", lambda: rng.uniform(-1, 1, (1024, 3)) * [1, 0, 0]),
    ):
        print_row(name, unknown_share(model.classify([placed(draw()) for _ in range(NONSENSE)])))


def unknown_share(answers):
    return f"{100 * np.mean([bool(answer.unknown) for answer in answers]):.1f}"


def score_test_shapes(model, folder, rng):
    settings = pcjax.load_config("modelnet_hybrid", {"data.dir": folder, "data.z_up": True}).data
    dataset = load_data(settings, 0)
    test = dataset.test.batch(np.arange(len(dataset.test)))

    def any_heading(points):
        return turned(points, rng.uniform(0, 2 * np.pi))

    print(f"{len(test.ids)} test shapes: {dataset.description}")
    print_header("test shapes", "overall accuracy", "mean class accuracy", "unknown")
    for name, change in (
        ("at random headings", any_heading),
        ("and with 250 points", lambda x: any_heading(rng.permutation(x)[:250])),
        ("and with noise, σ = 2% of the radius", lambda x: any_heading(rng.normal(x, 0.02))),
        ("and with 2% of the points scattered around", lambda x: any_heading(with_dust(x, rng))),
        ("and seen from one side", lambda x: any_heading(one_side(x, rng))),
        ("and tilted by 15°", lambda x: turned(any_heading(x), np.radians(15), (1, 2))),
        ("and with half cut off", lambda x: (y := any_heading(x))[y[:, 0] < y[:, 0].mean()]),
    ):
        answers = model.classify([change(points) for points in test.points])
        predicted = np.array([dataset.classes.index(answer.label) for answer in answers])
        confusion = metrics.confusion_matrix(test.labels, predicted, len(dataset.classes))
        scores = metrics.classification_scores(confusion, dataset.classes)
        cells = (f"{100 * scores[f'{k}_accuracy']:.1f}" for k in ("overall", "mean_class"))
        print_row(name, *cells, unknown_share(answers))


def compare_meshes(model, folder, rng):
    paths = sorted(folder.glob("**/test/*.off"))
    meshes, plain = list(map(pcjax.read, paths)), model.classify(paths)
    right = sum(a.label == path.parent.parent.name for a, path in zip(plain, paths, strict=True))
    print(f"\n{len(paths)} raw test meshes, of which {right} get their own class")
    clouds = [sampling.sample(mesh, 100_000, ())[0] for mesh in meshes]

    def as_meshes(change):
        return [pcjax.Cloud(change(mesh.points), faces=mesh.faces) for mesh in meshes]

    print_header("mesh", f"answers like the plain mesh's, mean of {DRAWS} draws", "least", "most")
    for name, draw in (
        ("scaled by 100", lambda: as_meshes(lambda points: points * 100)),
        ("at a random heading", lambda: as_meshes(lambda x: turned(x, rng.uniform(0, 2 * np.pi)))),
        ("as 500 points", lambda: [rng.permutation(cloud)[:500] for cloud in clouds]),
        ("as 100,000 points", lambda: [rng.permutation(cloud) for cloud in clouds]),
    ):
        same = [
            sum(a.label == b.label for a, b in zip(model.classify(draw()), plain, strict=True))
            for _ in range(DRAWS)
        ]
        print_row(name, f"{np.mean(same):.1f}", min(same), max(same))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="modelnet40")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--meshes", type=Path, required=True)
    args = parser.parse_args()
    runtime.configure()
    model, rng = pcjax.load(args.model), np.random.default_rng(0)
    score_test_shapes(model, args.data, rng)
    flag_nonsense(model, rng)
    compare_meshes(model, args.meshes, rng)


if __name__ == "__main__":
    main()
