import dataclasses
import importlib.metadata
import subprocess
import sys

import pytest

import pcjax
from pcjax.config import NETWORK_KEYS, bundled_configs
from pcjax.config.checks import check_config
from pcjax.models import NETWORKS


@pytest.mark.parametrize("name", bundled_configs())
def test_bundled_configs_are_valid(name):
    config = pcjax.load_config(name)
    check_config(config)
    assert config.is_locked


@pytest.mark.parametrize("name", NETWORKS)
def test_config_defaults_are_the_networks_defaults(name):
    defaults = {field.name: field.default for field in dataclasses.fields(NETWORKS[name])}
    assert {key: defaults[key] for key in NETWORK_KEYS[name]} == NETWORK_KEYS[name]


def test_overrides_as_text():
    text = {"train.steps": "7", "model.dilations": "2", "model.cell_sizes": "0.1,0.2"}
    config = pcjax.load_config("modelnet_pointwise", {**text, "augment.rotate": "false"})
    assert (config.train.steps, config.augment.rotate) == (7, False)
    assert (config.model.dilations, config.model.cell_sizes) == ((2,), (0.1, 0.2))


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.epoch", "3", "Did you mean train.epochs"),
        ("train.epochs", "many", "train.epochs takes a value of type int"),
        ("train.epochs", "0", "train.epochs must be positive"),
        ("train.batch_size", "none", "train.batch_size must be positive"),
        ("train.batch_size", "2", "too small for batch norm"),
        ("optimizer.name", "lion", "one of adam, adamw, sgd"),
        ("model.name", "pointwise", "lacks model.activate_logits"),
        ("model.head_widths", "'a',", "whole numbers"),
    ],
)
def test_mistakes_name_the_key(key, value, message):
    with pytest.raises(pcjax.InputError, match=message):
        check_config(pcjax.load_config("modelnet_center", {key: value}))


def test_a_misspelt_key_in_a_config_file(tmp_path):
    lines = ["import pcjax", "def get_config():", "  pcjax.load_config('demo').train.epochz = 1"]
    (tmp_path / "mine.py").write_text("\n".join(lines))
    with pytest.raises(pcjax.InputError, match=r"mine\.py.*epochz"):
        pcjax.load_config(tmp_path / "mine.py")


def test_no_requirement_would_downgrade_what_is_installed():
    needed = [line for line in importlib.metadata.requires("pcjax") if "extra" not in line]
    assert len(needed) > 10 and all(">=" in line and not {*"<~!,"} & {*line} for line in needed)


def test_files_and_help_need_no_jax_and_imports_change_no_setting():
    program = """
import sys, pcjax, pcjax.main, pcjax.datasets.inspection
pcjax.read
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
pcjax.train, pcjax.load, pcjax.ops
assert all(jax.config.values[key] == value for key, value in before.items())
"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
