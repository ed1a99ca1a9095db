"""Digests of the user's code, which tell whether a run resumes with the code that began it."""

import ast
import contextlib
import hashlib
import importlib.util
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterator
from pathlib import Path

from ml_collections import ConfigDict

from pcjax.config.names import resolve, users_names

INSTALLED = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]


def _imports(tree: ast.Module, package: str | None) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _is_users(name: str) -> bool:
    file = getattr(sys.modules.get(name), "__file__", None)
    installed = not file or any(map(Path(file).is_relative_to, INSTALLED))
    return not installed and name.partition(".")[0] != "pcjax"


def digests(config: ConfigDict) -> dict[str, str]:
    """Of each module that the config names, and of the user's modules that those import.

    Comments, layout and `get_config` do not count. Code with no source file cannot be checked.
    """
    found: dict[str, str] = {}
    pending = [name.partition(":")[0] for name in users_names(config)]
    for name in users_names(config):
        resolve("", name)
    while pending:
        if (name := pending.pop()) in found:
            continue
        with contextlib.suppress(OSError, TypeError):
            tree = ast.parse(inspect.getsource(sys.modules[name]))
            tree.body = [node for node in tree.body if getattr(node, "name", "") != "get_config"]
            found[name] = hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:16]
            pending += filter(_is_users, _imports(tree, sys.modules[name].__package__))
    return found
