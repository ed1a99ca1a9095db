"""Times one network in one framework, in a process of its own.

Prints, as JSON: clouds a second in training and in inference, and a training step's gigabytes. On a
GPU, those are the most that the process has used there.
"""

import itertools
import json
import os
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import median_seconds, queued_seconds, working_gigabytes

GPU_INFERENCE_PASSES = 16  # over the clouds, so that the first batch's wait counts for little


def labels_for(name, rows):
    shape, classes = (rows.shape[:2], 13) if name.endswith("_segment") else (len(rows), 40)
    return np.random.default_rng(0).integers(classes, size=shape), classes


def time_pcjax(name, config_name, rows, batch_size, steps):
    """Training is read from the log of the real loop; inference includes the host's share."""
    import jax

    import pcjax
    from pcjax import runtime

    runtime.configure(batch_size)
    from pcjax.datasets.batch import Source
    from pcjax.datasets.dataset import Dataset
    from pcjax.geometry.preprocessing import Blocks, Preprocessing
    from pcjax.training.loop import fit, fresh_state
    from pcjax.training.metrics_log import read_rows
    from pcjax.training.recipe import Recipe
    from pcjax.training.stepper import Stepper

    (labels, classes), every = labels_for(name, rows), steps // 6
    overrides = {"batch_size": batch_size, "steps": steps, "log_every_steps": every}
    config = pcjax.load_config(config_name, {f"train.{k}": v for k, v in overrides.items()})
    config.eval.every_epochs, config.train.checkpoint_every_steps = 0, steps
    blocks = Blocks(1.0, 0.03) if labels.ndim == 2 else None
    preprocessing, source = (
        Preprocessing(rows.shape[1], "y", blocks=blocks),
        Source.of(rows, labels),
    )
    task = "segmentation" if blocks else "classification"
    dataset = Dataset("", tuple(map(str, range(classes))), preprocessing, source, source, task=task)
    recipe = Recipe.of(config, dataset)
    with tempfile.TemporaryDirectory() as folder:
        model, _ = fit(recipe, dataset, Path(folder), fresh_state(recipe, dataset))
        speeds = [row["clouds_per_second"] for row in read_rows(Path(folder))[1:]]
    if jax.default_backend() != "cpu":
        many = source.subset(np.tile(np.arange(len(rows)), GPU_INFERENCE_PASSES))
        seconds = median_seconds(lambda: model.forward(many, batch_size=batch_size))
        peak = jax.local_devices()[0].memory_stats()["peak_bytes_in_use"]
        return statistics.median(speeds), len(many) / seconds, peak / 1e9
    seconds = median_seconds(lambda: model.forward(source))

    stepper = Stepper(recipe, source, fresh_state(recipe, dataset), 0)

    def step():
        list(stepper.advance(stepper.step + 1, stop=lambda: False))

    step()
    return statistics.median(speeds), len(rows) / seconds, working_gigabytes(step)


def time_torch(name, form, rows, batch_size):
    import torch
    from torch_networks import NETWORKS, Shared, as_graph

    if "reuse" in form:
        from pcjax.runtime.allocator import keep_freed_memory

        keep_freed_memory()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = NETWORKS[name]().to(device)
    Shared.as_product, gpu = "products" in form, device == "cuda"
    # JAX's default on a GPU is TF32, so PyTorch gets the same.
    tf32 = os.environ.get("JAX_DEFAULT_MATMUL_PRECISION") not in ("highest", "float32")
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = gpu and tf32
    torch.backends.cudnn.benchmark = True
    forward = torch.compile(model) if "compiled" in form else model
    if name.startswith("pointnet"):
        optimizer = torch.optim.Adam(model.parameters(), fused=True, capturable=gpu)
    else:
        optimizer = torch.optim.SGD(model.parameters(), 1e-3, 0.9, fused=True)
    tensors = (torch.tensor(x, device=device) for x in (rows, labels_for(name, rows)[0]))
    batches = list(zip(*(x.split(batch_size) for x in tensors), strict=True))
    if gpu and name.startswith("pointwise"):
        model.fix_sizes(inputs for inputs, _ in batches)

    def train(inputs, labels):
        optimizer.zero_grad()
        logits, penalty = forward(inputs)
        (torch.nn.functional.cross_entropy(logits, labels) + penalty).backward()
        optimizer.step()

    @torch.inference_mode()
    def infer(inputs, _):
        forward(inputs)

    def speed(step):
        step = as_graph(step, *batches[0]) if "graph" in form else step
        cycle = itertools.cycle(batches)
        if gpu:
            return batch_size / queued_seconds(lambda: step(*next(cycle)), torch.cuda.synchronize)
        return batch_size / median_seconds(lambda: step(*next(cycle)), warmups=2)

    training = speed(train)
    gigabytes = (
        torch.cuda.max_memory_allocated() / 1e9
        if gpu
        else working_gigabytes(lambda: train(*batches[0]))
    )
    model.eval()
    return training, speed(infer), gigabytes


if __name__ == "__main__":
    form, name, config_name, path, batch_size, steps = sys.argv[1:]
    if form == "pcjax":
        speeds = time_pcjax(name, config_name, np.load(path), int(batch_size), int(steps))
    else:
        speeds = time_torch(name, form, np.load(path), int(batch_size))
    print(json.dumps(speeds))
