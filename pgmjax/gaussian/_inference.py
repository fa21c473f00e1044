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
from .._xla import product, take
from . import _posterior as posterior
from ._batches import Batched, by_lanes
from ._bounds import Bounds
from ._elimination.factors import PerNode
from ._elimination.steps import Stored
from ._equations import Parameters, from_children
from ._faults import Code, Fault, overflows, unusable, worst, worst_in_rows
from ._forward import Generations, Held, draw, shocks, weighted_draw
from ._graph import Edges, Wiring
from ._posterior import Pattern, usable

Rows = Float[Array, "*batch nodes"]
Seeds = UInt32[Array, "*batch 2"]


class Question(NamedTuple):
    asked: Int[Stored, " asked"]
    given: Int[Stored, " given"]  # padded with positions past the last node


def _usable(parameters: Parameters, links: Wiring | Edges) -> tuple[Parameters, Code]:
    return usable(parameters, links.edges if isinstance(links, Wiring) else links)


def compiled(
    *static: str, wide: bool = True, check: Callable[..., Any] = _usable
) -> Callable[[Callable[..., Any]], Batched]:
    """For a function of a model's parts and tables, which returns an answer, a code and shared results."""

    def decorate(function: Callable[..., Any]) -> Batched:
        def validating(model: tuple[Any, ...], *tables: Array, **options: Any) -> tuple[Any, Any]:
            parameters, links, *rest = lax.optimization_barrier(model)  # XLA folds constants very slowly
            parameters, fault = check(parameters, links)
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


@compiled("shared")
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


@compiled("shared")
def log_prob(
    parameters: Parameters, wiring: Wiring, rows: Rows, *, shared: bool, precision: jnp.finfo
) -> tuple[Float[Array, "*batch"], Code]:
    def each(values: PerNode) -> tuple[Array, Code]:
        return posterior.log_prob(parameters, wiring, values, shared, precision)

    return by_lanes(each, _entries(wiring, shared), rows)


@compiled()
def complete_log_prob(
    parameters: Parameters, edges: Edges, rounding: Array | None, rows: Rows, *, precision: jnp.finfo
) -> tuple[Float[Array, "*batch"], Code]:
    each = partial(posterior.complete_log_prob, parameters, edges, rounding, precision=precision)
    return by_lanes(each, 4 * rows.shape[-1] + len(edges.parents), rows)


@compiled(wide=False)
def sample(
    parameters: Parameters,
    edges: Edges,
    generations: Generations,
    held: Int[Array, " held"],
    values: Float[Array, "*batch held"],
    seeds: Seeds,
    *,
    precision: jnp.finfo,
) -> tuple[Rows, Code]:
    """Every parent of a node that is `held` at its `values` is held too."""

    def each(values: Float[Array, "held lanes"], seeds: UInt32[Array, "2 lanes"]) -> tuple[PerNode, Code]:
        draws = draw(parameters, edges, generations, seeds, Held.at(held, values, len(parameters.variances)))
        return draws, jnp.maximum(
            worst({Fault.overflow: overflows(precision, draws)}),
            worst({Fault.infinite: jnp.isinf(values)}, held),
        )

    return by_lanes(each, 4 * len(parameters.variances), values, seeds)


@compiled(wide=False)
def weighted_sample(
    parameters: Parameters,
    edges: Edges,
    generations: Generations,
    bounds: Bounds,
    seeds: Seeds,
    *,
    precision: jnp.finfo,
) -> tuple[tuple[Rows, Float[Array, "*batch"]], Code]:
    def each(seeds: UInt32[Array, "2 lanes"]) -> tuple[tuple[PerNode, Array], Code]:
        draws, log_weights = weighted_draw(parameters, edges, generations, seeds, bounds)
        return (draws, log_weights), worst({Fault.overflow: overflows(precision, draws)})

    answer, codes = by_lanes(each, 4 * len(parameters.variances), seeds)
    found = bounds.faults() | {Fault.exact: bounds.is_point & (parameters.variances == 0)}
    return answer, jnp.maximum(codes, worst(found))


@compiled("shared")
def posterior_sample(
    parameters: Parameters, wiring: Wiring, rows: Rows, seeds: Seeds, *, shared: bool, precision: jnp.finfo
) -> tuple[Rows, Code]:
    def each(values: PerNode, seeds: UInt32[Array, "2 lanes"]) -> tuple[PerNode, Code]:
        given = posterior.given(parameters, wiring, values, shared, shocks(parameters, seeds))
        return given.mean, worst(given.faults() | {Fault.overflow: overflows(precision, given.mean)})

    return by_lanes(each, _entries(wiring, shared), rows, seeds)


@compiled()
def posterior_root(
    parameters: Parameters, wiring: Wiring, row: Float[Array, " nodes"], *, precision: jnp.finfo
) -> tuple[Float[Array, " nodes"], Code, Float[Array, "nodes nodes"]]:
    """The mean, and last what a deviation of each node's noise adds to a draw."""
    given = posterior.given(parameters, wiring, row[:, None], True)
    deviations = jnp.diag(deviations_of(parameters.variances))
    root = jnp.where(given.pattern.observed, 0, given.pattern.solve(0 * deviations, deviations)[0])
    code = worst(
        given.faults()
        | {Fault.overflow: overflows(precision, given.mean, 8 * abs(root).sum(1, keepdims=True))}
    )
    return given.mean[:, 0], code[0], root.T


@partial(Batched, static=("group",))
def from_root(model: tuple[Array, None, Array], seeds: Seeds, *, group: int) -> tuple[Rows, None]:
    """A `group` of draws from each seed, which lie as the product wants them."""
    mean, _, root = model
    noise = jax.vmap(lambda seed: normals(seed[:, None], group * len(mean), mean.dtype))(seeds)
    return mean + product(noise.reshape(len(seeds), group, len(mean)), root), None


@compiled()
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
