"""The compiled draws from parents to children, which need no enumeration."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._random import Seeds, stream
from .._xla import take
from ..gaussian import _forward as forward
from ..gaussian._batches import by_lanes
from ..gaussian._bounds import Bounds
from ..gaussian._elimination.factors import PerNode
from ..gaussian._faults import Code, Fault, overflows, worst
from ._inference import Links, Rows, compiled
from ._structure import Lookup
from ._tables import Given, Tables, as_values, cumulative, draw_states, positions_of


class Ancestry(NamedTuple):
    lookup: Lookup
    discrete: forward.Generations
    continuous: forward.Generations


class _Draw(NamedTuple):
    values: PerNode
    of_states: Float[Array, " lanes"]  # the log probability of those that are held
    of_values: Float[Array, " lanes"]
    code: Code


def _draw(
    tables: Tables,
    ancestry: Ancestry,
    sums: Array,
    most_states: int,
    precision: jnp.finfo,
    seeds: Seeds,
    held: PerNode,
) -> _Draw:
    lookup, discrete, continuous = ancestry
    (known, code), held = positions_of(lookup, held), take(held, lookup.continuous)
    positions = draw_states(sums, lookup, discrete, stream(seeds, 1), known, most_states)
    given = Given(tables, lookup, positions)
    values = forward.draw(given.parameters, lookup.edges, continuous, seeds, held)
    found = {Fault.overflow: overflows(precision, values), Fault.infinite: jnp.isinf(held)}
    logs, is_possible = given.probability(known >= 0)
    return _Draw(
        as_values(lookup, positions, values),
        jnp.where(is_possible > 0, logs, -jnp.inf),
        forward.log_density(given.parameters, lookup.edges, values, ~jnp.isnan(held)),
        jnp.maximum(code, worst(found)),
    )


@compiled("most_states", wide=False)
def sample(
    tables: Tables, ancestry: Ancestry, *columns: Array, most_states: int, precision: jnp.finfo
) -> tuple[Rows, Code]:
    """From seeds, and perhaps rows before them, in which every parent of an observed node is observed."""
    draw = partial(_draw, tables, ancestry, cumulative(tables, ancestry.lookup), most_states, precision)
    nothing = jnp.full((len(ancestry.lookup.place), 1), jnp.nan, tables.variances.dtype)

    def each(*columns: Array) -> tuple[PerNode, Code]:
        values, of_states, _, code = draw(columns[-1], columns[0] if len(columns) > 1 else nothing)
        return values, jnp.maximum(code, worst({Fault.impossible: jnp.isneginf(of_states)[None]}))

    return by_lanes(each, Links(ancestry.lookup, None).entries, *columns)


@compiled("most_states", wide=False)
def weighted_sample(
    tables: Tables,
    ancestry: Ancestry,
    bounds: Bounds,
    seeds: Array,
    *,
    most_states: int,
    precision: jnp.finfo,
) -> tuple[tuple[Rows, Float[Array, "*batch"]], Code]:
    draw = partial(_draw, tables, ancestry, cumulative(tables, ancestry.lookup), most_states, precision)

    def each(seeds: Seeds) -> tuple[tuple[PerNode, Array], Code]:
        values, of_states, of_values, code = draw(seeds, bounds.points)
        return (values, jnp.where(bounds.hold(values), of_states + of_values, -jnp.inf)), code

    answer, codes = by_lanes(each, Links(ancestry.lookup, None).entries, seeds)
    return answer, jnp.maximum(codes, worst({Fault.empty: bounds.faults()[Fault.empty]}))
