"""The states that the hard rules allow: a point well inside them, and directions that span them."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import block_array, csr_array, diags_array, eye_array

from .._errors import InputError
from ._directions import directions_within
from ._terms import column_count, components, identity, only_columns, row_maxima, stack_rows

Point = Float[np.ndarray, " variables"]
Mask = Bool[np.ndarray, " _"]

TIGHT = 1e-6
"""A constraint with less slack than this has none."""
FASTEST, LEEWAY = 1e5, 1e-5
"""A constraint that others imply, but for its rounding, must neither open up room nor block all moves."""
FORGIVEN = 1e-4
"""Hard rules may be broken by this much, as by rounded observations, and still count as feasible."""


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
        of_row, of_variable = components(hard.matrix)
        rows, variables = (np.isin(labels, of_row[misses]) for labels in (of_row, of_variable))
        part = hard.rows(rows)
        try:
            inside = _inside(part._replace(matrix=part.matrix[:, variables]))
        except Infeasible as conflict:
            raise Infeasible(np.flatnonzero(rows)[conflict.rows]) from None
        point[variables], is_tight[rows], is_free[variables] = inside
    directions = directions_within(
        *(only_columns(hard.matrix[rows], is_free) for rows in (is_tight, ~is_tight)), is_free=is_free
    )
    return Polytope(np.where(np.isnan(held), point, held), directions, is_tight)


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
    box = identity(count)
    rows = stack_rows([diags_array(1 / row_maxima(hard.matrix)) @ hard.matrix, -box, box])
    slack = -(hard.matrix @ corner + hard.offset) / row_maxima(hard.matrix)
    slack, is_equality = np.concatenate([slack, corner, 1 - corner]), np.pad(hard.is_equality, (0, 2 * count))
    is_active = (slack < TIGHT) & ~is_equality
    active, equalities = int(is_active.sum()), int(is_equality.sum())
    gains = _linear_program(
        np.append(np.zeros(count), -np.ones(active)),
        block_array([[rows[is_active], eye_array(active)]]),
        np.repeat([LEEWAY, 0], [len(hard.offset), 2 * count])[is_active],
        block_array([[rows[is_equality], csr_array((equalities, active))]]),
        np.zeros(equalities),
        np.repeat([[-FASTEST, FASTEST], [0, 1]], [count, active], 0),
    ).x
    is_tight, direction = is_equality.copy(), gains[:count]
    is_tight[is_active] = gains[count:] < 0.5

    # Each connected part goes half of the way to its own first obstacle.
    of_row, of_variable = components(rows)
    speed, haste = np.zeros(len(slack)), np.ones(len(slack) + count)
    np.divide(rows @ direction, slack, speed, where=~is_active & ~is_equality)
    np.maximum.at(haste, of_row, speed)
    is_tight, at_0, at_1 = np.split(is_tight, [-2 * count, -count])
    return np.clip(corner + direction / (2 * haste[of_variable]), 0, 1), is_tight, ~(at_0 | at_1)


def _feasible_point(hard: Constraints) -> Point:
    """The least violation, whose dual names any conflict."""
    count, rows = column_count(hard.matrix), len(hard.offset)
    origin = np.append(np.arange(rows), np.flatnonzero(hard.is_equality))
    sign, excess = np.where(np.arange(len(origin)) < rows, 1, -1), identity(rows)[origin]
    result = _linear_program(
        np.append(np.zeros(count), np.ones(rows)),
        block_array([[diags_array(sign * 1.0) @ hard.matrix[origin], -excess]]),
        -sign * hard.offset[origin],
        None,
        None,
        np.repeat([[0, 1], [0, np.inf]], [count, rows], 0),
    )
    if (excess := result.x[count:]).max() > FORGIVEN:
        of_row = components(hard.matrix)[0]
        involved = np.unique(origin[result.ineqlin.marginals != 0])
        raise Infeasible(involved[of_row[involved] == of_row[excess.argmax()]])
    return result.x[:count]


def _linear_program(*problem: Any) -> Any:
    from scipy.optimize import linprog  # slow to import, and seldom needed

    if (result := linprog(*problem)).status:
        raise InputError(f"no state inside the hard rules could be found: {result.message}")
    return result
