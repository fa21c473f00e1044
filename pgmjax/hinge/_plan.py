"""A presolved problem: what is left to solve, for any weights.

In every `rule` array, the number after the last rule means hard, and the next one means padding.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from ._layout import Block, Chunks


class Couplings(NamedTuple):
    """Two-sided terms: each has one weight for a positive residual and one for a negative residual."""

    blocks: tuple[Block, ...]  # the first rows of the matrix
    long_rows: Chunks | None  # the rest
    transposed: Chunks
    offset: Float[np.ndarray, " terms"]
    row_size: Float[np.ndarray, " terms"]  # the sum of a row's absolute coefficients, or 1 if it has none
    squared: Bool[np.ndarray, " terms"]
    origin: Int[np.ndarray, "2 terms"] | None  # a hard ground rule for each hard side; None without any
    # Each ground rule adds its rule's weight to one side, at a slot of the shape (2, terms).
    slot: Int[np.ndarray, " sources"]
    rule: Int[np.ndarray, " sources"]


class Knots(NamedTuple):
    """Where each variable's own cost changes from one polynomial to the next."""

    first: Int[np.ndarray, " variables"]  # a variable's pieces are consecutive
    last: Int[np.ndarray, " variables"]
    search_depth: Int[np.ndarray, ""]  # the bits of the largest `last - first`
    start: Float[np.ndarray, " pieces"]
    end: Float[np.ndarray, " pieces"]
    is_last: Bool[np.ndarray, " pieces"]
    # Each ground rule adds `weight * scale` of a unit hinge, at a slot of the shape (pieces, 2, 2): rising
    # from the piece's start or falling to its end, and linear or squared.
    slot: Int[np.ndarray, " sources"]
    rule: Int[np.ndarray, " sources"]
    scale: Float[np.ndarray, " sources"]
    constant: Float[np.ndarray, " rules"]  # what each rule costs beyond those hinges, at weight 1


class Incidence(NamedTuple):
    """The weighted rules that touch each variable, with the sum of their coefficients' sizes."""

    variable: Int[np.ndarray, " pairs"]
    rule: Int[np.ndarray, " pairs"]
    strength: Float[np.ndarray, " pairs"]


class Plan(NamedTuple):
    squared: Bool[np.ndarray, " rules"]
    initial: Float[np.ndarray, " variables"]
    couplings: Couplings
    knots: Knots
    incidence: Incidence
