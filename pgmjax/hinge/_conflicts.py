"""Names the ground rules behind an infeasible problem."""

import numpy as np
from jaxtyping import Int

from ._mrf import HingeMRF
from ._solution import Solution
from ._term_names import involved, term_namer
from ._terms import EQUALITY

NEGLIGIBLE = 1e-3


def describe_conflict(mrf: HingeMRF, solution: Solution) -> str:
    return involved(term_namer(mrf.terms.rule), conflicting_terms(mrf, solution))


def conflicting_terms(mrf: HingeMRF, solution: Solution) -> Int[np.ndarray, " terms"]:
    """The hard terms that weigh most in the proof of infeasibility, which the solution keeps as its dual."""
    if int(solution.steps) == 0:
        return np.zeros(0, int)
    ray, origin = np.asarray(solution.state.dual), np.asarray(mrf.plan.couplings.origin)
    heavy = np.flatnonzero(abs(ray) > NEGLIGIBLE * abs(ray).max())
    heavy = heavy[np.argsort(-abs(ray[heavy]), kind="stable")]
    was_smoothed = len(ray) != origin.shape[-1]  # then the terms are the ground rules themselves
    terms = heavy if was_smoothed else origin[(ray[heavy] < 0).astype(int), heavy]

    # There may be many separate conflicts; list first the terms that share a variable with the heaviest.
    term, rule = np.asarray(mrf.terms.term), np.asarray(mrf.terms.rule)
    variable = np.asarray(mrf.variable)[np.asarray(mrf.terms.atom)]
    near = np.unique(term[np.isin(variable, variable[np.isin(term, terms[:1])])])
    is_near = np.isin(terms, near)
    # Presolve replaced equalities between two atoms by one variable, so the proof cannot mention them.
    pair = np.flatnonzero((term[1:] == term[:-1]) & (variable[1:] == variable[:-1]))
    ties = np.intersect1d(term[pair], near[rule[near] == EQUALITY])
    return np.concatenate([terms[is_near], np.setdiff1d(ties, terms), terms[~is_near]])
