"""The scripts in launch/, and the results page."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from helpers import TINY, write_modelnet

import pcjax
from pcjax.config import flatten
from pcjax.config.checks import check_config
from pcjax.main import main
from reproduction import command, figures, report, runs
from reproduction.lines import Line, lines
from reproduction.tables import TABLES

LAUNCH = Path(__file__).parent.parent / "launch"


def test_every_row_is_a_valid_config_and_differs_from_the_others():
    for table in TABLES.values():
        configs = [pcjax.load_config(row.config, row.overrides) for row in table.rows]
        list(map(check_config, configs))
        assert len({config.to_json() for config in configs}) == len(configs)


def test_the_results_page_is_that_of_the_records_and_they_are_of_todays_recipes():
    assert (command.DOCS / "results.md").read_text("utf-8") == report.page(command.KEPT)
    for record in report.read_records(command.KEPT):
        config = pcjax.load_config(record["config"], {**record["overrides"], **record["budget"]})
        today = json.loads(json.dumps(dict(flatten(config))))
        changed = [
            key for key, value in record["settings"].items() if today.get(key, value) != value
        ]
        assert not changed


def test_a_table_goes_on_where_it_stopped_and_gives_mean_and_spread(tmp_path, monkeypatch, capsys):
    trained, data = [], write_modelnet(tmp_path / "data", points=64)

    def train(*words):
        if len(trained) == 1 and not (tmp_path / "interrupted").exists():
            (tmp_path / "interrupted").touch()
            raise SystemExit(130)
        trained.append(words)
        assert main([*words, "--json"]) == 0

    monkeypatch.setattr(runs, "_train", train)
    small = runs.flags({**TINY, "model.transforms": False, "train.steps": 2})
    words = ["modelnet40", "--only=modelnet_center", "--seeds=2", *small]
    words += [f"--data={data}", f"--workdir={tmp_path}"]
    with pytest.raises(SystemExit):
        command.main(words)
    assert command.main([*words, "--only=PointNet with center loss"]) == 0 and len(trained) == 2
    first, second = (
        100 * json.loads(path.read_text())["overall_accuracy"]
        for path in tmp_path.glob("*/results.json")
    )
    out, table = capsys.readouterr().out, (tmp_path / "modelnet40.md").read_text("utf-8")
    mean, spread = map(float, table.split("center loss | ")[1].split(" (89.95)")[0].split(" ± "))
    assert (mean, spread) == pytest.approx(
        ((first + second) / 2, abs(first - second) / 2**0.5), abs=0.02
    )
    assert "| PointNet | not run (89.2) |" in table and table in out and str(tmp_path) not in table
    assert "not comparable: other data; 64 points, not 1,024; 2 steps, not 250 epochs" in table
    assert (tmp_path / "modelnet40.png").exists()


@pytest.mark.parametrize(
    ("name", "data", "comparable"),
    [
        ("objectnn", "ObjectNN, with a test set of 427", True),
        ("objectnn", "ObjectNN, with a test set of 42", False),
        ("s3dis", "S3DIS, HDF5 blocks of 6 areas, tested on Area 6", True),
        ("s3dis", "S3DIS rooms of 6 areas, tested on Area 5", False),
        ("s3dis", "S3DIS rooms of 2 areas, tested on Area 6", False),
    ],
)
def test_a_part_of_a_data_set_does_not_compare_with_the_paper(name, data, comparable):
    line = Line(TABLES[name], TABLES[name].rows[0], [{"data": data, "budget": {}}])
    assert line.departures == ([] if comparable else ["other data"])


def test_every_table_with_a_record_is_drawn():
    records = report.read_records(command.KEPT)
    for table in TABLES.values():
        drawing = figures.figure(table, records)
        assert (drawing is not None) == any(line.records for line in lines(table, records))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("scenenn_classes", "scenenn_seg_76.zip"),
        ("depth --config.model.layers=2", "model.layers is set by the table"),
        ("order --only=demo", 'Its rows are "by coordinates", "Morton"'),
    ],
)
def test_mistakes(words, message, capsys):
    assert command.main(words.split()) == 2 and message in capsys.readouterr().err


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
        "srun": 'SLURM_PROCID=0 "$@"; SLURM_PROCID=1 "$@"',
        "pcjax": f'printf "%s;" "$@"; echo; exit {status}',
    }
    job = {"SLURM_JOB_NODELIST": "a[1-2]", "SLURM_JOB_ID": "10007", "SLURM_NTASKS": "2"}
    done = run_script(tmp_path, LAUNCH / "slurm", "--workdir=a $b", programs=programs, **job)
    started = "train;--coordinator=a1:20007;--processes=2;--process={};--workdir=a $b;"
    requeued = ["requeue 10007"] * (status == 143)
    assert done.stdout.splitlines() == [started.format(0), started.format(1), *requeued]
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
