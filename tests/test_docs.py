"""The manual's commands and snippets run, and its links, config names and keys exist."""

import contextlib
import re
import shlex
import shutil
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from helpers import tile, write_modelnet

import pcjax
from pcjax.config import DATASET_KEYS, NETWORK_KEYS, base_config, bundled_configs, flatten
from pcjax.datasets.loading import LOADERS
from pcjax.models import NETWORKS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *ROOT.glob("pcjax/bundled/*/*.md")]
KEYS = {key for d in DATASET_KEYS for n in NETWORK_KEYS for key, _ in flatten(base_config(d, n))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
    assert set(re.findall(r"--config=(?:configs/)?([a-z0-9_]+)", text)) <= set(bundled_configs())
    assert set(re.findall(r"--config\.([a-z_.]+)=", text)) <= KEYS
    assert set(re.findall(r"`((?:data|train|loss|eval|augment)\.(?!csv)[a-z_]+)", text)) <= KEYS
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        for table in (NETWORKS, NETWORK_KEYS, LOADERS, DATASET_KEYS):  # Snippets add to them.
            stack.enter_context(mock.patch.dict(table))
        for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
            exec(snippet, {"__name__": __name__})


def test_commands(run, scans, tmp_path, monkeypatch):
    """In the order of the pages, on small synthetic files, with training cut to one step."""
    monkeypatch.chdir(tmp_path)
    for name in ("scans", "other_scans"):
        shutil.copytree(scans, name)
    Path("rooms").mkdir()
    for seed, name in enumerate(("rooms/a.laz", "rooms/b.laz", "site.laz", "scan.laz")):
        pcjax.write(name, tile(seed, side=25))
    for name in ("new.ply", "chair.ply"):
        pcjax.write(name, pcjax.read(scans / "ring/4.xyz"))
    np.savetxt("scan.txt", np.arange(60).reshape(10, 6))
    Path("chair.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 1\n3 0 1 2\n")
    short = ["--config.train.steps=1", "--config.data.num_points=64", "--config.train.batch_size=4"]
    modelnet = f"--config.data.dir={write_modelnet(tmp_path / 'modelnet', points=64)}"

    text = "".join(page.read_text("utf-8") for page in PAGES).replace("\\\n", "")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    lines = re.findall(r"^(?:pcjax|python -m pcjax.main) ([^#\n]*)", blocks, re.MULTILINE)
    commands = dict.fromkeys(tuple(shlex.split(line)) for line in lines)
    assert len(commands) > 12
    for words in commands:
        if words[0].startswith("--config="):
            name = Path(words[0].removeprefix("--config=")).stem
            words = [f"--config={name}", *words[1:], *short, *[modelnet] * ("modelnet" in name)]
        status, out, err = run(*words)
        assert status == 0 and out, f"{words}: {err}"
