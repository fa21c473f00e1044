"""The warning for a gradient that is zero by construction.

Only transposition can tell whether a state's gradient is wanted, or just the energy's, and only a primitive
has a rule for that.
"""

from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array

from .._errors import warn

_watched = Primitive("watched_tangent")
_watched.def_impl(lambda tangent: tangent)
_watched.def_abstract_eval(lambda tangent: tangent)
mlir.register_lowering(_watched, lambda _, tangent: [tangent])
batching.defvectorized(_watched)


def _transpose(cotangent: Array, _: Any) -> list[Array]:
    warn(
        "every hinge is linear, so the MAP state's gradient in the weights is zero. "
        "Pass smoothing=0.1 to map_state, or differentiate the energy"
    )
    return [cotangent]


ad.deflinear2(_watched, _transpose)


@jax.custom_jvp
def warning_if_differentiated(state: Array, weights: Array) -> Array:
    """`state`, with a warning if its gradient in `weights` is taken."""
    return state


def _jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    (state, _), (move, change) = primals, tangents
    return state, move if isinstance(change, SymbolicZero) else _watched.bind(move)


warning_if_differentiated.defjvp(_jvp, symbolic_zeros=True)
