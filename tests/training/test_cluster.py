"""Two processes with two CPU devices each, on loopback."""

import os
import shutil
import signal
import socket
import subprocess

import jax
import numpy as np
import pytest
from helpers import train_command

import pcjax
from pcjax.training.metrics_log import read_rows

# At step 2 the last cloud shrinks, so that only the last device overflows. With STOP set, the
# second process alone gets SIGTERM. SGD, because Adam would blow up rounding noise.
CONFIG = """
import os, signal
from pcjax.training import stepper
real_batch = stepper.training_batch

def batch(source, seed, step, size, share=(0, 1), *fewer):
    if step == 6 and share[0] and "STOP" in os.environ:
        os.kill(os.getpid(), signal.SIGTERM)
    clouds = real_batch(source, seed, step, size, share)
    if step == 2 and share[0] == share[1] - 1:
        clouds.points[-1] *= 0.01
    return clouds

stepper.training_batch = batch
stepper.Stepper._first_capacity = lambda *_: 4096

def get_config():
    config = helpers.tiny_{}()
    config.optimizer.update(name="sgd", learning_rate=0.003)
    config.train.update(steps=16, log_every_steps=4, checkpoint_every_steps=5)
    config.eval.every_epochs = 1
    return config
"""


def launch(command, devices, *own_flags, **variables):
    """A process for each list of flags. Returns each one's status, stdout and stderr."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        job = [f"--coordinator=127.0.0.1:{free.getsockname()[1]}", f"--processes={len(own_flags)}"]
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    processes = [
        subprocess.Popen(
            [*command, *flags, *[*job, f"--process={index}"] * (len(own_flags) > 1)],
            env={**environment, **variables},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        for index, flags in enumerate(own_flags)
    ]
    try:
        outputs = [process.communicate(timeout=240) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(p.returncode, *output) for p, output in zip(processes, outputs, strict=True)]


@pytest.mark.slow
@pytest.mark.parametrize("network", ["pointnet", "pointwise"])
def test_two_processes_match_one_and_resume_in_either(network, tmp_path):
    command, run = train_command(tmp_path, CONFIG.format(network)), tmp_path / "run"
    leader, follower = launch(command, 2, [], [], STOP="1")
    assert leader[0] == follower[0] == 128 + signal.SIGTERM, leader[2] + follower[2]
    assert "4 x cpu in 2 processes" in leader[2] and "Step" not in follower[2]
    assert ("Step 3 is redone" in leader[2]) == (network == "pointwise")
    assert 3 < max(int(path.name) for path in run.glob("checkpoints/*")) < 16

    alone, unbroken = shutil.copytree(run, tmp_path / "alone"), tmp_path / "unbroken"
    leader, follower = launch(command, 2, [], [])
    assert leader[0] == follower[0] == 0, leader[2] + follower[2]
    assert "Overall accuracy" in leader[1] and "Overall accuracy" not in follower[1]
    for folder in (alone, unbroken):
        ((status, _, errors),) = launch(command, 1, [f"--workdir={folder}"])
        assert status == 0 and ("Resuming" in errors) == (folder == alone)

    expected = jax.tree.leaves(pcjax.load(unbroken).weights)
    for folder in (run, alone):
        for ours, theirs in zip(jax.tree.leaves(pcjax.load(folder).weights), expected, strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-3 * max(np.abs(theirs).max(), 0.1))
        for ours, theirs in zip(read_rows(folder), read_rows(unbroken), strict=True):
            assert ours["step"] == theirs["step"]
            assert ours.get("loss", 0) == pytest.approx(theirs.get("loss", 0), 1e-4)


@pytest.mark.slow
def test_one_processs_mistake_stops_both(tmp_path):
    command = train_command(tmp_path, "get_config = helpers.tiny_pointnet")
    for flag, message in (
        ("--config.train.init_from=nowhere", "nowhere holds no model"),
        ("--config.seed=1", "differ in seed"),
    ):
        for status, _, errors in launch(command, 2, [], [flag]):
            assert status == 2 and message in errors and "Traceback" not in errors
    assert not (tmp_path / "run").exists()
