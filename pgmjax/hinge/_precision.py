"""Host values narrowed to a model's precision, unless that would change their meaning."""

import numpy as np
from jaxtyping import ArrayLike, Float

from .._errors import InputError
from ._terms import check_weights


def narrowed_weights(weights: ArrayLike, dtype: np.dtype) -> Float[np.ndarray, "*batch rules"]:
    values = check_weights(weights)
    if len(lost := values[(values > 0) & (values < np.finfo(dtype).tiny)]):
        raise InputError(
            f"the weight {lost[0]:g} is too small for {dtype}; make it 0 or set JAX_ENABLE_X64=1"
        )
    return narrowed(values, dtype)


def narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return values.astype(dtype, copy=False)
    except FloatingPointError:
        raise InputError(
            f"{abs(values).max():g} is too large for {dtype}; scale it down or set JAX_ENABLE_X64=1"
        ) from None
