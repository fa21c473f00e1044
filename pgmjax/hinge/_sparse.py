"""Products with the matrices that `_layout` builds."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ._layout import Block, Chunks
from ._plan import Couplings
from ._xla import add_at, joined, take


@jax.jit(static_argnames="absolute")
def multiply(matrix: Couplings, y: Float[Array, " variables"], absolute: bool) -> Float[Array, " terms"]:
    """`A @ y`, or `abs(A) @ y`."""
    parts = [_row_sums(block, y, absolute) for block in matrix.blocks]
    if matrix.long_rows is not None:
        parts.append(
            multiply_chunks(matrix.long_rows, y, len(matrix.offset) - sum(map(len, parts)), absolute)
        )
    return joined(parts)


@jax.jit(static_argnames=("size", "absolute"))
def multiply_chunks(
    chunks: Chunks, x: Float[Array, " n"], size: int, absolute: bool
) -> Float[Array, " size"]:
    return add_at(size, chunks.row, _row_sums(chunks.block, x, absolute))


def _row_sums(block: Block, x: Float[Array, " n"], absolute: bool) -> Float[Array, " rows"]:
    # Unlike a reduction, a sum of separate gathers fuses into one loop, with whatever uses the result.
    columns, coefficients = jnp.unstack(block.columns), jnp.unstack(block.coefficients)
    products = [
        take(x, column) * (abs(coefficient) if absolute else coefficient).astype(x.dtype)
        for column, coefficient in zip(columns, coefficients, strict=True)
    ]
    return sum(products[1:], products[0])
