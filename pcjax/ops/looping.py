"""Per-cloud work over a batch, in turns sized for the hardware."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

ACCELERATOR_POINTS_PER_TURN = 1 << 16
CPU_POINTS_PER_PIECE = 1024
CPU_COLUMNS_PER_TURN = 256


def clouds_per_turn(clouds: int, points: int) -> int:
    """A CPU wants one cloud's intermediates to stay in cache; an accelerator wants wide kernels."""
    if jax.default_backend() == "cpu" or jax.export.is_symbolic_dim(clouds * points):
        return 1
    most = max(ACCELERATOR_POINTS_PER_TURN // points, 1)
    return max(size for size in range(1, min(most, clouds) + 1) if clouds % size == 0)


def pieces_per_cloud(points: int) -> int:
    """Into how many equal pieces to cut a cloud for per-point work, so that each fits a cache."""
    if jax.default_backend() != "cpu" or jax.export.is_symbolic_dim(points):
        return 1
    return 1 if points % CPU_POINTS_PER_PIECE else points // CPU_POINTS_PER_PIECE


def scan_clouds(function: Callable[..., tuple[Any, Any]], *batched: Any) -> tuple[Any, Any]:
    """Calls `function` on each cloud. Its first results are summed, its second stacked."""
    clouds, points = batched[0].shape[:2]
    per_turn = clouds_per_turn(clouds, points)
    if per_turn > 1:
        batched = jax.tree.map(lambda x: x.reshape(-1, per_turn, *x.shape[1:]), batched)

    def turn(inputs: Any) -> tuple[Any, Any]:
        if per_turn == 1:
            return function(*inputs)
        terms, outputs = jax.vmap(function)(*inputs)
        return jax.tree.map(lambda term: term.sum(0), terms), outputs

    def accumulate(totals: Any, inputs: Any) -> tuple[Any, Any]:
        terms, outputs = turn(inputs)
        return jax.tree.map(jnp.add, totals, terms), outputs

    first = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batched)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(turn, first)[0])
    totals, outputs = lax.scan(accumulate, zeros, batched)
    if per_turn > 1:
        outputs = jax.tree.map(lambda x: x.reshape(clouds, *x.shape[2:]), outputs)
    return totals, outputs


def map_clouds(function: Callable[..., Any], *batched: Any) -> Any:
    """`jax.vmap(function)(*batched)`, with few clouds in flight at a time."""
    return scan_clouds(lambda *cloud: ((), function(*cloud)), *batched)[1]


def column_blocks(kernel: jax.Array) -> jax.Array:
    """A kernel as [blocks, inputs, columns], so that a cloud times one block fits a CPU's cache."""
    whole = jax.default_backend() != "cpu" or kernel.shape[1] % CPU_COLUMNS_PER_TURN
    return jnp.stack(jnp.split(kernel, 1 if whole else kernel.shape[1] // CPU_COLUMNS_PER_TURN, 1))


def map_columns(function: Callable[[jax.Array], Any], blocks: jax.Array) -> Any:
    """Joins the per-column results of `function` on each of the `column_blocks`."""
    return jax.tree.map(jnp.ravel, lax.map(function, blocks))
