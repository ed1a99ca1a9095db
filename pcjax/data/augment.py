"""Random changes to a batch, on the device. Each cloud has its own key."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from pcjax.data.batch import Batch
from pcjax.data.preprocessing import Preprocessing


def _turn(vectors: Any, angle: Any, up: str) -> Array:
    # Written out, because a GPU would round a matrix product to ten bits.
    x, y, z = vectors[..., 0], vectors[..., 1], vectors[..., 2]
    cos, sin = jnp.cos(angle)[:, None], jnp.sin(angle)[:, None]
    if up == "y":
        return jnp.stack([x * cos - z * sin, y, x * sin + z * cos], -1)
    return jnp.stack([x * cos - y * sin, x * sin + y * cos, z], -1)


def rotate(batch: Batch, angles: Float[Array, " batch"], preprocessing: Preprocessing) -> Batch:
    """Turns each cloud, with its normals, about the up axis."""
    features = jnp.asarray(batch.features)
    if "normals" in preprocessing.features:
        features = features.at[..., :3].set(_turn(features[..., :3], angles, preprocessing.up))
    return batch._replace(points=_turn(batch.points, angles, preprocessing.up), features=features)


def augment(batch: Batch, keys: PRNGKeyArray, settings: Any, preprocessing: Preprocessing) -> Batch:
    """Scale, rotation, shift and jitter, in that order, as the config's `augment` says."""
    scale_keys, angle_keys, shift_keys, jitter_keys = jax.vmap(
        lambda key: jax.random.split(key, 4), out_axes=1
    )(keys)

    def uniform(keys: Array, shape: tuple[int, ...], low: float, high: float) -> Array:
        return jax.vmap(lambda key: jax.random.uniform(key, shape, jnp.float32, low, high))(keys)

    if tuple(settings.scale) != (1, 1):
        factors = uniform(scale_keys, (1, 3), *settings.scale)
        batch = batch._replace(points=batch.points * factors)
        if "normals" in preprocessing.features:
            normals = batch.features[..., :3] / factors  # Normals take the inverse transpose.
            normals /= jnp.maximum(jnp.linalg.norm(normals, axis=-1, keepdims=True), 1e-12)
            batch = batch._replace(features=jnp.asarray(batch.features).at[..., :3].set(normals))
    if settings.rotate:
        batch = rotate(batch, uniform(angle_keys, (), 0, 2 * jnp.pi), preprocessing)
    points = batch.points
    if settings.shift:
        points = points + uniform(shift_keys, (1, 3), -settings.shift, settings.shift)
    if settings.jitter:
        shape = points.shape[1:]
        noise = jax.vmap(lambda key: jax.random.normal(key, shape, jnp.float32))(jitter_keys)
        points = points + settings.jitter * jnp.clip(noise, -5, 5)
    return batch._replace(points=points)
