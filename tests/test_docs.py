"""The manual's snippets run, and its links, config names and keys exist."""

import re
from pathlib import Path

import pytest

from pcjax.config import DATASET_KEYS, NETWORK_KEYS, base_config, bundled_configs, flatten

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
KEYS = {key for d in DATASET_KEYS for n in NETWORK_KEYS for key, _ in flatten(base_config(d, n))}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_page(page, tmp_path, monkeypatch):
    text = page.read_text("utf-8")
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", text):
        path = page.parent / (target or page.name)
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"\W+", "-", heading.lower()) for heading in headings]
    assert set(re.findall(r"--config=(?:configs/)?([a-z0-9_]+)", text)) <= set(bundled_configs())
    assert set(re.findall(r"--config\.([a-z_.]+)=", text)) <= KEYS
    assert set(re.findall(r"`((?:data|train|loss|eval|augment)\.(?!csv)[a-z_]+)", text)) <= KEYS
    monkeypatch.chdir(tmp_path)
    for snippet in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(snippet, {"__name__": __name__})
