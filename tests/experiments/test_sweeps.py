import json
import shutil

import numpy as np
import pytest
from helpers import TINY
from scipy import stats

from pcjax import InputError
from pcjax.experiments import comparison, sweep


def test_a_grid_has_every_combination_seed_by_seed(tmp_path):
    vary = ["model.head_widths=(8,4),16", "optimizer.name=sgd,adam"]
    runs = sweep.grid("demo", {"seed": "5"}, vary, 2, tmp_path)
    assert [run.overrides["seed"] for run in runs] == ["5"] * 4 + ["6"] * 4
    assert runs[1].folder == tmp_path / "model.head_widths=(8,4)/optimizer.name=adam/seed_5"
    for wrong, message in (("train.steps=1,0", "train.steps must be"), ("seed=1", "nothing else")):
        with pytest.raises(InputError, match=message):
            sweep.grid("demo", {}, [wrong], 1, tmp_path)


@pytest.mark.slow
def test_a_sweep_redoes_only_what_is_missing_and_notices_other_data(run, scans, tmp_path):
    data = shutil.copytree(scans, tmp_path / "data")
    small = {**TINY, "train.steps": 2, "data.dir": data}
    words = ["sweep", "--config=folder_classify", "--seeds=2", f"--workdir={tmp_path}/grid"]
    words += [f"--config.{key}={value}" for key, value in small.items()]
    assert run(*words)[0] == 0
    first, second = sorted(tmp_path.glob("grid/*/results.json"))
    written = second.stat().st_mtime_ns
    shutil.rmtree(first.parent)
    assert run(*words)[0] == 0 and first.exists() and second.stat().st_mtime_ns == written
    (data / "ring/4.xyz").unlink()
    status, _, err = run(*words)
    assert status == 2 and err.count("trained on other data") == 2


def test_means_intervals_and_pairs_are_those_of_students_t(run, scans_run, tmp_path):
    scores = {0.0: [0.8, 0.85, 0.7], 0.1: [0.82, 0.88, 0.71, 0.9]}
    record, results = (
        json.loads((scans_run / n).read_text()) for n in ("config.json", "results.json")
    )
    for weight, values in scores.items():
        for seed, value in enumerate(values):
            (folder := tmp_path / f"{weight}-{seed}").mkdir()
            record["config"]["seed"], record["config"]["loss"]["center_weight"] = seed, weight
            (folder / "config.json").write_text(json.dumps(record))
            (folder / "results.json").write_text(json.dumps({**results, "overall_accuracy": value}))
    status, out, _ = run("compare", tmp_path, "--json")
    base, other = map(json.loads, out.splitlines())
    assert (
        status == 0 and other["setting"] == {"loss.center_weight": 0.1} and not base["difference"]
    )
    low, high = stats.ttest_1samp(scores[0.1], 0).confidence_interval()
    assert other["overall_accuracy"] == pytest.approx(np.mean(scores[0.1]))
    assert other["interval"]["overall_accuracy"] == pytest.approx((high - low) / 2)
    low, high = stats.ttest_rel(scores[0.1][:3], scores[0.0]).confidence_interval()
    expected = {"mean": 0.02, "interval": (high - low) / 2, "pairs": 3}
    assert other["difference"]["overall_accuracy"] == pytest.approx(expected)
    assert "82.75 ± 13.59 (+2.00 ± 2.48)" in run("compare", tmp_path)[1]
    assert (tmp_path / "comparison.png").exists()
    with pytest.raises(InputError, match="no finished run"):
        comparison.gather([scans_run / "plots"])
