"""No command replaces the user's files, and each checks its destinations before it works."""

import os
from pathlib import Path

import pytest
from helpers import tile

import pcjax


@pytest.fixture(autouse=True)
def scan(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pcjax.write("scan.ply", tile(9, side=25))


@pytest.mark.parametrize(
    ("command", "model", "written"),
    [
        ("predict scan.ply --output=out.csv", "scans_run", "out.csv"),
        ("embed scan.ply --output=out.npz", "scans_run", "out.npz"),
        ("export --output=out", "scans_run", "out"),
        ("export --output=out", "scans_run", "out.json"),
        ("predict scan.ply --output=out.laz", "tiles_run", "out.laz"),
        ("predict scan.ply --output=out.ply --picture", "tiles_run", "out.ply.png"),
    ],
)
def test_only_its_own_untouched_output_is_replaced_unasked(run, request, command, model, written):
    words, path = [*command.split(), f"--model={request.getfixturevalue(model)}"], Path(written)
    path.write_text("mine")
    status, _, err = run(*words)
    assert status == 2 and written in err and "--overwrite" in err and path.read_text() == "mine"
    assert {entry.name for entry in Path().iterdir()} == {"scan.ply", written}
    assert run(*words, "--overwrite")[0] == 0 and run(*words)[0] == 0
    path.write_bytes(edited := path.read_bytes() + b"corrected by hand")
    assert run(*words)[0] == 2 and path.read_bytes() == edited


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_an_input_is_never_replaced_under_any_name(run, tiles_run, link):
    link("scan.ply", "alias.ply")
    status, _, err = run(
        "predict", f"--model={tiles_run}", "scan.ply", "--output=alias.ply", "--overwrite"
    )
    assert status == 2 and "would replace the input scan.ply" in err
    own = f"--output={tiles_run}/model/weights.npz"
    assert "would replace the input" in run("export", f"--model={tiles_run}", own, "--overwrite")[2]


@pytest.mark.parametrize(
    ("output", "cause"),
    [("scan.ply/inner", "is not a folder"), ("taken", "it is a folder"), ("x" * 300, "too long")],
    ids=["file", "folder", "name"],
)
def test_every_destination_is_checked_before_the_first_scene(run, tiles_run, output, cause):
    pcjax.write("first.ply", tile(8, side=25))
    Path("taken/scan.ply").mkdir(parents=True)
    status, out, err = run(
        "predict", f"--model={tiles_run}", "first.ply", "scan.ply", f"--output={output}"
    )
    assert (status, out) == (2, "") and cause in err and not Path("taken/first.ply").exists()
