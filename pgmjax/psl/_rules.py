"""Rules as data: what the parser makes and the grounder reads."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from ..hinge._terms import check_weights

ESCAPES = {"\\": "\\", "'": "'", '"': '"', "t": "\t", "n": "\n", "r": "\r"}
QUOTED = "|".join(rf"""{mark}(?:[^{mark}\\]|\\['"\\tnr])*{mark}""" for mark in "'\"")
_ESCAPED = str.maketrans({character: "\\" + letter for letter, character in ESCAPES.items() if letter != '"'})


def quote(constant: object) -> str:
    """A constant as a rule would spell it."""
    return f"'{str(constant).translate(_ESCAPED)}'"


def unquote(spelling: str) -> str:
    return re.sub(r"\\(.)", lambda escape: ESCAPES[escape[1]], spelling[1:-1])


@dataclass(frozen=True)
class Variable:
    name: str
    summed: bool = False


@dataclass(frozen=True)
class Constant:
    text: str


Term = Variable | Constant


@dataclass(frozen=True)
class Atom:
    predicate: str  # upper case
    arguments: tuple[Term, ...]

    @property
    def summed(self) -> list[str]:
        return [term.name for term in self.arguments if isinstance(term, Variable) and term.summed]


@dataclass(frozen=True)
class Comparison:
    operator: str  # "=", "!=" or "<"
    arguments: tuple[Term, Term]


@dataclass(frozen=True)
class Not:
    operand: Atom | Comparison


@dataclass(frozen=True)
class Connective:
    operator: str  # "AND" or "OR"
    operands: tuple["Condition", ...]


Condition = Atom | Comparison | Not | Connective


def leaves(condition: Condition) -> Iterator[Atom | Comparison]:
    match condition:
        case Not(operand):
            yield operand
        case Connective(_, operands):
            for operand in operands:
                yield from leaves(operand)
        case _:
            yield condition


def variables(*conditions: Condition) -> list[str]:
    """The names of the ordinary variables, in order of appearance."""
    terms = (term for condition in conditions for leaf in leaves(condition) for term in leaf.arguments)
    return list(dict.fromkeys(t.name for t in terms if isinstance(t, Variable) and not t.summed))


@dataclass(frozen=True)
class Cardinality:
    variable: str


@dataclass(frozen=True)
class Operation:
    function: Callable[[Any, Any], Any]
    left: "Coefficient"
    right: "Coefficient"


Coefficient = float | Cardinality | Operation


def evaluate(coefficient: Coefficient, cardinality: Callable[[str], Any]) -> Any:
    """The coefficient's value in each ground rule; not finite where it divides by zero."""
    match coefficient:
        case Cardinality(variable):
            return cardinality(variable)
        case Operation(function, left, right):
            with np.errstate(all="ignore"):
                return function(evaluate(left, cardinality), evaluate(right, cardinality))
        case _:
            return coefficient


@dataclass(frozen=True)
class Clause:
    """A disjunction, at distance `sum(negated) - sum(plain) - (len(negated) - 1)` from satisfaction."""

    negated: tuple[Atom, ...]
    plain: tuple[Atom, ...]
    conditions: tuple[Condition, ...]  # the comparisons that a substitution must pass

    @property
    def atoms(self) -> tuple[Atom, ...]:
        return self.negated + self.plain


class Summand(NamedTuple):
    coefficient: Coefficient
    atom: Atom


@dataclass(frozen=True)
class Arithmetic:
    """`sum(summands) + sum(constants)` in some relation to 0."""

    summands: tuple[Summand, ...]
    constants: tuple[Coefficient, ...]
    relation: str  # "<=", ">=" or "="
    conditions: tuple[Condition, ...]
    filters: Mapping[str, Condition]

    @property
    def atoms(self) -> tuple[Atom, ...]:
        filtering = (leaf for condition in self.filters.values() for leaf in leaves(condition))
        return (*(atom for _, atom in self.summands), *(leaf for leaf in filtering if isinstance(leaf, Atom)))


@dataclass(frozen=True)
class Rule:
    weight: float | None  # None for a hard rule
    squared: bool
    formula: Clause | Arithmetic
    formula_text: str
    filter_text: str
    place: str

    def __str__(self) -> str:
        if self.weight is None:
            return f"{self.formula_text} . {self.filter_text}".rstrip()
        weight = repr(self.weight).replace("e+", "e")  # the grammar has no plus sign in exponents
        return f"{weight}: {self.formula_text}{' ^2' * self.squared} {self.filter_text}".rstrip()

    @property
    def label(self) -> str:
        return f"the rule `{self}` ({self.place})"


def reweighted(rules: Sequence[Rule], weights: ArrayLike) -> list[Rule]:
    check_weights(weights, len(weights_of(rules)))
    values = map(float, (np.asarray(weights) * 1.0).astype(str))  # through text, float32's 0.3 stays 0.3
    return [rule if rule.weight is None else replace(rule, weight=next(values)) for rule in rules]


def weights_of(rules: Iterable[Rule]) -> Float[np.ndarray, " rules"]:
    return np.array([rule.weight for rule in rules if rule.weight is not None], float)
