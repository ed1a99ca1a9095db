"""Augmentations that make clean objects look like scans, and decoys that are no object at all."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from pcjax.datasets.batch import Batch
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing
from pcjax.ops.devices import AxisName, cloud_keys

# Lengths are in radii of the object.
MOST_NOISE, HOLE_RADII, DUST_SHARE, DUST_REACH = 0.028, (0.1, 0.4), 0.03, 0.12
POINTS_PER_PIXEL, MOST_PIXELS, SEEN_DEPTHS = (9, 18), 64, (0.35, 1.0)  # The depths are in pixels.
ELEVATIONS = -0.2, 1.1  # of the scanner, in radians
LEAST_KEPT = 0.1  # A defect that would leave less of a cloud is not applied.


def _direction(key: Array) -> Array:
    vector = jax.random.normal(key, (3,), jnp.float32)
    return vector / jnp.linalg.norm(vector)


def _along(points: Array, direction: Array) -> Array:
    return (points * direction[None]).sum(1)


def _seen(key: Array, points: Array, real: Array, up: int) -> Array:
    """The front of a depth image, taken from beside or above."""
    ranges = (0, 2 * jnp.pi), ELEVATIONS, POINTS_PER_PIXEL, SEEN_DEPTHS
    heading, elevation, per_pixel, seen_depth = jax.random.uniform(
        key, (4,), jnp.float32, *jnp.array(ranges, jnp.float32).T
    )
    cos, sin = jnp.cos(heading), jnp.sin(heading)
    ahead = jnp.roll(jnp.stack([-jnp.tan(elevation), cos, sin]), up) * jnp.cos(elevation)
    across = jnp.roll(jnp.stack([jnp.zeros_like(cos), -sin, cos]), up)
    side = jnp.sqrt(per_pixel / real.sum())
    x, y = (
        (_along(points, axis) / side + MOST_PIXELS / 2).astype(jnp.int32).clip(0, MOST_PIXELS - 1)
        for axis in (across, jnp.cross(ahead, across))
    )
    depth = jnp.where(real, _along(points, ahead), jnp.inf)
    front = jnp.full((MOST_PIXELS,) * 2, jnp.inf, depth.dtype).at[x, y].min(depth)
    return depth < front[x, y] + seen_depth * side


def _spoilt(key: Array, points: Array, real: Array, chance: float, up: int) -> tuple[Array, Array]:
    keys = iter(jax.random.split(key, 9))
    chances = chance * jnp.array([1, *[0.5] * 5], jnp.float32)
    view, cut, hole, fading, noise, dust = jax.random.bernoulli(next(keys), chances)
    amounts = jax.random.uniform(next(keys), (6,), jnp.float32)
    lots = jax.random.uniform(next(keys), (2, len(points)), jnp.float32)
    centre = points[jnp.where(real, lots[0], -1).argmax()]
    radius = HOLE_RADII[0] + amounts[0] * (HOLE_RADII[1] - HOLE_RADII[0])
    sideways = _direction(next(keys)).at[up].multiply(0.3)
    kept = jnp.where(cut & ~view, _along(points, sideways) < 0.3 * amounts[1] ** 2 - 0.03, True)
    kept &= ~view | _seen(next(keys), points, real, up)
    kept &= ~hole | (((points - centre[None]) ** 2).sum(1) > radius**2)
    density = (1 - 0.8 * amounts[5]) * (1 + amounts[2] * _along(points, _direction(next(keys))))
    kept &= ~fading | (lots[1] < density)
    kept = jnp.where((kept & real).sum() > LEAST_KEPT * real.sum(), kept & real, real)
    sigma = noise * MOST_NOISE * jnp.sqrt(amounts[3])
    sigma = jnp.where(dust & (lots[0] < DUST_SHARE * amounts[4]), DUST_REACH, sigma)
    return points + sigma[:, None] * jax.random.normal(next(keys), points.shape, jnp.float32), kept


def _reframed(batch: Batch, points: Array, mask: Array, preprocessing: Preprocessing) -> Batch:
    """Centred, scaled and aligned anew, as prediction would do with what is left."""
    if preprocessing.blocks or batch.labels.ndim > 1:
        raise InputError("augment.scan and decoys are for the classification of objects.")
    normals = ("normals",) * ("normals" in preprocessing.features)
    settings = dataclasses.replace(preprocessing, features=normals, means=(), scales=())
    rows = settings.normalize(jnp.concatenate([points, batch.features], -1), mask)
    return batch._replace(points=rows[..., :3], features=rows[..., 3:], mask=mask)


def _real(batch: Batch) -> Array:
    return jnp.ones(batch.points.shape[:2], bool) if batch.mask is None else jnp.asarray(batch.mask)


def scan(
    key: PRNGKeyArray,
    batch: Batch,
    chance: float,
    *,
    preprocessing: Preprocessing,
    axis_name: AxisName,
) -> Batch:
    """A one-sided view with this chance. A cut, a hole, thinning, noise and dust with half each."""
    keys, up = cloud_keys(key, len(batch.points), axis_name), "xyz".index(preprocessing.up)
    points, mask = jax.vmap(functools.partial(_spoilt, chance=chance, up=up))(
        keys, jnp.asarray(batch.points), _real(batch)
    )
    return _reframed(batch, points, mask, preprocessing)


def _decoy(key: Array, count: int) -> Array:
    """A solid blob, a plane or a line: square, round or fuzzy, and level or at any angle."""
    keys = iter(jax.random.split(key, 7))
    outline, kind, level, noisy = jax.random.uniform(next(keys), (4,), jnp.float32)
    cube = jax.random.uniform(next(keys), (count, 3), jnp.float32, -1, 1)
    cloud, noise = jax.random.normal(next(keys), (2, count, 3), jnp.float32)
    ball = cloud / jnp.linalg.norm(cloud, axis=1, keepdims=True) * jnp.abs(cube[:, :1]) ** (1 / 3)
    points = jnp.where(outline < 0.5, cube, jnp.where(outline < 0.8, cloud / 2, ball))
    sides = 1 - 0.6 * jax.random.uniform(next(keys), (3,), jnp.float32) ** 2
    sides *= jnp.arange(3) < jnp.where(kind < 0.3, 3, jnp.where(kind < 0.75, 2, 1))
    points *= jax.random.permutation(next(keys), sides)[None]
    mirror = _direction(next(keys))
    points -= 2 * (level < 0.4) * _along(points, mirror)[:, None] * mirror[None]
    return points + 0.02 * noisy**3 * noise


def decoys(
    key: PRNGKeyArray, batch: Batch, count: int = 1, *, preprocessing: Preprocessing
) -> Batch:
    """Replaces the first clouds with shapes of no class, labelled -1, for the term `doubt`."""
    if not 0 < count < len(batch.points):
        raise InputError(f"There must be from 1 to {len(batch.points) - 1} decoys, not {count}.")
    first = jax.tree.map(lambda x: x[:count], batch)
    points = jax.vmap(lambda key: _decoy(key, batch.points.shape[1]))(jax.random.split(key, count))
    points = _reframed(first, points, _real(first), preprocessing).points
    return batch._replace(
        points=jnp.asarray(batch.points).at[:count].set(points),
        labels=jnp.asarray(batch.labels).at[:count].set(-1),
    )
