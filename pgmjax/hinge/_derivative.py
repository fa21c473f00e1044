"""Derivatives of a solution, from its optimality conditions rather than from the solver's steps."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._xla import take
from ._active_set import ActiveSet, Point, certified_duals, find_active_set, lagrangian, with_evidence
from ._certificate import Scalar
from ._hessian import solve_hessian
from ._mrf import HingeMRF, State
from ._plan import Plan
from ._problem import Conditions, PerTerm
from ._solution import Solution
from ._solve import conditions_of, problem_size, step_limit
from ._solver import Solver
from ._zero_gradient import warning_if_differentiated

# The linear system's relative residual, in units of the solver's tolerance. Where constraints are projected
# out, a gradient is exact for a cotangent within that residual of the true one, so a large problem can stop
# early. There is no such bound at a saddle point, nor in forward mode, where a stiff term's force can dwarf
# those that matter.
LOOSE, TIGHT, LARGE_PROBLEM = 3.0, 1e-4, 1024
TANGENT_TOLERANCE = 1e-11
UNSOLVED = "the solver ran out of steps on the derivative's linear system. Raise max_steps"

_Causes = tuple[Conditions, PerTerm | None]
"""What a solution is differentiable in: the conditions, and any smoothing's reach."""


class _Settings(NamedTuple):
    tolerance: float
    max_steps: int
    disjoint: bool
    throw: bool


class _Found(NamedTuple):
    """What the solver found. Nothing here has a derivative of its own."""

    plan: Plan
    point: Point
    energy: Scalar


def differentiable(
    mrf: HingeMRF, evidence: State | None, solution: Solution, solver: Solver, throw: bool
) -> Solution:
    """The same solution, with its value and energy as functions of the model and the evidence."""
    disjoint = 1 not in mrf.powers and not mrf.hard_rules_overlap
    slack = LOOSE if disjoint and problem_size(mrf) > LARGE_PROBLEM else TIGHT
    tolerance = min(max(slack * solver.tolerance, TANGENT_TOLERANCE), 0.1)
    settings = _Settings(tolerance, step_limit(mrf, solver), disjoint, throw)
    value, energy = _value_and_energy(mrf, evidence, solution, settings)
    if mrf.powers == {1}:
        value = warning_if_differentiated(value, mrf.weights)
    return replace(solution, value=value, energy=energy)


@jax.jit(static_argnames="settings")
def _value_and_energy(
    mrf: HingeMRF, evidence: State | None, solution: Solution, settings: _Settings
) -> tuple[State, Scalar]:
    # A member of a batch that has no answer adds nothing to the gradient of the others.
    conditions = jax.tree.map(lambda x: jnp.where(solution.has_state, x, 0), conditions_of(mrf, evidence))
    plan, fixed = lax.stop_gradient((mrf.plan, conditions))
    point = solution.state.primal, certified_duals(plan, fixed, solution.state[:2])
    causes = conditions, mrf.plan.couplings.reach
    (y, _), energy = _optimum(settings, causes, _Found(plan, point, solution.energy))
    value = take(with_evidence(y, conditions.held), mrf.variable)
    return jnp.where(solution.has_state, value, solution.value), energy


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _optimum(settings: _Settings, causes: _Causes, found: _Found) -> tuple[Point, Scalar]:
    return found.point, found.energy


@_optimum.defjvp
def _optimum_jvp(settings: _Settings, primals: Any, tangents: Any) -> Any:
    (causes, found), (change, _) = primals, tangents
    point, energy = _optimum(settings, causes, found)  # so that higher derivatives see it move
    active = find_active_set(found.plan, *lax.stop_gradient((causes[0], point)))

    @partial(jax.value_and_grad, argnums=1)
    def value_and_slope(causes: _Causes, point: Point) -> Scalar:
        plan = found.plan._replace(couplings=found.plan.couplings._replace(reach=causes[1]))
        return lagrangian(plan, active, causes[0], point)

    # By the envelope theorem the energy changes as the Lagrangian does, with the point held still.
    _, (energy_change, imbalance) = jax.jvp(lambda c: value_and_slope(c, point), [causes], [change])

    def hessian(move: Point) -> Point:
        return jax.jvp(lambda p: value_and_slope(causes, p)[1], [point], [move])[1]

    invert = partial(_invert, found.plan, active, settings)
    forward, backward = partial(invert, TANGENT_TOLERANCE), partial(invert, settings.tolerance)
    move = lax.custom_linear_solve(hessian, imbalance, forward, backward, symmetric=True)
    return (point, energy), (jax.tree.map(jnp.negative, move), energy_change)


def _invert(
    plan: Plan, active: ActiveSet, settings: _Settings, tolerance: float, _: Any, right: Point
) -> Point:
    with jax.enable_x64(True):
        limits = np.float64(tolerance), np.int32(settings.max_steps)
        move, converged = solve_hessian(plan.couplings, active, right, *limits, settings.disjoint)
    if settings.throw:
        return eqx.error_if(move, ~converged, UNSOLVED)
    return jax.tree.map(lambda part: jnp.where(converged, part, jnp.nan), move)
