"""Rejection sampling. Only the seeds of accepted draws are kept, to make them again at the end."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, PRNGKeyArray, UInt32

from .._random import seeds
from .._xla import jit_short_steps
from ._batches import by_lanes, most_lanes
from ._bounds import Bounds
from ._equations import Parameters
from ._faults import Code, Fault, worst
from ._forward import Generations, draw
from ._graph import Edges
from ._posterior import usable

DEFAULT_CELLS = 2**31
"""Tries times nodes: about ten seconds of a CPU."""


class Accepted(NamedTuple):
    """What `rejection_sample` returns.

    Attributes:
        draws: Exact and independent.
        probability: The share of tries that fell inside the intervals.
        status: A `Status`, from a call with `throw=False`, or else `None`.
    """

    draws: Float[Array, "count nodes"]
    probability: Float[Array, ""]
    status: Int[Array, ""] | None = None


class _Search(NamedTuple):
    kept: UInt32[Array, "count 2"]
    accepted: Int[Array, ""]
    rounds: Int[Array, ""]


@jit_short_steps("count")
def rejection_sample(
    parameters: Parameters,
    edges: Edges,
    generations: Generations,
    bounds: Bounds,
    key: PRNGKeyArray,
    max_tries: Array,
    count: int,
) -> tuple[tuple[Array, Array], Code]:
    parameters, edges, generations, bounds = lax.optimization_barrier(
        lax.stop_gradient((parameters, edges, generations, bounds))
    )
    parameters, code = usable(parameters, edges)
    code = jnp.maximum(code, worst(bounds.faults() | {Fault.point: bounds.is_point}))
    entries, dtype = 4 * len(bounds.low), bounds.low.dtype
    lanes = most_lanes(entries)

    def goes_on(search: _Search) -> Array:
        """Until there are enough, or even a hopeful view of the rate so far would need too many tries."""
        accepted, tries = search.accepted.astype(np.float32), search.rounds.astype(np.float32) * lanes
        is_hopeless = (accepted + 6 * jnp.sqrt(accepted) + 20) * max_tries < count * tries
        return (accepted < count) & (tries < max_tries) & ~is_hopeless & (code == 0)

    def attempt(search: _Search) -> _Search:
        candidates = seeds(jax.random.fold_in(key, search.rounds), (lanes,))
        is_inside = bounds.hold(draw(parameters, edges, generations, candidates.T))
        ranks = search.accepted + jnp.cumsum(is_inside, dtype=np.int32)
        kept = search.kept.at[jnp.where(is_inside, ranks - 1, count)].set(candidates, mode="drop")
        return _Search(kept, ranks[-1], search.rounds + 1)

    search = lax.while_loop(
        goes_on, attempt, _Search(jnp.zeros((count, 2), np.uint32), *jnp.zeros(2, np.int32))
    )
    draws = by_lanes(lambda kept: draw(parameters, edges, generations, kept), entries, search.kept)
    probability = search.accepted.astype(dtype) / (jnp.maximum(search.rounds, 1).astype(dtype) * lanes)
    code = jnp.maximum(code, worst({Fault.too_rare: (search.accepted < count)[None]}))
    return (jnp.clip(draws, *bounds), probability), code  # another loop may round a draw otherwise
