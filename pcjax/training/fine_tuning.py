"""Starting from a saved model, with a new classifier."""

import logging
import zlib

import jax
import numpy as np
from flax import traverse_util
from jaxtyping import PyTree
from ml_collections import ConfigDict

from pcjax.config.schema import build_section
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing, width
from pcjax.tasks.model import Model
from pcjax.training.state import TrainState

# They change no weight's shape or meaning.
OWN_KEYS = ("dropout", "inner_dropout", "dtype", "quarter_turns")

log = logging.getLogger(__name__)


def adopt_architecture(config: ConfigDict, start: Model) -> None:
    """Puts the saved model's network in place of the config's own."""
    architecture = dict(start.architecture)
    if config.model.name == architecture["name"]:
        architecture.update({key: config.model[key] for key in OWN_KEYS if key in config.model})
    if getattr(start.network, "fixed_points", False):
        config.data.num_points = start.preprocessing.num_points
    with config.unlocked():
        del config.model
        config.model = build_section("model", architecture["name"], architecture)
    log.info("Fine-tuning %s, whose network replaces the config's", config.train.init_from)


def check_features(start: Model, preprocessing: Preprocessing) -> None:
    """The saved model's features must come first. Further ones start with zero weight."""
    before, now = start.preprocessing.features, preprocessing.features
    if now[: len(before)] != before:
        raise InputError(
            f"train.init_from was trained with the features {', '.join(before)}, but the data "
            f"gives {', '.join(now) or 'none'}. Set data.features={','.join(before)}."
        )


def weights_checksum(start: Model) -> str:
    """Tells one starting point from another, wherever it is stored."""
    return f"{zlib.crc32(b''.join(x.tobytes() for x in jax.tree.leaves(start.weights))):08x}"


def inherit(state: TrainState, start: Model, preprocessing: Preprocessing) -> TrainState:
    """A fresh state with all of the saved weights but the classifier's."""
    saved = traverse_util.flatten_dict(start.variables)
    added = width(preprocessing.features) - width(start.preprocessing.features)

    def pick(path: tuple, fresh: np.ndarray) -> np.ndarray:
        old = saved.get(path)
        if "classifier" in path or old is None or old.shape[-1:] != fresh.shape[-1:]:
            return fresh
        if old.shape == fresh.shape:
            return old
        return np.pad(old, [(0, 0)] * (old.ndim - 2) + [(0, added), (0, 0)])  # the first layer

    variables: PyTree = traverse_util.path_aware_map(pick, state.variables)
    return state._replace(**variables)
