"""Shrinks a problem before it is solved, in ways that hold for any weights and inputs.

Atoms that hard rules make equal become one variable. Terms that cannot bind in the unit box are dropped.
Terms on one variable become pieces of that variable's own cost. Terms with the same affine function, up to
sign, become one two-sided term.
"""

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import coo_array, csr_array

from ._layout import WIDE, block_of, block_widths, chunked, compact, padded, rounded_up
from ._plan import Couplings, Incidence, Knots, Plan
from ._terms import EQUALITY, Terms, column_count, positive_sums

Rows = Int[np.ndarray, " rows"]


def presolve(terms: Terms, initial: Float[np.ndarray, " atoms"]) -> tuple[Int[np.ndarray, " atoms"], Plan]:
    """The variable that stands for each atom, and the problem over those variables."""
    highest, has_inputs = terms.offset, np.zeros(len(terms.rule), bool)
    if terms.inputs is not None:
        highest, has_inputs = highest + positive_sums(terms.inputs), np.diff(terms.inputs.indptr) > 0
    variable, terms = _substitute_ties(terms, np.flatnonzero((terms.rule == EQUALITY) & ~has_inputs))
    lengths, highest = np.diff(terms.matrix.indptr), highest + positive_sums(terms.matrix)
    binds = (highest > 0) | ((terms.rule == EQUALITY) & ((lengths > 0) | has_inputs | (terms.offset != 0)))
    own = (lengths == 1) & (terms.rule >= 0) & ~has_inputs  # an input would reorder the pieces
    start = np.zeros(terms.atom_count)
    start[variable] = initial
    return variable, Plan(
        squared=padded(_is_squared(terms, np.arange(len(terms.squared) + 2))),
        initial=start,
        couplings=_couplings(terms, np.flatnonzero(binds & ~own)),
        knots=_knots(terms, np.flatnonzero(binds & own)),
        incidence=_incidence(terms, np.flatnonzero(binds & (terms.rule >= 0))),
        in_pieces=own if 0 < terms.squared.sum() < len(terms.squared) else None,
    )


def hard_rules_overlap(terms: Terms, variable: Int[np.ndarray, " atoms"]) -> bool:
    """Whether two hard ground rules, other than ties, share a variable."""
    hard = terms.matrix[np.flatnonzero(terms.rule < 0)]
    hard = csr_array((hard.data, variable[hard.indices], hard.indptr), hard.shape)
    hard.sum_duplicates()
    return bool(np.bincount(hard.indices[hard.data != 0]).max(initial=0) > 1)


def _substitute_ties(terms: Terms, equalities: Rows) -> tuple[Int[np.ndarray, " atoms"], Terms]:
    """Each atom's variable, and the terms over variables."""
    matrix, variable = terms.matrix, np.arange(terms.atom_count, dtype=np.int32)
    first, end = matrix.indptr[equalities], matrix.indptr[equalities + 1]
    first = first[(end - first == 2) & (terms.offset[equalities] == 0)]
    first = first[(matrix.data[first] + matrix.data[first + 1] == 0) & (matrix.data[first] != 0)]
    entries = matrix.data, matrix.indices, matrix.indptr
    if len(first):
        from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

        ends = matrix.indices[first], matrix.indices[first + 1]
        ties = coo_array((np.ones(len(first)), ends), (len(variable), len(variable)))
        variable = connected_components(ties, directed=False)[1]
        entries = matrix.data, variable[matrix.indices], matrix.indptr
    count = rounded_up(int(variable.max(initial=0)) + 2)  # the last is spare, for a stack's padded targets
    changed = len(first) > 0 or not matrix.data.all()
    matrix = csr_array(entries, (len(terms.rule), count), copy=changed)
    if changed:
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return variable, terms._replace(matrix=matrix)


def _padded_rules(terms: Terms, rule: Rows) -> Rows:
    return padded(rule.astype(np.int32, copy=False), len(terms.squared) + 1)


def _is_squared(terms: Terms, rule: Rows) -> Bool[np.ndarray, " rows"]:
    return np.append(terms.squared, [False, False])[rule]  # hard terms index from the end


def _incidence(terms: Terms, rows: Rows) -> Incidence:
    shape = len(terms.squared), len(terms.rule)
    membership = coo_array((np.ones(len(rows)), (terms.rule[rows], rows.astype(np.int32))), shape).tocsr()
    strength = abs(terms.matrix)
    if (strength.data != 1).any():
        # A squared hinge's force also scales with its distance, to which the atoms of a mean add together.
        size, lengths = strength.data, np.diff(strength.indptr)
        distance = np.minimum(size * np.repeat(lengths, lengths), np.maximum(size, 1))
        size *= np.where(np.repeat(_is_squared(terms, terms.rule), lengths), distance, 1)
    pairs = (membership @ strength).tocoo()
    return Incidence(padded(pairs.col.astype(np.int32)), _padded_rules(terms, pairs.row), padded(pairs.data))


def _knots(terms: Terms, rows: Rows) -> Knots:
    entries, rule = terms.matrix.indptr[rows], terms.rule[rows]
    variable, slope = terms.matrix.indices[entries], terms.matrix.data[entries]
    root = -terms.offset[rows] / slope
    knot, falls, squared = np.clip(root, 0, 1), slope < 0, terms.squared[rule]
    first, last, start, piece = _pieces(variable, knot, terms.atom_count)
    slot = (4 * piece - 2 * falls + squared).astype(np.int32)
    scale = abs(slope) * np.where(squared, abs(slope), 1)

    # A root outside the box leaves the hinge at the box's edge, plus lower powers of that hinge.
    beyond = np.flatnonzero(root != knot)
    excess = abs(root - knot)[beyond]
    constant = np.bincount(rule[beyond], scale[beyond] * excess ** (1 + squared[beyond]), len(terms.squared))
    beyond, excess = beyond[squared[beyond]], excess[squared[beyond]]
    depth = int(np.max(last - first)).bit_length()
    following = np.roll(start, -1)
    return Knots(
        first,
        last,
        search_depth=np.array(depth, np.int32) if depth else None,
        variable=padded(np.repeat(np.arange(len(first), dtype=np.int32), last + 1 - first)),
        start=start,
        end=np.where(following > 0, following, 1),
        is_last=following == 0,
        slot=padded(np.concatenate([slot, slot[beyond] - 1])),
        rule=_padded_rules(terms, np.concatenate([rule, rule[beyond]])),
        scale=padded(np.concatenate([scale, 2 * excess * scale[beyond]])),
        constant=padded(np.append(constant, [0.0, 0.0])),
    )


def _pieces(variable: Rows, knot: Float[np.ndarray, " rows"], count: int) -> tuple[np.ndarray, ...]:
    """Each variable's first and last piece, each piece's start, and the piece that starts at each knot."""
    inside = np.flatnonzero((knot > 0) & (knot < 1))
    # One integer sort orders the knots by variable and then by place, to a part in 2**31 at worst.
    shift = 62 - count.bit_length()
    keys = (variable[inside].astype(np.int64) << shift) + (knot[inside] * 2.0**shift).astype(np.int64)
    order = np.argsort(keys)
    keys, inside = keys[order], inside[order]
    is_new = np.diff(keys, prepend=-1) != 0
    piece_counts = 1 + np.bincount(variable[inside[is_new]], minlength=count)
    last = (np.cumsum(piece_counts) - 1).astype(np.int32)
    first = (last + 1 - piece_counts).astype(np.int32)
    piece = np.append(first, last[-1:] + 1)[variable + (knot > 0)]
    piece[inside] = np.cumsum(is_new) + variable[inside]
    start = np.zeros(rounded_up(int(last[-1]) + 1))
    start[piece[inside]] = np.maximum(knot[inside], 1e-30)  # 0 marks a first piece, in float32 too
    return first, last, start, piece


def _couplings(terms: Terms, rows: Rows) -> Couplings:
    matrix, offset = terms.matrix[rows], terms.offset[rows]
    inputs = None if terms.inputs is None else terms.inputs[rows]
    squared = _is_squared(terms, terms.rule[rows])
    flipped = _leading(matrix, matrix.data) < 0
    kept, number = _distinct(matrix, inputs, offset, squared, flipped)
    layout, spans = _lay_out(kept, np.diff(matrix.indptr))
    matrix = _laid_out(matrix, layout)
    row_size = abs(matrix) @ np.ones(terms.atom_count)
    matrix.data = compact(matrix.data)
    starts, lengths = matrix.indptr[:-1], np.diff(matrix.indptr)

    position = np.empty(len(rows) + 1, np.int32)
    position[layout] = np.arange(len(layout), dtype=np.int32)
    slot = position[kept][number] + np.int32(len(layout)) * (flipped != flipped[kept][number])
    slot, rule, origin = _sources(terms, rows, slot, len(layout))
    kinks = np.sort(position[kept[~squared[kept]]])
    return Couplings(
        blocks=tuple(
            block_of(matrix, starts[span], lengths[span], w) for w, span in spans.items() if w <= WIDE
        ),
        long_rows=chunked(matrix[spans[WIDE + 1]]) if WIDE + 1 in spans else None,
        transposed=chunked(matrix.T.tocsr()),
        offset=np.append(offset, 0.0)[layout],
        inputs=None if inputs is None else chunked(_laid_out(inputs, layout), [1]),
        row_size=np.where(row_size > 0, row_size, 1),
        squared=np.append(squared, False)[layout],
        kinks=padded(kinks, -1) if len(kinks) else None,
        origin=origin,
        slot=slot,
        rule=rule,
    )


def _lay_out(kept: Rows, lengths: Rows) -> tuple[Rows, dict[int, slice]]:
    """The kept rows grouped by width, and each width's span. Gaps hold the number after the last row."""
    widths = block_widths(lengths[kept])
    groups = {width: kept[widths == width] for width in np.flatnonzero(np.bincount(widths)).tolist()}
    parts = {width: padded(members, len(lengths)) for width, members in (groups or {1: kept}).items()}
    ends = np.cumsum(list(map(len, parts.values())))
    return np.concatenate(list(parts.values())), dict(zip(parts, map(slice, [0, *ends], ends), strict=False))


def _laid_out(matrix: csr_array, layout: Rows) -> csr_array:
    matrix.resize((len(matrix.indptr), column_count(matrix)))  # an empty row for the gaps
    return matrix[layout]


def _sources(terms: Terms, rows: Rows, slot: Rows, count: int) -> tuple[Rows, Rows, np.ndarray | None]:
    """The slot and rule of each weight that adds to one of `count` terms, and the hard sides' origins."""
    rule = terms.rule[rows]
    both_sides = np.flatnonzero(rule == EQUALITY)
    slot = np.concatenate([slot, (slot[both_sides] + count) % (2 * count)])
    source, rule = (np.concatenate([part, part[both_sides]]) for part in (rows, rule))
    hard = rule < 0
    origin = np.full(2 * count, -1, np.int32)
    origin[slot[hard]] = source[hard]
    rule[hard] = len(terms.squared)
    return padded(slot), _padded_rules(terms, rule), origin.reshape(2, -1) if hard.any() else None


def _leading(matrix: csr_array, entries: np.ndarray) -> np.ndarray:
    """Each row's first entry, or 0 for an empty row."""
    starts = matrix.indptr[:-1]
    return (
        entries.take(starts, mode="clip") * (starts < matrix.indptr[1:])
        if len(entries)
        else np.zeros(len(starts), int)
    )


def _distinct(
    matrix: csr_array, inputs: csr_array | None, offset: np.ndarray, squared: np.ndarray, flipped: np.ndarray
) -> tuple[Rows, Rows]:
    """One row of each kind, ordered by first column for locality, and each row's place among those.

    Rows count as equal, up to sign, if two random projections agree in 84 bits. For rows that differ by more
    than rounding, the chance of that is negligible.
    """
    random, sign = np.random.default_rng(0), 1 - 2 * flipped.view(np.int8)

    def projection() -> Float[np.ndarray, " rows"]:
        parts = (
            part @ random.uniform(1, 2, column_count(part)) for part in (matrix, inputs) if part is not None
        )
        return sign * sum(parts, random.uniform(1, 2) * offset) + 0.0

    first, second = projection(), projection()
    digest = first.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) >> 33 << 1 | squared
    keys = _leading(matrix, matrix.indices).astype(np.uint64) << 32 | digest
    order = np.argsort(keys)
    keys, second = keys[order], second[order]
    is_new = np.ones(len(order), bool)
    is_new[1:] = (keys[1:] != keys[:-1]) | (second[1:] != second[:-1])
    number = np.empty(len(order), np.int32)
    number[order] = np.cumsum(is_new, dtype=np.int32) - 1
    return order[is_new], number
