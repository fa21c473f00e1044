"""The atoms and rules that a grounding's arrays stand for."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from ..hinge._terms import EQUALITY, Terms
from ._database import Snapshot, atom_text
from ._evaluators import Evaluator, Judged
from ._rules import Rule

ATOMS_SHOWN = 8


class Input(NamedTuple):
    """The observations of a predicate whose values stay replaceable."""

    arguments: Sequence[np.ndarray]
    values: Float[np.ndarray, " rows"]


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
    inputs: Mapping[str, Input]  # in the order of their columns
    listed: Snapshot

    def atom(self, index: int) -> str:
        return atom_text(*self.arguments_of(index))

    def arguments_of(self, index: int) -> tuple[str, list[object]]:
        """A target's predicate and constants."""
        owner = next(targets for targets in self.targets if index < targets.span.stop)
        return owner.name, [column[index - owner.first] for column in owner.judged.arguments]

    def with_input_values(self, state: Float[np.ndarray, " targets"]) -> Float[np.ndarray, " columns"]:
        return np.concatenate([state, *(observed.values for observed in self.inputs.values())])

    def input_atom(self, index: int) -> str:
        for name, (arguments, values) in self.inputs.items():
            if index < len(values):
                return atom_text(name, [column[index] for column in arguments])
            index -= len(values)
        raise IndexError(index)

    def summands(self, row: int) -> Iterator[tuple[float, str]]:
        for matrix, name in (self.terms.matrix, self.atom), (self.terms.inputs, self.input_atom):
            if matrix is not None:
                entries = slice(*matrix.indptr[row : row + 2])
                yield from zip(matrix.data[entries], map(name, matrix.indices[entries]), strict=True)

    def rule_of(self, row: int) -> Rule:
        return self.rules[int(np.searchsorted(self.rule_ends, row, side="right"))]

    def inequality(self, row: int) -> str:
        """A ground rule as arithmetic over its targets and inputs, with other observations folded in."""
        matrix, equality = self.terms.matrix, self.terms.rule[row] == EQUALITY
        sign = -1 if not equality and (matrix.data[slice(*matrix.indptr[row : row + 2])] < 0).all() else 1
        summands = self.summands(row)
        parts = [
            f"{'-' if sign * a < 0 else '+'} {f'{abs(a):.7g} * ' * bool(abs(a) != 1)}{atom}"
            for a, atom in islice(summands, ATOMS_SHOWN)
        ]
        parts += ["+ ..."] * (next(summands, None) is not None)
        relation = "=" if equality else "<=" if sign > 0 else ">="
        return f"{' '.join(parts).removeprefix('+ ')} {relation} {0.0 - sign * self.terms.offset[row]:.7g}"

    def ground_rule(self, row: int) -> str:
        return f"{self.inequality(row)}, from {self.rule_of(row).label}"
