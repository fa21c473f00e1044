"""Metropolis within Gibbs on a hinge-loss density. Chains are lanes; moves that share no rule run at once.

A move proposes a uniform stride, within its tuned reach and the chord that the box and the hard rules leave.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from .._chains import UNMIXED, Chains, Kernel, Settings, run_chains
from .._errors import SolveError
from .._progress import Progress
from .._random import Seeds, uniforms
from .._status import Status
from .._xla import is_traced, jit_short_steps, scatter_add, stored, take
from ._moves import Moves, plan_moves
from ._solution import EXPLANATIONS
from ._term_arrays import Hinges, TermArrays

Rows = Float[Array, "targets+terms+1 chains"]
"""The last is spare, so that even an empty model has one."""
PerMove = Float[Array, "width chains"]

ACCEPTANCE = 0.5
"""What tuning aims for. A move whose whole chord does better keeps it."""
REFRESH = 16
"""After this many sweeps the residuals are computed afresh, before their rounding adds up."""


class Density(NamedTuple):
    terms: TermArrays
    offsets: Float[Array, " terms"]
    weights: Float[Array, " rules"]
    squared: Bool[Array, " rules"]
    inputs: Float[Array, " inputs"]


def gibbs(
    density: Density,
    variable: Int[Array, " targets"],
    evidence: Float[Array, " targets"] | None,
    key: PRNGKeyArray,
    settings: Settings,
    throw: bool,
) -> Chains:
    chains, length, max_sweeps = settings.for_sweeps_of(len(density.terms.atom) + len(variable))
    with Progress("sampling"):
        moves = plan_moves(density.terms, variable, density.offsets, evidence, throw)
        run = _run(density, moves, evidence, key, max_sweeps, len(variable), chains, length)
        result, slowest = jax.block_until_ready(run)
    messages = [(EXPLANATIONS | {Status.out_of_steps: UNMIXED}).get(status, "") for status in Status]
    if throw and is_traced(result):
        return eqx.branched_error_if(result, result.status != Status.converged, result.status, messages)
    if throw and (status := int(result.status)):
        place = f" (after {int(result.warm_up):,} sweeps, the slowest is target {slowest})"
        raise SolveError(messages[status] + place * (status == Status.out_of_steps))
    return result


@jit_short_steps("targets", "chains", "length")
def _run(
    density: Density,
    moves: Moves,
    evidence: Float[Array, " targets"] | None,
    key: PRNGKeyArray,
    max_sweeps: Array,
    targets: int,
    chains: int,
    length: int,
) -> tuple[Chains, Int[Array, ""]]:
    density, moves = lax.optimization_barrier(lax.stop_gradient((density, moves)))
    is_valid = jnp.all(jnp.isfinite(density.weights) & (density.weights >= 0))
    is_valid &= jnp.all((density.inputs >= 0) & (density.inputs <= 1))
    if evidence is not None:
        is_valid &= ~jnp.any((evidence < 0) | (evidence > 1))
    moves = replace(moves, steps=moves.steps * is_valid)

    sampler = _Sampler(density, moves, targets)
    rows = jnp.tile(jnp.pad(moves.start[:targets], (0, len(density.offsets) + 1))[:, None], chains)
    kernel = Kernel(
        sampler.sweep, lambda state: jnp.clip(state[0][:targets], 0, 1), moves.is_held[:targets] | ~is_valid
    )
    result, slowest = run_chains(kernel, (rows, moves.reach), key, length, max_sweeps, rows.dtype)
    status = jnp.select(
        [~is_valid, ~moves.is_feasible], [Status.invalid_input, Status.infeasible], result.status
    )
    return replace(result, status=status.astype(np.int32)), slowest


class _Sampler:
    """It lasts for one trace. Its state is the rows, and each move's reach."""

    def __init__(self, density: Density, moves: Moves, targets: int):
        self.density, self.moves, self.targets = density, moves, targets
        hinges = density.terms.hinges(density.weights, density.squared)
        self.hinges = Hinges(*(jnp.pad(part, (targets, 1)) for part in hinges))

    def sweep(
        self, state: tuple[Rows, Array], seeds: Seeds, number: Array, tunes: Bool[Array, ""]
    ) -> tuple[Rows, Array]:
        (rows, reach), chains = state, seeds.shape[1]
        rows = lax.fori_loop(0, (number % REFRESH == 0).astype(np.int32), self._refreshed, rows)
        draws = uniforms(seeds, 2 * len(reach), reach.dtype).reshape(len(reach), 2, chains)
        rate = tunes * lax.rsqrt(1 + number.astype(reach.dtype) / 16)
        step = partial(self._step, draws=draws, scatters=number == 0, rate=rate)
        return lax.fori_loop(jnp.int32(0), self.moves.steps, step, (rows, reach))

    def _refreshed(self, _: Array, rows: Rows) -> Rows:
        return rows.at[self.targets : -1].set(
            self.density.terms.residuals(self.density.offsets, rows[: self.targets])
        )

    def _step(
        self, step: Array, state: tuple[Rows, Array], draws: Array, scatters: Array, rate: Array
    ) -> tuple[Rows, Array]:
        (rows, reaches), moves = state, self.moves
        first, chains = moves.firsts[step], rows.shape[1]
        place, chance = lax.dynamic_slice_in_dim(draws, first, moves.width).swapaxes(0, 1)
        reach = stored(lax.dynamic_slice_in_dim(reaches, first, moves.width))[:, None]
        # At first each chain leans its own way, so that even closely tied targets start far apart.
        place = jnp.where(scatters, (lax.iota(place.dtype, chains) + 0.5) / chains * 0.75 + place / 4, place)

        back, ahead = self._chord(step, rows)
        span = jnp.minimum(back, reach) + jnp.minimum(ahead, reach)
        stride = place * span - jnp.minimum(back, reach)
        span_from_there = jnp.minimum(back + stride, reach) + jnp.minimum(ahead - stride, reach)
        odds = jnp.exp(-self._cost(step, rows, stride)) * span
        is_accepted = scatters | (chance * span_from_there < odds)
        stride = jnp.where(is_accepted, stride, 0)

        def shift(rows: Rows, move: Array, row: Array, coefficient: Array) -> Rows:
            return scatter_add(rows, row, coefficient * take(stride, move - first))

        is_real = lax.iota(np.int32, moves.width) < moves.firsts[step + 1] - first
        change = is_real * rate * (is_accepted.mean(1, dtype=rate.dtype) - ACCEPTANCE)
        reaches = lax.dynamic_update_slice_in_dim(
            reaches, jnp.minimum(reach[:, 0] * jnp.exp(change), 1), first, 0
        )
        return moves.costs.fold(step, shift, moves.limits.fold(step, shift, rows)), reaches

    def _chord(self, step: Array, rows: Rows) -> tuple[PerMove, PerMove]:
        """How far each move can go backwards and forwards."""
        first, chains = self.moves.firsts[step], rows.shape[1]

        def narrow(chord: Array, move: Array, row: Array, coefficient: Array) -> Array:
            value, is_target = stored(take(rows, row)), (row < self.targets)[:, None]
            below, above = jnp.where(is_target, value, jnp.inf), is_target - value
            is_upwards = (coefficient[..., None] > 0) == np.array([[False], [True]])
            room = jnp.where(is_upwards, above[:, None], below[:, None]) / abs(coefficient[..., None])
            room = jnp.where(coefficient[..., None] == 0, 1, jnp.maximum(room, 0))
            return chord.at[move - first].min(room, mode="promise_in_bounds", wrap_negative_indices=False)

        chord = self.moves.limits.fold(step, narrow, jnp.ones((self.moves.width, 2, chains), rows.dtype))
        return chord[:, 0], chord[:, 1]

    def _cost(self, step: Array, rows: Rows, stride: PerMove) -> PerMove:
        """What each stride would add to the energy."""
        first = self.moves.firsts[step]

        def add(total: PerMove, move: Array, row: Array, coefficient: Array) -> PerMove:
            # Arithmetic does not vectorise in one loop with a gather.
            residual, shift = stored(take(rows, row)), stored(coefficient * take(stride, move - first))
            change = self.hinges.at(row).change(residual, shift)
            return scatter_add(total, move - first, change)

        return self.moves.costs.fold(step, add, jnp.zeros_like(stride))
