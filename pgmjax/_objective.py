"""What `fit` minimises: a loss on a model's parameters, with its data and its regulariser."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, PyTree

from . import losses
from ._errors import InputError
from ._parameters import combine, is_own
from ._status import Status
from .hinge._admm import ADMM
from .hinge._certificate import Scalar
from .hinge._map_state import failure, map_state
from .hinge._mrf import HingeMRF
from .hinge._solution import Solution
from .hinge._solver import Solver
from .hinge._truth import as_truth

Loss = Callable[..., Scalar]

_ON_TRUTH = ["cross_entropy", "energy", "perceptron", "pseudo_likelihood", "squared_error"]

TRAINING_TOLERANCE = 1e-3
"""For the solves in a loss. Tighter ones give the same weights in several times the time."""


class Objective(eqx.Module):
    rest: PyTree
    data: PyTree
    function: Loss
    regularization: Float[np.ndarray, ""]

    @classmethod
    def of(
        cls, model: PyTree, rest: PyTree, data: PyTree, loss: Loss | None, regularization: float | None
    ) -> Self:
        """Fills in the defaults, and checks any truth before training starts."""
        default = 0.0
        if not callable(loss := loss or losses.squared_error):
            raise InputError(f"`loss` needs a function of the model and the data; found {loss!r}")
        fits_targets = (
            isinstance(model, HingeMRF) and eqx.is_array(data) and data.shape[-1:] == (model.target_count,)
        )
        if fits_targets or _is_among(loss, _ON_TRUTH):
            data = as_truth(model, data)
            default = 1 / np.isfinite(np.asarray(data)).sum()  # a prior, which more labels outweigh
        return cls(
            rest, data, loss, np.array(default if regularization is None else regularization, np.float32)
        )

    @property
    def is_likelihood(self) -> bool:
        """Its zero is arbitrary, so it is measured in nats and not against its first value."""
        return self.function is losses.negative_log_likelihood

    def loss(self, params: PyTree, starts: list[Solution]) -> tuple[Scalar, list[Solution]]:
        """Also the solutions that the loss asked for, which are the next call's `starts`."""
        model, solutions = combine(params, self.rest), []

        def solve(mrf: HingeMRF, solver: Solver | None = None, **options: Any) -> Solution:
            if starts:  # one that counted as converged could pass unmoved, and hide a small step's gain
                start = starts[len(solutions)]
                options["start"] = replace(start, status=jnp.maximum(start.status, Status.out_of_steps))
            options["throw"] = False
            solutions.append(map_state(mrf, solver or ADMM(tolerance=TRAINING_TOLERANCE), **options))
            return solutions[-1]

        if _is_among(self.function, ["energy", "perceptron"]):  # these would only shrink every weight
            before, now = self.rest.mrf.weights.sum(), model.weights.sum()
            model = model.with_weights(model.weights * (jnp.where(before > 0, before, 1) / now))
        if self.is_likelihood:  # a line search must be able to step back from a failure
            return self.function(model, self.data, throw=False), solutions
        if _is_among(self.function, _ON_TRUTH):  # their truth is checked already
            return self.function(model, self.data, solve=solve, throw=False), solutions
        keywords = {"solve": solve} if "solve" in inspect.signature(self.function).parameters else {}
        return self.function(model, self.data, **keywords), solutions

    def penalty(self, params: PyTree) -> Scalar | float:
        own = jax.tree.leaves(eqx.filter(params, is_own, is_leaf=is_own))
        return sum((jnp.sum(leaf**2) * self.regularization.astype(leaf.dtype) for leaf in own), 0.0)

    def check(self, params: PyTree, solutions: list[Solution]) -> None:
        """Raises for a failed solve. Done on the host, because only there can the error name ground rules."""
        for solution in solutions:
            if np.any(np.asarray(solution.status) != Status.converged):
                model = combine(params, self.rest)
                raise failure(model if isinstance(model, HingeMRF) else None, solution)


def _is_among(loss: Loss, names: list[str]) -> bool:
    """Whether it is one of these losses, perhaps with options bound."""
    return any(getattr(loss, "func", loss) is getattr(losses, name) for name in names)
