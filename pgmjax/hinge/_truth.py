"""Checks on the truth that a model learns from."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from .._errors import InputError
from .._xla import is_traced
from ._mrf import HingeMRF, State, check_model
from ._terms import check_unit_interval

NO_LABELS = (
    "there is nothing to learn from: no target has a truth value. Ground with truth=, or fill in some NaN"
)


def as_truth(mrf: HingeMRF, truth: Float[ArrayLike, "*batch targets"], throw: bool = True) -> State:
    """With NaN for padding. Bad truth that is traced raises when it runs, or else leaves no labels."""
    check_model(mrf)
    traced = is_traced(truth)
    state = mrf.as_state(truth if traced else _checked_on_host(mrf, truth), "truth")
    if mrf.is_stack or is_traced(mrf.variable):  # under `vmap`, a member of a stack looks like any model
        state = jnp.where(*jnp.broadcast_arrays(mrf.is_padding, jnp.nan, state))
    if not traced:
        return state
    outside = jnp.any((state < 0) | (state > 1))
    if not throw:
        return jnp.where(outside, jnp.nan, state)
    state = eqx.error_if(state, outside, "the truth must lie in [0, 1] or be NaN")
    return eqx.error_if(state, jnp.isnan(state).all(), NO_LABELS)


def _checked_on_host(mrf: HingeMRF, truth: Any) -> Any:
    if mrf.is_stack and isinstance(truth, list | tuple):
        truth = mrf.pad(truth)
    elif np.ma.isMaskedArray(truth):
        truth = np.ma.filled(truth.astype(float), np.nan)
    check_unit_interval(truth, "the truth", allow_nan=True)
    if np.isnan(np.asarray(truth, float)).all():
        raise InputError(NO_LABELS)
    return truth
