"""The manual's commands and snippets run, and its links, config names and keys exist."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import tile, write_modelnet

import pcjax
from pcjax.config import bundled_configs
from pcjax.config.names import BUILT_IN
from pcjax.config.schema import SECTIONS, section_keys

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("pcjax/bundled/*/*.md")]
NAMES = [(s, name) for s in ("data", "model") for name in BUILT_IN[s]] + [(s, "") for s in SECTIONS]
KEYS = {"seed", *(f"{s}.{key}" for s, name in NAMES for key in section_keys(s, name))}
TUTORIAL = ROOT / "docs/tutorial.md"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    assert set(re.findall(r"--config=(?:configs/)?(?!my_)([a-z0-9_]+)", text)) <= set(
        bundled_configs()
    )
    # The keys under `loss.extra` and `augment.extra` are the user's own.
    assert set(re.findall(r"--config\.(\w+\.extra(?=\.)|[a-z_.]+(?==))", text)) <= KEYS
    assert set(re.findall(r"`((?:data|train|loss|eval|augment)\.(?!csv)[a-z_]+)", text)) <= KEYS
    monkeypatch.chdir(tmp_path)
    snippets = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for snippet in snippets:
        # A snippet that starts with the name of a file is saved, for the later ones to import.
        if named := re.match(r"# (\w+\.py)\n", snippet):
            Path(named[1]).write_text(snippet, "utf-8")
        exec(snippet, {"__name__": __name__})


def commands_in(text):
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text.replace("\\\n", ""), re.DOTALL))
    lines = re.findall(r"^(?:pcjax|python -m pcjax.main) ([^#\n]*)", blocks, re.MULTILINE)
    return list(dict.fromkeys(tuple(shlex.split(line)) for line in lines))


@pytest.mark.slow
def test_the_tutorial_goes_from_one_short_file_to_a_comparison(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = TUTORIAL.read_text("utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    assert len(code.splitlines()) < 60
    Path("my_idea.py").write_text(code, "utf-8")
    pcjax.write("chair.ply", pcjax.Cloud(np.eye(3)))
    printed = {}
    for words in commands_in(text):
        short = ["--config.train.steps=20"] * (words[0] == "sweep")
        status, printed[words[0]], err = run(*words, *short)
        assert status == 0, err
    first, second = (line.split("|") for line in printed["compare"].splitlines()[2:4])
    assert first[2].strip() == second[2].strip() == "3" and "(" in second[3] and "(" not in first[3]


@pytest.mark.slow
def test_commands(run, scans, tmp_path, monkeypatch):
    """In the order of the pages, on small synthetic files, with training cut to one step."""
    monkeypatch.chdir(tmp_path)
    for name in ("scans", "other_scans"):
        shutil.copytree(scans, name)
    Path("rooms").mkdir()
    for seed, name in enumerate(("rooms/a.laz", "rooms/b.laz", "site.laz", "scan.laz", "tile.laz")):
        pcjax.write(name, tile(seed, side=25))
    Path("parts/lamp").mkdir(parents=True)
    for seed in range(3):
        pcjax.write(f"parts/lamp/{seed}.ply", tile(seed, side=25))
    for name in ("new.ply", "chair.ply"):
        pcjax.write(name, pcjax.read(scans / "ring/4.xyz"))
    np.savetxt("scan.txt", np.arange(60).reshape(10, 6))
    Path("chair.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 1\n3 0 1 2\n")
    short = ["--config.train.steps=1", "--config.data.num_points=64", "--config.train.batch_size=4"]
    modelnet = f"--config.data.dir={write_modelnet(tmp_path / 'modelnet', points=64)}"

    commands = commands_in("".join(page.read_text("utf-8") for page in PAGES if page != TUTORIAL))
    assert len(commands) > 12
    for words in commands:
        if words[0].startswith("--config="):
            name = Path(words[0].removeprefix("--config=")).stem
            words = [f"--config={name}", *words[1:], *short, *[modelnet] * ("modelnet" in name)]
            words += ["--config.data.crop_points=512"] * (name == "folder_segment")
        status, out, err = run(*words, *[*short, "--seeds=1"] * (words[0] == "sweep"))
        assert status == 0 and out, f"{words}: {err}"
