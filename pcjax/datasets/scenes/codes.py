"""Between the label codes in users' files and the class numbers of a network."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

IGNORED = -1  # the class number of padding, and of points that are neither learnt nor scored


class LabelCodes(NamedTuple):
    """Any integers may be codes."""

    known: tuple[int, ...]  # of each class, rising
    ignored: tuple[int, ...] = (-1,)

    @property
    def unlabelled(self) -> int:
        """The code for points that a network cannot see: the first ignored one, or a free one."""
        return self.ignored[0] if self.ignored else min(-1, self.known[0] - 1)

    def encode(self, codes: Int[np.ndarray, "*points"]) -> Int[np.ndarray, "*points"]:
        """Class numbers. A code that is neither known nor ignored gets the one after the last."""
        known = np.array(self.known, np.int64)
        places = np.searchsorted(known, codes).clip(max=len(known) - 1).astype(np.int32)
        places[known[places] != codes] = len(known)
        places[np.isin(codes, self.ignored)] = IGNORED
        return places

    def decode(self, classes: Int[np.ndarray, " points"]) -> Int[np.ndarray, " points"]:
        """Codes, in 32 bits if they fit. `IGNORED` becomes the unlabelled code."""
        table = np.array([*self.known, self.unlabelled], np.int64)
        return (table.astype(np.int32) if np.abs(table).max() < 2**31 else table)[classes]
