"""The compiled queries on a network: arrays in, and for each row an answer with a fault code."""

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, UInt32

from .._float64 import in_float64, remainder
from .._random import deviations_of, normals
from .._xla import take
from . import _posterior as posterior
from ._batches import Batched, by_lanes
from ._elimination.factors import PerNode
from ._elimination.steps import Stored
from ._equations import Parameters, from_children, propagate
from ._faults import Code, Fault, overflows, unusable, worst, worst_in_rows
from ._graph import Edges, Wiring
from ._posterior import Pattern, usable

Rows = Float[Array, "*batch nodes"]
Seeds = UInt32[Array, "*batch 2"]


class Question(NamedTuple):
    asked: Int[Stored, " asked"]
    given: Int[Stored, " given"]  # padded with positions past the last node


def _compiled(*static: str, wide: bool = True) -> Callable[[Callable[..., Any]], Batched]:
    """For a function of a model's parts and tables, which returns an answer, a code and shared results."""

    def decorate(function: Callable[..., Any]) -> Batched:
        def validating(model: tuple[Any, ...], *tables: Array, **options: Any) -> tuple[Any, Any]:
            parameters, links, *rest = lax.optimization_barrier(model)  # XLA folds constants very slowly
            parameters, fault = usable(parameters, links.edges if isinstance(links, Wiring) else links)
            answer, code, *shared = function(parameters, links, *rest, *tables, **options)
            return (answer, jnp.maximum(code, fault)), shared

        def call(model: tuple[Any, ...], *tables: Array, **options: Any) -> tuple[Any, Any]:
            precision = jnp.finfo(model[0].variances.dtype)
            return (in_float64(validating) if wide else validating)(
                model, *tables, precision=precision, **options
            )

        call.__name__ = function.__name__
        return Batched(call, static)

    return decorate


def _entries(wiring: Wiring, shared: bool) -> int:
    return 4 * len(wiring.plan.diagonal) if shared else wiring.plan.entry_count


@_compiled("shared")
def marginals(
    parameters: Parameters, wiring: Wiring, rows: Rows, *, shared: bool, precision: jnp.finfo
) -> tuple[tuple[Rows, Rows], Code]:
    def factored(values: PerNode) -> tuple[Pattern, Any]:
        pattern = Pattern(parameters, wiring, ~jnp.isnan(values))
        return pattern, pattern.variance()

    common = factored(rows.reshape(-1, rows.shape[-1])[:1].T) if shared else None

    @jax.checkpoint
    def each(values: PerNode) -> tuple[tuple[PerNode, PerNode], Code]:
        return posterior.marginals(*(common or factored(values)), values, precision)

    return by_lanes(each, _entries(wiring, shared), rows)


@_compiled("shared")
def log_prob(
    parameters: Parameters, wiring: Wiring, rows: Rows, *, shared: bool, precision: jnp.finfo
) -> tuple[Float[Array, "*batch"], Code]:
    def each(values: PerNode) -> tuple[Array, Code]:
        return posterior.log_prob(parameters, wiring, values, shared, precision)

    return by_lanes(each, _entries(wiring, shared), rows)


@_compiled()
def complete_log_prob(
    parameters: Parameters, edges: Edges, rounding: Array | None, rows: Rows, *, precision: jnp.finfo
) -> tuple[Float[Array, "*batch"], Code]:
    each = partial(posterior.complete_log_prob, parameters, edges, rounding, precision=precision)
    return by_lanes(each, 4 * rows.shape[-1] + len(edges.parents), rows)


@_compiled(wide=False)
def sample(
    parameters: Parameters,
    edges: Edges,
    generations: Int[Array, "steps size"],
    seeds: Seeds,
    *,
    precision: jnp.finfo,
) -> tuple[Rows, Code]:
    def each(seeds: UInt32[Array, "2 lanes"]) -> tuple[PerNode, Code]:
        own = parameters.intercepts[:, None] + _shocks(parameters, seeds)
        draws = propagate(parameters.coefficients, edges, generations, own)
        return draws, worst({Fault.overflow: overflows(precision, draws)})

    return by_lanes(each, 4 * len(parameters.variances), seeds)


@_compiled("shared")
def posterior_sample(
    parameters: Parameters, wiring: Wiring, rows: Rows, seeds: Seeds, *, shared: bool, precision: jnp.finfo
) -> tuple[Rows, Code]:
    def each(values: PerNode, seeds: UInt32[Array, "2 lanes"]) -> tuple[PerNode, Code]:
        draw = posterior.given(parameters, wiring, values, shared, _shocks(parameters, seeds))
        return draw.mean, worst(draw.faults() | {Fault.overflow: overflows(precision, draw.mean)})

    return by_lanes(each, _entries(wiring, shared), rows, seeds)


def _shocks(parameters: Parameters, seeds: UInt32[Array, "2 lanes"]) -> PerNode:
    deviations = deviations_of(parameters.variances)
    return deviations[:, None] * normals(seeds, len(deviations), deviations.dtype)


@_compiled()
def query(
    parameters: Parameters,
    wiring: Wiring,
    question: Question,
    values: Float[Array, "*batch given"],
    *,
    precision: jnp.finfo,
) -> tuple[Float[Array, "*batch asked"], Code, Array, Array]:
    """The means, and last the covariance with its remainder.

    A column of the inverse holds a node's covariances, and how its mean depends on every right-hand side.
    """
    size, (asked, given) = len(parameters.variances), question
    pattern = Pattern(parameters, wiring, jnp.zeros((size, 1), bool).at[given].set(True, mode="drop"))

    def columns(nodes: Int[Array, "1 lanes"]) -> tuple[Array, Array, Array]:
        units = (lax.iota(nodes.dtype, size)[:, None] == nodes).astype(values.dtype)
        covariances, slopes = pattern.solve(units * ~pattern.observed, 0 * units)
        gains = units + from_children(wiring.edges, parameters.coefficients, slopes) - slopes
        offsets = jnp.matmul(parameters.intercepts, slopes, precision="highest")
        return take(covariances, asked), gains.at[given].get(mode="fill", fill_value=0), offsets

    covariance, gain, offset = by_lanes(columns, _entries(wiring, True), asked[:, None])
    variance, cancelled = pattern.settled(covariance.diagonal()[:, None], asked)
    covariance = (covariance + covariance.T) / 2
    covariance -= lax.stop_gradient(covariance) * ((variance == 0) | (variance.T == 0))
    mean = offset + jnp.matmul(jnp.where(jnp.isfinite(values), values, 0), gain.T, precision="highest")
    codes = [
        worst(pattern.faults())[0],
        worst({Fault.cancellation: cancelled, Fault.overflow: overflows(precision, variance)}, asked)[0],
        worst_in_rows({Fault.overflow: overflows(precision, mean)}, asked),
        worst_in_rows(unusable(values), given),
    ]
    if wiring.held is not None:
        codes.append(
            by_lanes(partial(_contradictions, parameters, wiring, given), _entries(wiring, True), values)
        )
    return mean, reduce(jnp.maximum, codes), covariance, remainder(covariance, precision)


def _contradictions(
    parameters: Parameters,
    wiring: Wiring,
    given: Array,
    values: Float[Array, "given lanes"],
) -> Code:
    rows = jnp.full((len(parameters.variances), values.shape[1]), jnp.nan)
    rows = rows.at[given].set(jnp.nan_to_num(values), mode="drop")
    return worst(posterior.given(parameters, wiring, rows, True).faults())
