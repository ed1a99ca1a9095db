"""The `model/` folder: `model.json` and `weights.npz`. Nothing in it is pickled."""

import dataclasses
import json
import zipfile
from pathlib import Path

import numpy as np
from flax import traverse_util

from pcjax.datasets.scenes.codes import LabelCodes
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Blocks, Preprocessing
from pcjax.io.files import replacing, with_tuples, write_json
from pcjax.models import build_network
from pcjax.tasks.model import Model

FORMAT_VERSION = 1
BUNDLED = Path(__file__).parent.parent / "bundled"


def save(model: Model, folder: Path) -> None:
    """Writes the model. `model.json` comes last, so a folder that has it is whole."""
    folder.mkdir(parents=True, exist_ok=True)
    with replacing(folder / "weights.npz") as scratch:
        np.savez(scratch, **traverse_util.flatten_dict(model.weights, sep="/"))
    card = {
        "format_version": FORMAT_VERSION,
        "task": "segmentation" if model.codes else "classification",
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
        raise InputError(f"The run in {path} has not finished. Repeat its command to resume it.")
    bundled = [card.parent.name for card in BUNDLED.glob("*/model.json")]
    if str(path) in bundled:
        return BUNDLED / path
    raise InputError(
        f"{path} holds no model. Give a run folder, its model/ folder, or the name of a bundled "
        f"model: {', '.join(bundled)}."
    )


def load(path: str | Path) -> Model:
    """The model in a run folder or its `model/` folder, or the bundled one of that name."""
    folder = model_folder(path)
    try:
        card = json.loads((folder / "model.json").read_text("utf-8"))
        if card["format_version"] > FORMAT_VERSION:
            raise ValueError(f"format {card['format_version']} needs a newer pcjax")
        with (folder / "weights.npz").open("rb") as file:
            weights = traverse_util.unflatten_dict(dict(np.load(file)), sep="/")
        settings = with_tuples(card["preprocessing"])
        settings["blocks"] = settings["blocks"] and Blocks(**settings["blocks"])
        codes = card["codes"] and LabelCodes(**with_tuples(card["codes"]))
        classes = tuple(card["classes"])
        build_network(card["architecture"], len(classes))  # It may be unknown here.
        return Model(card["architecture"], classes, Preprocessing(**settings), weights, codes)
    except (OSError, ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"The model in {folder} cannot be read ({type(error).__name__}: {error}). "
            "Copy it again, or repeat its training command to write it from the checkpoint."
        ) from error
