"""The scripts in launch/."""

import os
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, write_modelnet

import pcjax
from pcjax.config.schema import check_config

LAUNCH = Path(__file__).parent.parent / "launch"


def test_every_row_is_a_valid_config_and_differs_from_the_others():
    for table in runpy.run_path(LAUNCH / "reproduce")["TABLES"].values():
        rows = map(str.split, table.values())
        configs = [
            pcjax.load_config(row[0], dict(key.split("=") for key in row[1:])) for row in rows
        ]
        list(map(check_config, configs))
        assert len({config.to_json() for config in configs}) == len(configs)


@pytest.mark.slow
def test_a_row_of_a_table_is_trained_and_compared(tmp_path):
    small = {**TINY, "model.transforms": False, "train.steps": 2}
    words = ["modelnet40", "--seeds=1", f"--data={write_modelnet(tmp_path / 'data', points=64)}"]
    command = [
        sys.executable,
        LAUNCH / "reproduce",
        *words,
        *(f"--config.{k}={v}" for k, v in small.items()),
    ]
    wrong, right = (
        subprocess.run([*command, f"--only={row}"], cwd=tmp_path, capture_output=True, text=True)
        for row in ("demo", "PointNet with center loss")
    )
    assert wrong.returncode == 2 and "Its rows are: PointNet, " in wrong.stderr
    assert right.returncode == 0 and "| base " in right.stdout, right.stderr
    assert (tmp_path / "runs/reproduce/modelnet40.png").exists()


def run_script(folder, *words, programs, **variables):
    """With these shell programs in place of the real ones."""
    for name, text in programs.items():
        (folder / name).write_text(f"#!/usr/bin/env bash\n{text}\n")
        (folder / name).chmod(0o755)
    environment = {**os.environ, "PATH": f"{folder}:{os.environ['PATH']}", **variables}
    return subprocess.run(words, cwd=folder, env=environment, capture_output=True, text=True)


@pytest.mark.parametrize("status", [0, 2, 143])
def test_slurm_numbers_its_processes_and_requeues_only_after_sigterm(tmp_path, status):
    programs = {
        "scontrol": '[ "$1" = show ] && printf "a1\\na2\\n" || echo "$@"',
        "srun": 'echo "$1"; shift; SLURM_PROCID=0 "$@"; SLURM_PROCID=1 "$@"',
        "pcjax": f'printf "%s;" "$@"; echo; exit {status}',
    }
    job = {"SLURM_JOB_NODELIST": "a[1-2]", "SLURM_JOB_ID": "10007", "SLURM_NTASKS": "2"}
    job["SLURM_CPUS_PER_TASK"] = "12"
    done = run_script(tmp_path, LAUNCH / "slurm", "--workdir=a $b", programs=programs, **job)
    started = "train;--coordinator=a1:20007;--processes=2;--process={};--workdir=a $b;"
    requeued = ["requeue 10007"] * (status == 143)
    assert done.stdout.splitlines() == [
        "--cpus-per-task=12",
        *map(started.format, (0, 1)),
        *requeued,
    ]
    assert done.returncode == status


def test_gpus_chooses_the_devices_and_keeps_the_log(tmp_path):
    programs = {"pcjax": 'echo "$CUDA_VISIBLE_DEVICES $JAX_PLATFORMS $*" >&2'}
    words = LAUNCH / "gpus", "2,3", "runs/a", "--config=demo"
    done = run_script(tmp_path, *words, programs=programs, JAX_PLATFORMS="")
    expected = "2,3 cuda train --workdir=runs/a --config=demo\n"
    assert done.stderr == (tmp_path / "runs/a.log").read_text() == expected


def test_check_gpu_goes_on_past_a_failure_and_reports_it(tmp_path):
    programs = {"python": 'echo "ran ${1##*/}"; [ "$1" != -m ]'}
    done = run_script(tmp_path, LAUNCH / "check-gpu", "out/gpu.md", programs=programs)
    text = (tmp_path / "out/gpu.md").read_text()
    assert done.returncode == 1 and text.count("This failed") == 1 and "ran sweep.py" in text
