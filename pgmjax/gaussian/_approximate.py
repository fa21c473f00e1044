"""A network's iterative and sampling methods: checks their settings, runs them, and explains any fault."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from .._chains import Chains, Settings
from .._errors import InputError
from .._progress import Progress
from .._random import seeds
from .._shapes import check_count
from .._xla import is_traced
from . import _beliefs, _gibbs, _rejection
from . import _inference as inference
from ._beliefs import Beliefs
from ._bounds import Observations, as_bounds
from ._equations import Parameters
from ._faults import Code, Fault, checked, worst
from ._graph import Graph
from ._rejection import Accepted
from ._rows import Rows
from ._weighted import WeightedDraws


class Approximate(NamedTuple):
    graph: Graph
    parameters: Parameters

    def belief_propagation(
        self, rows: Rows, damping: float, tolerance: float, max_steps: int, throw: bool
    ) -> Beliefs:
        check_count(max_steps, "max_steps")
        if not is_traced((damping, tolerance)) and not (0 <= damping < 1 and 0 <= tolerance < math.inf):
            raise InputError(
                f"the damping must be at least 0 and below 1, and the tolerance finite and not negative; "
                f"found {damping} and {tolerance}"
            )
        numbers = (x if is_traced(x) else np.float32(x) for x in (damping, tolerance))
        settings = _beliefs.Settings._make((*numbers, np.int32(min(max_steps, 2**28))))
        ((*moments, steps), code), _ = _beliefs.beliefs(
            (*self._model, settings), rows.values, cells=4 * self.graph.size
        )
        (mean, variance), status = self._checked(moments, code, throw)
        return Beliefs(mean, variance, steps, status)

    def rejection_sample(
        self, key: PRNGKeyArray, count: int, intervals: Observations, max_tries: int | None, throw: bool
    ) -> Accepted:
        check_count(count, "the number of draws")
        if max_tries is not None:
            check_count(max_tries, "max_tries")
        bounds, _ = as_bounds(self.graph.names, intervals, self.parameters.variances.dtype)
        most = np.float32(max_tries or max(_rejection.DEFAULT_CELLS // self.graph.size, 100 * count))
        with Progress("sampling"):
            result = _rejection.rejection_sample(*self._model, bounds, key, most, count=count)
            (draws, probability), code = jax.block_until_ready(result)

        def describe(fault: Fault, node: int, _: tuple[int, ...]) -> str:
            if fault == Fault.too_rare:
                return f" (a share of {probability:.2g})"
            return self.graph.names.describe([node])

        draws, status = checked(draws, code, throw, describe)
        return Accepted(draws, probability, status)

    def likelihood_weighting(
        self, key: PRNGKeyArray, count: int, evidence: Observations, throw: bool
    ) -> WeightedDraws:
        check_count(count, "the number of draws")
        bounds, _ = as_bounds(self.graph.names, evidence, self.parameters.variances.dtype)
        ((draws, log_weights), codes), _ = inference.weighted_sample(
            (*self._model, bounds), seeds(key, (count,)), cells=self.graph.size
        )
        (draws, log_weights), status = self._checked((draws, log_weights), verdict(codes, log_weights), throw)
        return WeightedDraws(draws, log_weights, status)

    def gibbs(self, key: PRNGKeyArray, evidence: Observations, settings: Settings, throw: bool) -> Chains:
        bounds, truncates = as_bounds(self.graph.names, evidence, self.parameters.variances.dtype)
        chains, length, max_sweeps = settings.for_sweeps_of(2 * self.graph.size + len(self.graph.parents))
        model = *self._model, _gibbs.plan_turns(self.graph), bounds
        with Progress("sampling"):
            run = _gibbs.gibbs(model, key, max_sweeps, chains=chains, length=length, truncates=truncates)
            result, code = jax.block_until_ready(run)
        draws, status = self._checked(result.draws, code, throw)
        return replace(result, draws=draws) if status is None else replace(result, status=status)

    @property
    def _model(self) -> tuple[Any, ...]:
        return self.parameters, self.graph.edges, self.graph.generations

    def _checked(self, answer: Any, code: Code, throw: bool) -> tuple[Any, Code | None]:
        return checked(answer, code, throw, lambda _, node, __: self.graph.names.describe([node]))


@jax.jit
def verdict(codes: Code, log_weights: Array) -> Code:
    """One code for all the draws of likelihood weighting."""
    return jnp.maximum(codes.max(), worst({Fault.weightless: jnp.isneginf(log_weights.max(keepdims=True))}))
