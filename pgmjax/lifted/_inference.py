"""The compiled queries, by either method: arrays in, and for each row an answer with a fault code."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._float64 import remainder
from ..gaussian._dense import Moments
from ..gaussian._equations import Parameters
from ..gaussian._faults import Code, Fault, overflows, worst, worst_in_rows
from ._planning import Question
from ._programs import compiled
from ._strata import Numbers

Rows = Float[Array, "rows cells"]
Shapes = tuple[tuple[int, ...], ...]


class Options(NamedTuple):
    batch: tuple[int, ...]
    varies: bool  # whether each row has its own gaps
    may_be_exact: bool
    precision: jnp.finfo
    shapes: Shapes = ()  # of the targets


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
    """`answer` takes a posterior and finite values, and returns a result and a code.

    If the rows have different gaps it gets them one at a time, and its arrays must begin with that row.
    """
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
    return worst_in_rows({Fault.overflow: overflows(precision, *answers).any(1, keepdims=True)})


def split(cells: Float[Array, "*rows cells"], options: Options) -> list[Array]:
    """A part for each of the targets' shapes."""
    ends = np.cumsum([0, *map(math.prod, options.shapes)]).tolist()
    return [cells[..., start:stop] for start, stop in pairwise(ends)]


def unflattened(parts: Sequence[Any], options: Options) -> list[Any]:
    return [
        jax.tree.map(partial(jnp.reshape, shape=options.batch + shape), part)
        for part, shape in zip(parts, options.shapes, strict=True)
    ]


def _answered(
    answer: Callable[..., Any],
    numbers: Numbers,
    question: Question,
    values: Sequence[Array],
    options: Options,
) -> tuple[Any, Code]:
    result, code = by_row(answer, numbers, question, rows_of(question, values, options.batch), options)
    return result, code.reshape(options.batch)


@compiled
def marginals(
    numbers: Numbers, question: Question, values: Sequence[Array], *, options: Options
) -> tuple[list[tuple[Array, Array]], Code]:
    def answer(posterior: Any, rows: Rows) -> tuple[list[tuple[Rows, Rows]], Code]:
        if question.targets is None:
            return [(rows[:, :0], rows[:, :0])] * len(options.shapes), jnp.zeros((), np.int32)
        means, (variances, code) = (
            posterior.mean(rows, question.targets),
            posterior.variance(question.targets),
        )
        pairs = zip(split(means, options), split(variances, options), strict=True)
        found = [(mean, jnp.broadcast_to(variance, mean.shape)) for mean, variance in pairs]
        return found, reduce(jnp.maximum, (_overflow(options.precision, *each) for each in found), code)

    found, code = _answered(answer, numbers, question, values, options)
    return unflattened(found, options), code


@compiled
def log_prob(
    numbers: Numbers, question: Question, values: Sequence[Array], *, options: Options
) -> tuple[Float[Array, "*batch"], Code]:
    def answer(posterior: Any, rows: Rows) -> tuple[Array, Code]:
        return (value := posterior.log_prob(rows)), _overflow(options.precision, value[:, None])

    value, code = _answered(answer, numbers, question, values, options)
    return value.reshape(options.batch), code


@compiled
def query(
    numbers: Numbers, question: Question, values: Sequence[Array], *, options: Options
) -> tuple[Moments, Code]:
    """The rows share one pattern, and so one covariance."""

    def answer(posterior: Any, rows: Rows) -> tuple[tuple[Rows, Array], Code]:
        mean = posterior.mean(rows, question.targets)
        covariance, code = posterior.covariance(question.targets)
        code = jnp.maximum(code, _overflow(options.precision, mean, covariance.diagonal()))
        return (mean, (covariance + covariance.T) / 2), code

    (mean, covariance), code = _answered(answer, numbers, question, values, options)
    (mean,) = unflattened([mean], options)
    return Moments(mean, covariance, remainder(covariance, options.precision)), code
