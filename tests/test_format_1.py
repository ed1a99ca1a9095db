"""Models and stopped runs that pcjax 0.1.0 saved open whole."""

import json
import shutil

import numpy as np
import pytest
from format_1 import make

import pcjax
from pcjax.training.metrics_log import read_rows

EXPECTED = json.loads((make.HERE / "expected.json").read_text())


def test_saved_models_give_the_same_answers():
    embedding = pcjax.load(make.HERE / "objects_model").embed(make.inputs(99))
    np.testing.assert_allclose(embedding, EXPECTED["objects"]["answer"], atol=1e-4)
    segmenter = pcjax.load(make.HERE / "scenes_model")
    _, confidence = segmenter.segment(make.inputs(99), return_confidence=True)
    np.testing.assert_allclose(confidence[:20], EXPECTED["scenes"]["answer"], atol=1e-4)


@pytest.mark.parametrize("name", make.RUNS)
def test_a_stopped_run_goes_on_with_the_split_that_it_had(name, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make.write_data(tmp_path / "data")
    folder = shutil.copytree(make.HERE / name, tmp_path / "run")
    shutil.copytree(make.HERE / f"{name}_model", folder / "model")
    status, out, err = run("evaluate", "--model=run", "--json")
    assert status == 0 and json.loads(out)["confusion"] == EXPECTED[name]["confusion"], err

    before = [row for row in read_rows(folder) if row["step"] <= 8]
    config, settings = make.RUNS[name]
    config = config.replace("folder_segment", "folder_hybrid")  # the changelog's upgrade step
    flags = [f"--config={config}", *(f"--config.{key}={value}" for key, value in settings.items())]
    status, out, err = run(*flags, f"--config.data.dir=data/{name}", "--workdir=run", "--json")
    assert status == 0 and "Resuming from step 8" in err, err
    assert read_rows(folder)[: len(before)] == before and read_rows(folder)[-1]["step"] == 12
    assert json.loads(out)["count"] == np.sum(EXPECTED[name]["confusion"])
    assert run("--workdir=run")[0] == 0
