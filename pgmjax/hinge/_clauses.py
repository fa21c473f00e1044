"""Weighted ground rules read as clauses over Boolean targets, and the score that they give."""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float

from .._errors import InputError
from .._products import in_logs
from .._xla import is_traced
from ._mrf import HingeMRF, State, check_model
from ._term_names import term_namer
from ._terms import check_unit_interval

ROUNDING = 1e-5

NOT_A_CLAUSE = (
    "is not a clause: no single target satisfies it. Boolean scores need logical rules, "
    "and arithmetic rules that one target decides"
)


class Clauses(NamedTuple):
    """A clause loses its stake if all its literals are false. Observed atoms lower the stake."""

    stake: Float[Array, " terms"]
    best_score: Float[Array, ""]  # if no stake is lost
    total_weight: Float[Array, ""]
    is_misfit: Bool[Array, " terms"]


def expected_score(
    mrf: HingeMRF, probabilities: Float[ArrayLike, "*batch targets"]
) -> Float[Array, "*batch"]:
    """The mean score when each target is true with its probability, independently. Hard rules play no part.

    The score of a Boolean state is the weight of all weighted ground rules, less its energy. For clauses
    over targets alone, that is the weight of those it satisfies.
    """
    check_model(mrf)
    if not is_traced(probabilities):
        check_unit_interval(probabilities, "a probability", allow_nan=mrf.is_stack)  # as `pad` gives
    return mrf.each(
        lambda mrf, chances: _expected_score(mrf, clauses_of(mrf), chances),
        mrf.as_state(probabilities, "probabilities"),
    )


def clauses_of(mrf: HingeMRF) -> Clauses:
    """Raises for a weighted ground rule that is not one."""
    clauses = _clauses(mrf)
    if is_traced(clauses.is_misfit):
        return eqx.error_if(clauses, clauses.is_misfit.any(), f"a weighted ground rule {NOT_A_CLAUSE}")
    if len(misfits := np.flatnonzero(clauses.is_misfit)):
        raise InputError(f"{term_namer(mrf.terms.rule)(int(misfits[0]))} {NOT_A_CLAUSE}")
    return clauses


@jax.jit
def _clauses(mrf: HingeMRF) -> Clauses:
    terms, hinges = mrf.terms, mrf.terms.hinges(mrf.weights, mrf.squared)
    coefficient = terms.coefficient.astype(mrf.weights.dtype)
    worst = mrf.offsets() + terms.total(jax.nn.relu(coefficient))
    size, count = terms.total(abs(coefficient)), terms.total(abs(jnp.sign(coefficient)))
    weakest = size.at[terms.term].min(jnp.where(coefficient == 0, jnp.inf, abs(coefficient)))
    unavoidable = hinges.cost(worst - size)
    return Clauses(
        stake=hinges.cost(worst) - unavoidable,
        best_score=(hinges.weight - unavoidable).sum(),
        total_weight=hinges.weight.sum(),
        is_misfit=(hinges.weight > 0) & (count > 1) & (worst > weakest + ROUNDING * size),
    )


@jax.jit
def _expected_score(mrf: HingeMRF, clauses: Clauses, probabilities: State) -> Float[Array, ""]:
    terms = mrf.terms
    chance = terms.of_atoms(probabilities)
    fails = jnp.select([terms.coefficient > 0, terms.coefficient < 0], [chance, 1 - chance], 1)
    logs, is_possible = in_logs(fails, terms.total)
    return clauses.best_score - (clauses.stake * jnp.exp(logs) * is_possible).sum()
