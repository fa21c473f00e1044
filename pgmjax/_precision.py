"""Host values narrowed to a model's precision, unless that would change their meaning."""

import numpy as np

from ._errors import InputError


def narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    try:
        with np.errstate(over="raise"):
            return values.astype(dtype, copy=False)
    except FloatingPointError:
        raise InputError(
            f"{np.nanmax(abs(values)):g} is too large for {dtype}; scale it down or set JAX_ENABLE_X64=1"
        ) from None


def narrowed_above_zero(values: np.ndarray, dtype: np.dtype, what: str) -> np.ndarray:
    """For weights and variances, where 0 means something else than a small number."""
    if len(lost := values[(values > 0) & (values < np.finfo(dtype).tiny)]):
        raise InputError(
            f"the {what} {lost[0]:g} is too small for {dtype}; make it 0 or set JAX_ENABLE_X64=1"
        )
    return narrowed(values, dtype)
