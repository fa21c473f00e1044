"""Uniform and normal draws from a seed for each row, so that no row depends on how a batch is divided.

On a CPU `jax.random.normal` takes several times as long as the rest of sampling, in Threefry and `erf_inv`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, DTypeLike, Float, PRNGKeyArray, UInt32

from ._xla import stored

Seeds = UInt32[Array, "2 lanes"]

_SINE = [(-1) ** (power // 2) / math.factorial(power) for power in range(21, 0, -2)]


@jax.jit(static_argnames="shape")
def seeds(key: PRNGKeyArray, shape: tuple[int, ...]) -> UInt32[Array, "*shape 2"]:
    return jax.random.bits(key, (*shape, 2), np.uint32)


def deviations_of(variances: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    is_noisy = variances > 0  # the root of 0 has no derivative
    return jnp.sqrt(jnp.where(is_noisy, variances, 1)) * is_noisy


def stream(seeds: Seeds, number: ArrayLike) -> Seeds:
    """Other seeds. Philox's keys give independent streams however little they differ."""
    return seeds + jnp.asarray(number).astype(np.uint32)


def uniforms(seeds: Seeds, size: int, dtype: DTypeLike) -> Float[Array, "size lanes"]:
    """In [0, 1)."""

    def each(seed: UInt32[Array, "2"]) -> Array:
        return jax.random.uniform(jax.random.wrap_key_data(seed, impl="philox4x32"), (size,), dtype)

    return stored(jax.vmap(each, 1, 1)(seeds))


def normals(seeds: Seeds, size: int, dtype: DTypeLike) -> Float[Array, "size lanes"]:
    """By Box and Muller's transform."""
    pairs = (size + 1) // 2
    distance, turn = uniforms(seeds, 2 * pairs, dtype).reshape(2, pairs, seeds.shape[1])
    # A triangle wave, a quarter turn apart for the two of a pair, folds the angle to within a right one.
    # There Taylor's series is exact to rounding, and unlike `sin` it vectorises.
    turn = turn + np.array([-0.5, -0.25], dtype)[:, None, None]
    angle = math.tau * (abs(jnp.where(turn < 0.5, turn, turn - 1)) - 0.25)
    sine = angle * _horner(_SINE[0 if np.dtype(dtype).itemsize > 4 else 5 :], angle**2)
    return stored(sine * jnp.sqrt(-2 * jnp.log(1 - distance))).reshape(2 * pairs, seeds.shape[1])[:size]


def _horner(coefficients: list[float], x: Array) -> Array:
    total = jnp.zeros_like(x)
    for coefficient in coefficients:
        total = total * x + coefficient
    return total
