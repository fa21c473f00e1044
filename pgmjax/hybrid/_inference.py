"""The compiled queries on a hybrid network. Each lane is one row in one joint state of its discrete nodes."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from .._float64 import remainder
from .._random import Seeds
from .._xla import take
from ..gaussian import _forward as forward
from ..gaussian import _inference as gaussian
from ..gaussian import _posterior as posterior
from ..gaussian._batches import by_lanes
from ..gaussian._elimination.factors import PerNode
from ..gaussian._faults import Code, Fault, overflows, worst
from ..gaussian._graph import Wiring
from ..gaussian._weighted import moments
from ._structure import Lookup
from ._tables import Given, Positions, Tables, as_values, positions_of, usable

Rows = Float[Array, "*batch nodes"]


STEEPEST = 60.0
"""Bounds the log of the derivative at a probability of 0, which would otherwise overflow."""


class Links(NamedTuple):
    lookup: Lookup
    wiring: Wiring | None  # None if every continuous node is observed

    @property
    def entries(self) -> int:
        """About how many numbers one lane works on."""
        own = 4 * len(self.lookup.place) + 2 * len(self.lookup.first_coefficient)
        return own + (self.wiring.plan.entry_count if self.wiring else 0)


compiled = partial(gaussian.compiled, check=lambda tables, links: usable(tables, links.lookup))


def _in_state(lookup: Lookup, known: Positions, number: Int[Array, " lanes"]) -> tuple[Positions, Array]:
    """The joint state of this number among those that are open, and whether there are so many."""
    radix = jnp.where(known < 0, lookup.sizes[:, None], 1)
    reach = lax.cumprod(radix)
    return jnp.where(
        known < 0, lax.rem(lax.div(number[None], lax.div(reach, radix)), radix), known
    ), number < reach[-1]


class _Components(NamedTuple):
    answer: Any
    positions: Int[Array, "rows states discrete"]
    weights: Float[Array, "rows states"]
    log_weights: Float[Array, "rows states"]
    log_prob: Float[Array, " rows"]
    code: Code

    @property
    def posterior_code(self) -> Code:
        """Impossible evidence has a density, but no posterior."""
        return jnp.maximum(self.code, worst({Fault.impossible: jnp.isneginf(self.log_prob)[None]}))


class _Enumeration:
    """Some rows in each of `count` joint states. It lasts for one trace."""

    def __init__(self, tables: Tables, links: Links, values: PerNode, count: int, precision: jnp.finfo):
        self.tables, self.links, self.count, self.precision = tables, links, count, precision
        self.known, code = positions_of(links.lookup, values)
        self.values = take(values, links.lookup.continuous)
        self.code = jnp.maximum(code, worst({Fault.infinite: jnp.isinf(self.values)}))

    def map(self, function: Callable[[Given, PerNode], tuple[Any, Array, Code]]) -> _Components:
        """`function` returns an answer, the log density of the values, and a code."""
        lookup, rows = self.links.lookup, self.values.shape[1]

        @jax.checkpoint
        def each(lanes: Int[Array, "1 lanes"]) -> tuple[Any, ...]:
            row, number = jnp.divmod(lanes[0], self.count)
            positions, exists = _in_state(lookup, self.known[:, row], number)
            given = Given(self.tables, lookup, positions)
            (answer, density, code), (prior, is_possible) = (
                function(given, self.values[:, row]),
                given.probability(),
            )
            return answer, positions, prior + density, is_possible * exists, code

        lanes = lax.iota(np.int32, rows * self.count).reshape(rows, -1, 1)
        answer, positions, logs, is_possible, codes = by_lanes(each, self.links.entries, lanes)
        top = lax.stop_gradient(logs.max(1, where=is_possible > 0, initial=-1e300))[:, None]
        shares = is_possible * jnp.exp(jnp.minimum(logs - top, STEEPEST))
        total = jnp.where(has_any := is_possible.any(1), shares.sum(1), 1)
        log_prob = top[:, 0] + jnp.log(total)
        return _Components(
            answer,
            positions,
            weights=shares / total[:, None],
            log_weights=jnp.where(is_possible > 0, logs - log_prob[:, None], -jnp.inf),
            log_prob=jnp.where(has_any, log_prob, -jnp.inf),
            code=jnp.maximum(self.code, (codes * (is_possible > 0)).max(1)),
        )

    def density(self, given: Given, values: PerNode) -> tuple[None, Array, Code]:
        if self.links.wiring:
            return None, *posterior.log_prob(
                given.parameters, self.links.wiring, values, False, self.precision
            )
        known = jnp.where(jnp.isfinite(values), values, 0)
        density = forward.log_density(given.parameters, self.links.lookup.edges, known, jnp.array([[True]]))
        return None, density, worst({Fault.overflow: overflows(self.precision, density)[None]})

    def marginals(self, given: Given, values: PerNode) -> tuple[tuple[PerNode, PerNode], Array, Code]:
        if not self.links.wiring:
            return (values, jnp.zeros_like(values)), *self.density(given, values)[1:]
        own = posterior.given(given.parameters, self.links.wiring, values, False)
        answer, code = posterior.marginals(own.pattern, own.pattern.variance(), values, self.precision)
        return answer, own.log_prob(), code

    def joint(self, asked: Array, given: Given, values: PerNode) -> tuple[tuple[Array, Array], Array, Code]:
        assert self.links.wiring
        own = posterior.given(given.parameters, self.links.wiring, values, False)

        def column(node: Array) -> Array:
            unit = ((lax.iota(np.int32, len(values))[:, None] == node) & ~own.pattern.observed) * 1.0
            return take(own.pattern.solve(unit, 0 * unit)[0], asked)

        covariance = lax.map(column, asked)
        covariance = (covariance + covariance.swapaxes(0, 1)) / 2
        variance, cancelled = own.pattern.settled(covariance.diagonal().T, asked)
        found = {
            Fault.cancellation: cancelled,
            Fault.overflow: overflows(self.precision, variance, own.mean[asked]),
        }
        code = jnp.maximum(worst(own.faults()), worst(found, asked))
        return (take(own.mean, asked), covariance), own.log_prob(), code


def _over_rows(
    function: Callable[[_Enumeration], Any],
    tables: Tables,
    links: Links,
    rows: Rows,
    count: int,
    precision: jnp.finfo,
) -> Any:
    """`function` returns its results with the rows first."""

    def each(values: PerNode) -> Any:
        return jax.tree.map(jnp.transpose, function(_Enumeration(tables, links, values, count, precision)))

    return by_lanes(each, links.entries * count, rows)


@compiled("count")
def log_prob(
    tables: Tables, links: Links, rows: Rows, *, count: int, precision: jnp.finfo
) -> tuple[Array, Code]:
    def each(states: _Enumeration) -> tuple[Array, Code]:
        components = states.map(states.density)
        return components.log_prob, components.code

    return _over_rows(each, tables, links, rows, count, precision)


@compiled("count")
def state_weights(
    tables: Tables, links: Links, rows: Rows, *, count: int, precision: jnp.finfo
) -> tuple[Array, Code]:
    def each(states: _Enumeration) -> tuple[Array, Code]:
        components = states.map(states.density)
        return components.weights, components.posterior_code

    return _over_rows(each, tables, links, rows, count, precision)


@compiled("count")
def marginals(
    tables: Tables, links: Links, rows: Rows, *, count: int, precision: jnp.finfo
) -> tuple[tuple[Rows, Rows, Float[Array, "*batch states"]], Code]:
    lookup = links.lookup

    def each(states: _Enumeration) -> tuple[tuple[Array, Array, Array], Code]:
        (means, variances), positions, weights, *_ = components = states.map(states.marginals)
        slots = lookup.first_state + positions
        mean, between = moments(weights, jnp.concatenate([lookup.state_number[slots], means], 2))
        within = jnp.pad((weights[..., None] * variances).sum(1), ((0, 0), (len(lookup.sizes), 0)))
        chances = probabilities(weights, slots, len(lookup.state_node))
        return (
            mean[:, lookup.place],
            (between + within)[:, lookup.place],
            chances,
        ), components.posterior_code

    return _over_rows(each, tables, links, rows, count, precision)


@partial(jnp.vectorize, excluded=[2], signature="(k),(k,d)->(s)")
def probabilities(weights: Array, slots: Array, size: int) -> Array:
    """The weight of each state, from the slots of those that each component has."""
    return jnp.zeros(size, weights.dtype).at[slots].add(weights[:, None])


@compiled("count")
def query(
    tables: Tables, links: Links, asked: Int[Array, " asked"], rows: Rows, *, count: int, precision: jnp.finfo
) -> tuple[tuple[Array, ...], Code]:
    """The arrays of a `Mixture`."""

    def each(states: _Enumeration) -> tuple[tuple[Array, ...], Code]:
        components = states.map(partial(states.joint, asked) if len(asked) else states.density)
        answer, positions, weights, log_weights, *_ = components
        mean, covariance = answer or (jnp.zeros((*weights.shape, 0)), jnp.zeros((*weights.shape, 0, 0)))
        arrays = weights, log_weights, positions, mean, covariance, remainder(covariance, precision)
        return arrays, components.posterior_code

    return _over_rows(each, tables, links, rows, count, precision)


@compiled()
def posterior_sample(
    tables: Tables,
    links: Links,
    rows: Rows,
    numbers: Int[Array, "*batch 1"],
    seeds: Array,
    *,
    precision: jnp.finfo,
) -> tuple[Rows, Code]:
    """Each row in the joint state of its number."""
    lookup, wiring = links
    assert wiring

    def each(values: PerNode, number: Array, seeds: Seeds) -> tuple[PerNode, Code]:
        positions, _ = _in_state(lookup, positions_of(lookup, values)[0], number[0])
        parameters = Given(tables, lookup, positions).parameters
        own = posterior.given(
            parameters, wiring, take(values, lookup.continuous), False, forward.shocks(parameters, seeds)
        )
        return as_values(lookup, positions, own.mean), worst({Fault.overflow: overflows(precision, own.mean)})

    return by_lanes(each, links.entries, rows, numbers, seeds)
