"""E57: the scans of a terrestrial survey, each moved by its pose into one cloud."""

import contextlib
from pathlib import Path

import numpy as np
import pye57
from pye57 import libe57
from scipy.spatial.transform import Rotation

from pcjax.errors import InputError
from pcjax.io.cloud import Cloud
from pcjax.io.columns import Names, to_cloud
from pcjax.io.limits import check_counts

CARTESIAN = "cartesianX", "cartesianY", "cartesianZ"
SPHERICAL = "sphericalRange", "sphericalAzimuth", "sphericalElevation"
NORMALS = "nor:normalX", "nor:normalY", "nor:normalZ"
# Each field's column, the record of its limits, and the field that marks it as not measured
BRIGHTNESS = {
    "intensity": ("intensity", "intensityLimits", "isIntensityInvalid"),
    **{
        f"color{name.title()}": (name, "colorLimits", "isColorInvalid")
        for name in ("red", "green", "blue")
    },
}

type Table = dict[str, np.ndarray]


def _fields(file: libe57.ImageFile, scan: pye57.ScanHeader) -> Table:
    """All as doubles. pye57's own reader takes eight bits of colour, and drops further fields."""
    table = {name: np.empty(scan.point_count) for name in scan.point_fields}
    buffers = libe57.VectorSourceDestBuffer()
    for name, values in table.items():
        buffers.append(libe57.SourceDestBuffer(file, name, values, len(values), True, True))
    reader = scan.points.reader(buffers)
    found = reader.read()
    reader.close()
    if found != scan.point_count:
        raise InputError(f"a scan has {found:,} of its {scan.point_count:,} points.")
    return table


def _number(scan: pye57.ScanHeader, path: str, default: float) -> float:
    if not scan.node.isDefined(path):
        return default
    node = scan[path]
    return node.scaledValue() if isinstance(node, libe57.ScaledIntegerNode) else node.value()


def _local_points(table: Table) -> np.ndarray:
    """Takes the coordinates out of the table. A point with no position becomes NaN."""
    if CARTESIAN[0] in table:
        points, state = np.stack([table.pop(name) for name in CARTESIAN], 1), "cartesian"
    else:
        distance, azimuth, elevation = (table.pop(name) for name in SPHERICAL)
        level, state = distance * np.cos(elevation), "spherical"
        axes = level * np.cos(azimuth), level * np.sin(azimuth), distance * np.sin(elevation)
        points = np.stack(axes, 1)
    points[table.pop(f"{state}InvalidState", np.zeros(len(points))) != 0] = np.nan
    return points


def _columns(file: libe57.ImageFile, scan: pye57.ScanHeader) -> Table:
    table = _fields(file, scan)
    turn = Rotation.from_quat([_number(scan, f"pose/rotation/{n}", n == "w") for n in "xyzw"])
    offset = [_number(scan, f"pose/translation/{axis}", 0) for axis in "xyz"]
    columns = dict(zip("xyz", (turn.apply(_local_points(table)) + offset).T, strict=True))
    if NORMALS[0] in table:
        normals = turn.apply(np.stack([table.pop(name) for name in NORMALS], 1))
        columns |= zip(("nx", "ny", "nz"), normals.T.astype(np.float32), strict=True)
    for name in filter(table.__contains__, BRIGHTNESS):
        column, limits, invalid = BRIGHTNESS[name]
        low, high = (_number(scan, f"{limits}/{name}{end}", 0) for end in ("Minimum", "Maximum"))
        values = np.where(table.get(invalid, 0), np.nan, table.pop(name))
        # With no limits, the values are read as those of any table are.
        columns[column] = ((values - low) / (high - low) if high > low else values).astype("f4")
    return columns | table


def read(path: Path, _: Names) -> Cloud:
    """A field that only some scans have is NaN in the others. `scan` numbers them."""
    with contextlib.closing(libe57.ImageFile(str(path), "r")) as file:
        scans = pye57.ScanHeader.from_data3d(file.root()["data3D"])
        check_counts(sum(scan.point_count for scan in scans))
        tables = [
            {**_columns(file, scan), "scan": np.full(scan.point_count, number, np.int32)}
            for number, scan in enumerate(scans)
            if scan.point_count
        ]
    if not tables:
        raise InputError("it has no points.")

    def joined(name: str) -> np.ndarray:
        return np.concatenate([t.get(name, np.full(len(t["x"]), np.nan, "f4")) for t in tables])

    cloud = to_cloud((name, joined(name)) for name in {k: 0 for table in tables for k in table})
    cloud.stored.units = lambda: (1.0, 1.0)
    return cloud
