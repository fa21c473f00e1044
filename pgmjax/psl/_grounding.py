"""A grounded program: the MRF, and the names that its arrays stand for."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int
from numpy.typing import ArrayLike

from .._errors import InputError
from .._progress import Progress
from ..hinge._plan import Plan
from ..hinge._presolve import presolve
from ..hinge._terms import EQUALITY, Terms
from ._database import atom_text
from ._evaluators import Evaluator, Judged, Metrics
from ._rules import Rule, weights_of

if TYPE_CHECKING:
    import pandas

    from ..hinge._mrf import HingeMRF


@dataclass(frozen=True)
class Targets:
    """One predicate's stretch of the MAP state."""

    name: str
    column_names: tuple[str, ...]
    first: int
    given: Float[np.ndarray, " targets"]  # the value in each row, or 0
    judged: Judged
    evaluators: Sequence[Evaluator]

    @property
    def span(self) -> slice:
        return slice(self.first, self.first + len(self.given))

    @property
    def arguments(self) -> list[np.ndarray]:
        return [column[: len(self.given)] for column in self.judged.arguments]


@dataclass(frozen=True)
class Names:
    """Spells out targets and ground rules."""

    rules: Sequence[Rule]
    rule_ends: Int[np.ndarray, " rules"]
    terms: Terms
    targets: Sequence[Targets]

    def atom(self, index: int) -> str:
        owner = next(targets for targets in self.targets if index < targets.span.stop)
        return atom_text(owner.name, [column[index - owner.first] for column in owner.judged.arguments])

    def rule_of(self, row: int) -> Rule:
        return self.rules[int(np.searchsorted(self.rule_ends, row, side="right"))]

    def inequality(self, row: int, most_atoms: int | None = None) -> str:
        """A ground rule as arithmetic over its targets, with the observations folded into the constant."""
        matrix, equality = self.terms.matrix, self.terms.rule[row] == EQUALITY
        entries = slice(*matrix.indptr[row : row + 2])
        atoms, coefficients = matrix.indices[entries], matrix.data[entries]
        sign = -1 if not equality and (coefficients < 0).all() else 1
        parts = [
            f"{'-' if a < 0 else '+'} {f'{abs(a):.7g} * ' * bool(abs(a) != 1)}{self.atom(atom)}"
            for atom, a in zip(atoms[:most_atoms], sign * coefficients, strict=False)
        ]
        parts += ["+ ..."] * (len(parts) < len(atoms))
        relation = "=" if equality else "<=" if sign > 0 else ">="
        return f"{' '.join(parts).removeprefix('+ ')} {relation} {0.0 - sign * self.terms.offset[row]:.7g}"

    def ground_rule(self, row: int) -> str:
        return f"{self.inequality(row, most_atoms=8)}, from {self.rule_of(row).label}"


class Grounding:
    """What `Program.ground` and `Project.ground` return.

    Attributes:
        ground_rules: How many there are, counted as PSL counts them.
        seconds: The time that each phase took.
    """

    def __init__(
        self, rules: Sequence[Rule], terms: Terms, counts: Sequence[int], targets: Sequence[Targets]
    ):
        self.names = Names(rules, np.cumsum(counts), terms, targets)
        self.ground_rules = sum(counts)
        self.seconds: dict[str, float] = {}
        self.targets = targets
        self._terms = terms
        self._presolved: tuple[Int[np.ndarray, " targets"], Plan] | None = None
        self._size = terms.atom_count

    def __repr__(self) -> str:
        return f"Grounding({self._size:,} targets, {self.ground_rules:,} ground rules)"

    @cached_property
    def unused(self) -> Int[np.ndarray, " unused"]:
        """The positions of the targets that are in no ground rule."""
        return np.flatnonzero(np.bincount(self._terms.matrix.indices, minlength=self._size) == 0)

    def presolve(self) -> None:
        """Do the part of building `mrf` that needs no JAX."""
        started = time.perf_counter()
        initial = np.zeros(self._size)
        initial[self.unused] = np.concatenate([[], *(targets.given for targets in self.targets)])[self.unused]
        with Progress("presolving"):
            self._presolved = presolve(self._terms, initial)
        self.seconds["presolve"] = time.perf_counter() - started

    @cached_property
    def mrf(self) -> "HingeMRF":
        """The model as arrays, with one weight for each weighted rule."""
        from ..hinge._mrf import build_mrf

        weights = weights_of(self.names.rules)
        if not self._presolved:
            self.presolve()
        assert self._presolved
        presolved, self._presolved = self._presolved, None  # the device gets its own copy
        return build_mrf(self._terms, *presolved, weights, self.names.ground_rule)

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

    def evaluate(
        self, value: ArrayLike, evaluators: Mapping[str, Sequence[Evaluator]] | None = None
    ) -> dict[str, Metrics]:
        """Metrics against the truth, by upper-case predicate name.

        The evaluators are those given here, by predicate; or the config's; or else all that apply.
        Where a predicate has both, "accuracy" is categorical and the other is "discrete_accuracy".
        """
        state, report = self._state(value).astype(float), {}
        chosen = {name.upper(): given for name, given in (evaluators or {}).items()}
        if unknown := chosen.keys() - {targets.name.upper() for targets in self.targets}:
            raise InputError(f"cannot evaluate {min(unknown)}: it has no targets")
        for targets in self.targets:
            key = targets.name.upper()
            for evaluator in sorted(
                chosen.get(key, targets.evaluators), key=lambda e: e.kind == "categorical"
            ):
                metrics = report.setdefault(key, {})
                if evaluator.kind == "categorical" and "f1" in metrics:
                    metrics.setdefault("discrete_accuracy", metrics["accuracy"])
                metrics |= evaluator.score(targets.judged, state)
        return report

    def _state(self, value: ArrayLike) -> Float[np.ndarray, " targets"]:
        state = np.asarray(value)
        if state.shape != (self._size,):
            raise InputError(
                f"expected a value for each of {self._size} targets, such as `solution.value`; "
                f"found shape {state.shape}"
            )
        return state
