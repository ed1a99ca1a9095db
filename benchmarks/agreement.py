"""Trains the papers' classifiers in pcjax and in plain PyTorch, and compares their losses.

Both start from the same weights and see the same ModelNet40 batches, in float64. Dropout is off,
because its masks cannot be shared. The exit status is 1 if any loss differs by more than rounding.
"""

import argparse
import functools
import sys

import jax
import numpy as np
import torch
import torch_networks
from torch import nn

import pcjax
from pcjax.datasets.batch import training_batch
from pcjax.datasets.loading import load_dataset
from pcjax.geometry.preprocessing import turn
from pcjax.training.loop import fresh_state
from pcjax.training.recipe import Recipe
from pcjax.training.step import train_step

TOLERANCE = 1e-6
SETTINGS = {
    "model.dropout": 0,
    "augment.rotate": False,
    "augment.jitter": 0,
    # The first stage's rate. The staircase rounds it to float32, which soon flips some maximum.
    "optimizer.schedule": "constant",
}
TNET_LAYERS = "point_0 point_1 pool head_0 head_1 matrix".split()
POINTNET_LAYERS = "local_0 local_1 global_0 global_1 pool head_0 head_1 classifier".split()


def copy_weights(network, layers):
    """`layers` holds pcjax's parameters, in the order of the network's linear maps."""
    linear = [module for module in network.modules() if isinstance(module, nn.Linear | nn.Conv1d)]
    for module, layer in zip(linear, layers, strict=True):
        kernel = layer.get("kernel", layer.get("split_kernel"))
        weight = torch.tensor(kernel.reshape(-1, kernel.shape[-1]).T)
        module.weight.data = weight.reshape(module.weight.shape).contiguous()
        if module.bias is not None:
            nn.init.zeros_(module.bias)


def pointnet(params):
    network = torch_networks.PointNet().double()
    tnets = [params[tnet][name] for tnet in ("input_tnet", "feature_tnet") for name in TNET_LAYERS]
    copy_weights(network, tnets + [params[name] for name in POINTNET_LAYERS])
    for module in network.modules():
        if isinstance(module, nn.BatchNorm1d):
            module.eps = 1e-3
    return network, torch.optim.Adam(network.parameters(), 0.001)


def pointwise(params):
    network = torch_networks.PointwiseCNN()
    network.head[0] = nn.Linear(*params["head"]["split_kernel"].shape)
    names = [*(f"conv_{index}" for index in range(4)), "head", "classifier"]
    copy_weights(network.double(), [params[name] for name in names])
    return network, torch.optim.SGD(network.parameters(), 0.001, momentum=0.9)


def torch_losses(network, optimizer, batches, center_weight):
    """Li et al.'s algorithm, written out, with α = 0.3."""
    centers, embeddings = torch.zeros(40, 256, dtype=torch.float64), []
    dropout = network.head[-2]
    dropout.p = 0
    dropout.register_forward_pre_hook(lambda _, inputs: embeddings.extend(inputs))
    for batch in batches:
        rows = np.array([cloud[np.lexsort(cloud.T[::-1])] for cloud in batch.points])
        labels = torch.tensor(batch.labels).long()
        logits, penalty = network(torch.tensor(rows))
        loss, x = nn.functional.cross_entropy(logits, labels) + penalty, embeddings.pop()
        if center_weight:
            loss = loss + center_weight * (x - centers[labels]).square().sum(1).mean() / 2
            for label in labels.unique():
                gaps = centers[label] - x.detach()[labels == label]
                centers[label] -= 0.3 * gaps.sum(0) / (1 + len(gaps))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield loss.item()


def pcjax_losses(recipe, state, batches):
    whole = jax.tree.map(lambda _: False, state.params)
    all_pairs = recipe.config.train.batch_size * recipe.config.data.num_points**2
    step = jax.jit(functools.partial(train_step, recipe, all_pairs, None, whole))
    for batch in batches:
        state, report = step(state, batch)
        yield float(report.metrics["loss"])


def augmented_batches(source, steps):
    """Turned and jittered here, so that both see the same points."""
    rng = np.random.default_rng(0)
    for step in range(steps):
        batch = training_batch(source, 0, step, 32)
        points = turn(batch.points, rng.uniform(0, 2 * np.pi, 32), "y")
        yield batch._replace(points=points + rng.normal(0, 0.01, points.shape))


def compare(name, build, center_weight, overrides, args):
    data = {"data.num_points": args.points, **({"data.dir": args.data} if args.data else {})}
    config = pcjax.load_config(name, {**SETTINGS, **data, **overrides})
    dataset = load_dataset(config.data, 0)
    config.train.steps = args.steps
    recipe = Recipe.of(config, dataset)
    state = jax.tree.map(
        lambda x: np.array(x, float if x.dtype.kind == "f" else None), fresh_state(recipe, dataset)
    )
    batches = list(augmented_batches(dataset.train, args.steps))
    ours = np.array(list(pcjax_losses(recipe, state, batches)))
    theirs = np.array(list(torch_losses(*build(state.params), batches, center_weight)))
    gap = np.abs(ours - theirs).max()
    print(f"| `{name}` | {ours[0]:.5f} | {ours[-1]:.5f} | {theirs[-1]:.5f} | {gap:.0e} |")
    return gap < TOLERANCE


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="ModelNet40's folder; without it, it is downloaded")
    parser.add_argument("--points", type=int, default=256)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    print("| config | first loss | last loss | PyTorch's last | largest difference |")
    print("|---|---|---|---|---|")
    agree = [
        compare("modelnet_center", pointnet, 0.0005, {"model.dtype": "float64"}, args),
        compare("modelnet_pointwise", pointwise, 0, {}, args),
    ]
    sys.exit(not all(agree))


if __name__ == "__main__":
    main()
