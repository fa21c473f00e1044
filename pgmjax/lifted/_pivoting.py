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

CANCELLED = 2.0**-46
"""A difference this much smaller than its terms is 0. Its rounding in a heavy row would outweigh light ones."""

product = partial(jnp.matmul, precision="highest")


class Inverse(NamedTuple):
    """Of the square matrix of the pivots' rows and columns."""

    matrix: Float[Array, "columns rows"]  # 0 at the other rows and columns
    null: Float[Array, "rows rows"]  # for each other row, its combination with the pivots' that makes 0
    log_determinant: Float[Array, ""]
    is_pivot: Bool[Array, " rows"]


@jax.custom_jvp
def invert(matrix: Float[Array, "rows columns"], weights: Float[Array, " rows"]) -> Inverse:
    """Gauss-Jordan elimination with complete pivoting. The `weights` only choose the pivots."""
    rows, columns = matrix.shape

    def step(_: int, state: tuple[Array, ...]) -> tuple[Array, ...]:
        table, sizes, column_of, log_determinant = state
        scores = abs(table[:, :columns]) * jnp.where(column_of < 0, weights, 0)[:, None]
        best = lax.argmax(scores.ravel(), 0, np.int32)
        row, column = lax.div(best, np.int32(columns)), lax.rem(best, np.int32(columns))
        across, down, sizes_across, sizes_down = (
            lax.dynamic_slice_in_dim(part, at, 1, axis, allow_negative_indices=False)
            for part in (table, sizes)
            for axis, at in enumerate((row, column))
        )
        pivot = lax.dynamic_index_in_dim(across[0], column, keepdims=False, allow_negative_indices=False)
        is_found = (
            lax.dynamic_index_in_dim(scores.ravel(), best, keepdims=False, allow_negative_indices=False) > 0
        )
        pivot, is_row = jnp.where(is_found, pivot, 1), is_found & (lax.iota(np.int32, rows) == row)
        across, sizes_across = is_found * across / pivot, is_found * sizes_across / abs(pivot)
        sizes = jnp.maximum(sizes, jnp.maximum(abs(down) * sizes_across, sizes_down * abs(across)))
        table, sizes = (
            jnp.where(is_row[:, None], *pair)
            for pair in ((across, table - down * across), (sizes_across, sizes))
        )
        is_zero = abs(table) <= CANCELLED * sizes
        table, sizes = jnp.where(is_zero, 0, table), jnp.where(is_zero, 0, sizes)
        return table, sizes, jnp.where(is_row, column, column_of), log_determinant + jnp.log(abs(pivot))

    table = jnp.hstack([matrix, jnp.eye(rows)])
    start = table, abs(table), jnp.full(rows, -1, np.int32), jnp.zeros(())
    table, _, column_of, log_determinant = lax.fori_loop(0, min(rows, columns), step, start)
    is_pivot, moves = column_of >= 0, table[:, columns:]
    inverse = product((lax.iota(np.int32, columns)[:, None] == column_of).astype(moves.dtype), moves)
    return Inverse(inverse, jnp.where(is_pivot[:, None], 0, moves), log_determinant, is_pivot)


@invert.defjvp
def _invert_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Inverse, Inverse]:
    result = invert(*primals)
    moved = product(tangents[0], result.matrix)
    changes = (
        -product(result.matrix, moved),
        -product(result.null, moved),
        (tangents[0] * result.matrix.T).sum(),
    )
    return result, Inverse(*changes, np.zeros(result.is_pivot.shape, jax.dtypes.float0))  # pyright: ignore[reportArgumentType]
