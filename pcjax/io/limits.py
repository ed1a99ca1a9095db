"""The largest inputs that pcjax takes. Past them a file is more often damaged than real."""

import numpy as np

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud

MAX_POINTS = 1_000_000_000
MAX_FACES = 500_000_000
MAX_COLUMNS = 10_000
MAX_COORDINATE = 1e12  # The Earth is 1.3e10 millimetres across.


def check_counts(points: int = 0, faces: int = 0, columns: int = 0) -> None:
    """Refuses counts above the limits. Readers call it as soon as a header gives them."""
    for count, most, what in (
        (points, MAX_POINTS, "points"),
        (faces, MAX_FACES, "faces"),
        (columns, MAX_COLUMNS, "columns"),
    ):
        if count > most:
            raise InputError(
                f"it claims {count:,} {what}, and the limit is {most:,}. Split it, or export it "
                "again if it is damaged."
            )


def check_size(rows: int, row_bytes: float, available: int) -> None:
    """Refuses a header that claims more rows than the file can hold, before any is read."""
    if not 0 <= rows * row_bytes <= available:
        raise InputError(
            f"its header claims {rows:,} rows, but only {max(available, 0):,} bytes follow. "
            "It is truncated or damaged: copy or export it again."
        )


def check_surplus(surplus: int, row_bytes: int) -> None:
    """Refuses whole rows after those that the header counts, which would be dropped unnoticed."""
    if surplus > 0 and surplus % row_bytes == 0:
        raise InputError(
            f"it has {surplus // row_bytes:,} more rows than its header says. Its writer may have "
            "stopped early: export it again."
        )


def check_cloud(cloud: Cloud) -> None:
    """Refuses a cloud that is too large, or that reaches too far."""
    check_counts(len(cloud.points), 0 if cloud.faces is None else len(cloud.faces))
    flat = cloud.points.ravel("K")
    with np.errstate(all="ignore"):
        if flat @ flat <= MAX_COORDINATE**2:  # One quick pass clears nearly every cloud.
            return
    x, y, z = ((cloud.points > MAX_COORDINATE) | (cloud.points < -MAX_COORDINATE)).T
    if len(far := np.flatnonzero((x | y | z) & cloud.usable())):
        raise InputError(
            f"its point {far[0] + 1:,} lies at {cloud.points[far[0]].tolist()}, and the limit of "
            f"the extent is {MAX_COORDINATE:.0e} on either side of 0. Remove such stray points or "
            "store them as NaN, and check the units."
        )
