"""MINRES (Paige and Saunders, 1975), for symmetric systems that may be indefinite and singular."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._xla import stored, total, totals
from ._certificate import Scalar

Vector = Float[Array, " n"]

# A residual lies in the null space if the matrix shrinks it by the first factor, and its Rayleigh quotient is
# below the second. The quotient's error is of second order, so it tells a slow mode from a flat one.
FLAT_IMAGE, FLAT_QUOTIENT = 1e-6, 1e-12


class _Rotation(NamedTuple):
    """The QR factorisation of Lanczos's tridiagonal matrix, so far."""

    cos: Scalar
    sin: Scalar
    above: Scalar  # the next column's entries above its diagonal
    far_above: Scalar
    residual_norm: Scalar


class _State(NamedTuple):
    x: Vector
    residual: Vector
    basis: Vector
    last_basis: Vector
    direction: Vector
    last_direction: Vector
    off_diagonal: Scalar
    rotation: _Rotation
    steps: Int[Array, ""]
    solved: Bool[Array, ""]
    flat: Bool[Array, ""]


def minres(
    multiply: Callable[[Vector], Vector],
    b: Vector,
    units: Vector,
    tolerance: Scalar,
    max_steps: Int[Array, ""],
) -> tuple[Vector, Bool[Array, ""]]:
    """The pseudo-inverse of a matrix of norm about 1, times `b`; and whether it converged.

    The residual is compared with `b` after each is multiplied by `units`. lineax has no solver for this case
    that avoids squaring the condition number.
    """
    squared_norm, goal = totals([b * b, (units * b * tolerance) ** 2])
    norm = jnp.sqrt(squared_norm)

    def step(state: _State) -> _State:
        image = multiply(state.basis)
        diagonal = total(image * state.basis)
        image = stored(image - diagonal * state.basis - state.off_diagonal * state.last_basis)
        off_diagonal, old = jnp.sqrt(total(image**2)), state.rotation
        above, pivot = old.cos * old.above + old.sin * diagonal, old.sin * old.above - old.cos * diagonal
        flat = (pivot**2 + (old.cos * off_diagonal) ** 2 < FLAT_IMAGE**2) & (
            abs(old.cos * pivot) < FLAT_QUOTIENT
        )
        length = jnp.where(flat, 1, jnp.sqrt(pivot**2 + off_diagonal**2))
        cos, sin = jnp.where(flat, 0, pivot / length), jnp.where(flat, 1, off_diagonal / length)
        new = _Rotation(cos, sin, -old.cos * off_diagonal, old.sin * off_diagonal, sin * old.residual_norm)
        basis = image / jnp.where(off_diagonal > 0, off_diagonal, 1)
        direction = (state.basis - above * state.direction - old.far_above * state.last_direction) / length
        x = state.x + cos * old.residual_norm * direction
        residual = sin**2 * state.residual - cos * new.residual_norm * basis
        solved = total((units * residual) ** 2) <= goal
        vectors = x, residual, basis, state.basis, direction, state.direction
        return _State(*vectors, off_diagonal, new, state.steps + 1, solved, flat)

    # A NaN in `b` ends the loop at once, and reaches the result.
    zeros, zero = jnp.zeros_like(b), jnp.zeros_like(norm)
    vectors = 0 * b, b, b / jnp.where(norm > 0, norm, 1), zeros, zeros, zeros
    rotation = _Rotation(zero - 1, zero, zero, zero, norm)
    state = _State(*vectors, zero, rotation, jnp.int32(0), ~(norm > 0), jnp.bool_(False))
    state = lax.while_loop(lambda s: ~(s.solved | s.flat) & (s.steps < max_steps), step, state)
    # What is left of `b` is then its part in the null space, the only such direction that `x` can contain.
    along, size = totals([state.x * state.residual, state.residual**2])
    x = state.x - jnp.where(state.flat, along / size, 0) * state.residual
    return x, state.solved | state.flat
