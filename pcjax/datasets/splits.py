"""Which examples are held out: by the folders that they are in, or by a lot that each draws."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Bool, Int

from pcjax.errors import InputError

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}


def split_named(folder: Path) -> str | None:
    """The split that a folder's name stands for."""
    return SPLITS.get(folder.name.lower())


def unassigned(path: Path, beside: Path) -> InputError:
    """For data beside split folders, which could as well be held out as be for training."""
    return InputError(
        f"{path} lies beside {beside}, but is named as no split, so it is unclear whether to "
        "train on it. Move it into train, validation or test, or out of the data folder."
    )


def held_by_name(
    names: Sequence[str], groups: Sequence[int] | np.ndarray, fraction: float, seed: int, split: str
) -> Bool[np.ndarray, " names"]:
    """About `fraction` of the names. Each draws its own lot, so new ones move no others.

    Only where the lots would leave a group no training example, or hold out nothing at all, does
    the nearest lot change sides.
    """
    texts = (f"{seed}/{split}/{name}".encode("utf-8", "surrogateescape") for name in names)
    lots = np.array([int.from_bytes(hashlib.sha256(text).digest()[:6]) / 2**48 for text in texts])
    spare = np.ones(len(lots), bool)
    for group in np.unique(groups):
        members = np.equal(groups, group)
        spare[members] = lots[members] < lots[members].max()
    held = spare & (lots < fraction)
    return held if held.any() else spare & (lots == lots.min(where=spare, initial=1))


def held_by_shuffle(
    groups: Int[np.ndarray, " examples"], fraction: float, seed: int
) -> Bool[np.ndarray, " examples"]:
    """Just that fraction of each group, but never all of one. It suits data that does not grow."""
    rng, held = np.random.default_rng(seed), np.zeros(len(groups), bool)
    for group in np.unique(groups):
        members = rng.permutation(np.flatnonzero(groups == group))
        held[members[: min(max(round(fraction * len(members)), 1), len(members) - 1)]] = True
    return held
