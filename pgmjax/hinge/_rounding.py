"""From a state in the unit box to a Boolean one, by the method of conditional expectations.

Each choice in turn takes the option of the greatest expected score, so that expectation never falls. Lanes
start from different probabilities, and the best result wins.
"""

from functools import partial
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float

from .._errors import InputError
from .._xla import is_traced, jit_short_steps, scatter_add, take
from ._admm import ADMM
from ._choices import Choices, plan_choices
from ._clauses import Clauses, clauses_of
from ._map_state import map_state
from ._mrf import HingeMRF, State, check_model
from ._solution import Solution

PerTarget = Float[Array, "targets lanes"]
PerTerm = Float[Array, "terms lanes"]

TRUST = np.array([1, 0.5, 0, 1])
"""How far each lane follows the state, from probabilities of 1/2.

The first has the 1 - 1/e guarantee. The second has Goemans and Williamson's 3/4, for the same relaxation.
The third is Johnson's algorithm, which reaches 2/3 of the best score whatever the state.
"""
HEEDS_CLAUSES = np.array([1, 1, 1, 0])
"""The last lane only takes the largest values, which suits overlapping constraints."""
LEAST_CHANCE = 1e-6
TIE_BREAK, EXCLUDED, HELD = 1e-25, -1e20, 1e35
"""Gains beside those of the clauses, whose stakes are scaled to at most 1."""
SATISFIED = -1e4
"""The log probability that a clause fails once a literal is true."""
BOUND_TOLERANCE = 1e-3

NOT_BOOLEAN = "evidence for rounding must be 0, 1 or NaN"


class Rounded(NamedTuple):
    """What `round_state` returns.

    Attributes:
        value: Whether each target is true.
        score: The weight of all weighted ground rules, less the energy of that state.
        bound: No Boolean state within the hard rules scores more.
    """

    value: Bool[Array, "*batch targets"]
    score: Float[Array, "*batch"]
    bound: Float[Array, "*batch"]


def round_state(
    mrf: HingeMRF,
    value: Solution | Float[ArrayLike, "*batch targets"] | None = None,
    *,
    evidence: Float[ArrayLike, "*batch targets"] | None = None,
) -> Rounded:
    """A Boolean state that scores at least 1 - 1/e of the best, for weighted clauses without hard rules.

    One-of-many constraints hold in the result, without that guarantee. Other hard rules are refused.

    Args:
        mrf: The model.
        value: Its MAP state, which is found if not given. The bound takes a short solve from there, or
            none from a whole `Solution`.
        evidence: 0 or 1 for targets to hold, and NaN for the others.
    """
    check_model(mrf)
    start = value if isinstance(value, Solution | None) else mrf.as_state(value, "value")
    if (evidence := mrf.as_evidence(evidence)) is not None:
        if is_traced(evidence):
            evidence = eqx.error_if(evidence, (evidence > 0) & (evidence < 1), NOT_BOOLEAN)
        elif (np.asarray(evidence) % 1 > 0).any():
            raise InputError(NOT_BOOLEAN)
    return mrf.each(_member, start, evidence)


def _member(mrf: HingeMRF, start: Solution | State | None, evidence: State | None) -> Rounded:
    clauses, choices = clauses_of(mrf), plan_choices(mrf.terms, mrf.offsets(), mrf.target_count)
    relaxed = map_state(mrf, ADMM(tolerance=BOUND_TOLERANCE, gap_only=True), start=start, evidence=evidence)
    state = relaxed.value if isinstance(start, Solution | None) else start
    return _round(mrf, clauses, choices, state, relaxed, evidence)


@jit_short_steps()
def _round(
    mrf: HingeMRF, clauses: Clauses, choices: Choices, state: State, relaxed: Solution, evidence: State | None
) -> Rounded:
    held = jnp.full_like(state, jnp.nan) if evidence is None else evidence
    if len(mrf.terms.atom):
        constants = lax.stop_gradient((mrf, clauses.stake, choices, jnp.nan_to_num(state), held))
        value = _Rounding(*constants).best()
    else:
        value = jnp.where(jnp.isnan(held), state, held) > 0.5
    score = clauses.total_weight - mrf.energy(value)
    bound = clauses.total_weight - relaxed.energy * (1 - relaxed.gap)
    return Rounded(value, score, jnp.maximum(bound, score))


class _Progress(NamedTuple):
    rows: PerTerm  # for a clause the log probability that it fails, and for a hard rule how many it holds
    gain: PerTarget  # of true over false
    best_gain: Float[Array, "choices lanes"]
    picked: Array  # each choice's true target, or one past the last


class _Rounding:
    """It lasts for one trace."""

    def __init__(self, mrf: HingeMRF, stake: Array, choices: Choices, state: State, held: State):
        self.terms, self.choices, self.state, self.held = mrf.terms, choices, state, held
        self.size, self.is_hard, self.order = len(state), mrf.terms.rule < 0, choices.target[: len(state)]
        self.stake = stake / jnp.maximum(stake.max(), jnp.finfo(state.dtype).tiny)
        free = 0.5 + TRUST.astype(state.dtype) * (state[:, None] - 0.5)
        chance = jnp.where(jnp.isnan(held)[:, None], free, held[:, None]).clip(LEAST_CHANCE, 1 - LEAST_CHANCE)
        # The log probability that each plain literal fails, and then each negated one.
        self.logs_by_target = jnp.log(jnp.concatenate([1 - chance, chance]))
        self.logs = take(self.logs_by_target, jnp.append(self.order, self.order + self.size))

    def best(self) -> Bool[Array, " targets"]:
        end = lax.fori_loop(jnp.int32(0), self.choices.steps, self._step, self._start())
        lane = (self.stake[:, None] * (end.rows > SATISFIED / 2)).sum(0).argmin()
        is_true = self._is_picked(end.picked, lax.iota(np.int32, self.size))[:, lane]
        return jnp.zeros(self.size, bool).at[self.order].set(is_true)

    def _start(self) -> _Progress:
        terms, held, dtype = self.terms, self.held, self.state.dtype
        is_real, literal = terms.coefficient != 0, terms.atom + self.size * (terms.coefficient > 0)
        fails = terms.total(take(self.logs_by_target, literal) * is_real[:, None])
        taken = terms.total((terms.of_atoms(held == 1) & is_real).astype(dtype))
        taken += self.choices.is_closed[: len(taken)]
        gain = jnp.where(jnp.isnan(held), TIE_BREAK * (self.state - 0.5), HELD * (2 * held - 1))
        must_pick = jnp.tile(self.choices.must_pick[:, None], len(TRUST))
        return _Progress(
            rows=jnp.where(self.is_hard[:, None], taken[:, None], fails),
            gain=jnp.tile(take(gain, self.order)[:, None], len(TRUST)),
            best_gain=jnp.where(must_pick, -jnp.inf, jnp.finfo(dtype).tiny).astype(dtype),
            picked=jnp.full(must_pick.shape, self.size, np.int32),
        )

    def _step(self, step: Array, now: _Progress) -> _Progress:
        members, literals = self.choices.members, self.choices.literals
        gain = literals.fold(step, partial(self._weigh, now.rows), now.gain)

        def greatest(best: Array, choice: Array, target: Array, is_real: Array) -> Array:
            return best.at[choice].max(jnp.where(is_real, take(gain, target), -jnp.inf))

        def first_greatest(picked: Array, choice: Array, target: Array, is_real: Array) -> Array:
            is_best = (is_real > 0) & (take(gain, target) == take(best_gain, choice))
            return picked.at[choice].min(jnp.where(is_best, target[:, None], self.size))

        best_gain = members.fold(step, greatest, now.best_gain)
        picked = members.fold(step, first_greatest, now.picked)
        rows = literals.fold(step, partial(self._settle, picked), now.rows)
        return _Progress(rows, gain, best_gain, picked)

    def _weigh(self, rows: PerTerm, gain: PerTarget, target: Array, row: Array, sign: Array) -> PerTarget:
        now = take(rows, row)
        at_risk = take(self.stake, row)[:, None] * jnp.exp(now - self._log_fails(target, sign))
        of_clause = -jnp.sign(sign) * HEEDS_CLAUSES.astype(gain.dtype) * at_risk
        of_constraint = EXCLUDED * ((now > 0) & (sign != 0)).astype(gain.dtype)
        change = jnp.where(take(self.is_hard, row)[:, None], of_constraint, of_clause)
        return scatter_add(gain, target, change)

    def _settle(self, picked: Array, rows: PerTerm, target: Array, row: Array, sign: Array) -> PerTerm:
        is_true = self._is_picked(picked, target)
        of_clause = jnp.where(is_true == (sign > 0), -self._log_fails(target, sign), SATISFIED)
        change = jnp.where(take(self.is_hard, row)[:, None], is_true, of_clause)
        return scatter_add(rows, row, jnp.where(sign != 0, change, 0))

    def _log_fails(self, target: Array, sign: Array) -> Array:
        return take(self.logs, target + self.size * (sign[:, 0] > 0).astype(np.int32))

    def _is_picked(self, picked: Array, target: Array) -> Array:
        return take(picked, take(self.choices.choice, target)) == target[:, None]
