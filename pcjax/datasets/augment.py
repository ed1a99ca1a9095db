"""Random changes to a batch, on the device. Each cloud has its own key."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pcjax.datasets.batch import Batch
from pcjax.geometry.preprocessing import Preprocessing, turn


def _change_vectors(batch: Batch, preprocessing: Preprocessing, points: Any, normals: Any) -> Batch:
    features = jnp.asarray(batch.features)
    if "normals" in preprocessing.features:
        features = features.at[..., :3].set(normals(features[..., :3]))
    return batch._replace(points=points(batch.points), features=features)


def rotate(batch: Batch, angles: Float[Array, " batch"], preprocessing: Preprocessing) -> Batch:
    """Turns each cloud, with its normals, about the up axis."""

    def turned(vectors: Any) -> Array:
        return turn(jnp.asarray(vectors), angles, preprocessing.network_up)

    return _change_vectors(batch, preprocessing, turned, turned)


def _stretch(batch: Batch, factors: Array, preprocessing: Preprocessing) -> Batch:
    def inverse_transpose(normals: Array) -> Array:
        normals /= factors
        return normals / jnp.maximum(jnp.linalg.norm(normals, axis=-1, keepdims=True), 1e-12)

    return _change_vectors(batch, preprocessing, lambda points: points * factors, inverse_transpose)


def augment(batch: Batch, keys: PRNGKeyArray, settings: Any, preprocessing: Preprocessing) -> Batch:
    """Scale, symmetry, rotation, shift, jitter and thinning, as the config's `augment` says."""
    scale_keys, angle_keys, shift_keys, jitter_keys, symmetry_keys, thin_keys = jax.vmap(
        lambda key: jax.random.split(key, 6), out_axes=1
    )(keys)

    def uniform(keys: Array, shape: tuple[int, ...], low: float, high: float) -> Array:
        return jax.vmap(lambda key: jax.random.uniform(key, shape, jnp.float32, low, high))(keys)

    if tuple(settings.scale) != (1, 1):
        batch = _stretch(batch, uniform(scale_keys, (1, 3), *settings.scale), preprocessing)
    if settings.symmetries:
        choice = jnp.floor(uniform(symmetry_keys, (), 0, 8))
        mirror = jnp.ones((len(choice), 1, 3), jnp.float32).at[:, 0, 0].set(1 - 2 * (choice % 2))
        batch = _stretch(batch, mirror, preprocessing)
        batch = rotate(batch, choice // 2 * jnp.pi / 2, preprocessing)
    if settings.rotate:
        angles = uniform(angle_keys, (), 0, 2 * jnp.pi)
        if preprocessing.align:  # It leaves only quarter turns open.
            angles -= angles % (jnp.pi / 2)
        batch = rotate(batch, angles, preprocessing)
    points, mask = batch.points, batch.mask
    if settings.shift:
        points = points + uniform(shift_keys, (1, 3), -settings.shift, settings.shift)
    if settings.jitter:
        shape = points.shape[1:]
        noise = jax.vmap(lambda key: jax.random.normal(key, shape, jnp.float32))(jitter_keys)
        points = points + settings.jitter * jnp.clip(noise, -5, 5)
    if settings.thin:
        # The first point's draw sets the share, and that point stays, so that no cloud is emptied.
        draws = uniform(thin_keys, points.shape[1:2], 0, 1)
        kept = draws >= settings.thin * draws[:, :1]
        mask = kept if mask is None else kept & mask
    return batch._replace(points=points, mask=mask)
