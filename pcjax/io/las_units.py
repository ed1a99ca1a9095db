"""The unit of a LAS file's coordinates, from its coordinate reference system."""

import contextlib

import laspy

from pcjax.errors import InputError

MODEL_TYPE, PROJECTED_CRS, LINEAR_UNIT, VERTICAL_CRS, VERTICAL_UNIT = 1024, 3072, 3076, 4096, 4099
GEOGRAPHIC = 2
UNITS = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}  # GeoTIFF's metre, foot and US survey foot


def metres_per_unit(header: laspy.LasHeader) -> tuple[float, float] | None:
    """Horizontally and vertically. Heights with no unit of their own have the horizontal one."""
    records = [*header.vlrs, *(header.evlrs or ())]
    texts = [r.string for r in records if isinstance(r, laspy.vlrs.known.WktCoordinateSystemVlr)]
    keys = {
        key.id: key.value_offset
        for record in header.vlrs.get("GeoKeyDirectoryVlr")
        for key in record.geo_keys
    }
    if not (texts or keys):
        return None
    import pyproj  # It is slow to import.

    found: dict[str, float | None] = {}
    angles = keys.get(MODEL_TYPE) == GEOGRAPHIC and PROJECTED_CRS not in keys
    for name in [keys.get(PROJECTED_CRS), keys.get(VERTICAL_CRS), *texts]:
        with contextlib.suppress(pyproj.exceptions.CRSError):  # A user-defined one has no entry.
            crs = pyproj.CRS(name)
            angles |= crs.is_geographic or crs.is_geocentric
            for axis in crs.axis_info:
                found["z" if axis.direction == "up" else "xy"] = axis.unit_conversion_factor
    if angles:
        raise InputError(
            "its coordinates are degrees or count from the Earth's centre, so they have no level "
            "plane. Reproject it, for example to UTM, or pass --scale=1 if its CRS is wrong."
        )
    if not (texts and header.global_encoding.wkt):  # A key of its own overrides an EPSG code.
        found["xy"] = UNITS.get(keys.get(LINEAR_UNIT, 0), found.get("xy"))
        found["z"] = UNITS.get(keys.get(VERTICAL_UNIT, 0), found.get("z"))
    across = found.get("xy")
    return (across, found.get("z") or across) if across else None
