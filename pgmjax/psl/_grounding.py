"""A grounded program: the MRF, and the way from its states back to tables and metrics."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from .._errors import InputError
from .._progress import Progress
from ..hinge._plan import Plan
from ..hinge._presolve import presolve
from ..hinge._terms import check_unit_interval
from ._evaluators import Evaluator, Metrics
from ._explanation import SATISFIED, Reason, explain, find_target
from ._names import Names, Targets
from ._rules import reweighted, weights_of
from ._summary import RuleTotals, summarise

if TYPE_CHECKING:
    import pandas

    from ..hinge._mrf import HingeMRF


class Score(NamedTuple):
    targets: Targets
    evaluator: Evaluator
    metrics: Metrics


class Grounding:
    """What `Program.ground` and `Project.ground` return.

    Attributes:
        ground_rules: How many there are, counted as PSL counts them.
        seconds: The time that each phase took.
    """

    def __init__(self, names: Names):
        self.names = names
        self.ground_rules = len(names.terms.rule)
        self.seconds: dict[str, float] = {}

    def __repr__(self) -> str:
        return f"Grounding({self._size:,} targets, {self.ground_rules:,} ground rules)"

    @property
    def targets(self) -> Sequence[Targets]:
        return self.names.targets

    @property
    def _size(self) -> int:
        return self.names.terms.atom_count

    @cached_property
    def unused(self) -> Int[np.ndarray, " unused"]:
        """The positions of the targets that are in no ground rule."""
        return np.flatnonzero(np.bincount(self.names.terms.matrix.indices, minlength=self._size) == 0)

    @cached_property
    def presolved(self) -> tuple[Int[np.ndarray, " targets"], Plan]:
        """The part of building `mrf` that needs no JAX."""
        started = time.perf_counter()
        initial = np.zeros(self._size)
        initial[self.unused] = np.concatenate([[], *(targets.given for targets in self.targets)])[self.unused]
        with Progress("presolving"):
            presolved = presolve(self.names.terms, initial)
        self.seconds["presolve"] = time.perf_counter() - started
        return presolved

    @cached_property
    def mrf(self) -> "HingeMRF":
        """The model as arrays, with one weight for each weighted rule."""
        from ..hinge._mrf import build_mrf

        names, presolved = self.names, self.presolved
        del self.presolved  # the device gets its own copy
        inputs = {name: observed.values for name, observed in names.inputs.items()}
        return build_mrf(names.terms, *presolved, weights_of(names.rules), inputs, names.ground_rule)

    def with_weights(self, weights: ArrayLike) -> "Grounding":
        """The same ground rules under other weights."""
        grounding = Grounding(replace(self.names, rules=reweighted(self.names.rules, weights)))
        grounding.mrf, grounding.seconds = self.mrf.with_weights(np.asarray(weights)), dict(self.seconds)
        return grounding

    @property
    def truth(self) -> Float[np.ndarray, " targets"]:
        """The true value of each target; NaN where it has no truth row."""
        return np.concatenate([[], *(targets.judged.truth[: len(targets.given)] for targets in self.targets)])

    def atom_names(self, positions: ArrayLike) -> list[str]:
        """The targets at some positions of the MAP state, spelled as in a rule."""
        return [self.names.atom(range(self._size)[position]) for position in np.ravel(positions)]

    def tables(self, value: ArrayLike) -> "dict[str, pandas.DataFrame]":
        """A frame for each predicate with targets: the arguments, then "value"."""
        import pandas

        state, frames = self._state(value), {}
        for targets in self.targets:
            labels = targets.column_names if "value" not in targets.column_names else ()
            columns = dict(zip(labels or range(len(targets.arguments)), targets.arguments, strict=True))
            frames[targets.name] = pandas.DataFrame({**columns, "value": state[targets.span]})
        return frames

    def explain(
        self,
        value: ArrayLike,
        atom: str | int,
        *,
        mrf: "HingeMRF | None" = None,
        tolerance: float = SATISFIED,
    ) -> "pandas.DataFrame":
        """The ground rules that hold a target where it is, strongest first.

        Args:
            value: A state, such as `solution.value`.
            atom: As in "Topic(17, 'ml')", or a position in the state.
            mrf: The model that was solved, if its weights or inputs were replaced.
            tolerance: How near its kink a linear or hard rule must be to count as just satisfied.

        Returns:
            For each its `force`, which is positive upwards, the `ground_rule`, its `weight` (NaN if hard),
            its `distance` to satisfaction, the `values` of its atoms by name, and the `rule` as written.
        """
        import pandas

        names, state = self._setting(value, mrf)
        reasons = explain(names, state, find_target(names, atom), tolerance)
        return pandas.DataFrame(reasons, columns=pandas.Index(Reason._fields))

    def summary(
        self, value: ArrayLike, *, mrf: "HingeMRF | None" = None, tolerance: float = SATISFIED
    ) -> "pandas.DataFrame":
        """For each `rule`, its `weight` (NaN if hard), number of `ground_rules`, their `energy`, the share
        that is `unsatisfied` by more than `tolerance`, and their `largest_distance`.
        """
        import pandas

        totals = summarise(*self._setting(value, mrf), tolerance)
        return pandas.DataFrame(totals, columns=pandas.Index(RuleTotals._fields))

    def evaluate(
        self, value: ArrayLike, evaluators: Mapping[str, Sequence[Evaluator]] | None = None
    ) -> dict[str, Metrics]:
        """Metrics against the truth, by upper-case predicate name.

        The evaluators are those given here, by predicate; or the config's; or else all that apply.
        Where a predicate has both, "accuracy" is categorical and the other is "discrete_accuracy".
        """
        return by_predicate(self.scores(value, evaluators))

    def scores(
        self, value: ArrayLike, evaluators: Mapping[str, Sequence[Evaluator]] | None = None
    ) -> list[Score]:
        """What `evaluate` reports, evaluator by evaluator."""
        state = self._state(value).astype(float)
        chosen = {name.upper(): given for name, given in (evaluators or {}).items()}
        if unknown := chosen.keys() - {targets.name.upper() for targets in self.targets}:
            raise InputError(f"cannot evaluate {min(unknown)}: it has no targets")
        return [
            Score(targets, evaluator, evaluator.score(targets.judged, state))
            for targets in self.targets
            for evaluator in chosen.get(targets.name.upper(), targets.evaluators)
        ]

    def _setting(
        self, value: ArrayLike, mrf: "HingeMRF | None"
    ) -> tuple[Names, Float[np.ndarray, " columns"]]:
        """The names under a model's weights, and the state followed by its inputs."""
        check_unit_interval(state := self._state(value).astype(float), "the state")
        if mrf is None:
            return self.names, self.names.with_input_values(state)
        inputs = [np.asarray(mrf.inputs[name]) for name in sorted(mrf.inputs)]
        shapes = [observed.values.shape for observed in self.names.inputs.values()]
        if mrf.terms.rule.shape != (self.ground_rules,) or [part.shape for part in inputs] != shapes:
            raise InputError(f"`mrf` must be this grounding's model, without a batch; found {mrf!r}")
        names = replace(self.names, rules=reweighted(self.names.rules, np.asarray(mrf.weights)))
        return names, np.concatenate([state, *inputs])

    def _state(self, value: ArrayLike) -> Float[np.ndarray, " targets"]:
        state = np.asarray(value)
        if state.shape != (self._size,):
            raise InputError(
                f"expected a value for each of {self._size} targets, such as `solution.value`; "
                f"found shape {state.shape}"
            )
        return state


def by_predicate(scores: Sequence[Score]) -> dict[str, Metrics]:
    report: dict[str, Metrics] = {score.targets.name.upper(): {} for score in scores}
    for targets, evaluator, more in sorted(scores, key=lambda score: score.evaluator.kind == "categorical"):
        metrics = report[targets.name.upper()]
        if evaluator.kind == "categorical" and "f1" in metrics:
            metrics.setdefault("discrete_accuracy", metrics["accuracy"])
        metrics |= more
    return report
