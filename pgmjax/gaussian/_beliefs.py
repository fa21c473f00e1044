"""Belief propagation between nodes and their equations, in Pearl's form. Rows of evidence are lanes.

A sweep sends likelihoods up from the last generation to the first, and then means and variances back down.
So a tree of any depth takes one sweep, and a second to confirm it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._xla import add_at, scatter_add, take
from ._batches import by_lanes
from ._elimination.factors import PerNode
from ._elimination.pivot import LOST
from ._equations import Parameters, in_generations
from ._faults import Code, Fault, overflows, worst
from ._forward import Generations
from ._graph import Edges
from ._inference import compiled

Messages = Float[Array, "steps size 2 lanes"]
"""What each parent adds to its child's mean and variance, leaving out what that child has told it."""
Pairs = Float[Array, "k 2 lanes"]


class Beliefs(NamedTuple):
    """What `belief_propagation` returns. `status` is `None` unless `throw=False`."""

    mean: Float[Array, "*batch nodes"]
    variance: Float[Array, "*batch nodes"]
    steps: Int[Array, "*batch"]
    status: Int[Array, "*batch"] | None = None


class Settings(NamedTuple):
    damping: Float[Array, ""]
    tolerance: Float[Array, ""]
    max_steps: Int[Array, ""]


@compiled()
def beliefs(
    parameters: Parameters,
    edges: Edges,
    generations: Generations,
    settings: Settings,
    rows: Float[Array, "*batch nodes"],
    *,
    precision: jnp.finfo,
) -> tuple[tuple[Array, Array, Array], Code]:
    def each(values: PerNode) -> tuple[tuple[PerNode, PerNode, Array], Code]:
        network, relax = _Network(parameters, edges, generations, values), partial(_relax, settings)
        messages, outcome = lax.custom_root(
            lambda messages: messages - network.sweep(messages)[0],
            jnp.zeros((*generations.shape, 2, values.shape[1])),
            lambda _, start: _iterate(network, settings, start),
            lambda linear, right: lax.custom_linear_solve(linear, right, relax, relax),
            has_aux=True,
        )
        (mean, variance), found = network.beliefs(messages)
        found |= {Fault.overflow: overflows(precision, mean, variance), Fault.infinite: jnp.isinf(values)}
        return (mean, variance, outcome[0].astype(np.int32)), worst(
            found | {Fault.unconverged: outcome[1:] == 0}
        )

    return by_lanes(each, 4 * (rows.shape[-1] + generations.size), rows)


class _Network:
    """It lasts for one trace. A likelihood is a precision and a potential; an observed node's is exact."""

    def __init__(self, parameters: Parameters, edges: Edges, generations: Generations, values: PerNode):
        self.observed, self.known = jnp.isfinite(values), jnp.where(jnp.isfinite(values), values, 0)
        self.is_pinned = self.observed & (parameters.variances[:, None] == 0)
        intercepts = jnp.broadcast_to(parameters.intercepts[:, None], values.shape)
        self.own = jnp.stack([intercepts, parameters.variances[:, None] + self.is_pinned], 1)
        self.free = (~self.observed).astype(values.dtype)
        self.links = in_generations(parameters.coefficients, edges, generations)

    def sweep(self, messages: Messages, damping: Array | float = 0) -> tuple[Messages, Pairs, Pairs]:
        """The next messages, with their sum at each node and its likelihood."""
        inherited = add_at(len(self.own), self.links[2].ravel(), lax.collapse(messages, 0, 2))

        def up(likelihood: Pairs, current: tuple[Array, ...]) -> tuple[Pairs, Pairs]:
            slope, parent, child, message = current
            mean, variance = _parts(take(self.own, child) + _without(take(inherited, child), message, 1))
            precision, potential = _parts(take(likelihood, child))
            gain = slope * take(self.free, parent) / (take(self.free, child) + variance * precision)
            reply = jnp.stack([gain * slope * precision, gain * (potential - precision * mean)], 1)
            return scatter_add(likelihood, parent, reply), reply

        def down(inherited: Pairs, current: tuple[Array, ...]) -> tuple[Pairs, Pairs]:
            slope, parent, child, message, reply = current
            prior, others = (
                take(self.own, parent) + take(inherited, parent),
                _without(take(likelihood, parent), reply, 0),
            )
            mean, variance = _combined(prior, others, take(self.free, parent))
            fresh = jnp.stack([slope * mean, slope**2 * variance], 1)
            message = fresh + damping * (message - fresh)
            return scatter_add(inherited, child, message), message

        seen = jnp.stack([1 - self.free, self.known], 1)
        likelihood, replies = lax.scan(up, seen, (*self.links, messages), reverse=True)
        inherited, messages = lax.scan(down, jnp.zeros_like(self.own), (*self.links, messages, replies))
        return messages, inherited, likelihood

    def beliefs(self, messages: Messages) -> tuple[tuple[PerNode, PerNode], dict[Fault, Array]]:
        _, inherited, likelihood = self.sweep(messages)
        mean, variance = _combined(self.own + inherited, likelihood, self.free)
        # Leaving one message out of a sum loses the rest of it, if that is much smaller.
        is_real, (_, parent, child) = self.links[0].ravel() != 0, self.links
        children, parents = (
            add_at(len(mean), end.ravel(), is_real * 1.0)[:, None] for end in (parent, child)
        )
        spread, (noise, precision) = inherited[:, 1], (self.own[:, 1], likelihood[:, 0])
        cancelled = (parents > 1) & (LOST * spread * precision > self.free + noise * precision)
        cancelled |= (children > 1) & ~self.observed & (LOST * (spread + noise) * precision > 1)
        found = {Fault.cancellation: cancelled, Fault.exact: self.is_pinned}
        return (jnp.where(self.observed, self.known, mean), variance), found


def _parts(pairs: Pairs) -> tuple[Array, Array]:
    return pairs[:, 0], pairs[:, 1]


def _without(total: Pairs, part: Pairs, positive: int) -> Pairs:
    """One of the pair cannot be negative, whatever the rounding."""
    rest = total - part
    return jnp.where(
        (np.arange(2) == positive)[:, None], rest - lax.stop_gradient(jnp.minimum(rest, 0)), rest
    )


def _combined(prior: Pairs, likelihood: Pairs, free: Array) -> tuple[Array, Array]:
    (mean, variance), (precision, potential) = _parts(prior), _parts(likelihood)
    scale = 1 / (free + variance * precision)
    return (free * mean + variance * potential) * scale, free * variance * scale


def _iterate(
    network: _Network, settings: Settings, start: Messages
) -> tuple[Messages, Float[Array, "2 lanes"]]:
    """The fixed point, and each lane's steps and whether it converged. A lane stops on its own."""

    def step(
        state: tuple[Messages, Array, Bool[Array, " lanes"], Array],
    ) -> tuple[Messages, Array, Array, Array]:
        old, steps, _, running = state
        damping = jnp.where(steps.max() > 0, settings.damping, 0)
        new = jnp.where(running, network.sweep(old, damping)[0], old)
        mean, variance = new[:, :, 0], new[:, :, 1]
        room = (1 - damping) * settings.tolerance * jnp.stack([jnp.sqrt(variance), variance], 2)
        is_finite = jnp.isfinite(mean + variance).all((0, 1))
        is_still = is_finite & (abs(new - old) <= room + LOST / 16 * abs(new)).all((0, 1, 2))
        steps += running
        return new, steps, is_still, is_finite & ~is_still & (steps < settings.max_steps)

    lanes = jnp.ones(start.shape[-1], bool)
    messages, steps, is_still, _ = lax.while_loop(
        lambda state: state[3].any(), step, (start, jnp.zeros(len(lanes)), ~lanes, lanes)
    )
    return jnp.where(is_still, messages, 0), jnp.stack([steps, is_still])


def _relax(settings: Settings, linear: Callable[[Messages], Messages], right: Messages) -> Messages:
    """Solves for a derivative by the same iteration, which converges as fast as the messages did."""

    def step(state: tuple[Messages, Array, Array]) -> tuple[Messages, Array, Array]:
        solution, steps, _ = state
        residual = right - linear(solution)
        error, size = (abs(x).max((0, 1), initial=0) for x in (residual, solution + residual))
        return (
            solution + (1 - settings.damping) * residual,
            steps + 1,
            (error > settings.tolerance / 16 * size).any(),
        )

    return lax.while_loop(
        lambda state: state[2] & (state[1] < 4 * settings.max_steps),
        step,
        (right, jnp.int32(0), jnp.array(True)),
    )[0]
