"""Why a row has no answer. One integer carries the cause and the node, so that only errors need names."""

from collections.abc import Callable, Mapping
from enum import IntEnum, auto
from functools import reduce
from typing import TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from .._chains import UNMIXED
from .._errors import InputError, SolveError
from .._status import Status
from .._xla import beside, is_traced

Answer = TypeVar("Answer")
Code = Int[Array, "*batch"]

NODE_BITS = 26


class Fault(IntEnum):
    """In rising order, as each can be the cause of those before it."""

    none = 0
    overflow = auto()
    cancellation = auto()
    unconverged = auto()
    unmixed = auto()
    too_rare = auto()
    weightless = auto()
    impossible = auto()
    contradiction = auto()
    unplanned_zero = auto()
    exact = auto()
    point = auto()
    singular = auto()
    noiseless = auto()
    indefinite = auto()
    missing = auto()
    empty = auto()
    infinite = auto()
    unknown_state = auto()
    parameter = auto()
    table = auto()
    unplanned_gap = auto()
    resized = auto()


Describe = Callable[[Fault, int, tuple[int, ...]], str]

_MEANINGS = {
    Fault.none: (Status.converged, ""),
    Fault.overflow: (Status.ill_conditioned, "the answer at {} is too large for its floating-point type"),
    Fault.cancellation: (
        Status.ill_conditioned,
        "the variance of {} is lost in the rounding of another, over 1e12 times larger. "
        "Make the vaguest priors narrower, or the smallest variances 0",
    ),
    Fault.unconverged: (
        Status.out_of_steps,
        "belief propagation did not converge. Try damping=0.5 and a larger max_steps, or an exact query",
    ),
    Fault.unmixed: (Status.out_of_steps, f"{UNMIXED}. The slowest is {{}}"),
    Fault.too_rare: (
        Status.out_of_steps,
        "too few tries fall inside the intervals{}. Raise max_tries, or use `gibbs`",
    ),
    Fault.weightless: (
        Status.out_of_steps,
        "no draw agrees with the evidence, which is impossible or too rare for so few draws",
    ),
    Fault.impossible: (Status.infeasible, "the evidence is impossible: its states have probability 0"),
    Fault.exact: (
        Status.invalid_input,
        "{} has variance 0, which this method cannot work with. `marginals` and `sample` can",
    ),
    Fault.point: (
        Status.invalid_input,
        "no draw would hit the exact value of {}. Give an interval (low, high), or use `sample`",
    ),
    Fault.empty: (Status.invalid_input, "the interval of {} needs low <= high"),
    Fault.unknown_state: (Status.invalid_input, "the value of {} is not the number of any of its states"),
    Fault.table: (
        Status.invalid_input,
        "the parameters of {} must be finite, its variances positive, and its probabilities not negative",
    ),
    Fault.contradiction: (
        Status.infeasible,
        "the evidence is impossible: with a variance of 0, the values of {} cannot hold",
    ),
    Fault.unplanned_zero: (
        Status.invalid_input,
        "{} is observed and has variance 0, which must be known when the network is built, outside `jit`",
    ),
    Fault.singular: (Status.invalid_input, "the matrix is singular: the other variables determine {}"),
    Fault.noiseless: (
        Status.invalid_input,
        "{} has no noise of its own, which scattered evidence needs. Give it a variance, or use `ground`",
    ),
    Fault.indefinite: (
        Status.invalid_input,
        "the matrix is not symmetric and positive semi-definite: it fails at {}",
    ),
    Fault.missing: (
        Status.invalid_input,
        "the value of {} is NaN. Leave it out, or use `marginals`, where NaN means unobserved",
    ),
    Fault.infinite: (Status.invalid_input, "the value of {} is infinite, or too large for its type"),
    Fault.parameter: (
        Status.invalid_input,
        "the parameters of {} must be finite, and a variance must not be negative",
    ),
    Fault.unplanned_gap: (
        Status.invalid_input,
        "the value of {} is NaN, but was planned as observed. Give `evidence` its gaps outside `jit`",
    ),
    Fault.resized: (
        Status.invalid_input,
        "this was traced for other domain sizes. Call it for one size at a time, on a model that has come "
        "from `with_domains` outside `jit`",
    ),
}


def worst(found: Mapping[Fault, Bool[Array, "k *batch"]], nodes: Int[Array, " k"] | None = None) -> Code:
    """The code of the gravest fault in each lane, at the first of the `nodes` that has it."""
    codes = []
    for kind, mask in found.items():
        places = lax.iota(np.int32, len(mask)) if nodes is None else nodes.astype(np.int32)
        codes.append(jnp.where(mask, beside((kind + 1 << NODE_BITS) - 1 - places, mask), 0).max(0, initial=0))
    return reduce(jnp.maximum, codes)


def worst_in_rows(
    found: Mapping[Fault, Bool[Array, "*batch k"]], nodes: Int[Array, " k"] | None = None
) -> Code:
    """`worst`, for arrays whose last axis runs over the nodes."""
    masks = jnp.broadcast_arrays(*found.values())
    return worst({kind: jnp.moveaxis(mask, -1, 0) for kind, mask in zip(found, masks, strict=True)}, nodes)


def unusable(values: Array) -> dict[Fault, Array]:
    """For values that must all be observed."""
    return {Fault.missing: jnp.isnan(values), Fault.infinite: jnp.isinf(values)}


def overflows(precision: jnp.finfo, *answers: Array) -> Bool[Array, "..."]:
    return ~(reduce(jnp.add, map(jnp.abs, answers)) <= float(precision.max))


def checked(answer: Answer, code: Code, throw: bool, describe: Describe) -> tuple[Answer, Code | None]:
    """The answer, and its status unless it raises. `describe` names the nodes from a fault, node and row."""
    if not throw:
        return _cleared(answer, code), _status(code)
    if is_traced(code):
        messages = [
            _MEANINGS[fault][1].format("some variable" * (fault != Fault.too_rare)) for fault in Fault
        ]
        # Through the answer, or a bare gradient would skip the check.
        return _cleared(answer, eqx.branched_error_if(code, code > 0, code >> NODE_BITS, messages)), None
    if (codes := np.asarray(code)).any():
        row = tuple(np.argwhere(codes)[0].tolist())
        fault, node = Fault(codes[row] >> NODE_BITS), int(~codes[row] & 2**NODE_BITS - 1)
        status, message = _MEANINGS[fault]
        place = (
            f"row {row[0] if len(row) == 1 else row}: "
            if row and fault not in (Fault.parameter, Fault.table)
            else ""
        )
        error = SolveError if status in (Status.ill_conditioned, Status.out_of_steps) else InputError
        raise error(place + message.format(describe(fault, node, row)))
    return answer, None


def checked_moments(
    mean: Array, matrices: Answer, code: Code, throw: bool, describe: Describe
) -> tuple[Array, Answer, Code | None]:
    """The rows share the matrices, which fail with any row if that raises, and else only with all."""
    mean, status = checked(mean, code, throw, describe)
    if is_traced(code) or not throw:
        verdict = code.max(initial=0) if throw or not code.size else code.min()
        matrices, _ = checked(matrices, verdict, throw, describe)
    return mean, matrices, status


@jax.jit
def _status(code: Code) -> Code:
    return jnp.array([_MEANINGS[fault][0] for fault in Fault], np.int32)[code >> NODE_BITS]


@jax.jit
def _cleared(answer: Answer, code: Code) -> Answer:
    """Zeros for each row that failed. The answer's arrays begin with the axes of `code`."""
    return jax.tree.map(
        lambda x: jnp.where(lax.expand_dims(code > 0, range(code.ndim, x.ndim)), 0, x), answer
    )
