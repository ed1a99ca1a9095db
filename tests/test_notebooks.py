"""The notebooks run from their first cell, with their training cut short."""

import re
import subprocess
from pathlib import Path

import nbclient
import nbformat
import pytest

NOTEBOOKS = sorted((Path(__file__).parent.parent / "notebooks").glob("*.ipynb"))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_NUM_CPU_DEVICES", "1")
    if "rooms" in path.stem:  # Whole rooms run for longer than they compile.
        monkeypatch.delenv("XLA_FLAGS")
    notebook = nbformat.read(path, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in cells)  # A view alone would add megabytes.
    for cell in cells:
        cell.source = re.sub(r"STEPS = \d+", "STEPS = 3", cell.source)
    nbclient.execute(notebook, cwd=str(tmp_path), timeout=300)
    shown = [output.get("data", {}) for cell in cells for output in cell.outputs]
    assert cells[1].outputs[-1].text.startswith("JAX runs on 1 x ")
    assert any("image/png" in data for data in shown)
    assert any(data.get("text/html", "").startswith("<iframe") for data in shown)


def install_cell(path):
    return next(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "code")


@pytest.fixture
def install(monkeypatch):
    """Runs the first cell as if only `modules` were installed. Returns what pip is asked for."""

    def run_cell(source, *modules, status=0):
        asked = []

        def pip(command, **_):
            asked.append(command[-1])
            return subprocess.CompletedProcess(command, status, "", "pip's reason")

        with monkeypatch.context() as patch:
            patch.setattr("importlib.util.find_spec", lambda name: name in modules or None)
            patch.setattr("subprocess.run", pip)
            exec(install_cell(NOTEBOOKS[0]).replace('".."', repr(str(source)), 1), {})
        return asked

    return run_cell


def test_the_first_cell_upgrades_the_cuda_plugin_with_jax(install, tmp_path):
    assert len(set(map(install_cell, NOTEBOOKS))) == 1
    root, wheel = NOTEBOOKS[0].resolve().parent.parent, tmp_path / "pcjax-1-py3-none-any.whl"
    wheel.touch()
    assert install(root, "jax_cuda12_plugin") == [f"pcjax[cuda12] @ {root.as_uri()}"]
    assert install(wheel, "jax_cuda13_plugin") == [f"pcjax[cuda13] @ {wheel.as_uri()}"]
    assert install("git+file:///pcjax") == ["pcjax[] @ git+file:///pcjax"]
    assert install(tmp_path, "pcjax") == []


def test_the_first_cell_says_what_to_do(install, tmp_path, monkeypatch):
    with pytest.raises(RuntimeError, match="Put that in SOURCE"):
        install(tmp_path)
    with pytest.raises(RuntimeError, match="pip's reason"):
        install("git+file:///pcjax", status=1)
    monkeypatch.setattr("jax.__version__", "0.7.2")
    with pytest.raises(RuntimeError, match="old jax is still loaded"):
        install(tmp_path, "pcjax")
