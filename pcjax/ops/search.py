"""Listing every (point, cell, neighbour) of a few clouds, with no all-pairs pass.

On one axis, the points between two edges are the XOR of two prefixes of the sorted points. A
neighbour lies in one of the kernel's slabs on every axis, so the neighbours of a point are an AND
of three such sets. Each point's edges are computed once, and the same comparisons with them decide
whether a pair counts and which cell it is in.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, UInt

from pcjax.ops import bitsets, looping, tiles
from pcjax.ops.knn import knn_radii
from pcjax.ops.rows import take
from pcjax.ops.tiles import Index

MAX_PAIRS = 1 << 30  # Counts stop here, short of overflowing int32.


class PairList(NamedTuple):
    """One dilation's pairs. Indices count from the first cloud of their turn."""

    segments: UInt[Array, " slots"]  # point * cells + cell
    neighbors: UInt[Array, " slots"]
    length: Int[Array, ""]  # Counting goes on when the slots run out.


type Found = tuple[PairList, Int[Array, " segments"]]  # with the count of each cell
type Written = tuple[Array, Array, Array]  # segments, neighbours and counts


def _slab_edges(kernel_size: int, dilation: int) -> list[float]:
    """The low and high edge of each slab in turn, in cell sizes from the point."""
    centres = range(-(kernel_size // 2) * dilation, (kernel_size // 2) * dilation + 1, dilation)
    return [centre + side for centre in centres for side in (-0.5, 0.5)]


def _place_edges(
    cloud_tiles: tiles.Tiles, sizes: Array, offsets: Sequence[float], centres: int
) -> Array:
    """[tiles, clouds, 3, edges, points]. All but the real centres get empty slabs."""
    points = cloud_tiles.coordinates[:, :, :, None]
    steps = jnp.array(offsets, points.dtype).reshape(1, 1, 1, -1, 1)
    edges = points + steps * sizes[:, :, None, None]
    # A point stays in its centre cell even where rounding, or a radius of zero, would close it.
    above = jnp.maximum(jnp.nextafter(points, jnp.inf), points + jnp.finfo(points.dtype).tiny)
    edges = jnp.where(steps > 0, jnp.maximum(edges, above), edges)
    wanted = cloud_tiles.real & (cloud_tiles.ids < centres)
    edges = jnp.where(wanted[:, :, None, None], edges, -jnp.inf)
    # A single tile keeps the cloud's order, so its centres come first.
    return edges[..., : centres + -centres % bitsets.WORD] if len(edges) == 1 else edges


def _neighbor_sets(prefixes: Array, ranks: Array, kernels: list[list[int]]) -> list[Array]:
    """For each kernel's edges, every point's set of neighbours, one after another.

    `prefixes` is [clouds, 3, ranks, words]; `ranks` [clouds, 3, edges, points] places the edges.
    """
    clouds, _, edges, points = ranks.shape
    table = prefixes.reshape(-1, prefixes.shape[-1])
    firsts = jnp.arange(0, len(table), prefixes.shape[2], dtype=jnp.int32).reshape(clouds, 3, 1, 1)
    per_turn = looping.sizes().points_per_lookup or clouds * points
    rows = (ranks + firsts).transpose(1, 2, 0, 3).reshape(3, edges, -1, per_turn)

    def some_points(rows: Array) -> list[Array]:
        below = take(table, rows.ravel()).reshape(3, edges, -1)

        def slabs(axis: int, kernel: list[int]) -> Array:
            outer = (edge for edge in kernel if kernel.count(edge) == 1)  # Shared edges cancel.
            return functools.reduce(operator.xor, (below[axis, edge] for edge in outer))

        return [slabs(0, kernel) & slabs(1, kernel) & slabs(2, kernel) for kernel in kernels]

    return [sets.ravel() for sets in lax.map(some_points, rows.transpose(2, 0, 1, 3))]


def _cell_tables(coordinates: Array, lows: Array) -> tuple[Array, Array, Array]:
    """Rows that give a pair's cell as `(others[j] >= queries[i]) @ strides`, in two gathers.

    `coordinates` is [clouds, 3, points], and `lows` [clouds, 3, K - 1, points] has the low edges
    of all slabs but the first.
    """
    steps = lows.shape[2]
    padding = (0, 8 - 3 * steps % 8)  # to whole vector registers

    def as_rows(values: Array) -> Array:
        rows = values.transpose(0, 3, 1, 2).reshape(len(lows) * values.shape[3], 3 * steps)
        return jnp.pad(rows, ((0, 0), padding))

    strides = jnp.repeat((steps + 1) ** jnp.arange(3), steps).astype(jnp.float32)
    others = jnp.broadcast_to(coordinates[:, :, None], (*lows.shape[:3], coordinates.shape[2]))
    return as_rows(others), as_rows(lows), jnp.pad(strides, padding)


def append_pairs(
    lists: Sequence[PairList],
    points: Float[Array, "clouds points 3"],
    mask: Bool[Array, "clouds points"],
    cell_size: float | Float[Array, ""] | None,
    k: int | None,
    kernel_size: int,
    dilations: Sequence[int],
    centres: int,
    chunk: int | None,
) -> tuple[list[PairList], list[Int[Array, "clouds centres cells"]]]:
    """Adds these clouds' pairs to each dilation's list, and counts the points in each cell.

    A list keeps `chunk` spare slots at its end; with no `chunk`, an empty list is written whole.
    With no slots at all, pairs are only counted.
    """
    clouds, count, _ = points.shape
    cells = kernel_size**3
    cloud_tiles = tiles.split(points, mask)
    size = cloud_tiles.ids.shape[2]
    sizes = cell_size if k is None else 2 * knn_radii(cloud_tiles, k) / kernel_size
    offsets = sorted({edge for step in dilations for edge in _slab_edges(kernel_size, step)})
    kernels = [list(map(offsets.index, _slab_edges(kernel_size, step))) for step in dilations]
    sizes = jnp.broadcast_to(jnp.asarray(sizes, points.dtype), cloud_tiles.ids.shape)
    edges = _place_edges(cloud_tiles, sizes, offsets, centres)
    width, numbers = edges.shape[-1], jnp.arange(clouds, dtype=jnp.int32)[None, :, None]
    rows = cloud_tiles.ids + count * numbers
    query_rows = cloud_tiles.ids[..., :width] + centres * numbers

    def list_bits(
        query_tile: Index, tile: Index, bits: Array, slabs: list[int], found: Found
    ) -> Found:
        pairs, counts = found
        ends = bitsets.running_count(bits)
        # Unsigned, since all 2³¹ bits of a turn may be set.
        length = pairs.length.astype(jnp.uint32) + ends[-1].astype(jnp.uint32)
        length = jnp.minimum(length, MAX_PAIRS).astype(jnp.int32)
        if not len(pairs.segments):
            return pairs._replace(length=length), counts
        lows = jnp.take(edges[query_tile], jnp.array(slabs[2::2], jnp.int32), axis=2)
        others, queries, strides = _cell_tables(cloud_tiles.coordinates[tile], lows)

        def write(carry: Written, first: Array, positions: Array, real: Array) -> Written:
            segments, neighbors, counts = carry
            positions = positions.astype(jnp.uint32)
            query, other = positions // size, positions % size
            other += 0 if clouds == 1 else query // width * size
            passed = take(others, other) >= take(queries, query)
            cell = jnp.matmul(passed.astype(jnp.float32), strides, precision="highest")
            cell = cell.astype(jnp.uint32)
            if len(rows) > 1 or (clouds > 1 and (size, width) != (count, centres)):
                query = take(query_rows[query_tile].ravel(), query).astype(jnp.uint32)
                other = take(rows[tile].ravel(), other).astype(jnp.uint32)
            segment = jnp.where(real, query * cells + cell, len(counts))
            at = (pairs.length + first,)
            return (
                lax.dynamic_update_slice(segments, segment.astype(segments.dtype), at),
                lax.dynamic_update_slice(neighbors, other.astype(neighbors.dtype), at),
                counts.at[segment].add(1, mode="drop"),
            )

        capacity = len(pairs.segments) - (chunk or 0)
        carry = (pairs.segments, pairs.neighbors, counts)
        segments, neighbors, counts = bitsets.for_set_bits(
            bits, ends, ends[-1] * (length <= capacity), capacity, chunk, write, carry
        )
        return PairList(segments, neighbors, length), counts

    def visitor(tile: Index) -> Callable[[Index, list[Found]], list[Found]]:
        values, prefixes = bitsets.sorted_sets(cloud_tiles.coordinates[tile])

        def visit(query_tile: Index, found: list[Found]) -> list[Found]:
            ranks = jax.vmap(jax.vmap(bitsets.ranks_in))(values, edges[query_tile])
            sets = _neighbor_sets(prefixes, ranks, kernels)
            return [
                list_bits(query_tile, tile, bits, slabs, so_far)
                for bits, slabs, so_far in zip(sets, kernels, found, strict=True)
            ]

        return visit

    found = [(pairs, jnp.zeros(clouds * centres * cells, jnp.int32)) for pairs in lists]
    found = tiles.for_near_tiles(cloud_tiles, edges[:, :, :, 0], edges[:, :, :, -1], visitor, found)
    return [pairs for pairs, _ in found], [n.reshape(clouds, centres, cells) for _, n in found]
