"""What a solve returns."""

from typing import NamedTuple

import equinox as eqx
from jax.core import Tracer
from jaxtyping import Array, Bool, Float, Int

from .._status import Status

RUNNING = -1

EXPLANATIONS = {
    Status.out_of_steps: (
        "the solver ran out of steps before it could certify an answer. Raise max_steps; "
        "very long chains and weights many orders of magnitude apart need the most"
    ),
    Status.infeasible: "the problem is infeasible: its hard rules, with any evidence, cannot all hold",
    Status.ill_conditioned: (
        "the problem is too ill-conditioned to certify: on some atom, one weight is lost in the rounding of "
        "another that, with their coefficients, is over 1e11 times larger. "
        "Make the largest weights hard rules, or the smallest 0"
    ),
    Status.invalid_input: (
        "invalid input: weights must be finite and not negative, inputs must lie in [0, 1], "
        "evidence must lie in [0, 1] or be NaN, and a traced smoothing must be positive"
    ),
}


def standing(steps: Int[Array, ""], gap: Float[Array, ""], violation: Float[Array, ""]) -> str:
    return f"at step {int(steps):,}: gap {gap:.1e}, violation {violation:.1e}"


class Iterate(NamedTuple):
    """Where the solver stands, in the presolved problem."""

    primal: Float[Array, " variables"]
    dual: Float[Array, " terms"]
    boost: Float[Array, " terms"]  # each term's penalty, over the one that its weight suggests


class Solution(eqx.Module):
    """A MAP state with its certificate.

    Attributes:
        value: The targets' values.
        energy: The weighted distance to satisfaction there.
        gap: The duality gap, relative to the energy: no feasible state is better by more than this.
        violation: The most by which a hard rule is broken.
        steps: The iterations taken.
        status: A `Status`, as an integer array.
        state: What a warm start resumes from.
    """

    value: Float[Array, " targets"]
    energy: Float[Array, ""]
    gap: Float[Array, ""]
    violation: Float[Array, ""]
    steps: Int[Array, ""]
    status: Int[Array, ""]
    state: Iterate

    @property
    def has_state(self) -> Bool[Array, ""]:
        """Whether `value` is an answer, or at least on the way to one."""
        return (self.status != Status.infeasible) & (self.status != Status.invalid_input)

    def __repr__(self) -> str:
        if not isinstance(self.status, Array) or isinstance(self.status, Tracer) or self.status.ndim:
            return f"Solution(value={eqx.tree_pformat(self.value)})"
        return (
            f"Solution({Status(int(self.status)).name}, {len(self.value):,} targets, "
            f"energy={self.energy:.7g}, gap={self.gap:.0e}, violation={self.violation:.0e}, "
            f"steps={self.steps})"
        )
