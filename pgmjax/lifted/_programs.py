"""Compiles the lifted queries, and bounds how many programs are kept.

Evidence of each new shape makes a program. On a CPU that takes over a hundred memory mappings, and Linux ends
a process that asks for more than 65,530.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax

from .._float64 import in_float64

MOST_PROGRAMS = 64

_functions: list[Any] = []
_traces: list[str] = []


def bounded_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """The keyword `options` is static."""

    def traced(*arguments: Any, **options: Any) -> Any:
        _traces.append(function.__name__)
        return function(*arguments, **options)

    def call(*arguments: Any, **options: Any) -> Any:
        if len(_traces) > MOST_PROGRAMS:
            _traces.clear()
            for each in _functions:
                each.clear_cache()
        return jitted(*arguments, **options)

    traced.__name__ = function.__name__
    _functions.append(jitted := jax.jit(traced, static_argnames="options"))
    return call


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """`bounded_jit`, in float64."""

    def widened(*arguments: Any, options: Any) -> Any:
        arguments = lax.optimization_barrier(arguments)  # XLA folds constants very slowly
        return in_float64(function)(*arguments, options=options)

    widened.__name__ = function.__name__
    return bounded_jit(widened)
