"""Random changes to a batch, on the device.

Each is `(key, batch) -> batch`, like a user's own. One that has a parameter `axis_name` gets only
its device's share of the batch. One that has `preprocessing` is told the up axis and the features.
"""

import dataclasses
import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pcjax.config.keys import FRACTION, NOT_NEGATIVE, POSITIVE, Rule, key, several
from pcjax.config.names import resolve, takes, with_options
from pcjax.config.schema import ENTRIES
from pcjax.datasets.batch import Batch
from pcjax.errors import InputError
from pcjax.geometry.preprocessing import Preprocessing, turn
from pcjax.ops.devices import AxisName, cloud_keys, own_share, whole_batch

RANGE = Rule(
    "low,high with 0 < low <= high",
    lambda ends: several(POSITIVE, 2, 2, float).holds(ends) and ends[0] <= ends[1],
)


@dataclasses.dataclass(frozen=True)
class AugmentKeys:
    """The keys of `augment`, in the order in which they are applied."""

    scan: float = key(
        0.0,
        "Objects: the chance of a one-sided view. A cut, a hole, uneven thinning, noise and dust "
        "each have half of it.",
        FRACTION,
    )
    scale: tuple[float, float] = key((1.0, 1.0), "The range of a random factor per axis.", RANGE)
    symmetries: bool = key(False, "One of the 8 quarter turns and mirrorings about the up axis.")
    rotate: bool = key(True, "Any turn about the up axis. With `data.align`, quarter turns.")
    shift: float = key(0.0, "The largest offset per axis.", NOT_NEGATIVE)
    jitter: float = key(0.01, "Sigma of the noise per coordinate, cut at 5 sigma.", NOT_NEGATIVE)
    thin: float = key(0.0, "The largest share of a cloud's points that is left out.", FRACTION)
    tumble: bool = key(False, "Any rotation at all, for objects that may lie any way up.")
    extra: dict = key({}, "Further augmentations. Other keys are keyword arguments.", ENTRIES)


def _draw(
    key: Array, batch: Batch, axis_name: AxisName, *shape: int, draw: Callable = jax.random.uniform
) -> Array:
    """For each cloud, numbers that do not depend on the number of devices."""
    keys = cloud_keys(key, len(batch.points), axis_name)
    return jax.vmap(lambda key: draw(key, shape, jnp.float32))(keys)


def _change_vectors(
    batch: Batch, preprocessing: Preprocessing, points: Array, normals: Callable[[Array], Array]
) -> Batch:
    features = jnp.asarray(batch.features)
    if "normals" in preprocessing.features:
        features = features.at[..., :3].set(normals(features[..., :3]))
    return batch._replace(points=points, features=features)


def turn_clouds(
    batch: Batch, angles: Float[Array, " batch"], preprocessing: Preprocessing
) -> Batch:
    """Turns each cloud, with its normals, about the up axis."""
    turned = functools.partial(turn, angles=angles, up=preprocessing.network_up)
    return _change_vectors(batch, preprocessing, turned(jnp.asarray(batch.points)), turned)


def _stretch(batch: Batch, factors: Array, preprocessing: Preprocessing) -> Batch:
    def inverse_transpose(normals: Array) -> Array:
        normals /= factors
        return normals / jnp.maximum(jnp.linalg.norm(normals, axis=-1, keepdims=True), 1e-12)

    return _change_vectors(batch, preprocessing, factors * batch.points, inverse_transpose)


def scale(
    key: Array, batch: Batch, ends: tuple, *, preprocessing: Preprocessing, axis_name: AxisName
) -> Batch:
    """Stretches each axis by its own factor between the two `ends`."""
    factors = ends[0] + (ends[1] - ends[0]) * _draw(key, batch, axis_name, 1, 3)
    return _stretch(batch, factors, preprocessing)


def symmetries(
    key: Array, batch: Batch, *, preprocessing: Preprocessing, axis_name: AxisName
) -> Batch:
    """Mirrors or not, then makes 0 to 3 quarter turns."""
    choice = jnp.floor(8 * _draw(key, batch, axis_name))
    mirror = jnp.ones((len(choice), 1, 3), jnp.float32).at[:, 0, 0].set(1 - 2 * (choice % 2))
    batch = _stretch(batch, mirror, preprocessing)
    return turn_clouds(batch, choice // 2 * jnp.pi / 2, preprocessing)


def rotate(key: Array, batch: Batch, *, preprocessing: Preprocessing, axis_name: AxisName) -> Batch:
    """Turns to any heading. Aligned objects have only four."""
    angles = 2 * jnp.pi * _draw(key, batch, axis_name)
    return turn_clouds(batch, angles - preprocessing.align * (angles % (jnp.pi / 2)), preprocessing)


def shift(key: Array, batch: Batch, most: float, *, axis_name: AxisName) -> Batch:
    """Moves each cloud."""
    return batch._replace(points=most * (2 * _draw(key, batch, axis_name, 1, 3) - 1) + batch.points)


def jitter(key: Array, batch: Batch, sigma: float, *, axis_name: AxisName) -> Batch:
    """Moves each point."""
    noise = _draw(key, batch, axis_name, *batch.points.shape[1:], draw=jax.random.normal)
    return batch._replace(points=sigma * jnp.clip(noise, -5, 5) + batch.points)


def thin(key: Array, batch: Batch, most: float, *, axis_name: AxisName) -> Batch:
    """Masks points. The first point's draw sets their share, so it stays and no cloud is empty."""
    draws = _draw(key, batch, axis_name, batch.points.shape[1])
    kept = draws >= most * draws[:, :1]
    return batch._replace(mask=kept if batch.mask is None else kept & batch.mask)


def _rotated(batch: Batch, real: Array, axis: Array, preprocessing: Preprocessing) -> Batch:
    """By each cloud's unit quaternion."""

    def turned(vectors: Array) -> Array:
        return vectors + 2 * jnp.cross(axis, jnp.cross(axis, vectors) + real * vectors)

    return _change_vectors(batch, preprocessing, turned(jnp.asarray(batch.points)), turned)


def tumble(key: Array, batch: Batch, *, preprocessing: Preprocessing, axis_name: AxisName) -> Batch:
    """Rotates by a random unit quaternion, so that every orientation is as likely."""
    draws = _draw(key, batch, axis_name, 1, 4, draw=jax.random.normal)
    real, axis = jnp.split(draws / jnp.linalg.norm(draws, axis=-1, keepdims=True), [1], -1)
    return _rotated(batch, real, axis, preprocessing)


def tilt(
    key: Array,
    batch: Batch,
    degrees: float = 20.0,
    chance: float = 0.2,
    *,
    preprocessing: Preprocessing,
    axis_name: AxisName,
) -> Batch:
    """With this chance, leans a cloud to any side by up to so many degrees."""
    lot, share, side = jnp.split(_draw(key, batch, axis_name, 1, 3), 3, -1)
    half = (lot < chance) * share * math.radians(degrees) / 2
    level = [jnp.zeros_like(side), jnp.cos(2 * jnp.pi * side), jnp.sin(2 * jnp.pi * side)]
    axis = jnp.roll(jnp.concatenate(level, -1), "xyz".index(preprocessing.network_up), -1)
    return _rotated(batch, jnp.cos(half), jnp.sin(half) * axis, preprocessing)


def augment(
    key: PRNGKeyArray,
    batch: Batch,
    settings: AugmentKeys,
    preprocessing: Preprocessing,
    axis_name: AxisName = None,
) -> Batch:
    """Applies the config's `augment` to one device's share of a batch."""
    chosen: list[tuple[object, str, dict]] = [
        (settings.scan, "scan", {"chance": settings.scan}),
        (settings.scale != (1, 1), "scale", {"ends": settings.scale}),
        (settings.symmetries, "symmetries", {}),
        (settings.rotate, "rotate", {}),
        (settings.shift, "shift", {"most": settings.shift}),
        (settings.jitter, "jitter", {"sigma": settings.jitter}),
        (settings.thin, "thin", {"most": settings.thin}),
        (settings.tumble, "tumble", {}),
        *((True, entry["name"], dict(entry)) for _, entry in sorted(settings.extra.items())),
    ]
    batch = jax.tree.map(jnp.asarray, batch)
    # A number picks its random key. Counting from -1 keeps the others' keys as runs have had them.
    for number, (wanted, name, options) in enumerate(chosen, -1):
        if not wanted:
            continue
        function = resolve("augment", options.pop("name", name))
        offered = {"preprocessing": preprocessing, "axis_name": axis_name}
        options |= {label: value for label, value in offered.items() if takes(function, label)}
        gathered = None if "axis_name" in options else axis_name
        change = with_options(f"the augmentation {name}", function, options)
        changed = change(jax.random.fold_in(key, number % 2**31), whole_batch(batch, gathered))
        if not isinstance(changed, Batch):
            raise InputError(f"{name} must return a batch, as batch._replace(points=...) does.")
        batch = own_share(changed, gathered)
    return batch
