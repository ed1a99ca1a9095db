import json
import shutil

import numpy as np
import pytest

import pcjax


def test_predict_goes_on_past_a_bad_file(run, scans, scans_run, tmp_path):
    (tmp_path / "bad.ply").write_text("ply\n")
    paths = scans / "dome/3.laz", tmp_path / "bad.ply", scans / "ring"
    status, out, err = run("predict", f"--model={scans_run}/model", *paths, "--json")
    rows = list(map(json.loads, out.splitlines()))
    assert status == 2 and "bad.ply" in err and "1 of 17" in err and len(rows) == 16
    assert (rows[0]["path"], rows[0]["label"]) == (str(paths[0]), "dome")
    assert rows[0]["top"][0]["probability"] == rows[0]["probability"] > 0.5


def test_predict_lists_similar_files_and_keeps_names_as_text(
    run, scans, scans_run, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shutil.copy(scans / "ring/4.xyz", "=cmd.xyz")
    flags = f"--model={scans_run}", f"--similar={scans}", "--output=out.csv"
    status, out, _ = run("predict", "=cmd.xyz", *flags)
    assert status == 0 and out.splitlines()[1].split() == ["0.000", str(scans / "ring/4.xyz")]
    assert (
        (tmp_path / "out.csv").read_text("utf-8-sig").splitlines()[1].startswith("'=cmd.xyz,ring,")
    )


def test_embed_writes_vectors_and_never_over_an_input(run, scans, scans_run, tmp_path):
    model, output = f"--model={scans_run}", tmp_path / "vectors.npz"
    assert run("embed", model, scans / "ball", f"--output={output}")[0] == 0
    with np.load(output) as saved:
        expected = pcjax.load(scans_run).embed(saved["paths"].tolist())
        np.testing.assert_array_equal(saved["embeddings"], expected)
    assert len(expected) == 15
    status, _, err = run("embed", model, scans, f"--output={scans}/ball/1.npz")
    assert status == 2 and "would replace the input" in err
    assert run("export", model, f"--output={scans_run}/model/model")[0] == 2


def test_evaluate_uses_the_runs_own_split_or_another_folder(run, scans, scans_run, tmp_path):
    expected = json.loads((scans_run / "results.json").read_text())
    for flags in ((), (f"--data={scans}",)):
        got = json.loads(run("evaluate", f"--model={scans_run}", "--json", *flags)[1])
        assert got["confusion"] == expected["confusion"] and 0 < got["count"] < 20
    shutil.copytree(scans / "ring", tmp_path / "ring")
    got = json.loads(run("evaluate", f"--model={scans_run}", f"--data={tmp_path}", "--json")[1])
    assert got["per_class"]["ring"]["count"] == got["count"] == 15
    (tmp_path / "ring").rename(tmp_path / "donut")
    assert "model lacks: donut" in run("evaluate", f"--model={scans_run}", f"--data={tmp_path}")[2]


def test_inspect_finds_what_would_go_wrong(run, scans, tmp_path):
    root = shutil.copytree(scans, tmp_path / "scans")
    assert run("inspect", root)[0] == 0
    shutil.copy(root / "ball/4.xyz", root / "ball/again.xyz")
    pcjax.write(root / "ring/mm.ply", pcjax.Cloud(pcjax.read(root / "ring/4.xyz").points * 1000))
    (root / "solo").mkdir()
    (root / "solo/a.xyz").write_text("1 2\n")
    status, out, _ = run("inspect", root, root / "ball/0.xyz", "--json")
    folder, file = map(json.loads, out.splitlines())
    assert status == 2 and len(folder["errors"]) == 2 and file["points"] == 10
    assert folder["classes"] == {"ball": 16, "dome": 15, "ring": 16, "solo": 1}
    assert "mm.ply" in folder["warnings"][-2] and "again.xyz" in folder["warnings"][-1]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--config=demo --config.train.epoks 3", "Did you mean train.epochs"),
        ("train --config=nothing", "modelnet_center"),
        ("--config=folder_classify", "--config.data.dir=FOLDER"),
        ("--config=modelnet_center --config.data.dir=nowhere", "nowhere, which is not a folder"),
        ("predict a.ply", "--model is required"),
        ("predict --model=modelnet40 --vote=3 a.ply", "does not take --vote=3"),
        ("evaluate --model=modelnet40 --votes=many", "--votes=many"),
        (
            "--config=demo --config.model.head_widths=60000,60000 --config.data.num_points=8",
            "limit is 1,000,000,000",
        ),
        ("--workdir=nowhere", "holds no run to resume"),
        ("predict --model=nowhere a.ply", "nowhere holds no model"),
    ],
)
def test_a_mistake_is_one_message_and_status_2(run, words, message):
    status, out, err = run(*words.split())
    assert (status, out) == (2, "") and message in err and len(err.splitlines()) == 1
