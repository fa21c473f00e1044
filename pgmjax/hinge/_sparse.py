"""Products with the matrices that `_layout` builds. Their indices are known to be in range."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Shaped

from ._layout import Block
from ._presolve import Couplings

UNROLLED_WIDTH = 32
_TRUSTED = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


def take(values: Shaped[Array, " n"], indices: Int[Array, "*shape"]) -> Shaped[Array, "*shape"]:
    return values.at[indices].get(**_TRUSTED)


def add_at(
    size: int, indices: Int[Array, " k"], values: Float[Array, "k *rest"]
) -> Float[Array, "size *rest"]:
    return jnp.zeros((size, *values.shape[1:]), values.dtype).at[indices].add(values, **_TRUSTED)


def multiply(
    matrix: Couplings, y: Float[Array, " variables"], absolute: bool = False
) -> Float[Array, " terms"]:
    """`A @ y`, or `abs(A) @ y`."""
    return jnp.concatenate([_row_sums(block, y, absolute) for block in matrix.blocks])


def multiply_transposed(
    matrix: Couplings, u: Float[Array, " terms"], size: int, absolute: bool = False
) -> Float[Array, " size"]:
    """`A.T @ u`, or `abs(A).T @ u`."""
    return add_at(size, matrix.transposed_rows, _row_sums(matrix.transposed, u, absolute))


def _row_sums(block: Block, x: Float[Array, " n"], absolute: bool) -> Float[Array, " rows"]:
    coefficients = (abs(block.coefficients) if absolute else block.coefficients).astype(x.dtype)
    products = take(x, block.columns) * coefficients
    if len(products) > UNROLLED_WIDTH:
        return products.sum(axis=0)
    # Unlike a reduction, plain additions fuse with the gather and with whatever uses the result.
    return sum(products[1:], products[0])
