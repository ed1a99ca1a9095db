"""A cloud's field as the input of a network."""

import numpy as np
from jaxtyping import Float

from pcjax.errors import InputError
from pcjax.geometry.preprocessing import WIDTHS, Preprocessing
from pcjax.io.cloud import Cloud
from pcjax.io.columns import NAME_THEM, UNNAMED

OPTIONAL_FIELDS = ("normals", "colors", "intensity")  # "auto" takes those that the data has
LABELS = "labels"  # asks for each point's label code as if it were a field
USUAL_COLOR = 0.4  # for a model that has no mean of its own, or is still to be trained
FAR_FROM_TRAINING = 3  # standard deviations


def check_feature(cloud: Cloud, name: str) -> None:
    """Refuses a cloud that lacks a field that a network needs."""
    if not cloud.has(name) and name not in cloud.refusals:
        unnamed = any(field.startswith(UNNAMED) for field in cloud.fields)
        present = ", ".join(["xyz", *filter(cloud.has, cloud.fields)])
        raise InputError(
            f"it lacks the feature {name}, and has {present}. "
            + (NAME_THEM if unnamed else f"Add {name}, or use a model trained without it.")
        )
    table = cloud.field(name)
    if table.shape[1] != WIDTHS.get(name, 1) or table.dtype.kind not in "iufb":
        raise InputError(f"its field {name} must hold {WIDTHS.get(name, 1)} number(s) per point.")


def feature(
    cloud: Cloud, name: str, model: Preprocessing | None = None
) -> Float[np.ndarray, "points width"]:
    """A field at its format's scale. Where the format allows several, the model's data decides."""
    if name == LABELS:
        if cloud.labels is None or not cloud.has_labels or np.abs(cloud.labels).max() > 2**24:
            raise InputError(
                "it has no labels. Give it a field named label, of small whole numbers."
            )
        return np.asarray(cloud.labels)[:, None]
    check_feature(cloud, name)
    table, others = cloud.field(name), cloud.other_scales.get(name)
    if not others or not (mean := np.nanmean(table, dtype=np.float64)) > 0:
        return table
    usual, spread = (model and model.moments(name)) or (USUAL_COLOR, np.inf)
    # Intensity differs so much between surfaces that only an implausible one is read another way.
    if usual <= 0 or (name != "colors" and abs(mean - usual) <= FAR_FROM_TRAINING * spread):
        return table
    factor = min((1, *others), key=lambda factor: abs(np.log(mean * factor / usual)))
    if factor == 1:
        return table
    return np.rint(table * np.float64(factor * 65535)).astype(np.float32) / np.float32(65535)
