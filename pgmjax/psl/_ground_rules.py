"""What grounding one rule yields, whichever its kind."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from .._errors import some_of, warn
from ._rules import Rule, quote

OBSERVED_TOLERANCE = 1e-4
"""Observations may break a hard rule by this much, as rounded files do, without a warning."""


class GroundRules(NamedTuple):
    """Each row is satisfied where `matrix @ state + offset` is at most 0, or exactly 0 for an equality.

    The state here is the targets, then the inputs.
    """

    matrix: csr_array
    offset: Float[np.ndarray, " rows"]
    equality: bool = False


def warn_broken_by_observations(
    rule: Rule, substitutions: Sequence[Mapping[str, object]], total: int
) -> None:
    texts = [", ".join(f"{name} = {quote(value)}" for name, value in s.items()) for s in substitutions]
    where = f" at {some_of(texts, total, '; ')}" if any(texts) else ""
    warn(
        f"the observations alone break {rule.label}{where}. Having no target, those ground rules are left out"
    )
