"""The `model/` folder: `model.json` and `weights.npz`. Nothing in it is pickled."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from flax import traverse_util

from pcjax.config.keys import as_tuples
from pcjax.config.names import check_trust
from pcjax.config.schema import section_keys
from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Blocks, Preprocessing, Proportions
from pcjax.io.files import replacing, write_json
from pcjax.tasks.model import Model, task_named

FORMAT_VERSION = 2  # Format 1 had no `proportions`, `sampling` or exemplars.
BUNDLED = Path(__file__).parent.parent / "bundled"


def save(model: Model, folder: Path) -> None:
    """Writes the model. `model.json` comes last, so a folder that has it is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / "weights.npz") as scratch:
        np.savez(scratch, **traverse_util.flatten_dict(model.weights, sep="/"))
    card = {
        "format_version": FORMAT_VERSION,
        "task": model.task,
        "architecture": model.architecture,
        "classes": model.classes,
        "codes": model.codes and model.codes._asdict(),
        "preprocessing": dataclasses.asdict(model.preprocessing),
    }
    write_json(folder / "model.json", card)


def model_folder(path: str | Path) -> Path:
    """The folder that holds `model.json`, given it, its run folder or a bundled model's name."""
    for folder in (Path(path), Path(path) / "model"):
        if (folder / "model.json").is_file():
            return folder
    if (Path(path) / "checkpoints").is_dir():
        raise InputError(f"The run in {path} has not finished. Resume it: pcjax --workdir={path}")
    bundled = [card.parent.name for card in BUNDLED.glob("*/model.json")]
    if str(path) in bundled:
        return BUNDLED / path
    raise InputError(
        f"{path} holds no model. Give a run folder, its model/ folder, or the name of a bundled "
        f"model: {', '.join(bundled)}."
    )


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[dict]:
    """Yields the contents of `model.json`. Any error in the block means a damaged model."""
    try:
        card = as_tuples(json.loads((folder / "model.json").read_text("utf-8")))
        if card["format_version"] > FORMAT_VERSION:
            raise ValueError(f"format {card['format_version']} needs a newer pcjax")
        yield card
    except Exception as error:  # zipfile, zlib and NumPy each have their own.
        raise InputError(
            f"The model in {folder} is damaged or cannot be read ({type(error).__name__}: "
            f"{error}). Copy it again, or repeat its training command to write it anew."
        ) from error


def network_name(path: str | Path) -> str:
    """The `model.name` of a saved model, found without importing it."""
    with _reading(model_folder(path)) as card:
        return str(card["architecture"]["name"])


def load(path: str | Path, trust_code: bool = False) -> Model:
    """The model in a run folder or its `model/` folder, or the bundled one of that name.

    A model whose network is not built in names a module, which is imported only with `trust_code`.
    """
    folder, name = model_folder(path), network_name(path)
    check_trust(folder, {"model": {"name": name}}, trust_code)
    keys = section_keys("model", name)
    with _reading(folder) as card:
        for label, value in card["architecture"].items():
            keys[label].check(label, value)
        with (folder / "weights.npz").open("rb") as file:
            arrays = dict(np.load(file))
        if broken := [label for label, array in arrays.items() if not np.isfinite(array).all()]:
            raise ValueError(f"{broken[0]} is not finite")
        settings = card["preprocessing"]
        settings["blocks"] = settings["blocks"] and Blocks(**settings["blocks"])
        if proportions := settings.get("proportions"):
            settings["proportions"] = Proportions(**proportions)
        model = task_named(card["task"])(
            card["architecture"],
            card["classes"],
            Preprocessing(**settings),
            traverse_util.unflatten_dict(arrays, sep="/"),
            card["codes"] and LabelCodes(**card["codes"]),
        )
        model.check_whole()
    return model
