"""The neighbour cells of Pointwise CNN: which points lie in which cell around each point."""

import dataclasses
import functools
import math
import numbers
from collections.abc import Sequence
from typing import TypedDict, Unpack, overload

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, UInt

from pcjax.errors import InputError
from pcjax.ops import looping, tiles
from pcjax.ops.search import MAX_PAIRS, PairList, append_pairs

type Points = Float[ArrayLike, "batch points 3"]
type Mask = Bool[ArrayLike, "batch points"] | None
type CellSize = float | Float[Array, ""] | None


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Cells:
    """Every (point, cell, neighbour) of a batch, at one cell size and dilation.

    Clouds are handled a few at a time, in turns. Indices count from a turn's first cloud.
    """

    segments: UInt[Array, " slots"]  # point * cells + cell, where cell = (z * K + y) * K + x
    neighbors: UInt[Array, " slots"]
    starts: Int[Array, " turns+1"]  # where each turn's pairs begin
    counts: Float[Array, "batch centres cells"]
    overflowed: Bool[Array, ""]  # If true, all that is computed from these cells is NaN.
    finite: Bool[Array, ""]  # False, with the same effect, if a real point was not finite.
    points: int = dataclasses.field(metadata={"static": True})  # of each cloud

    @property
    def needed(self) -> Int[Array, ""]:
        """The number of pairs, and so the least capacity. It is right even after an overflow."""
        return self.starts[..., -1]

    @property
    def kernel_size(self) -> int:
        """K, the cells along each axis."""
        return round(self.counts.shape[-1] ** (1 / 3))


def room_for(pairs: int | Int[ArrayLike, ""]) -> int:
    """A capacity with a quarter or more to spare, from few sizes, so that little is recompiled."""
    if (pairs := int(np.asarray(pairs))) >= MAX_PAIRS:
        raise InputError(
            f"These clouds have over {MAX_PAIRS:,} pairs of neighbours. Use a smaller cell size, "
            "fewer points or fewer clouds at once, or remove duplicate points."
        )
    wanted = max(pairs * 5 // 4, 1 << 14)
    step = 1 << (wanted.bit_length() - 2)
    return min(-(-wanted // step) * step, MAX_PAIRS - 1)


class _Options(TypedDict, total=False):
    mask: Mask
    kernel_size: int
    k: int | None
    centres: int | None
    capacity: int | None


@overload
def neighbor_cells(
    points: Points, cell_size: CellSize = None, dilation: int = 1, **options: Unpack[_Options]
) -> Cells: ...
@overload
def neighbor_cells(
    points: Points,
    cell_size: CellSize = None,
    dilation: Sequence[int] = ...,
    **options: Unpack[_Options],
) -> tuple[Cells, ...]: ...
def neighbor_cells(
    points: Points,
    cell_size: CellSize = None,
    dilation: int | Sequence[int] = 1,
    *,
    mask: Mask = None,
    kernel_size: int = 3,
    k: int | None = None,
    centres: int | None = None,
    capacity: int | None = None,
) -> Cells | tuple[Cells, ...]:
    """Finds the points in each of the `kernel_size`³ cells around every point.

    Cells are `cell_size` wide and half-open, [low, high), and their centres are
    `dilation * cell_size` apart. Given several dilations, one search returns a tuple of `Cells`.
    With `k` in place of `cell_size`, each point's undilated kernel reaches as far along each axis
    as its k-th nearest neighbour is away. Points where `mask` is false neither have nor are
    neighbours, and no other neighbour is ever dropped. With `centres`, only the first so many
    points have cells, and all points fill them. That gives a convolution its stride.

    Outside jit this sizes itself, checks its input and keeps float64 precision. Under jit, vmap or
    pmap it needs a static `capacity`: the most pairs in the whole batch at one dilation. If there
    are more, `overflowed` is set and all results from these cells are NaN.
    """
    single = isinstance(dilation, numbers.Number)
    dilations = tuple(np.ravel(dilation).tolist())
    points = points if isinstance(points, jax.Array) else np.asarray(points)
    _check_settings(np.shape(points), mask, cell_size, dilations, kernel_size, k, capacity)
    centres = points.shape[1] if centres is None else centres
    if not (_is_count(centres) and centres <= points.shape[1]):
        raise InputError(f"centres must be from 1 to the {points.shape[1]} points, not {centres}.")
    if isinstance(points, jax.core.Tracer):
        points = lax.stop_gradient(points)  # Under grad alone, this leaves a concrete array.
    search = functools.partial(
        _search, kernel_size=kernel_size, dilations=dilations, k=k, centres=centres
    )

    if any(isinstance(value, jax.core.Tracer) for value in (points, mask, cell_size)):
        if capacity is None:
            raise InputError(
                "neighbor_cells needs a static capacity under jit, vmap or pmap. Call it once "
                "outside on typical clouds, and pass pcjax.ops.room_for(cells.needed)."
            )
        found = search(points, mask, cell_size, capacity=capacity)
    else:
        with jax.core.eval_context(), jax.enable_x64(points.dtype != np.float32):
            # A first search with no room only counts. With k that is most of the work, so guess.
            guess = room_for(2 * min(k, points.shape[1]) * math.prod(points.shape[:2])) if k else 0
            room = guess if capacity is None else capacity
            found = search(points, mask, cell_size, capacity=room)
            if not found[0].finite:
                raise InputError("points has NaN or infinite values. Remove them, or mask them.")
            if (needed := max(int(cells.needed) for cells in found)) > room:
                if capacity is not None:
                    raise InputError(f"capacity is {capacity}, but there are {needed} pairs.")
                found = search(points, mask, cell_size, capacity=room_for(needed))
    return found[0] if single else found


def _is_count(value: object, least: int = 1) -> bool:
    return isinstance(value, numbers.Integral) and int(value) >= least


def _check_settings(
    shape: tuple[int, ...],
    mask: Mask,
    cell_size: CellSize,
    dilations: tuple[int, ...],
    kernel_size: int,
    k: int | None,
    capacity: int | None,
) -> None:
    if len(shape) != 3 or shape[2] != 3 or 0 in shape:
        raise InputError(f"points must be [batch, points, 3] and not empty, but is {shape}.")
    if mask is not None and np.shape(mask) != shape[:2]:
        raise InputError(f"mask must be {shape[:2]}, like points, but is {np.shape(mask)}.")
    if (cell_size is None) == (k is None):
        raise InputError("Give either cell_size or k, and not both.")
    if k is not None and not _is_count(k):
        raise InputError(f"k must be a positive whole number, not {k}.")
    known = not isinstance(cell_size, jax.core.Tracer)
    if cell_size is not None and (
        np.ndim(cell_size) or (known and not 0 < float(cell_size) < np.inf)
    ):
        raise InputError(f"cell_size must be one positive number, not {cell_size}.")
    if not dilations or not all(map(_is_count, dilations)):
        raise InputError(f"dilation must be positive whole numbers, not {list(dilations)}.")
    if not _is_count(kernel_size) or kernel_size % 2 == 0:
        raise InputError(f"kernel_size must be odd and positive, not {kernel_size}.")
    if shape[1] * kernel_size**3 >= MAX_PAIRS:
        raise InputError(f"A cloud can have {MAX_PAIRS // kernel_size**3:,} points at most.")
    if capacity is not None and not (_is_count(capacity, 0) and capacity < MAX_PAIRS):
        raise InputError(f"capacity must be a whole number below {MAX_PAIRS}, not {capacity}.")


@functools.partial(
    jax.jit, static_argnames=("kernel_size", "dilations", "k", "centres", "capacity")
)
def _search(
    points: Array,
    mask: Array | None,
    cell_size: CellSize,
    kernel_size: int,
    dilations: tuple[int, ...],
    k: int | None,
    centres: int,
    capacity: int,
) -> tuple[Cells, ...]:
    clouds, count, _ = points.shape
    points = points.astype(jnp.result_type(float) if points.dtype != jnp.float32 else jnp.float32)
    mask = jnp.ones((clouds, count), bool) if mask is None else mask.astype(bool)
    usable = jnp.isfinite(points).all(-1)
    finite = (usable | ~mask).all() & (True if cell_size is None else cell_size > 0)

    levels, size = tiles.layout(count)
    per_turn = looping.clouds_per_turn(clouds, count, bits=size**2)
    chunk = looping.pairs_per_chunk(passes=clouds // per_turn << levels)
    slots, rows = capacity and capacity + (chunk or 0), per_turn * count
    empty = PairList(
        jnp.zeros(slots, np.min_scalar_type(rows * kernel_size**3)),
        jnp.zeros(slots, np.min_scalar_type(rows)),
        jnp.int32(0),
    )

    def turn(
        lists: list[PairList], inputs: tuple[Array, Array]
    ) -> tuple[list[PairList], tuple[list[Array], list[Array]]]:
        lists, counts = append_pairs(
            lists, *inputs, cell_size, k, kernel_size, dilations, centres, chunk
        )
        return lists, (counts, [pairs.length for pairs in lists])

    inputs = points.reshape(-1, per_turn, count, 3), (mask & usable).reshape(-1, per_turn, count)
    lists, by_turn = lax.scan(turn, [empty] * len(dilations), inputs)
    return tuple(
        Cells(
            pairs.segments,
            pairs.neighbors,
            jnp.pad(ends, (1, 0)),
            counts.reshape(clouds, centres, -1).astype(jnp.float32),
            pairs.length > capacity,
            finite,
            count,
        )
        for pairs, counts, ends in zip(lists, *by_turn, strict=True)
    )
