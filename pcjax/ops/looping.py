"""How much work is done at a time: the only place where the operators ask for the back end."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree


class Sizes(NamedTuple):
    """The most that each stage takes at a time. None is everything."""

    points_per_turn: int  # in whole clouds, and at least one
    points_per_piece: int | None  # of one cloud, in a shared layer
    columns_per_turn: int | None  # of a pooled layer's kernel
    bits_per_turn: int  # The search has a bit for each two points of a tile.
    points_per_tile: int
    points_per_lookup: int | None  # whose sets of neighbours are put together
    ranks_per_block: int  # Prefix sets within a block are built one from another.
    pairs_per_chunk: int
    distances_per_turn: int  # from queries to points
    queries_per_turn: int | None
    points_for_buckets: int | None  # From so many on, farthest points skip the far buckets.
    rows_per_turn: int | None  # of a voxel grid
    lanes: int  # Rows that travel along pairs are padded to a multiple of this.
    sorting_networks: bool  # in place of top_k
    loops_are_cheap: bool  # On an accelerator each turn costs launches, and may wait for the host.


# A CPU wants its intermediates to stay in cache, and an accelerator wants few, wide kernels.
CPU = Sizes(
    points_per_turn=1,
    points_per_piece=1024,
    columns_per_turn=256,
    bits_per_turn=1,
    points_per_tile=2048,
    points_per_lookup=32,
    ranks_per_block=32,
    pairs_per_chunk=8192,
    distances_per_turn=1 << 22,
    queries_per_turn=64,
    points_for_buckets=16384,
    rows_per_turn=256,
    lanes=4,  # Rows of 12 floats are scattered four times faster than rows of 9.
    sorting_networks=True,
    loops_are_cheap=True,
)
ACCELERATOR = Sizes(
    points_per_turn=1 << 19,
    points_per_piece=None,
    columns_per_turn=None,
    bits_per_turn=1 << 31,  # Their positions must fit an int32.
    points_per_tile=1 << 14,
    points_per_lookup=None,
    ranks_per_block=1,
    pairs_per_chunk=1 << 21,
    distances_per_turn=1 << 28,
    queries_per_turn=None,
    points_for_buckets=None,
    rows_per_turn=None,
    lanes=1,
    sorting_networks=False,
    loops_are_cheap=False,
)

# `with using(sizes):` traces for another runtime. JAX keeps such traces apart from its others.
using = jax.make_user_context(None)


def sizes() -> Sizes:
    """Those of JAX's default back end, unless `using` has set others."""
    return using.value or (CPU if jax.default_backend() == "cpu" else ACCELERATOR)


def largest_divisor(total: int, most: int) -> int:
    """Up to `most`, and at least 1."""
    return max((size for size in range(1, min(most, total) + 1) if total % size == 0), default=1)


def clouds_per_turn(clouds: int, points: int, bits: int = 1) -> int:
    """The most that fit a turn and divide the batch, if each has so many points and bits."""
    if jax.export.is_symbolic_dim(clouds * points):
        return 1
    return largest_divisor(
        clouds, min(sizes().points_per_turn // points, sizes().bits_per_turn // bits)
    )


def pairs_per_chunk(passes: int) -> int | None:
    """How many pairs to take at a time from a list that several passes may share.

    None is the whole capacity at once, which needs no loop of unknown length.
    """
    return sizes().pairs_per_chunk if sizes().loops_are_cheap or passes > 1 else None


def _parts(total: int, size: int | None) -> int:
    return 1 if size is None or jax.export.is_symbolic_dim(total) or total % size else total // size


def pieces_per_cloud(points: int) -> int:
    """Into how many equal pieces to cut a cloud for per-point work, so that each fits a cache."""
    return _parts(points, sizes().points_per_piece)


def scan_clouds[Terms, Outputs](
    function: Callable[..., tuple[Terms, Outputs]], *batched: PyTree
) -> tuple[Terms, Outputs]:
    """Calls `function` on each cloud. Its first results are summed, its second stacked."""
    clouds, points = batched[0].shape[:2]
    per_turn = clouds_per_turn(clouds, points)
    if per_turn > 1:
        batched = jax.tree.map(lambda x: x.reshape(-1, per_turn, *x.shape[1:]), batched)

    def turn(inputs: PyTree) -> tuple[Terms, Outputs]:
        if per_turn == 1:
            return function(*inputs)
        terms, outputs = jax.vmap(function)(*inputs)
        return jax.tree.map(lambda term: term.sum(0), terms), outputs

    def accumulate(totals: Terms, inputs: PyTree) -> tuple[Terms, Outputs]:
        terms, outputs = turn(inputs)
        return jax.tree.map(jnp.add, totals, terms), outputs

    first = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape[1:], x.dtype), batched)
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(turn, first)[0])
    totals, outputs = lax.scan(accumulate, zeros, batched)
    if per_turn > 1:
        outputs = jax.tree.map(lambda x: x.reshape(clouds, *x.shape[2:]), outputs)
    return totals, outputs


def map_clouds[Outputs](function: Callable[..., Outputs], *batched: PyTree) -> Outputs:
    """`jax.vmap(function)(*batched)`, with few clouds in flight at a time."""
    return scan_clouds(lambda *cloud: ((), function(*cloud)), *batched)[1]


def column_blocks(kernel: jax.Array) -> jax.Array:
    """A kernel as [blocks, inputs, columns], so that a cloud times one block fits a CPU's cache."""
    return jnp.stack(jnp.split(kernel, _parts(kernel.shape[1], sizes().columns_per_turn), 1))


def map_columns[Outputs](function: Callable[[jax.Array], Outputs], blocks: jax.Array) -> Outputs:
    """Joins the per-column results of `function` on each of the `column_blocks`."""
    return jax.tree.map(jnp.ravel, lax.map(function, blocks))
