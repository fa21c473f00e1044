"""The Łukasiewicz operators, on truth values in [0, 1]. They broadcast, and are Boolean at 0 and 1.

A logical rule's distance to satisfaction is `not_(implies(body, head))`.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from ._errors import numbers_expected
from ._xla import is_traced
from .hinge._terms import check_unit_interval

__all__ = ["and_", "implies", "not_", "or_"]

_Truth = Float[Array, "*shape"]


def not_(value: ArrayLike) -> _Truth:
    """`1 - value`."""
    return 1 - _truth(value)


def and_(*values: ArrayLike) -> _Truth:
    """`max(0, sum(values) - (len(values) - 1))`."""
    return _and(*map(_truth, values))


def or_(*values: ArrayLike) -> _Truth:
    """`min(1, sum(values))`."""
    return _or(*map(_truth, values))


def implies(body: ArrayLike, head: ArrayLike) -> _Truth:
    """`min(1, 1 - body + head)`."""
    return _or(not_(body), _truth(head))


@jax.jit
def _and(*values: _Truth) -> _Truth:
    return jax.nn.relu(sum(values, 1.0 - len(values)))


@jax.jit
def _or(*values: _Truth) -> _Truth:
    total = sum(values, 0.0)
    return jnp.where(total >= 1, 1, total)


def _truth(value: ArrayLike) -> _Truth:
    if not is_traced(value):
        check_unit_interval(value, "a truth value")
    with numbers_expected("a truth value"):
        return jnp.asarray(value) * 1.0
