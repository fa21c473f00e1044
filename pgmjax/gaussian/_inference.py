"""The compiled queries on a network: arrays in, and an answer out with a fault code for each row."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from .._float64 import in_float64, remainder
from .._xla import take
from . import _posterior as posterior
from ._dense import Moments
from ._elimination import PerNode
from ._equations import Parameters, from_children, propagate
from ._faults import Code, Fault, overflows, worst
from ._graph import Edges, Wiring
from ._posterior import Pattern, Posterior, usable

Rows = Float[Array, "*batch nodes"]

CPU_ENTRIES, MOST_CPU_LANES = 2**16, 256
"""The most slots times lanes that a CPU works on at once, which then stay in its cache."""
FEWEST_CPU_LANES = 8
"""Even beyond the cache, this many lanes share the cost of an index."""
MOST_ENTRIES = 2**24
"""The same for any device, which bounds the working memory."""


def by_lanes(function: Callable[[Array], Any], rows: Array, slots: int) -> Any:
    """`function`, which wants the batch in its last axis, over the rows in equal chunks."""
    batch, flat = rows.shape[:-1], rows.reshape(-1 if rows.size else 0, rows.shape[-1])
    count, most = len(flat), max(MOST_ENTRIES // slots, 1)
    if jax.default_backend() == "cpu":
        most = min(max(CPU_ENTRIES // slots, FEWEST_CPU_LANES), MOST_CPU_LANES, most)
    # Lanes that divide the rows save copying them, and the results.
    options = range(min(most, max(count, 1)), min(most, count) // 2, -1)
    lanes = min(options, key=lambda lanes: (count % lanes > 0, lanes % 4 > 0))
    chunks = jnp.pad(flat, ((0, -count % lanes), (0, 0))).reshape(-1, lanes, rows.shape[-1])

    def each(chunk: Array) -> Any:
        return jax.tree.map(jnp.transpose, function(chunk.T))

    if len(chunks) == 1:
        results = jax.tree.map(lambda part: part[None], each(chunks[0]))
    else:
        results = lax.map(each, chunks)
    return jax.tree.map(
        lambda part: lax.collapse(part, 0, 2)[:count].reshape((*batch, *part.shape[2:])), results
    )


def compiled(*static: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Jits a function of parameters and edges that runs in float64, and whose last result is a code."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @in_float64
        def wide(parameters: Parameters, links: Any, *arguments: Any, **options: Any) -> Any:
            parameters, fault = usable(parameters, getattr(links, "edges", links))
            answer, code = function(parameters, links, *arguments, **options)
            return answer, jnp.maximum(code, fault)

        def call(parameters: Parameters, *arguments: Any, **options: Any) -> Any:
            return wide(parameters, *arguments, precision=jnp.finfo(parameters.variances.dtype), **options)

        call.__name__ = function.__name__
        return jax.jit(call, static_argnames=static)

    return decorate


def _slots(wiring: Wiring, shared: bool) -> int:
    return 2 * len(wiring.plan.diagonal) if shared else wiring.plan.entry_count


@compiled("shared")
def marginals(
    parameters: Parameters, wiring: Wiring, rows: Rows, *, shared: bool, precision: jnp.finfo
) -> tuple[tuple[Rows, Rows], Code]:
    each = partial(posterior.marginals, parameters, wiring, shared=shared, precision=precision)
    return by_lanes(jax.checkpoint(each), rows, _slots(wiring, shared))


@compiled("shared")
def log_prob(
    parameters: Parameters, wiring: Wiring, rows: Rows, *, shared: bool, precision: jnp.finfo
) -> tuple[Float[Array, "*batch"], Code]:
    def each(values: Array) -> tuple[Array, Code]:
        return posterior.log_prob(parameters, wiring, values, shared, precision)

    return by_lanes(each, rows, _slots(wiring, shared))


@compiled()
def complete_log_prob(
    parameters: Parameters, edges: Edges, rows: Rows, *, precision: jnp.finfo
) -> tuple[Float[Array, "*batch"], Code]:
    each = partial(posterior.complete_log_prob, parameters, edges, precision=precision)
    return by_lanes(each, rows, rows.shape[-1] + len(edges.parents))


@jax.jit(static_argnames="shape")
def sample(
    parameters: Parameters, edges: Edges, generations: Array, key: PRNGKeyArray, shape: tuple[int, ...]
) -> tuple[Rows, Code]:
    parameters, code = usable(parameters, edges)
    size, dtype = len(parameters.variances), parameters.variances.dtype

    def each(normals: PerNode) -> tuple[PerNode, Code]:
        own = parameters.intercepts[:, None] + _deviations(parameters) * normals
        draws = propagate(parameters.coefficients, edges, generations, own)
        return draws, worst({Fault.overflow: ~jnp.isfinite(draws)})

    draws, codes = by_lanes(each, jax.random.normal(key, (*shape, size), dtype), size)
    return draws, jnp.maximum(code, codes.max(initial=0))


@compiled("shape", "shared")
def posterior_sample(
    parameters: Parameters,
    wiring: Wiring,
    rows: Rows,
    key: PRNGKeyArray,
    *,
    shape: tuple[int, ...],
    shared: bool,
    precision: jnp.finfo,
) -> tuple[Rows, Code]:
    def each(both: Float[Array, "2*nodes lanes"]) -> tuple[PerNode, Code]:
        values, normals = jnp.split(both, 2)
        draw = Posterior(parameters, wiring, values, shared, _deviations(parameters) * normals)
        return draw.mean, worst(draw.faults(precision) | {Fault.overflow: overflows(precision, draw.mean)})

    normals = jax.random.normal(key, (*shape, *rows.shape), precision.dtype).astype(rows.dtype)
    both = jnp.concatenate(jnp.broadcast_arrays(rows, normals), -1)
    draws, codes = by_lanes(each, both, _slots(wiring, shared))
    return draws, codes.max(range(len(shape)), initial=0)


def _deviations(parameters: Parameters) -> Float[Array, "nodes 1"]:
    is_noisy = parameters.variances > 0  # the root of 0 has no derivative
    return (jnp.sqrt(jnp.where(is_noisy, parameters.variances, 1)) * is_noisy)[:, None]


@compiled()
def query(
    parameters: Parameters,
    wiring: Wiring,
    asked: Int[Array, " asked"],
    given: Int[Array, " given"],
    values: Float[Array, "given *batch"],
    *,
    precision: jnp.finfo,
) -> tuple[Moments, Code]:
    """Positions past the last node in `given` are padding.

    A column of the inverse holds a node's covariances, and how its mean depends on every right-hand side.
    """
    size = len(parameters.variances)
    pattern = Pattern(parameters, wiring, jnp.zeros((size, 1), bool).at[given].set(True, mode="drop"))

    def columns(nodes: Int[Array, "1 lanes"]) -> tuple[Array, Array, Array]:
        units = (lax.iota(nodes.dtype, size)[:, None] == nodes).astype(values.dtype)
        covariances, slopes = pattern.solve(units * ~pattern.observed, 0 * units)
        gains = units + from_children(wiring.edges, parameters.coefficients, slopes) - slopes
        offsets = jnp.matmul(parameters.intercepts, slopes, precision="highest")
        return take(covariances, asked), gains.at[given].get(mode="fill", fill_value=0), offsets

    covariance, gain, offset = by_lanes(columns, asked[:, None], _slots(wiring, True))
    variance = jnp.zeros((size, 1)).at[asked, 0].set(covariance.diagonal())
    variance, cancelled = pattern.settled(variance, pattern.factors.own[0])
    variance, is_asked = variance[asked, 0], jnp.zeros((size, 1), bool).at[asked].set(True)
    covariance = (covariance + covariance.T) / 2
    covariance -= lax.stop_gradient(covariance) * ((variance == 0) | (variance[:, None] == 0))
    known = jnp.where(jnp.isfinite(values), values, 0)
    mean = offset + jnp.tensordot(known, gain, (0, 1), precision="highest")
    found = pattern.faults()
    found[Fault.cancellation] |= cancelled & is_asked
    code = jnp.maximum(worst(found)[0], _row_faults(parameters, wiring, given, values, precision))
    too_large = worst({Fault.overflow: jnp.moveaxis(overflows(precision, mean, variance), -1, 0)}, asked)
    return Moments(mean, covariance, remainder(covariance, precision)), jnp.maximum(code, too_large)


def _row_faults(
    parameters: Parameters, wiring: Wiring, given: Array, values: Array, precision: jnp.finfo
) -> Code:
    code = worst({Fault.missing: jnp.isnan(values), Fault.infinite: jnp.isinf(values)}, given)
    if wiring.held is None:
        return code

    def each(values: Float[Array, "given lanes"]) -> Code:
        spread = jnp.full((len(parameters.variances), values.shape[1]), jnp.nan)
        spread = spread.at[given].set(jnp.nan_to_num(values), mode="drop")
        return worst(Posterior(parameters, wiring, spread, True).faults(precision))

    return jnp.maximum(code, by_lanes(each, jnp.moveaxis(values, 0, -1), _slots(wiring, True)))
