"""Point orders, which the recognition network's dense head depends on."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

MORTON_BITS = 10


def xyz_order(points: Float[Array, "batch points 3"]) -> Int[Array, "batch points"]:
    """Indices that sort each cloud by x, then y, then z, as the authors' code does."""
    return jnp.lexsort((points[..., 2], points[..., 1], points[..., 0]))


def morton_codes(points: Float[Array, "batch points 3"]) -> Int[Array, "batch points"]:
    """Places on the Z-order curve of each bounding cube: 1,024 steps a side, x the highest bit."""
    offsets = points - points.min(1, keepdims=True)
    side = offsets.max((1, 2), keepdims=True)
    steps = offsets / jnp.where(side > 0, side, 1) * (1 << MORTON_BITS)
    steps = jnp.minimum(steps.astype(jnp.int32), (1 << MORTON_BITS) - 1)
    code = jnp.zeros(points.shape[:2], jnp.int32)
    for bit in range(MORTON_BITS):
        for axis in range(3):
            code |= (steps[..., axis] >> bit & 1) << (3 * bit + 2 - axis)
    return code


def morton_order(points: Float[Array, "batch points 3"]) -> Int[Array, "batch points"]:
    """Indices that sort each cloud by its `morton_codes`. Ties fall back on the xyz order."""
    return jnp.lexsort((points[..., 2], points[..., 1], points[..., 0], morton_codes(points)))
