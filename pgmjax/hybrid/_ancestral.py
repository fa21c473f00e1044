"""The compiled draws from parents to children, which need no enumeration."""

from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from .._random import Seeds, stream
from .._xla import take
from ..gaussian import _forward as forward
from ..gaussian._batches import by_lanes
from ..gaussian._bounds import Bounds
from ..gaussian._elimination.factors import PerNode
from ..gaussian._faults import Code, Fault, overflows, worst
from ..gaussian._forward import Held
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
    held: Held,
) -> _Draw:
    lookup, discrete, continuous = ancestry
    known, code = positions_of(lookup, held.values)
    held = Held(take(held.nodes, lookup.continuous), take(held.values, lookup.continuous))
    positions = draw_states(sums, lookup, discrete, stream(seeds, 1), known, most_states)
    given = Given(tables, lookup, positions)
    values = forward.draw(given.parameters, lookup.edges, continuous, seeds, held)
    found = {Fault.overflow: overflows(precision, values), Fault.infinite: jnp.isinf(held.values)}
    logs, is_possible = given.probability(known >= 0)
    return _Draw(
        as_values(lookup, positions, values),
        jnp.where(is_possible > 0, logs, -jnp.inf),
        forward.log_density(given.parameters, lookup.edges, values, held.nodes),
        jnp.maximum(code, worst(found)),
    )


@compiled("most_states", wide=False)
def sample(
    tables: Tables,
    ancestry: Ancestry,
    held: Int[Array, " held"],
    values: Array,
    seeds: Array,
    *,
    most_states: int,
    precision: jnp.finfo,
) -> tuple[Rows, Code]:
    """Every parent of a node that is `held` at its `values` is held too."""
    draw = partial(_draw, tables, ancestry, cumulative(tables, ancestry.lookup), most_states, precision)

    def each(values: Float[Array, "held lanes"], seeds: Seeds) -> tuple[PerNode, Code]:
        values, of_states, _, code = draw(seeds, Held.at(held, values, len(ancestry.lookup.place)))
        return values, jnp.maximum(code, worst({Fault.impossible: jnp.isneginf(of_states)[None]}))

    return by_lanes(each, Links(ancestry.lookup, None).entries, values, seeds)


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
        values, of_states, of_values, code = draw(seeds, Held.of(bounds))
        return (values, jnp.where(bounds.hold(values), of_states + of_values, -jnp.inf)), code

    answer, codes = by_lanes(each, Links(ancestry.lookup, None).entries, seeds)
    return answer, jnp.maximum(codes, worst({Fault.empty: bounds.faults()[Fault.empty]}))
