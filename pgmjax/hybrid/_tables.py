"""A hybrid network's parameters, and what they are in given states. Arrays end in lanes."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._products import in_logs
from .._random import Seeds, uniforms
from .._schedule import Stored
from .._xla import add_at, scatter_add, take
from ..gaussian._equations import Parameters
from ..gaussian._faults import Code, Fault, worst
from ._structure import Lookup

Positions = Int[Array, "discrete lanes"]
"""Which of its states each discrete node is in, or -1 if that is not known."""


class Tables(NamedTuple):
    intercepts: Float[Stored, " cases"]
    coefficients: Float[Stored, " coefficients"]
    variances: Float[Stored, " cases"]
    probabilities: Float[Stored, " probabilities"]


def usable(tables: Tables, lookup: Lookup) -> tuple[Tables, Code]:
    """The tables with each case's probabilities scaled to a sum of 1, or harmless ones if any is invalid."""

    def sums(probabilities: Array) -> Array:
        return take(
            add_at(len(probabilities), lookup.probability_case, probabilities), lookup.probability_case
        )

    rules = True, True, tables.variances > 0, (tables.probabilities >= 0) & (sums(tables.probabilities) > 0)
    is_valid = jnp.concatenate(
        [jnp.isfinite(table) & rule for table, rule in zip(tables, rules, strict=True)]
    )
    code = worst({Fault.table: ~is_valid}, jnp.concatenate(lookup.owners))
    tables = jax.tree.map(lambda table: jnp.where(code > 0, 1, table), tables)
    return tables._replace(probabilities=tables.probabilities / sums(tables.probabilities)), code


def positions_of(lookup: Lookup, values: Float[Array, "nodes lanes"]) -> tuple[Positions, Code]:
    numbers = take(values, lookup.discrete).astype(np.float32)
    rank = lax.iota(np.int32, len(lookup.state_node)) - take(lookup.first_state, lookup.state_node)
    is_it = take(numbers, lookup.state_node) == lookup.state_number.astype(np.float32)[:, None]
    positions = add_at(len(numbers), lookup.state_node, is_it * (1 + rank[:, None])) - 1
    return positions, worst({Fault.unknown_state: (positions < 0) & ~jnp.isnan(numbers)})


def as_values(lookup: Lookup, positions: Positions, continuous: Array) -> Float[Array, "nodes lanes"]:
    numbers = _entries(lookup.state_number, lookup.first_state, positions).astype(continuous.dtype)
    return take(jnp.concatenate([numbers, continuous]), lookup.place)


class Given:
    """The network in known states. It lasts for one trace."""

    def __init__(self, tables: Tables, lookup: Lookup, positions: Positions):
        cases = jnp.zeros((len(lookup.place), positions.shape[1]), np.int32)
        if len(lookup.strides):
            parents, children = lookup.switches
            cases = scatter_add(cases, children, lookup.strides[:, None] * take(positions, parents))
        of_discrete, cases = jnp.split(cases, [len(positions)])
        self.chances = _entries(
            tables.probabilities, lookup.first_probability, of_discrete * lookup.sizes[:, None] + positions
        )
        self.parameters = Parameters(
            _entries(tables.intercepts, lookup.first_case, cases),
            _entries(tables.coefficients, lookup.first_coefficient, cases[lookup.edges.children]),
            _entries(tables.variances, lookup.first_case, cases),
        )

    def probability(self, counted: Bool[Array, "discrete lanes"] | bool = True) -> tuple[Array, Array]:
        """Of the `counted` nodes' states, each given its parents', as from `_products.in_logs`."""
        return in_logs(jnp.where(counted, self.chances, 1), lambda factors: factors.sum(0))


def _entries(
    table: Array, firsts: Int[Array, " k"], offsets: Int[Array, "k lanes"]
) -> Float[Array, "k lanes"]:
    if not len(firsts):
        return jnp.zeros(offsets.shape, table.dtype)
    return take(table, (firsts[:, None] + offsets).ravel()).reshape(offsets.shape)


def cumulative(tables: Tables, lookup: Lookup) -> Float[Array, " probabilities"]:
    """The probability of each state or an earlier one, which is exactly 1 from the last possible one on."""

    def combine(left: tuple[Array, Array], right: tuple[Array, Array]) -> tuple[Array, Array]:
        return right[0], right[1] + jnp.where(left[0] == right[0], left[1], 0)

    cases = lookup.probability_case
    _, sums = lax.associative_scan(combine, (cases, lax.stop_gradient(tables.probabilities)))
    last = jnp.zeros_like(cases).at[cases].max(lax.iota(np.int32, len(cases)) * (tables.probabilities > 0))
    return jnp.where(lax.iota(np.int32, len(cases)) >= take(last, cases), 1, sums)


def draw_states(
    sums: Array, lookup: Lookup, generations: Array, seeds: Seeds, held: Positions, most_states: int
) -> Positions:
    """Each node from its parents, unless it is `held`. `sums` are the `cumulative` probabilities."""
    chance = uniforms(seeds, len(lookup.sizes), sums.dtype)
    held = jnp.broadcast_to(held, chance.shape)

    def drawn(nodes: Int[Array, " k"], cases: Positions) -> Positions:
        size, position = (
            take(lookup.sizes, nodes)[:, None],
            jnp.zeros((len(nodes), chance.shape[1]), np.int32),
        )
        for bit in reversed(range((most_states - 1).bit_length())):  # a binary search
            offset = take(cases, nodes) * size + jnp.minimum(position + (1 << bit), size) - 1
            position += (
                _entries(sums, take(lookup.first_probability, nodes), offset) <= take(chance, nodes)
            ) * (1 << bit)
        return jnp.where(take(held, nodes) < 0, position, take(held, nodes))

    def step(cases: Positions, switches: tuple[Array, ...]) -> tuple[Positions, None]:
        parent, child, stride = switches
        return scatter_add(cases, child, stride[:, None] * drawn(parent, cases)), None

    switches = tuple(jnp.pad(column, (0, 1))[generations] for column in (*lookup.switches, lookup.strides))
    return drawn(
        lax.iota(np.int32, len(chance)), lax.scan(step, jnp.zeros(chance.shape, np.int32), switches)[0]
    )
