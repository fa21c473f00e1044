"""What one sweep of the sampler does, planned on the host.

The sampler's state is the targets followed by every ground rule's residual. A move goes along a direction
that keeps the hard equalities, and changes a few of those rows.
"""

from functools import partial
from typing import Any

import equinox as eqx
import numpy as np
from jax import ShapeDtypeStruct
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from .._errors import SolveError
from .._schedule import Stored, Tape, in_turns, levels, width_for
from .._status import Status
from ._directions import PARTNERS
from ._planning import TYPICAL_LEVELS, planned
from ._polytope import FORGIVEN, Constraints, Infeasible, Polytope, polytope_of
from ._solution import EXPLANATIONS
from ._term_arrays import TermArrays
from ._term_names import Namer, involved, term_namer
from ._terms import EQUALITY, column_count, identity, only_columns, positive_sums, stack_rows


class Moves(eqx.Module):
    start: Float[Stored, " targets"]
    is_held: Bool[Stored, " targets"]
    is_feasible: Bool[Stored, ""]
    steps: Int[Stored, ""]
    firsts: Int[Stored, " steps+1"]  # the first move of each step
    reach: Float[Stored, " moves"]  # the longest stride to propose, until it is tuned
    limits: Tape  # the effects on the targets and the hard rules
    costs: Tape  # and those on the weighted rules
    width: int = eqx.field(static=True)  # the most moves in a step


def plan_moves(terms: TermArrays, variable: Any, offsets: Any, evidence: Any, throw: bool) -> Moves:
    namer = term_namer(terms.rule) if throw else None
    room = partial(_room, len(variable), len(terms.atom), offsets.dtype)
    return planned(partial(_make, namer), room, terms, variable, offsets, evidence)


def _room(targets: int, entries: int, dtype: np.dtype) -> Moves:
    """Enough unless equalities overlap."""
    moves, width = (PARTNERS + 1) * targets + 1024, width_for(targets, TYPICAL_LEVELS)
    limits, costs = (
        Tape.room(
            moves, (2 * PARTNERS + 1) * (entries + targets) + 2**16, dtype, width_for(size, TYPICAL_LEVELS)
        )
        for size in (2 * targets, entries)
    )
    return Moves(
        start=ShapeDtypeStruct((targets,), dtype),
        is_held=ShapeDtypeStruct((targets,), bool),
        is_feasible=ShapeDtypeStruct((), bool),
        steps=ShapeDtypeStruct((), np.int32),
        firsts=ShapeDtypeStruct((moves + 1,), np.int32),
        reach=ShapeDtypeStruct((moves + width,), dtype),
        limits=limits,
        costs=costs,
        width=width,
    )


def _make(
    namer: Namer | None,
    room: Moves | None,
    terms: TermArrays,
    variable: Int[np.ndarray, " targets"],
    offsets: Float[np.ndarray, " terms"],
    evidence: Float[np.ndarray, " targets"] | None,
) -> Moves:
    targets, dtype, matrix = len(variable), offsets.dtype, terms.matrix(len(variable))
    variable = np.unique(variable, return_inverse=True)[1]
    merging = identity(int(variable.max(initial=-1)) + 1)[variable]  # of the tied targets
    binds = (terms.rule == EQUALITY) | (offsets + positive_sums(matrix) > 0)
    hard = np.flatnonzero(binds & (terms.rule < 0))
    constraints = Constraints(
        matrix[hard] @ merging, offsets[hard].astype(float), terms.rule[hard] == EQUALITY
    )
    try:
        polytope, is_feasible = polytope_of(constraints, _held(merging, variable, evidence)), True
    except Infeasible as conflict:
        if namer:
            raise SolveError(EXPLANATIONS[Status.infeasible] + involved(namer, hard[conflict.rows])) from None
        nothing = csr_array((0, column_count(merging)))
        polytope, is_feasible = Polytope(np.zeros(targets), nothing, np.ones(len(hard), bool)), False

    binds[hard[polytope.is_tight]] = False
    state = stack_rows([identity(targets), matrix.multiply(binds[:, None])]) @ merging
    effects = csr_array(polytope.directions @ state.T)
    level = levels(effects.T.tocsr(), len(effects.indptr) - 1)
    width = room.width if room else width_for(len(level), level.max(initial=0) + 1)
    order, firsts = in_turns(level, width)
    effects, is_cost = effects[order], np.append(np.zeros(targets, bool), terms.rule >= 0)
    limits = Tape.of(only_columns(effects, ~is_cost), firsts, dtype, room and room.limits.width)
    costs = Tape.of(only_columns(effects, is_cost), firsts, dtype, room and room.costs.width)
    start, reach = polytope.point[variable].astype(dtype), np.ones(len(level) + width, dtype)
    is_held = np.bincount(polytope.directions.indices, minlength=targets)[variable] == 0
    return Moves(
        start, is_held, np.array(is_feasible), np.int32(len(firsts) - 1), firsts, reach, limits, costs, width
    )


def _held(
    merging: csr_array, variable: np.ndarray, evidence: np.ndarray | None
) -> Float[np.ndarray, " variables"]:
    held = np.full(column_count(merging), np.nan)
    if evidence is None:
        return held
    given = ~np.isnan(evidence)
    held[variable[given]] = evidence[given]
    if (abs(held[variable] - evidence) > FORGIVEN).any():
        raise Infeasible(np.zeros(0, int))
    return held
