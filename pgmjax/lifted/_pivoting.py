"""The inverse of a small matrix whose rows differ in weight by any factor, and may be redundant.

With a billion objects the weights span far more than float64's digits, so normal equations would lose the
light rows. Elimination that always pivots on the heaviest entry does not.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._xla import product

CANCELLED = 2.0**-46
"""A difference this much smaller than its terms is 0, or a heavy row's rounding would outweigh light rows."""


class Inverse(NamedTuple):
    """Of the square matrix of the pivots' rows and columns."""

    matrix: Float[Array, "columns rows"]  # 0 at the other rows and columns
    null: Float[Array, "rows rows"]  # for each other row, its combination with the pivots' that makes 0
    log_determinant: Float[Array, ""]
    is_pivot: Bool[Array, " rows"]


@partial(jax.custom_jvp, nondiff_argnums=(2,))
def invert(matrix: Float[Array, "rows columns"], weights: Float[Array, " rows"], rank: int) -> Inverse:
    """Gauss-Jordan elimination with complete pivoting, for at most `rank` pivots, which `weights` choose.

    Beside each entry it keeps the size of the largest term that went into that.
    """
    rows, columns = matrix.shape
    numbers = lax.iota(np.int32, rows)

    def step(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        both, pivots = state
        scores = abs(both[:, :columns, 0]) * jnp.where(pivots[:, 0] < 0, weights, 0)[:, None]
        best = lax.argmax(jnp.append(0, scores), 0, np.int32) - 1
        row, column = lax.div(best, np.int32(columns)), lax.rem(best, np.int32(columns))
        across, down = (_slice(both, at, axis) for axis, at in enumerate((row, column)))
        pivot = _slice(across, column, 1)[0, 0, 0]
        across, is_row = jnp.where(best < 0, 0, across / pivot), ((best >= 0) & (numbers == row))[:, None]
        terms = jnp.maximum(abs(down[..., :1] * across[..., 1:]), abs(down[..., 1:] * across[..., :1]))
        table = jnp.where(is_row[..., None], across[..., :1], both[..., :1] - down[..., :1] * across[..., :1])
        sizes = jnp.where(is_row[..., None], abs(across[..., 1:]), jnp.maximum(both[..., 1:], terms))
        both = jnp.where(abs(table) <= CANCELLED * sizes, 0, jnp.where(np.array([True, False]), table, sizes))
        return both, jnp.where(is_row, jnp.where(np.array([True, False]), column, pivot), pivots)

    table = jnp.hstack([matrix, jnp.eye(rows)])
    start = jnp.stack([table, abs(table)], 2), jnp.full((rows, 2), -1.0)  # each row's pivot: column and value
    both, pivots = lax.fori_loop(0, rank, step, start)
    (column_of, values), moves = pivots.T, both[:, columns:, 0]
    inverse = product((jnp.arange(columns)[:, None] == column_of).astype(moves.dtype), moves)
    return Inverse(
        inverse, jnp.where(column_of[:, None] < 0, moves, 0), jnp.log(abs(values)).sum(), column_of >= 0
    )


def _slice(array: Array, index: Array, axis: int) -> Array:
    return lax.dynamic_slice_in_dim(array, index, 1, axis, allow_negative_indices=False)


@invert.defjvp
def _invert_jvp(
    rank: int, primals: tuple[Array, Array], tangents: tuple[Array, Array]
) -> tuple[Inverse, Inverse]:
    result = invert(*primals, rank)
    moved = product(tangents[0], result.matrix)
    changes = (
        -product(result.matrix, moved),
        -product(result.null, moved),
        (tangents[0] * result.matrix.T).sum(),
    )
    return result, Inverse(*changes, np.zeros(result.is_pivot.shape, jax.dtypes.float0))  # pyright: ignore[reportArgumentType]
