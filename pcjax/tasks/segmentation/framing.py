"""A scene's unit and up axis: as the caller or its CRS says, or else as its shape shows."""

import contextlib
import logging

import numpy as np

from pcjax.errors import InputError
from pcjax.geometry import frames, surroundings
from pcjax.geometry.buckets import Buckets
from pcjax.geometry.frames import Frame, Shape
from pcjax.geometry.preprocessing import Proportions
from pcjax.io.cloud import Cloud
from pcjax.tasks.segmentation import tiles
from pcjax.tasks.segmentation.options import Options
from pcjax.tasks.segmentation.tiles import Labeller

# All these are ratios to the training scenes.
STOREYS, CONVERTED_STOREYS = (0.5, 2.5), (0.7, 1.6)
SPACINGS = 0.01, 30
# Feet make a landscape 3.3 times as sparse and as tall. A thin scan of a forest is a bit of each.
SPARSE, TALL, SPARSE_TIMES_TALL = 1.75, 1.3, 4
ON_ITS_SIDE = 4  # how much deeper a landscape is across than from above
PROBE_REACH = 80  # voxels
SURE, DOUBTFUL = 0.05, 0.02  # gains in the network's mean confidence

log = logging.getLogger(__name__)


def unit_of(shape: Shape, usual: Proportions) -> float:
    """The factor that gives a scene the unit of training. If that is unclear, it is refused."""
    if not (shape.spacing and usual.spacing):
        return 1.0
    spacing, metres = shape.spacing / usual.spacing, usual.metres or 1
    relief = shape.relief / (usual.relief or np.inf)
    in_feet = spacing > SPARSE and relief > TALL and spacing * relief > SPARSE_TIMES_TALL
    if shape.storey and usual.storey:
        if STOREYS[0] < (ratio := shape.storey / usual.storey) < STOREYS[1]:
            return 1.0
        name, unit = frames.nearest_unit(metres / ratio)
        plausible = CONVERTED_STOREYS[0] < ratio * unit / metres < CONVERTED_STOREYS[1]
        if plausible and frames.nearest_unit(metres / spacing)[0] == name:
            return unit / metres
        sign = f"its rooms are {shape.storey:.3g} high, against {usual.storey:.3g} in training"
    elif SPACINGS[0] < spacing < SPACINGS[1] and not in_feet:
        return 1.0
    else:
        name, unit = frames.nearest_unit(metres / max(spacing, 3))
        sign = (
            f"its points are {shape.spacing:.2g} apart and it rises by {shape.relief:.2g}, against "
            f"{usual.spacing:.2g} and {usual.relief:.2g} in training"
        )
    raise InputError(
        f"{sign}, so it may be in another unit. Pass the factor that converts it, such as "
        f"--scale={unit / metres:.4g} for {name}, or --scale=1 if its unit is right."
    )


def _confidence(labeller: Labeller, cloud: Cloud, frame: Frame) -> float:
    """The network's mean confidence in the middle of the scene."""
    assert labeller.settings.blocks is not None
    cloud = cloud.select(frames.sample(cloud, 8 * tiles.SIZES[0]))
    axes = np.array(frame.axes(cloud.points, labeller.settings.blocks.spacing))
    axes -= axes[:, [np.abs(axes - np.median(axes, 1, keepdims=True)).sum(0).argmin()]]
    near = np.abs(axes).max(0) < PROBE_REACH
    columns = surroundings.measurements(cloud, labeller.settings, frame.up)
    (buckets := Buckets()).add(list(axes), columns, near & (near.cumsum() <= tiles.SIZES[0]))
    return float(
        tiles.label_tile(labeller, buckets.tile(np.array([[-2, -2], [2, 2]]))).confidence.mean()
    )


def _indoors(labeller: Labeller, cloud: Cloud, plain: Frame, ups: str, measure: bool) -> Frame:
    """A room on its side has much the same shape, but the network is less sure of it."""
    usual, guesses, refusal = labeller.settings.proportions, [], None
    assert usual is not None
    for up in ups:
        try:
            factor = unit_of(Shape.of(cloud, Frame(up)), usual) if measure else 1
            guesses.append(Frame(up, factor * plain.across, factor * plain.upward))
        except InputError as error:
            refusal = error if up == plain.up else refusal
    if guesses == [plain] or len(frames.sample(cloud, frames.LEAST_POINTS)) < frames.LEAST_POINTS:
        return plain
    # In a unit that is far off, the network sees single points, and its confidence means nothing.
    rivals = {*guesses, *[plain] * all(0.2 < guess.across / plain.across < 5 for guess in guesses)}
    scores = {frame: _confidence(labeller, cloud, frame) for frame in rivals}
    best = max(guesses, key=scores.__getitem__, default=plain)
    if (gain := scores[best] - scores.get(plain, 0)) > SURE:
        return best
    if refusal or gain > DOUBTFUL or plain not in guesses:
        raise refusal or InputError(
            f"it may have {best.up} up and need --scale={best.across:.4g}, but that is not clear. "
            "Say how it is with --up and --scale."
        )
    return plain


def _outdoors(cloud: Cloud, usual: Proportions, plain: Frame, ups: str, measure: bool) -> Frame:
    shapes = {up: Shape.of(cloud, Frame(up)) for up in ups}
    up = min(ups, key=lambda up: shapes[up].depth * (1 if up == plain.up else ON_ITS_SIDE))
    factor = unit_of(shapes[up], usual) if measure else 1
    return Frame(up, factor * plain.across, factor * plain.upward)


def _units(cloud: Cloud, options: Options) -> tuple[float, float] | None:
    """`--scale` also overrules a CRS that cannot be used."""
    with contextlib.suppress(*[InputError] * bool(options.scale)):
        return cloud.stored.units()
    return None


def find_frame(labeller: Labeller, cloud: Cloud, options: Options, name: str) -> Frame:
    """For a scene, or its first part. A correction is logged."""
    usual = labeller.settings.proportions
    assert usual is not None
    units = _units(cloud, options)
    if units and not (options.scale or usual.metres or units[0] == 1):
        raise InputError(
            f"its CRS has a unit of {units[0]:.4g} m, but the training scenes had no CRS. Pass "
            f"--scale={units[0]:.6g} if they were in metres, or --scale=1 if they were like it."
        )
    across, upward = units or (1.0, 1.0)
    factor = options.scale or (across / (usual.metres or 1) if units else 1)
    up = options.up or cloud.stored.up or ("z" if units else labeller.settings.up)
    plain = Frame(up, factor, factor * upward / across)
    ups = plain.up if options.up or units else plain.up + "yz".replace(plain.up, "")
    measure = not (options.scale or (units and usual.metres))
    if not (options.checked and (measure or len(ups) > 1)):
        return plain
    if usual.storey:
        frame = _indoors(labeller, cloud, plain, ups, measure)
    else:
        frame = _outdoors(cloud, usual, plain, ups, measure)
    if frame != plain:
        flags = f"--up={frame.up} --scale={frame.across:.4g}"
        log.warning("%s looks like a scene that needs %s, and is labelled so.", name, flags)
    return frame
