"""Array operations in the forms that XLA compiles and runs fastest. None changes a result.

On a CPU each distinct fused loop takes about 10 ms to compile, and a step is bound by memory traffic.
"""

from collections.abc import Sequence
from typing import TypeVar

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, Shaped

Constants = TypeVar("Constants")
State = TypeVar("State")
Vector = Float[Array, " n"]

_TRUSTED = lax.GatherScatterMode.PROMISE_IN_BOUNDS


def take(values: Shaped[Array, " n"], indices: Int[Array, " k"]) -> Shaped[Array, " k"]:
    """`values[indices]`, for indices known to be in range."""
    layout = lax.GatherDimensionNumbers((), (0,), (0,))
    return lax.gather(values, lax.expand_dims(indices, [1]), layout, (1,), mode=_TRUSTED)


def add_at(size: int, indices: Int[Array, " k"], values: Float[Array, " k"]) -> Float[Array, " size"]:
    """`segment_sum`, for indices known to be in range."""
    return _scatter_add(lax.full((size,), 0, values.dtype), indices, values)


def totals(sums: Sequence[Vector], maxima: Sequence[Vector] = ()) -> Sequence[Float[Array, ""]]:
    """Sums, then maxima of non-negative values, all in one pass."""
    operations = [lax.add] * len(sums) + [lax.max] * len(maxima)
    zeros = (np.zeros((), sums[0].dtype),) * len(operations)

    def combine(left: Sequence[Array], right: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(operation(a, b) for operation, a, b in zip(operations, left, right, strict=True))

    return lax.reduce((*sums, *maxima), zeros, combine, [0])


def in_loop(constants: Constants, state: State) -> tuple[Constants, State]:
    """Ties a loop's constants to its state, or XLA would keep widened copies of the compact arrays."""
    return lax.optimization_barrier((constants, state))


def stored(values: Vector) -> Vector:
    """Finite values to gather from. XLA would otherwise redo their arithmetic for every index.

    The CPU backend drops barriers before it fuses, but it will not repeat a division.
    """
    return values / (0 * values + 1)


def joined(parts: Sequence[Vector]) -> Vector:
    """`concatenate`. One loop over several sources does not vectorise, so an empty scatter ends each."""
    if len(parts) == 1:
        return parts[0]
    indices, zeros = (
        jnp.asarray(np.arange(2, dtype=np.int32)),
        jnp.asarray(np.array([0.0, -0.0], parts[0].dtype)),
    )
    return jnp.concatenate([_scatter_add(part, indices, zeros) for part in parts])


def _scatter_add(into: Vector, indices: Int[Array, " k"], values: Float[Array, " k"]) -> Vector:
    layout = lax.ScatterDimensionNumbers((), (0,), (0,))
    return lax.scatter_add(into, lax.expand_dims(indices, [1]), values, layout, mode=_TRUSTED)
