import os
import shutil
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest
from helpers import TINY, tile

import pcjax
from pcjax import runtime
from pcjax.datasets import synthetic
from pcjax.main import main


def pytest_configure(config):
    """Four simulated devices, and one throwaway cache for the workers and the commands they run."""
    if not hasattr(config, "workerinput"):
        os.environ["PCJAX_CACHE"] = cache = tempfile.mkdtemp(prefix="pcjax-tests-")
        config.add_cleanup(lambda: shutil.rmtree(cache))
    # These sizes compile for longer than they run.
    flags = f"--xla_backend_optimization_level=0 {os.environ.get('XLA_FLAGS', '')}"
    os.environ.update(JAX_NUM_CPU_DEVICES="4", XLA_FLAGS=flags)
    jax.config.update("jax_num_cpu_devices", 4)
    runtime.configure()


@pytest.fixture(scope="session")
def real_data():
    if "PCJAX_TEST_DATA" not in os.environ:
        pytest.skip("PCJAX_TEST_DATA is not set")
    return Path(os.environ["PCJAX_TEST_DATA"])


@pytest.fixture(scope="session")
def scans(tmp_path_factory):
    """Class folders of synthetic scans at UTM coordinates. Two classes differ only in size."""
    root, rng = tmp_path_factory.mktemp("scans"), np.random.default_rng(0)
    for name, shape, size in (("ball", "sphere", 1), ("dome", "sphere", 20), ("ring", "torus", 4)):
        (root / name).mkdir()
        for index in range(15):
            points = synthetic.sample_shape(shape, (10, 100_000, 200)[min(index, 2)], rng)
            suffix = ".npz" if index == 1 else (".xyz", ".ply", ".pcd", ".laz")[index % 4]
            cloud = pcjax.Cloud(size * points + np.array([500_000, 4_800_000, 100]))
            pcjax.write(root / name / f"{index}{suffix}", cloud)
    for junk in (
        ".DS_Store",
        "ball/README.txt",
        "ball/._0.xyz",
        "__MACOSX/ball/0.xyz",
        "ring/a.jpg",
    ):
        (root / junk).parent.mkdir(parents=True, exist_ok=True)
        (root / junk).write_text("not a cloud")
    return root


@pytest.fixture(scope="session")
def scans_run(scans, tmp_path_factory):
    """The run folder of a small model trained on `scans`."""
    settings = {**TINY, "data.dir": str(scans), "train.steps": 120}
    folder = tmp_path_factory.mktemp("scans_run")
    pcjax.train(pcjax.load_config("folder_classify", settings), folder)
    return folder


@pytest.fixture(scope="session")
def tiles(tmp_path_factory):
    """A folder of synthetic LAZ tiles with gapped class codes and no colour."""
    root = tmp_path_factory.mktemp("tiles")
    for seed in range(4):
        pcjax.write(root / f"tile_{seed}.laz", tile(seed))
    (root / "classes.txt").write_text("2 ground\n6 roof\n65 tree\n")
    return root


@pytest.fixture(scope="session")
def tiles_run(tiles, tmp_path_factory):
    """The run folder of a small segmenter trained on blocks of `tiles`."""
    config = pcjax.load_config("folder_hybrid")
    config.data.update(dir=str(tiles), num_points=512, block_size=20.0)
    config.model.update(width=16, block_dilations=(), global_widths=(8, 16), head_widths=(16,))
    config.train.update(batch_size=4, steps=80, norm_decay=0.8)
    config.eval.update(every_epochs=0, blocks=True)
    folder = tmp_path_factory.mktemp("tiles_run")
    pcjax.train(config, folder)
    return folder


@pytest.fixture
def run(capsys):
    """Runs a command, and returns its status, stdout and stderr."""

    def command(*words):
        status = main(list(map(str, words)))
        return status, *capsys.readouterr()

    return command
