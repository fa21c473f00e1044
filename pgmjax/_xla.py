"""Array operations in the forms that XLA compiles and runs fastest. None changes a result.

On a CPU each distinct fused loop takes about 10 ms to compile, and a step is bound by memory traffic.
Vectors may have a last axis of lanes, one for each member of a batch, so that one index fetches them all.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import Tracer, eval_context
from jaxtyping import Array, DTypeLike, Float, Int, Shaped

Constants = TypeVar("Constants")
State = TypeVar("State")
Vector = Float[Array, "n *lanes"]

_TRUSTED = lax.GatherScatterMode.PROMISE_IN_BOUNDS

ONE_THREAD = {"xla_disable_hlo_passes": "cpu-parallel-task-assigner", "xla_cpu_prefer_vector_width": 512}
"""XLA would split each short scatter between threads, and spend longer on the handover than on the work.

Where a CPU has the wider vectors, they make random numbers nearly twice as fast.
"""

product = partial(jnp.matmul, precision="highest")
"""A GPU would otherwise round float32 products to about three digits."""


def take(values: Shaped[Array, "n *lanes"], indices: Int[Array, " k"]) -> Shaped[Array, "k *lanes"]:
    """`values[indices]`, for indices known to be in range."""
    layout = lax.GatherDimensionNumbers(tuple(range(1, values.ndim)), (0,), (0,))
    return lax.gather(values, lax.expand_dims(indices, [1]), layout, (1, *values.shape[1:]), mode=_TRUSTED)


def beside(shared: Shaped[Array, " n"], vector: Vector) -> Shaped[Array, "n *lanes"]:
    """Something that all lanes share, shaped to broadcast against `vector`."""
    return lax.expand_dims(shared, range(1, vector.ndim))


def spread(weights: Float[Array, " rules"], rule: Int[Array, " k"]) -> Float[Array, " k"]:
    """`weights[rule]`, read from several copies of each weight.

    The gradient is then many short sums. One long sum would be serial, and in float32 a percent off.
    """
    copies = 1 << min((len(rule) // (64 * len(weights))).bit_length(), 10)
    lane = lax.iota(rule.dtype, len(rule)) & (copies - 1)
    return take(jnp.repeat(weights, copies), rule * copies + lane)


def add_at(
    size: int, indices: Int[Array, " k"], values: Float[Array, "k *lanes"]
) -> Float[Array, "size *lanes"]:
    """`segment_sum`, for indices known to be in range."""
    return scatter_add(lax.full((size, *values.shape[1:]), 0, values.dtype), indices, values)


def totals(sums: Sequence[Vector], maxima: Sequence[Vector] = ()) -> Sequence[Float[Array, "*lanes"]]:
    """Sums, then maxima of non-negative values, all in one pass."""
    if sums[0].ndim > 1:  # a joint reduction does not vectorise across lanes
        return [*(x.sum(0) for x in sums), *(x.max(0) for x in maxima)]
    operations = [lax.add] * len(sums) + [lax.max] * len(maxima)
    zeros = (np.zeros((), sums[0].dtype),) * len(operations)

    def combine(left: Sequence[Array], right: Sequence[Array]) -> tuple[Array, ...]:
        return tuple(operation(a, b) for operation, a, b in zip(operations, left, right, strict=True))

    return lax.reduce((*sums, *maxima), zeros, combine, [0])


def total(values: Vector) -> Float[Array, "*lanes"]:
    """`sum`, as one loop. On its own it would be four, with its operand stored in between."""
    return totals([values], [values])[0]


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(tree))


def jit_short_steps(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """`jax.jit` for loops of short steps, which a CPU runs on one thread unless they are part of a trace."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        plain = jax.jit(function, static_argnames=static)
        alone = jax.jit(function, static_argnames=static, compiler_options=ONE_THREAD)

        def call(*arguments: Any, **options: Any) -> Any:
            if is_traced((arguments, options)) or jax.default_backend() != "cpu":
                return plain(*arguments, **options)
            with eval_context():  # a jit with options cannot be part of another
                return alone(*arguments, **options)

        return call

    return decorate


def to_device(values: Any, dtype: DTypeLike) -> Array:
    """`jnp.asarray`, which would compile a small program for each shape of host array."""
    if isinstance(values, Array) or is_traced(values):
        return jnp.asarray(values, dtype)
    return jax.device_put(np.asarray(values, dtype))


def reshaped(values: Array, shape: Sequence[int]) -> Array:
    """`reshape`, which on its own would copy."""
    if is_traced(values) or jax.default_backend() != "cpu":
        return values.reshape(shape)
    return jax.device_put(np.asarray(values).reshape(shape))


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
    indices = jnp.asarray(np.arange(2, dtype=np.int32))
    zeros = jnp.asarray(np.multiply.outer([0.0, -0.0], np.ones(parts[0].shape[1:])), parts[0].dtype)
    return jnp.concatenate([scatter_add(part, indices, zeros) for part in parts])


def scatter_add(into: Vector, indices: Int[Array, " k"], values: Float[Array, "k *lanes"]) -> Vector:
    """`into.at[indices].add(values)`, for indices known to be in range."""
    layout = lax.ScatterDimensionNumbers(tuple(range(1, values.ndim)), (0,), (0,))
    return lax.scatter_add(into, lax.expand_dims(indices, [1]), values, layout, mode=_TRUSTED)
