"""The compiled queries, by either method: arrays in, and for each row an answer with a fault code."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._float64 import in_float64, remainder
from ..gaussian._dense import Moments
from ..gaussian._equations import Parameters
from ..gaussian._faults import Code, Fault, overflows, worst, worst_in_rows
from ._planning import Question
from ._strata import Numbers

Rows = Float[Array, "rows cells"]


class Options(NamedTuple):
    batch: tuple[int, ...]
    varies: bool  # whether each row has its own gaps
    may_be_exact: bool
    precision: jnp.finfo
    shape: tuple[int, ...] = ()  # of the targets


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any, options: Any) -> Any:
        return in_float64(function)(
            *lax.optimization_barrier(arguments), options=options
        )  # or XLA folds slowly

    call.__name__ = function.__name__
    return jax.jit(call, static_argnames="options")


def usable(numbers: Numbers) -> tuple[Numbers, Code]:
    """The numbers, or harmless ones if any is invalid, so that no NaN reaches a batch's gradient."""
    parameters = lax.stop_gradient(numbers.parameters)
    is_invalid = ~jnp.isfinite(jnp.concatenate(parameters)).all() | (parameters.variances < 0).any()
    safe = Parameters(*(jnp.where(is_invalid, 1, part) for part in numbers.parameters))
    return numbers._replace(parameters=safe), worst({Fault.parameter: is_invalid[None]})


def rows_of(question: Question, values: Sequence[Array], batch: tuple[int, ...]) -> Rows:
    """The observed values, in the order that the method wants."""
    parts = [jnp.broadcast_to(each, (*batch, each.shape[-1])) for each in values]
    table = jnp.hstack([part.reshape(math.prod(batch), part.shape[-1]) for part in parts])
    return table if question.method.order is None else table[:, question.method.order]


def by_row(
    answer: Callable[[Any, Rows], tuple[Any, Code]],
    numbers: Numbers,
    question: Question,
    rows: Rows,
    options: Options,
) -> tuple[Any, Code]:
    """`answer` takes a posterior and finite values, and returns arrays that begin with their rows."""
    numbers, fault = usable(numbers)

    def each(values: Rows) -> tuple[Any, Code]:
        posterior = question.method.given(numbers, ~jnp.isnan(values[0]) if options.varies else None)
        known = jnp.where(jnp.isfinite(values), values, 0)
        result, code = answer(posterior, known)
        found = {Fault.infinite: jnp.isinf(values).any(1, keepdims=True)}
        if not options.varies:
            found[Fault.unplanned_gap] = jnp.isnan(values).any(1, keepdims=True)
        rounding = float(options.precision.eps) if options.may_be_exact else None
        codes = [fault, code, posterior.faults(known, rounding), worst_in_rows(found)]
        return result, reduce(jnp.maximum, codes)

    if options.varies:
        return jax.tree.map(lambda part: part[:, 0], lax.map(jax.checkpoint(each), rows[:, None]))
    return each(rows)


def _overflow(precision: jnp.finfo, *answers: Array) -> Code:
    is_over = overflows(precision, *answers)
    return worst_in_rows({Fault.overflow: is_over.any(range(1, is_over.ndim))[:, None]})


def _unflattened(tree: Any, batch: tuple[int, ...], shape: tuple[int, ...] = ()) -> Any:
    return jax.tree.map(lambda part: part.reshape((*batch, *shape)), tree)


def _answered(
    answer: Callable[..., Any],
    numbers: Numbers,
    question: Question,
    values: Sequence[Array],
    options: Options,
) -> tuple[Any, Code]:
    result, code = by_row(answer, numbers, question, rows_of(question, values, options.batch), options)
    return _unflattened(result, options.batch, options.shape), _unflattened(code, options.batch)


@compiled
def marginals(numbers: Numbers, question: Question, values: Sequence[Array], *, options: Options) -> Any:
    def answer(posterior: Any, rows: Rows) -> tuple[tuple[Array, Array], Code]:
        mean, (variance, code) = posterior.mean(rows, question.targets), posterior.variance(question.targets)
        both = mean, jnp.broadcast_to(variance, mean.shape)
        return both, jnp.maximum(code, _overflow(options.precision, *both))

    return _answered(answer, numbers, question, values, options)


@compiled
def log_prob(numbers: Numbers, question: Question, values: Sequence[Array], *, options: Options) -> Any:
    def answer(posterior: Any, rows: Rows) -> tuple[Array, Code]:
        return (value := posterior.log_prob(rows)), _overflow(options.precision, value)

    return _answered(answer, numbers, question, values, options)


@compiled
def query(
    numbers: Numbers, question: Question, values: Sequence[Array], *, options: Options
) -> tuple[Moments, Code]:
    """The rows share one pattern, and so one covariance."""
    shared = []

    def answer(posterior: Any, rows: Rows) -> tuple[Array, Code]:
        mean, (covariance, code) = (
            posterior.mean(rows, question.targets),
            posterior.covariance(question.targets),
        )
        shared.append((covariance + covariance.T) / 2)
        mean = mean.reshape(len(rows), len(covariance))
        return mean, jnp.maximum(code, _overflow(options.precision, mean, covariance.diagonal()))

    mean, code = _answered(answer, numbers, question, values, options)
    return Moments(mean, shared[0], remainder(shared[0], options.precision)), code
