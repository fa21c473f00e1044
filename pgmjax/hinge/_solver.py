"""What every solver has in common."""

import math
from abc import abstractmethod
from typing import Any, Protocol

import equinox as eqx
from jaxtyping import Array, Int

from .._errors import InputError
from ._mrf import HingeMRF
from ._problem import Problem
from ._solution import Iterate


class Method(Protocol):
    """A way to iterate. It is hashable, and compilations are keyed by it."""

    def epoch_length(self, steps_so_far: Int[Array, ""]) -> Int[Array, ""]:
        """The steps to take before the next certificate."""
        ...

    def prepare(self, problem: Problem) -> Any:
        """Whatever all the epochs share."""

    def run_epoch(
        self, problem: Problem, prepared: Any, start: Iterate, steps: Int[Array, ""]
    ) -> Iterate: ...


class Solver(eqx.Module):
    """Solvers differ only in their steps. They share the certificate and the derivative."""

    tolerance: float = eqx.field(default=1e-4, kw_only=True)
    max_steps: int | None = eqx.field(default=None, kw_only=True)
    gap_only: bool = eqx.field(default=False, kw_only=True)

    def __check_init__(self) -> None:
        if not 1e-12 <= self.tolerance < math.inf:
            raise InputError(f"the tolerance must be at least 1e-12 and finite; found {self.tolerance}")
        if self.max_steps is not None and not 1 <= self.max_steps < 2**30:
            raise InputError(f"max_steps must be positive and below 2**30; found {self.max_steps}")

    @abstractmethod
    def method(self, mrf: HingeMRF) -> Method:
        """How to iterate on this model. Raises `InputError` if the solver does not apply to it."""
