"""Imports point one way."""

import ast
import re
from pathlib import Path

import pcjax

# A module may import from its own line and from those below it.
LAYERS = """
main
cli
experiments
training export
tasks
plots
losses
models
datasets
runtime geometry config
io ops
errors
""".split("\n")


def test_imports_point_down_the_layers():
    levels = {name: level for level, line in enumerate(LAYERS) for name in line.split()}
    root = Path(pcjax.__file__).parent
    for path in set(root.rglob("*.py")) - {root / "__init__.py"}:
        own = path.relative_to(root).with_suffix("").parts[0]
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("pcjax"):
                for alias in node.names:
                    other = f"{node.module}.{alias.name}".split(".")[1]
                    assert levels[other] >= levels[own], f"{path} imports {other}"


def test_training_export_and_commands_never_import_a_task():
    root = Path(pcjax.__file__).parent
    for path in (
        p
        for name in ("training", "export", "cli", "experiments")
        for p in root.glob(f"{name}/*.py")
    ):
        assert not re.search(r"tasks\.(classification|segmentation)", path.read_text("utf-8")), path
