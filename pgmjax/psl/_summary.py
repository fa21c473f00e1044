"""How each rule fares in a state."""

import math
from typing import NamedTuple

import numpy as np

from ..hinge._terms import EQUALITY
from ._names import Names
from ._spelling import Columns


class RuleTotals(NamedTuple):
    rule: str
    weight: float
    ground_rules: int
    energy: float
    unsatisfied: float
    largest_distance: float


def summarise(names: Names, state: Columns, tolerance: float) -> list[RuleTotals]:
    terms = names.terms
    residual = terms.matrix @ state[: terms.atom_count] + terms.offset
    if terms.inputs is not None:
        residual += terms.inputs @ state[terms.atom_count :]
    distances = np.where(terms.rule == EQUALITY, abs(residual), np.maximum(residual, 0))
    return [
        RuleTotals(
            rule=str(rule),
            weight=math.nan if rule.weight is None else rule.weight,
            ground_rules=len(own),
            energy=(rule.weight or 0) * float(np.sum(own ** (1 + rule.squared))),
            unsatisfied=int(np.sum(own > tolerance)) / max(len(own), 1),
            largest_distance=float(own.max(initial=0)),
        )
        for rule, own in zip(names.rules, np.split(distances, names.rule_ends), strict=False)
    ]
