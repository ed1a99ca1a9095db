"""How a ModelNet40 model holds up to heading, scale and density. It gives the model card's figures.

python benchmarks/robustness.py --data MODELNET40_HDF5 --meshes RAW_MODELNET [--model RUN]
"""

import argparse
from pathlib import Path

import numpy as np
from timing import print_header, print_row

import pcjax
from pcjax import runtime
from pcjax.geometry import sampling
from pcjax.ops import metrics
from pcjax.tasks.model import load_data

DRAWS = 10


def turned(points, angle, axes=(0, 1)):
    """From the first of these axes towards the second; by default about z."""
    points, (first, second) = points.copy(), axes
    flat = (points[:, first] + 1j * points[:, second]) * np.exp(1j * angle)
    points[:, first], points[:, second] = flat.real, flat.imag
    return points


def score_test_shapes(model, folder, rng):
    settings = pcjax.load_config("modelnet_hybrid", {"data.dir": folder, "data.z_up": True}).data
    dataset = load_data(settings, 0)
    test = dataset.test.batch(np.arange(len(dataset.test)))

    def any_heading(points):
        return turned(points, rng.uniform(0, 2 * np.pi))

    print(f"{len(test.ids)} test shapes: {dataset.description}")
    print_header("test shapes", "overall accuracy", "mean class accuracy")
    for name, change in (
        ("as stored", lambda points: points),
        ("at random headings", any_heading),
        ("and with 500 points", lambda x: any_heading(rng.permutation(x)[:500])),
        ("and with 250 points", lambda x: any_heading(rng.permutation(x)[:250])),
        ("and with noise, σ = 1% of the radius", lambda x: any_heading(rng.normal(x, 0.01))),
        ("and tilted by 15°", lambda x: turned(any_heading(x), np.radians(15), (1, 2))),
        ("and with half cut off", lambda x: (y := any_heading(x))[y[:, 0] < y[:, 0].mean()]),
        ("with y up, undeclared", lambda x: turned(any_heading(x), -np.pi / 2, (1, 2))),
    ):
        answers = model.classify([change(points) for points in test.points])
        predicted = np.array([dataset.classes.index(answer.label) for answer in answers])
        confusion = metrics.confusion_matrix(test.labels, predicted, len(dataset.classes))
        scores = metrics.classification_scores(confusion, dataset.classes)
        print_row(
            name, *(f"{100 * scores[f'{k}_accuracy']:.1f}" for k in ("overall", "mean_class"))
        )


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
        ("scaled by 0.01", lambda: as_meshes(lambda points: points * 0.01)),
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
    compare_meshes(model, args.meshes, rng)


if __name__ == "__main__":
    main()
