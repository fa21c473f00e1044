"""Plans that the host makes from a model's arrays, also where those are traced."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import jax
import numpy as np
from jax import lax

from .._errors import InputError
from .._xla import is_traced
from ._layout import rounded_up

Plan = TypeVar("Plan")

TYPICAL_LEVELS = 32
"""What to shape a plan for while its graph is unknown."""


def planned(make: Callable[..., Plan], room: Callable[[], Plan], *arrays: Any) -> Plan:
    """`make(None, *arrays)`. Under a trace it is called back once the arrays are known, with `room()`, the
    shapes to fit, in place of `None`.
    """
    if not is_traced(arrays):
        plan = make(None, *jax.tree.map(np.asarray, arrays))
        return jax.tree.map(lambda leaf: _lengthened(leaf, rounded_up(np.size(leaf))), plan)
    shapes, types = room(), jax.tree.map(lambda leaf: leaf.dtype, arrays)

    def fitted(words: Any) -> Plan:
        plan = make(shapes, *jax.tree.map(lambda x, dtype: np.asarray(x).view(dtype), words, types))
        return jax.tree.map(lambda leaf, shape: _as_words(_lengthened(leaf, shape.size)), plan, shapes)

    def restored(words: Any, shape: jax.ShapeDtypeStruct) -> Any:
        return words.view(shape.dtype)

    expected = jax.eval_shape(partial(jax.tree.map, _as_words), shapes)
    words = jax.tree.map(_as_words, lax.stop_gradient(arrays))
    return jax.tree.map(
        restored, jax.pure_callback(fitted, expected, words, vmap_method="sequential"), shapes
    )


def _as_words(array: Any) -> Any:
    """A callback's thread is outside the caller's `jax.enable_x64`, and would narrow float64."""
    return array.view(np.uint32) if array.dtype == np.float64 else array


def _lengthened(array: np.ndarray, size: int) -> np.ndarray:
    if np.size(array) > size:
        raise InputError(
            "this model's hard equalities overlap too much to be planned under a trace. Call it outside "
            "`jit`, or close over the model and trace only its weights"
        )
    return np.pad(array, (0, size - len(array))) if np.ndim(array) else array
