"""The states that the hard rules allow: a point well inside them, and directions that span them.

This runs on the host. SciPy's optimisers and graph routines are slow to import, so they wait until needed.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import block_array, coo_array, csr_array, diags_array, eye_array

from .._errors import InputError
from ._terms import column_count, only_columns, stack_rows

Point = Float[np.ndarray, " variables"]
Mask = Bool[np.ndarray, " _"]

TIGHT = 1e-6
"""A constraint with less slack than this has none."""
FORGIVEN = 1e-4
"""Hard rules may be broken by this much in all, as by rounded observations, and still count as feasible."""
PARTNERS = 4
"""Each variable of an equality starts this many directions. That pairs all of them, up to nine."""
MOST_DENSE_CELLS = 2**22
"""Overlapping equalities are factored densely: this bounds those that touch, times their variables."""


class Infeasible(Exception):
    def __init__(self, rows: Int[np.ndarray, " involved"]):
        self.rows = rows


class Constraints(NamedTuple):
    """`matrix @ y + offset` is at most 0, or exactly 0."""

    matrix: csr_array
    offset: Float[np.ndarray, " rows"]
    is_equality: Bool[np.ndarray, " rows"]

    def rows(self, chosen: Mask) -> "Constraints":
        return Constraints(self.matrix[chosen], self.offset[chosen], self.is_equality[chosen])


class Polytope(NamedTuple):
    point: Point
    directions: csr_array  # one in each row, with a largest entry of 1
    is_tight: Bool[np.ndarray, " rows"]  # the constraints that hold with equality throughout


def polytope_of(hard: Constraints, held: Point) -> Polytope:
    """Within the unit box, with variables `held` at values, or NaN."""
    is_free = np.isnan(held)
    hard = Constraints(
        only_columns(hard.matrix, is_free), hard.offset + hard.matrix @ np.nan_to_num(held), hard[2]
    )
    is_empty = np.diff(hard.matrix.indptr) == 0
    if (broken := is_empty & (np.where(hard.is_equality, abs(hard.offset), hard.offset) > FORGIVEN)).any():
        raise Infeasible(np.flatnonzero(broken))
    point, is_tight = _guess(hard.rows(~is_empty)), hard.is_equality | is_empty

    residual, size = hard.matrix @ point + hard.offset, abs(hard.matrix).sum(1)
    misses = np.where(hard.is_equality, abs(residual) > TIGHT * size / 100, residual > -TIGHT * size)
    misses |= abs(hard.matrix) @ (np.minimum(point, 1 - point) < TIGHT) > 0
    if (misses := misses & ~is_empty).any():
        of_row, of_variable = _components(hard.matrix)
        rows, variables = (np.isin(labels, of_row[misses]) for labels in (of_row, of_variable))
        part = hard.rows(rows)
        try:
            inside = _inside(part._replace(matrix=part.matrix[:, variables]))
        except Infeasible as conflict:
            raise Infeasible(np.flatnonzero(rows)[conflict.rows]) from None
        point[variables], is_tight[rows], is_free[variables] = inside
    directions = _directions(only_columns(hard.matrix[is_tight], is_free), is_free)
    return Polytope(np.where(np.isnan(held), point, held), directions, is_tight)


def _components(matrix: csr_array) -> list[np.ndarray]:
    """A label for each row and for each column, the same for those that entries connect."""
    from scipy.sparse.csgraph import connected_components

    rows, (row, column) = len(matrix.indptr) - 1, matrix.tocoo().coords
    links = coo_array((np.ones(matrix.nnz, bool), (row, rows + column)), (rows + column_count(matrix),) * 2)
    return np.split(connected_components(links, directed=False)[1], [rows])


def _guess(hard: Constraints) -> Point:
    """Each row bounds its variables as if they shared its room equally. For sums and clauses that will do."""
    entries, size = hard.matrix.tocoo(), abs(hard.matrix).sum(1)
    share = np.clip(((size - hard.matrix.sum(1)) / 2 - hard.offset) / size, 0, 1)[entries.row]
    rises, both = entries.data > 0, hard.is_equality[entries.row]
    level = np.where(rises, share, 1 - share)
    low, high = np.zeros(column_count(hard.matrix)), np.ones(column_count(hard.matrix))
    np.minimum.at(high, entries.col[rises | both], level[rises | both])
    np.maximum.at(low, entries.col[~rises | both], level[~rises | both])
    return (low + high) / 2


def _inside(hard: Constraints) -> tuple[Point, Mask, Mask]:
    """A point at which all that can have slack has some, the rows that cannot, and the variables that move.

    From any feasible point, one linear program finds a direction that loosens all that can be loosened.
    """
    corner, count = _feasible_point(hard), column_count(hard.matrix)
    box = eye_array(count, format="csr")
    rows = stack_rows([diags_array(1 / abs(hard.matrix).max(1).toarray()) @ hard.matrix, -box, box])
    slack = -(hard.matrix @ corner + hard.offset) / abs(hard.matrix).max(1).toarray()
    slack, is_equality = np.concatenate([slack, corner, 1 - corner]), np.pad(hard.is_equality, (0, 2 * count))
    is_active = (slack < TIGHT) & ~is_equality
    active, equalities = int(is_active.sum()), int(is_equality.sum())
    gains = _linear_program(
        np.append(np.zeros(count), -np.ones(active)),
        block_array([[rows[is_active], eye_array(active)]]),
        np.zeros(active),
        block_array([[rows[is_equality], csr_array((equalities, active))]]),
        np.zeros(equalities),
        np.repeat([[-np.inf, np.inf], [0, 1]], [count, active], 0),
    ).x
    is_tight, direction = is_equality.copy(), gains[:count]
    is_tight[is_active] = gains[count:] < 0.5

    # Each connected part goes half of the way to its own first obstacle.
    of_row, of_variable = _components(rows)
    speed, haste = np.zeros(len(slack)), np.ones(len(slack) + count)
    np.divide(rows @ direction, slack, speed, where=~is_active & ~is_equality)
    np.maximum.at(haste, of_row, speed)
    is_tight, at_0, at_1 = np.split(is_tight, [-2 * count, -count])
    return np.clip(corner + direction / (2 * haste[of_variable]), 0, 1), is_tight, ~(at_0 | at_1)


def _feasible_point(hard: Constraints) -> Point:
    """The least violation, whose dual names any conflict."""
    count, rows = column_count(hard.matrix), len(hard.offset)
    origin = np.append(np.arange(rows), np.flatnonzero(hard.is_equality))
    sign, excess = np.where(np.arange(len(origin)) < rows, 1, -1), eye_array(rows, format="csr")[origin]
    result = _linear_program(
        np.append(np.zeros(count), np.ones(rows)),
        block_array([[diags_array(sign * 1.0) @ hard.matrix[origin], -excess]]),
        -sign * hard.offset[origin],
        None,
        None,
        np.repeat([[0, 1], [0, np.inf]], [count, rows], 0),
    )
    if (excess := result.x[count:]).max() > FORGIVEN:
        of_row = _components(hard.matrix)[0]
        involved = np.unique(origin[result.ineqlin.marginals != 0])
        raise Infeasible(involved[of_row[involved] == of_row[excess.argmax()]])
    return result.x[:count]


def _linear_program(*problem: Any) -> Any:
    from scipy.optimize import linprog

    if (result := linprog(*problem)).status:
        raise InputError(f"no state inside the hard rules could be found: {result.message}")
    return result


def _directions(equalities: csr_array, is_free: Mask) -> csr_array:
    equalities = equalities[np.diff(equalities.indptr) > 0]
    uses, random = np.bincount(equalities.indices, minlength=len(is_free)), np.random.default_rng(0)
    is_alone = abs(equalities) @ (uses > 1) == 0
    axes = eye_array(len(is_free), format="csr")[is_free & (uses == 0)]
    parts = [axes, _pairs(equalities[is_alone], random), *_bases(equalities[~is_alone], random)]
    directions = stack_rows(parts)
    return diags_array(1 / abs(directions).max(1).toarray()) @ directions if directions.nnz else directions


def _pairs(equalities: csr_array, random: np.random.Generator) -> csr_array:
    """Trades between two variables of an equality: all of them, or in a long one along random cycles."""
    lengths, row = np.diff(equalities.indptr), equalities.tocoo().row
    start, length = equalities.indptr[row], lengths[row]
    place, is_long = np.arange(len(row)) - start, length > 2 * PARTNERS + 1
    ends = []
    for distance in range(1, PARTNERS + 1):
        order = np.lexsort((random.random(len(row)) * is_long, row))
        partner = start + (place + np.where(is_long, 1, distance)) % length
        is_new = (2 * distance < length) | ((2 * distance == length) & (place < distance))
        ends.append(np.stack([order[is_new], order[partner[is_new]]], 1))
    ends = np.concatenate(ends)
    entries = (equalities.data[ends[:, ::-1]] * [1, -1]).ravel(), equalities.indices[ends].ravel()
    return csr_array((*entries, 2 * np.arange(len(ends) + 1)), (len(ends), column_count(equalities)))


def _bases(equalities: csr_array, random: np.random.Generator) -> list[csr_array]:
    """Several bases of the null space of each connected part. In one, all moves would share its pivots."""
    if not equalities.nnz:
        return []
    from scipy.linalg import qr, solve_triangular

    labels, bases = _components(equalities)[0], []
    equalities, ends = equalities[np.argsort(labels, kind="stable")], np.unique_counts(labels).counts.cumsum()
    for first, end in zip([0, *ends], ends, strict=False):
        entries = equalities[first:end].tocoo()
        variables, column = np.unique(entries.col, return_inverse=True)
        if (end - first) * len(variables) > MOST_DENSE_CELLS:
            raise InputError(
                f"{end - first:,} hard equalities overlap on {len(variables):,} targets, and sampling allows "
                f"{MOST_DENSE_CELLS:,} for the product of the two. Make some of them weighted rules"
            )
        dense = np.zeros((end - first, len(variables)))
        dense[entries.row, column] = entries.data
        dense /= abs(dense).max(1, keepdims=True)
        for scale in random.uniform(1, 1.5, (PARTNERS, len(variables))):
            upper, order = qr(dense * scale, mode="r", pivoting=True)
            rank = int((abs(upper.diagonal()) > TIGHT * abs(upper[0, 0])).sum())
            upper = upper[:rank] / scale[order]
            moves = solve_triangular(upper[:, :rank], -upper[:, rank:]).T
            basis = block_array(
                [[csr_array(moves * (abs(moves) > 1e-10)), eye_array(len(moves))]], format="csr"
            )
            bases.append(
                csr_array(
                    (basis.data, variables[order][basis.indices], basis.indptr),
                    (len(moves), column_count(equalities)),
                )
            )
    return bases
