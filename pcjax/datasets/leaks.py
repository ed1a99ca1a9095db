"""Finding held-out objects that are also trained on, in any format."""

from collections.abc import Callable, Iterator

import numpy as np
from jaxtyping import Float, Int

from pcjax.geometry.matching import LEAST_POINTS, Finder, Sketch

CANDIDATES = 4
SAME_FORM = 0.05


def _candidates(
    sketches: Sketch, held: np.ndarray, others: np.ndarray
) -> Iterator[tuple[int, int]]:
    """Pairs of like form and equal count, and pairs of which one box lies in the other."""
    from scipy.spatial import KDTree  # Slow to import.

    def nearest(table: np.ndarray) -> np.ndarray:
        ranks = range(1, min(CANDIDATES, len(others)) + 1)
        return others[KDTree(table[others]).query(table[held], list(ranks))[1]]

    own = held[:, None]
    alike = nearest(sketches.form)
    close = np.abs(sketches.form[alike] - sketches.form[own]).max(-1) < SAME_FORM
    close &= sketches.positions[alike] == sketches.positions[own]
    boxes = np.hstack([-sketches.low, sketches.high])
    # A thinning keeps about the same box, and a crop keeps some of its faces.
    near = np.hstack([nearest(boxes), *(nearest(face[:, None]) for face in boxes.T)])
    excess, slack = boxes[near] - boxes[own], sketches.step[near] + sketches.step[own]
    nested = (excess.max(-1) <= slack) | (excess.min(-1) >= -slack)
    rows, columns = np.nonzero(np.hstack([close, nested]))
    return iter(
        dict.fromkeys(zip(held[rows], np.hstack([alike, near])[rows, columns], strict=True))
    )


def find_twins(
    sketches: Sketch,
    labels: Int[np.ndarray, " files"],
    held: Int[np.ndarray, " held"],
    others: Int[np.ndarray, " others"],
    points_of: Callable[[int], Float[np.ndarray, "points 3"]],
) -> dict[int, int]:
    """For each of the `held` files that is a copy, crop or thinning of one of `others`, that one.

    Between classes only a whole copy in the same place counts, since parts may share corners, and
    size may be what tells two classes apart.
    """
    twins: dict[int, int] = {}
    for pair in _candidates(sketches, held, others):
        if pair[0] in twins:
            continue
        smaller, larger = sorted(pair, key=lambda file: sketches.positions[file])
        part, whole = (Sketch(*(column[file] for column in sketches)) for file in (smaller, larger))
        finder, same_class = Finder(points_of(larger), whole), labels[smaller] == labels[larger]
        comparable = part.positions == whole.positions or (
            same_class and part.positions >= LEAST_POINTS
        )
        in_place = comparable and len(finder.shared(part)) >= 0.9 * len(part.probes)
        if in_place or (same_class and finder.is_moved_copy(part)):
            twins[int(pair[0])] = int(pair[1])
    return twins
