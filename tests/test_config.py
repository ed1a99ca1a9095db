import importlib.metadata
import subprocess
import sys
from pathlib import Path

import pytest

import pcjax
from pcjax.config import base_config, bundled_configs, reference
from pcjax.config.schema import check_config


@pytest.mark.parametrize("name", bundled_configs())
def test_bundled_configs_are_valid(name):
    config = pcjax.load_config(name)
    check_config(config)
    assert config.is_locked


def test_the_reference_page_is_that_of_the_declarations():
    page = Path(__file__).parent.parent / "docs/keys.md"
    assert page.read_text("utf-8") == reference.page() + "\n"
    assert "|  |" not in reference.page()  # Every key has a meaning.


def test_another_name_brings_its_own_keys():
    config = pcjax.load_config("demo", {"model.width": "7", "model.name": "hybrid"})
    assert (config.model.width, config.model.global_widths) == (7, (128, 1024))
    assert config.model.head_widths == (128, 64) and "transforms" not in config.model
    config.model.name = "pointwise"
    check_config(config)
    assert config.model.to_dict() == base_config("synthetic", "pointwise").model.to_dict()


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
        ("train.epochs", "0", "train.epochs must be from 1 to 1,000,000"),
        ("train.batch_size", "none", "train.batch_size must be from 1"),
        ("data.num_points", "1000000000", "from 1 to 1,048,576"),
        ("train.batch_size", "60000", "The limit is 33,554,432 points a batch"),
        ("model.head_widths", "512,1000000", "each from 1 to 65,536"),
        ("loss.extra", "{'a': 1}", "a dict of entries"),
        ("optimizer.name", "lion", "one of adam, adamw, sgd"),
        ("model.name", "pointnett", "module:Name or one of pointnet"),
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
