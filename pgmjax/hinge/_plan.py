"""A presolved problem: what is left to solve, for any weights.

In every `rule` array, the number after the last rule means hard, and the next one means padding.
"""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int

from ._layout import Block, Chunks, Stored


class Couplings(NamedTuple):
    """Two-sided terms: each has one weight for a positive residual and one for a negative residual."""

    blocks: tuple[Block, ...]  # the first rows of the matrix
    long_rows: Chunks | None  # the rest
    transposed: Chunks
    offset: Float[Stored, " terms"]
    inputs: Chunks | None  # their product with the input values adds to the offset
    row_size: Float[Stored, " terms"]  # the sum of a row's absolute coefficients, or 1 if it has none
    squared: Bool[Stored, " terms"]
    kinks: Int[Stored, " kinks"] | None  # the linear and hard terms, padded with -1; None without any
    origin: Int[Stored, "2 terms"] | None  # a hard ground rule for each hard side; None without any
    # Each ground rule adds its rule's weight to one side, at a slot of the shape (2, terms).
    slot: Int[Stored, " sources"]
    rule: Int[Stored, " sources"]
    reach: Float[Stored, " terms"] | None = None  # the distance at which a smoothed hinge turns linear


class Knots(NamedTuple):
    """Where each variable's own cost changes from one polynomial to the next."""

    first: Int[Stored, " variables"]  # a variable's pieces are consecutive
    last: Int[Stored, " variables"]
    search_depth: Int[Stored, ""] | None  # of a binary search; None where each variable is one piece
    variable: Int[Stored, " pieces"]
    start: Float[Stored, " pieces"]
    end: Float[Stored, " pieces"]
    is_last: Bool[Stored, " pieces"]
    # Each ground rule adds `weight * scale` of a unit hinge, at a slot of the shape (pieces, 2, 2): rising
    # from the piece's start or falling to its end, and linear or squared.
    slot: Int[Stored, " sources"]
    rule: Int[Stored, " sources"]
    scale: Float[Stored, " sources"]
    constant: Float[Stored, " rules"]  # what each rule costs beyond those hinges, at weight 1


class Incidence(NamedTuple):
    """The weighted rules that touch each variable, with the force that a unit of weight can exert on it."""

    variable: Int[Stored, " pairs"]
    rule: Int[Stored, " pairs"]
    strength: Float[Stored, " pairs"]


class Plan(NamedTuple):
    squared: Bool[Stored, " rules"]
    initial: Float[Stored, " variables"]
    couplings: Couplings
    knots: Knots
    incidence: Incidence
    in_pieces: Bool[Stored, " ground_rules"] | None  # for smoothing; None unless the rules' powers are mixed
