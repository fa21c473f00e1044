"""Products with the matrices that `_layout` builds."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from .._xla import add_at, beside, joined, take
from ._layout import Block, Chunks
from ._plan import Couplings

Entrywise = Callable[[Array], Array] | None
"""What to apply to each coefficient first, such as `abs`."""


@jax.jit(static_argnames="entrywise")
def multiply(
    matrix: Couplings, y: Float[Array, " variables"], entrywise: Entrywise = None
) -> Float[Array, " terms"]:
    parts = [_row_sums(block, y, entrywise) for block in matrix.blocks]
    if matrix.long_rows is not None:
        parts.append(
            multiply_chunks(matrix.long_rows, y, len(matrix.offset) - sum(map(len, parts)), entrywise)
        )
    return joined(parts)


@jax.jit(static_argnames=("size", "entrywise"))
def multiply_chunks(
    chunks: Chunks, x: Float[Array, " n"], size: int, entrywise: Entrywise = None
) -> Float[Array, " size"]:
    return add_at(size, chunks.row, _row_sums(chunks.block, x, entrywise))


def shifted(
    offset: Float[Array, " terms"], matrix: Chunks | None, inputs: Float[Array, " inputs"]
) -> Float[Array, " terms"]:
    """The terms' constants, once the inputs have their values."""
    if matrix is None:
        return offset
    return offset + multiply_chunks(matrix, inputs, len(offset)).astype(offset.dtype)


def _row_sums(block: Block, x: Float[Array, " n"], entrywise: Entrywise) -> Float[Array, " rows"]:
    # Unlike a reduction, a sum of separate gathers fuses into one loop, with whatever uses the result.
    columns, coefficients = jnp.unstack(block.columns), jnp.unstack(block.coefficients)
    products = [
        take(x, column) * beside((entrywise or jnp.asarray)(coefficient.astype(x.dtype)), x)
        for column, coefficient in zip(columns, coefficients, strict=True)
    ]
    return sum(products[1:], products[0])
