"""Sets of points as bits, 32 to a word, and the way from set bits to a dense list."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Int, UInt32

from pcjax.ops import looping
from pcjax.ops.rows import take

WORD = 32
SUM_BLOCK = 16


def prefix_sets(order: Int[Array, " points"]) -> UInt32[Array, "points+1 words"]:
    """Row r is the set of the first r points of `order`."""
    points, block = len(order), looping.sizes().ranks_per_block
    ranks = jnp.zeros(points, jnp.int32).at[order].set(jnp.arange(points, dtype=jnp.int32))
    # Whole blocks of ranks first, then the points of the block that row r ends in.
    ranks = ranks.reshape(-1, WORD).T
    bit = jnp.uint32(1) << jnp.arange(WORD, dtype=jnp.uint32)
    firsts = jnp.arange(0, points + 1, block, dtype=jnp.int32)[:, None, None]
    blocks = jnp.where(ranks[None] < firsts, bit[None, :, None], 0).sum(1, dtype=jnp.uint32)
    if block == 1:
        return blocks
    members = order.astype(jnp.uint32).reshape(-1, block)
    words = jnp.arange(points // WORD, dtype=jnp.uint32)[None]

    def add_member(rows: Array, member: Array) -> tuple[Array, Array]:
        member = member[:, None]
        return rows | jnp.where(member // WORD == words, 1 << member % WORD, 0), rows

    rows = lax.scan(add_member, blocks[:-1], members.T)[1]
    return jnp.concatenate([rows.swapaxes(0, 1).reshape(points, -1), blocks[-1:]])


def running_sum(values: Int[Array, " count"]) -> Int[Array, " count"]:
    """`cumsum` of counts, several times faster on a CPU: a triangular product sums each block."""
    if not looping.sizes().loops_are_cheap:
        return jnp.cumsum(values, dtype=jnp.int32)
    blocks = values.reshape(-1, SUM_BLOCK).astype(jnp.float32)
    triangle = jnp.tri(SUM_BLOCK, dtype=jnp.float32).T
    within = jnp.matmul(blocks, triangle, precision=lax.Precision.HIGHEST)
    totals = within[:, -1].astype(jnp.int32)
    before = jnp.cumsum(totals, dtype=jnp.int32) - totals
    return (within.astype(jnp.int32) + before[:, None]).ravel()


def _bisect(holds: Callable[[Array], Array], shape: tuple[int, ...], bits: int) -> Array:
    """The largest numbers of that many bits for which `holds` is still true."""

    def halve(turn: Array, found: Array) -> Array:
        ahead = found + (jnp.int32(1 << (bits - 1)) >> turn)
        return jnp.where(holds(ahead), ahead, found)

    found = jnp.zeros(shape, jnp.int32)
    if looping.sizes().loops_are_cheap:
        return lax.fori_loop(jnp.int32(0), jnp.int32(bits), halve, found)
    # With no barrier, XLA would compute the unrolled loop again in each of its many readers.
    return lax.optimization_barrier(lax.fori_loop(0, bits, halve, found, unroll=True))


def _nth_bit(word: Array, nth: Array) -> Array:
    """The position of a word's nth set bit."""

    def not_past(position: Array) -> Array:
        below = word << (WORD - position).astype(jnp.uint32)
        return lax.population_count(below).astype(jnp.int32) <= nth

    return _bisect(not_past, word.shape, 5)


def running_count(words: UInt32[Array, " words"]) -> Int[Array, " words"]:
    """The number of set bits up to the end of each word."""
    return running_sum(lax.population_count(words))


def for_set_bits[Carry](
    words: UInt32[Array, " words"],
    ends: Int[Array, " words"],
    total: Int[Array, ""],
    capacity: int,
    chunk: int | None,
    visit: Callable[[Carry, Array, Array, Array], Carry],
    carry: Carry,
) -> Carry:
    """Folds `visit(carry, first, positions, real)` over `total` set bits, `chunk` at a time.

    `ends` is `running_count(words)`. `positions` are those of the set bits numbered from `first`
    on, where `real` is true. In chunks the work follows the number of set bits. With no `chunk`
    there is one visit, of `capacity` slots.
    """

    def take_slots(
        first: Array, count: int, start: Array, window: int, carry: Carry
    ) -> tuple[Array, Carry]:
        near_ends = lax.dynamic_slice(ends, (start,), (window,))
        # A slot's word is the number of words that end at or before it.
        marks = jnp.zeros(count, jnp.int32).at[jnp.maximum(near_ends - first, 0)]
        passed = running_sum(marks.add(1, mode="drop", wrap_negative_indices=False))
        word = start + jnp.minimum(passed, window - 1)
        slots = first + jnp.arange(count, dtype=jnp.int32)
        positions = word * WORD + _nth_bit(take(words, word), take(ends, word) - 1 - slots)
        last = jnp.minimum(jnp.minimum(first + count, near_ends[-1]), total)
        return last, visit(carry, first, positions, slots < last)

    zero = jnp.int32(0)
    if chunk is None:
        return take_slots(zero, capacity, zero, len(words), carry)[1]
    window = min(2 * chunk, len(words))

    def turn(state: tuple[Array, Carry]) -> tuple[Array, Carry]:
        first, carry = state
        start = jnp.minimum(jnp.searchsorted(ends, first, side="right"), len(words) - window)
        return take_slots(first, chunk, start, window, carry)

    return lax.while_loop(lambda state: state[0] < total, turn, (zero, carry))[1]


def ranks_in(values: Array, queries: Array) -> Int[Array, "..."]:
    """How many of the sorted `values` are below each query."""
    bits = len(values).bit_length()
    padded = jnp.pad(values, (1, (1 << bits) - len(values)), constant_values=jnp.inf)
    return _bisect(lambda rank: take(padded, rank) < queries, queries.shape, bits)


def sorted_sets(coordinates: Array) -> tuple[Array, Array]:
    """Along the last axis: the coordinates in order, and their `prefix_sets`."""
    numbers = lax.broadcasted_iota(jnp.int32, coordinates.shape, coordinates.ndim - 1)
    values, order = lax.sort_key_val(coordinates, numbers, is_stable=False)
    sets = jax.vmap(prefix_sets)(order.reshape(-1, order.shape[-1]))
    return values, sets.reshape(*order.shape[:-1], *sets.shape[1:])
