"""What grounding one rule yields, whichever its kind."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from .._errors import some_of, warn
from ._rules import Atom, Rule, quote

OBSERVED_TOLERANCE = 1e-4
"""Observations may break a hard rule by this much, as rounded files do, without a warning."""


class Mentions(NamedTuple):
    """The ground atoms that stand for one atom of a rule."""

    atom: Atom
    substitution: Int[np.ndarray, " mentions"]
    summed: Mapping[str, np.ndarray]  # the constants of its summation variables
    coefficient: Float[np.ndarray, " mentions"]
    column: Int[np.ndarray, " mentions"]  # in the state, or negative for a constant
    value: Float[np.ndarray, " mentions"]  # of a constant


class Origins(NamedTuple):
    """What ground rules were made from, before their observations were folded in."""

    substitution: Int[np.ndarray, " rows"]
    side: Float[np.ndarray, " rows"]  # -1 where a row is the negative of its substitution's sum
    variables: Mapping[str, np.ndarray]  # their constants in each substitution
    mentions: Sequence[Mentions]
    constant: Float[np.ndarray, " substitutions"]


class GroundRules(NamedTuple):
    """Each row is satisfied where `matrix @ state + offset` is at most 0, or exactly 0 for an equality.

    The state here is the targets, then the inputs.
    """

    matrix: csr_array
    offset: Float[np.ndarray, " rows"]
    equality: bool = False
    origins: Origins | None = None  # only on request


def warn_broken_by_observations(
    rule: Rule, substitutions: Sequence[Mapping[str, object]], total: int
) -> None:
    texts = [", ".join(f"{name} = {quote(value)}" for name, value in s.items()) for s in substitutions]
    where = f" at {some_of(texts, total, '; ')}" if any(texts) else ""
    warn(
        f"the observations alone break {rule.label}{where}. Having no target, those ground rules are left out"
    )
