"""Gibbs sampling. Chains are lanes, and nodes that share no equation are drawn at once.

The state is the nodes in the order of their turns, and each equation's noise over its deviation.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import ndtr, ndtri
from jaxtyping import Array, Float, Int, PRNGKeyArray
from scipy.sparse import csr_array

from .._chains import Chains, Kernel, run_chains
from .._float64 import in_float64
from .._random import Seeds, normals, seeds, uniforms
from .._schedule import Stored, Tape, in_turns, levels, width_for
from .._xla import add_at, jit_short_steps, scatter_add, stored, take
from ._bounds import Bounds
from ._elimination.factors import PerNode
from ._equations import Parameters, noise
from ._faults import Code, Fault, worst
from ._forward import Generations, Held, draw
from ._graph import Edges, Graph, on_device
from ._posterior import usable

FAR_TAIL = 30.0
"""Beyond this many deviations the normal's mass nears underflow, and its tail is as good as exponential."""


class Turns(eqx.Module):
    order: Int[Stored, " nodes+width"]
    place: Int[Stored, " nodes"]
    firsts: Int[Stored, " steps+1"]
    equations: Tape  # for a coefficient, each entry has its edge, or its own node after the edges
    width: int = eqx.field(static=True)


def plan_turns(graph: Graph) -> Turns:
    def make() -> Turns:
        own = np.arange(graph.size, dtype=np.int32)
        ends = np.append(graph.parents, own), np.append(graph.children, own)
        equations = csr_array((np.arange(len(ends[0])), ends), (graph.size,) * 2)
        level = levels(equations.T.tocsr(), graph.size)
        order, firsts = in_turns(level, width := width_for(graph.size, level.max() + 1))
        order, place = order.astype(np.int32), np.argsort(order).astype(np.int32)
        tape = Tape.of(equations[order], firsts, np.int32)
        return on_device(Turns(np.pad(order, (0, width)), place, firsts, tape, width))

    return graph.kept("turns", make)


@jit_short_steps("chains", "length", "truncates")
def gibbs(
    model: tuple[Parameters, Edges, Generations, Turns, Bounds],
    key: PRNGKeyArray,
    max_sweeps: Array,
    **options: Any,
) -> tuple[Chains, Code]:
    model = lax.optimization_barrier(lax.stop_gradient(model))
    return _gibbs(*model, key, max_sweeps, dtype=model[0].variances.dtype, **options)


@in_float64
def _gibbs(
    parameters: Parameters,
    edges: Edges,
    generations: Generations,
    turns: Turns,
    bounds: Bounds,
    key: PRNGKeyArray,
    max_sweeps: Array,
    *,
    chains: int,
    length: int,
    truncates: bool,
    dtype: np.dtype,
) -> tuple[Chains, Code]:
    parameters, code = usable(parameters, edges)
    is_exact, size = parameters.variances == 0, len(turns.place)
    is_bound = jnp.isfinite(bounds.low) | jnp.isfinite(bounds.high)
    has_parents = add_at(size, edges.children, abs(parameters.coefficients)) > 0
    code = jnp.maximum(code, worst(bounds.faults() | {Fault.exact: is_exact & (is_bound | has_parents)}))
    bounds = Bounds(*(jnp.where(code > 0, 0, jnp.where(is_exact, parameters.intercepts, x)) for x in bounds))

    start_key, key = jax.random.split(key)
    start = draw(parameters, edges, generations, seeds(start_key, (chains,)).T, Held.of(bounds))
    start = jnp.clip(start, bounds.low[:, None], bounds.high[:, None])
    scale = jnp.where(is_exact, 0, lax.rsqrt(parameters.variances))
    sampler = _Sampler(parameters, edges, turns, bounds, scale, truncates)
    state = take(start, turns.order), scale[:, None] * noise(parameters, edges, start)
    kernel = Kernel(sampler.sweep, lambda state: take(state[0], turns.place), bounds.is_point)
    result, slowest = run_chains(kernel, state, key, length, max_sweeps, dtype)
    return result, jnp.maximum(code, worst({Fault.unmixed: (result.status != 0)[None]}, slowest[None]))


class _Sampler:
    """It lasts for one trace."""

    def __init__(
        self,
        parameters: Parameters,
        edges: Edges,
        turns: Turns,
        bounds: Bounds,
        scale: Array,
        truncates: bool,
    ):
        slopes = -parameters.coefficients * take(scale, edges.children)
        precision = scale**2 + add_at(len(scale), edges.parents, slopes**2)
        deviation = lax.rsqrt(jnp.where(bounds.is_point, 1, precision))
        self.columns = [take(column, turns.order)[:, None] for column in (deviation, *bounds)]
        coefficient = take(jnp.append(slopes, scale), turns.equations.coefficient)
        self.equations = replace(turns.equations, coefficient=coefficient)
        self.turns, self.truncates = turns, truncates

    def sweep(self, state: tuple[PerNode, PerNode], seeds: Seeds, *_: Array) -> tuple[PerNode, PerNode]:
        draws = (uniforms if self.truncates else normals)(seeds, len(state[0]), state[0].dtype)
        return lax.fori_loop(0, len(self.turns.firsts) - 1, partial(self._step, draws), state)

    def _step(self, draws: PerNode, step: Array, state: tuple[PerNode, PerNode]) -> tuple[PerNode, PerNode]:
        (values, errors), first, width = state, self.turns.firsts[step], self.turns.width
        random, deviation, low, high = (
            lax.dynamic_slice_in_dim(x, first, width) for x in (draws, *self.columns)
        )
        old = stored(lax.dynamic_slice_in_dim(values, first, width))  # or each step would copy them all

        def pull(total: Array, node: Array, row: Array, coefficient: Array) -> Array:
            return scatter_add(total, node - first, coefficient * take(errors, row))

        def shift(errors: PerNode, node: Array, row: Array, coefficient: Array) -> PerNode:
            return scatter_add(errors, row, coefficient * take(change, node - first))

        mean = old - deviation**2 * self.equations.fold(step, pull, jnp.zeros_like(old))
        score = (
            _truncated(random, (low - mean) / deviation, (high - mean) / deviation)
            if self.truncates
            else random
        )
        is_real = lax.iota(np.int32, width)[:, None] < self.turns.firsts[step + 1] - first
        new = jnp.where(is_real, jnp.clip(mean + deviation * score, low, high), old)
        change = new - old
        return lax.dynamic_update_slice_in_dim(values, new, first, 0), self.equations.fold(
            step, shift, errors
        )


def _truncated(uniform: Array, low: Array, high: Array) -> Float[Array, "*shape"]:
    """A standard normal between two ends. An upper tail is mirrored, as its masses would round to 1."""
    side = jnp.where(low > 0, -1, 1)
    low, high = jnp.minimum(side * low, side * high), jnp.maximum(side * low, side * high)
    mass = ndtr(low) + uniform * (ndtr(high) - ndtr(low))
    near = ndtri(jnp.clip(mass, 1e-300, 1 - 1e-16))
    far = high - jnp.log1p(uniform * jnp.expm1(high * (high - low))) / high
    return side * jnp.where(high < -FAR_TAIL, far, near)
