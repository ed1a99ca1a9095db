"""Writes this folder's models and stopped runs, from synthetic data. It needs pcjax 0.1.0.

The tests use `write_data` and `inputs` again.
"""

import json
import os
import shutil
from pathlib import Path

import numpy as np

import pcjax

HERE = Path(__file__).parent
SHARED = {"data.num_points": 32, "train.batch_size": 4, "train.steps": 12, "eval.every_epochs": 1}
SHARED |= {"train.checkpoint_every_steps": 8, "train.log_every_steps": 4, "eval.select": "best"}
SHARED |= {
    "data.validation_fraction": 0.25,
    "model.head_widths": (4,),
    "model.global_widths": (4, 8),
}
RUNS = {
    "objects": ("folder_classify", {**SHARED, "model.local_widths": (4,)}),
    "scenes": ("folder_segment", {**SHARED, "model.width": 4, "model.block_dilations": ()}),
}


def inputs(seed):
    """An object or small scene, with whole coordinates so that every NumPy makes the same."""
    return np.random.default_rng(seed).integers(0, (64, 64, 8 + 40 * (seed % 2)), (300, 3)) / 16


def write_data(root):
    for seed in range(16):
        (folder := root / "objects" / "ab"[seed % 2]).mkdir(parents=True, exist_ok=True)
        np.save(
            folder / f"{seed}.npy",
            np.vstack([inputs(seed)[:20], [[90, 0, 0]] * (seed < 4) or [[1, 1, 1]]]),
        )
    (root / "scenes").mkdir()
    for seed in range(5):
        np.savez(root / f"scenes/{seed}.npz", points=inputs(seed), labels=inputs(seed)[:, 2] > 0.25)


def main():
    os.chdir(HERE)
    write_data(Path("data"))
    expected = {}
    for name, (config, settings) in RUNS.items():
        run = Path(name)
        results = pcjax.train(
            pcjax.load_config(config, {**settings, "data.dir": f"data/{name}"}), run
        )
        model = pcjax.load(run)
        if name == "objects":
            answer = model.classify(inputs(99)).embedding
        else:
            answer = model.segment(inputs(99), return_confidence=True)[1][:20]
        expected[name] = {"confusion": results["confusion"], "answer": answer.tolist()}
        (run / "model").rename(f"{name}_model")
        for later in ("checkpoints/12", "plots", "tensorboard"):
            shutil.rmtree(run / later)
        for later in ("results.json", ".lock"):
            (run / later).unlink(missing_ok=True)
        record = json.loads((run / "config.json").read_text())
        record["config"]["data"]["dir"] = f"data/{name}"
        (run / "config.json").write_text(json.dumps(record))
    shutil.rmtree("data")
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    main()
