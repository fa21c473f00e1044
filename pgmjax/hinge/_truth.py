"""Checks on the truth that a model learns from."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from .._errors import InputError
from ._mrf import HingeMRF, State, check_model
from ._terms import check_unit_interval
from ._xla import is_traced

NO_LABELS = (
    "there is nothing to learn from: no target has a truth value. Ground with truth=, or fill in some NaN"
)


def as_truth(mrf: HingeMRF, truth: Float[ArrayLike, "*batch targets"], throw: bool = True) -> State:
    """Traced truth is checked when it runs, and only if `throw`."""
    check_model(mrf)
    if not is_traced(truth):
        if mrf.is_stack and isinstance(truth, list | tuple):
            truth = mrf.pad(truth)
        check_unit_interval(truth, "the truth", allow_nan=True)
        if np.isnan(np.asarray(truth, float)).all():
            raise InputError(NO_LABELS)
        return mrf.as_state(truth, "truth")
    state = mrf.as_state(truth, "truth")
    if throw:
        state = eqx.error_if(state, (state < 0) | (state > 1), "the truth must lie in [0, 1] or be NaN")
        state = eqx.error_if(state, jnp.isnan(state).all(), NO_LABELS)
    return state
