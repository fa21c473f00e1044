"""Shrinks a problem before it is solved, in ways that hold for any weights.

Atoms that hard rules make equal become one variable. Terms that cannot bind in the unit box are dropped.
Terms on one variable become pieces of that variable's own cost. Terms with the same affine function, up to
sign, become one two-sided term.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import coo_array, csr_array

from ._layout import Block, block_of, chunked, group_by_width, padded, rounded_up
from ._terms import EQUALITY, Terms


class Couplings(NamedTuple):
    """Two-sided terms: each has one weight for a positive residual and one for a negative residual."""

    blocks: tuple[Block, ...]
    transposed: Block
    transposed_rows: Int[np.ndarray, " chunks"]
    offset: Float[np.ndarray, " terms"]
    squared: Bool[np.ndarray, " terms"]
    origin: Int[np.ndarray, "2 terms"]  # for each side, a hard ground rule that it stands for, or -1
    # Each ground rule adds its rule's weight to a side.
    slot: Int[np.ndarray, " sources"]
    rule: Int[np.ndarray, " sources"]


class Knots(NamedTuple):
    """Where each variable's own cost changes from one polynomial to the next."""

    first: Int[np.ndarray, " variables"]  # a variable's pieces are consecutive
    last: Int[np.ndarray, " variables"]
    start: Float[np.ndarray, " pieces"]  # 0 for a variable's first piece
    # Ground rule `i` costs `weight * (slope * (y - root)) ** power` where that is positive. If it rises, its
    # slot is the piece where it begins; if it falls, the piece where it ends, counted back from 2 * pieces.
    slot: Int[np.ndarray, " sources"]
    rule: Int[np.ndarray, " sources"]
    slope: Float[np.ndarray, " sources"]
    root: Float[np.ndarray, " sources"]


class Incidence(NamedTuple):
    """The weighted rules that touch each variable, with the sum of their coefficients' sizes."""

    variable: Int[np.ndarray, " pairs"]
    rule: Int[np.ndarray, " pairs"]
    strength: Float[np.ndarray, " pairs"]


class Plan(NamedTuple):
    """In every `rule` array, the number after the last rule means hard, and the next means padding."""

    variable: Int[np.ndarray, " padded_atoms"]  # that stands for each atom
    initial: Float[np.ndarray, " variables"]
    couplings: Couplings
    knots: Knots
    incidence: Incidence


def presolve(terms: Terms, initial: Float[np.ndarray, " atoms"]) -> Plan:
    variable, matrix = _substitute_ties(terms)
    count = rounded_up(int(variable.max(initial=-1)) + 2)  # the last one is spare, for padding to point at
    lengths = np.diff(matrix.indptr)
    positive = csr_array((np.maximum(matrix.data, 0), matrix.indices, matrix.indptr), matrix.shape)
    highest = positive @ np.ones(terms.atom_count) + terms.offset
    binds = (highest > 0) | ((terms.rule == EQUALITY) & ((lengths > 0) | (terms.offset != 0)))
    own = (lengths == 1) & (terms.rule >= 0)
    start = np.zeros(count)
    start[variable] = initial
    return Plan(
        variable=padded(variable, count - 1),
        initial=start,
        couplings=_couplings(terms, matrix, np.flatnonzero(binds & ~own), count),
        knots=_knots(terms, matrix, np.flatnonzero(binds & own), count),
        incidence=_incidence(terms, matrix, np.flatnonzero(binds & (terms.rule >= 0)), count),
    )


def _substitute_ties(terms: Terms) -> tuple[Int[np.ndarray, " atoms"], csr_array]:
    matrix, variable = terms.matrix, np.arange(terms.atom_count, dtype=np.int32)
    equalities = np.flatnonzero(terms.rule == EQUALITY)
    first, end = matrix.indptr[equalities], matrix.indptr[equalities + 1]
    first = first[(end - first == 2) & (terms.offset[equalities] == 0)]
    first = first[(matrix.data[first] == -matrix.data[first + 1]) & (matrix.data[first] != 0)]
    if len(first):
        from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

        ties = coo_array(
            (np.ones(len(first)), (matrix.indices[first], matrix.indices[first + 1])), (len(variable),) * 2
        )
        variable = connected_components(ties, directed=False)[1]
    elif matrix.data.all():
        return variable, matrix
    matrix = csr_array((matrix.data.copy(), variable[matrix.indices], matrix.indptr.copy()), matrix.shape)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return variable, matrix


def _incidence(terms: Terms, matrix: csr_array, rows: Int[np.ndarray, " sources"], count: int) -> Incidence:
    shape = len(terms.squared), len(terms.rule)
    membership = coo_array((np.ones(len(rows)), (terms.rule[rows], rows.astype(np.int32))), shape).tocsr()
    pairs = (membership @ abs(matrix)).tocoo()
    variable, rule = pairs.col.astype(np.int32), pairs.row.astype(np.int32)
    return Incidence(padded(variable, count - 1), padded(rule, len(terms.squared) + 1), padded(pairs.data))


def _knots(terms: Terms, matrix: csr_array, rows: Int[np.ndarray, " sources"], count: int) -> Knots:
    entries = matrix.indptr[rows]
    variable, slope = matrix.indices[entries], matrix.data[entries]
    root = -terms.offset[rows] / slope
    inside = np.flatnonzero((root > 0) & (root < 1))
    # One integer sort orders the knots by variable and then by place, to within a part in 2 ** 32 at worst.
    shift = 62 - count.bit_length()
    keys = (variable[inside].astype(np.int64) << shift) + (root[inside] * 2.0**shift).astype(np.int64)
    order = np.argsort(keys)
    keys, inside = keys[order], inside[order]
    is_new = np.diff(keys, prepend=-1) != 0
    piece_counts = 1 + np.bincount(variable[inside[is_new]], minlength=count)
    last = (np.cumsum(piece_counts) - 1).astype(np.int32)
    first = (last + 1 - piece_counts).astype(np.int32)

    begins = np.where(root <= 0, first[variable], last[variable] + 1)
    begins[inside] = np.cumsum(is_new) + variable[inside]
    start = np.zeros(rounded_up(int(last[-1]) + 1))
    start[begins[inside]] = root[inside]
    slot = np.where(slope > 0, begins, 2 * len(start) - begins).astype(np.int32)
    return Knots(
        first,
        last,
        start,
        padded(slot),
        padded(terms.rule[rows], len(terms.squared) + 1),
        padded(slope),
        padded(root),
    )


def _couplings(terms: Terms, matrix: csr_array, rows: Int[np.ndarray, " sources"], count: int) -> Couplings:
    lengths = matrix.indptr[rows + 1] - matrix.indptr[rows]
    is_squared = np.append(terms.squared, [False, False])  # hard terms index from the end
    blocks, offsets, squares, sources, term_numbers, flips = [], [], [], [], [], []
    for members, width in group_by_width(lengths):
        source = rows[members]
        columns, coefficients = block_of(matrix, matrix.indptr[source], lengths[members], width)
        sign = np.where(coefficients[0] < 0, -1.0, 1.0)
        coefficients *= sign
        coefficients += 0.0  # -0.0 must hash like 0.0
        offset, squared = terms.offset[source] * sign + 0.0, is_squared[terms.rule[source]]
        kept, number = _distinct(columns, coefficients, offset, squared)
        term_numbers.append(number + sum(map(len, offsets)))
        blocks.append(Block(padded(columns[:, kept]), padded(coefficients[:, kept])))
        offsets.append(padded(offset[kept]))
        squares.append(padded(squared[kept]))
        sources.append(source)
        flips.append(sign < 0)

    offset, source, term, flipped = map(np.concatenate, (offsets, sources, term_numbers, flips))
    both_sides = terms.rule[source] == EQUALITY
    slot = np.concatenate([term + len(offset) * flipped, (term + len(offset) * ~flipped)[both_sides]])
    source = np.concatenate([source, source[both_sides]])
    rule = terms.rule[source]
    hard = rule < 0
    origin = np.full(2 * len(offset), -1, np.int32)
    origin[slot[hard]] = source[hard]
    rule[hard] = len(terms.squared)
    return Couplings(
        tuple(blocks),
        *chunked(_transposed(blocks, count)),
        offset=offset,
        squared=np.concatenate(squares),
        origin=origin.reshape(2, -1),
        slot=padded(slot.astype(np.int32)),
        rule=padded(rule, len(terms.squared) + 1),
    )


def _distinct(
    columns: Int[np.ndarray, "width rows"], *parts: np.ndarray
) -> tuple[Int[np.ndarray, " distinct"], Int[np.ndarray, " rows"]]:
    """One row of each kind, ordered by first column for locality, and each row's place among those."""
    parts = tuple(np.atleast_2d(part) for part in (columns, *parts))
    digest = np.zeros(columns.shape[1], np.uint64)
    multipliers = np.random.default_rng(0)
    for part in parts:
        bits = part.view(np.uint64) if part.dtype == float else part.astype(np.uint64)
        digest += (multipliers.integers(2**63, size=len(part), dtype=np.uint64) | 1) @ (bits ^ bits >> 32)
    order = np.argsort(columns[0].astype(np.uint64) << 32 | digest >> 32, kind="stable")
    # The digest only brings candidates together; rows merge if they are equal.
    ordered = digest[order]
    candidates = np.flatnonzero(ordered[1:] == ordered[:-1]) + 1
    equal = [
        (part.take(order[candidates], 1) == part.take(order[candidates - 1], 1)).all(0) for part in parts
    ]
    is_new = np.ones(len(order), bool)
    is_new[candidates[np.all(equal, axis=0)]] = False
    number = np.empty(len(order), np.int64)
    number[order] = np.cumsum(is_new) - 1
    return order[is_new], number


def _transposed(blocks: list[Block], count: int) -> csr_array:
    lengths = np.concatenate(
        [[0], *(np.full(block.columns.shape[1], len(block.columns)) for block in blocks)]
    )
    coefficients = np.concatenate([block.coefficients.T.ravel() for block in blocks])
    columns = np.concatenate([block.columns.T.ravel() for block in blocks])
    matrix = csr_array((coefficients, columns, np.cumsum(lengths)), (len(lengths) - 1, count))
    matrix.eliminate_zeros()
    return matrix.T.tocsr()
