"""Sparse directions that span the states which keep some equalities."""

from collections.abc import Iterator
from typing import Any, cast

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse import csr_array, diags_array, hstack

from .._errors import InputError
from ._terms import column_count, components, identity, only_columns, row_maxima, stack_rows

PARTNERS = 4
"""Each variable of an equality starts this many directions. That pairs all of them, up to nine."""
SHORTEST_BUDGET = 4
MOST_DENSE_CELLS = 2**22
"""Overlapping equalities are factored densely: this bounds those that touch, times their variables."""
DEPENDENT = 1e-6
"""An equality that the others give to within this, as after rounding to float32, adds nothing."""


def directions_within(
    equalities: csr_array, inequalities: csr_array, is_free: Bool[np.ndarray, " variables"]
) -> csr_array:
    """One in each row, with a largest entry of 1."""
    equalities = equalities[np.diff(equalities.indptr) > 0]
    uses, random = np.bincount(equalities.indices, minlength=len(is_free)), np.random.default_rng(0)
    is_alone = abs(equalities) @ (uses > 1) == 0
    axes = identity(len(is_free))[is_free & (uses == 0)]
    sums = stack_rows([equalities[is_alone], _budgets(only_columns(inequalities, uses == 0))])
    parts = [axes, _pairs(sums, random), *_bases(equalities[~is_alone], random)]
    directions = stack_rows(parts)
    return diags_array(1 / row_maxima(directions)) @ directions if directions.nnz else directions


def _budgets(inequalities: csr_array) -> csr_array:
    """Long inequalities, with each variable left only in its longest.

    Without trades in those, all that moves would have to pass through their slack, which is small.
    """
    lengths = np.diff(inequalities.indptr)
    entries = inequalities[np.argsort(-lengths, kind="stable")[: np.sum(lengths >= SHORTEST_BUDGET)]].tocoo()
    _, first = np.unique(entries.col, return_index=True)
    return csr_array((entries.data[first], (entries.row[first], entries.col[first])), entries.shape)


def _pairs(sums: csr_array, random: np.random.Generator) -> csr_array:
    """Trades between two variables of a sum: all of them, or in a long one along random cycles."""
    lengths, row = np.diff(sums.indptr), sums.tocoo().row
    start, length = sums.indptr[row], lengths[row]
    place, is_long = np.arange(len(row)) - start, length > 2 * PARTNERS + 1
    ends = []
    for distance in range(1, PARTNERS + 1):
        order = np.lexsort((random.random(len(row)) * is_long, row))
        partner = start + (place + np.where(is_long, 1, distance)) % length
        is_new = (2 * distance < length) | ((2 * distance == length) & (place < distance))
        ends.append(np.stack([order[is_new], order[partner[is_new]]], 1))
    ends = np.concatenate(ends)
    entries = (sums.data[ends[:, ::-1]] * [1, -1]).ravel(), sums.indices[ends].ravel()
    return csr_array((*entries, 2 * np.arange(len(ends) + 1)), (len(ends), column_count(sums)))


def _bases(equalities: csr_array, random: np.random.Generator) -> Iterator[csr_array]:
    """Several bases of the null space of each connected part. In one, all moves would share its pivots."""
    if not equalities.nnz:
        return
    labels = components(equalities)[0]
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
        scales = random.uniform(1, 1.5, (PARTNERS, len(variables)))
        bases = stack_rows([_basis(dense / abs(dense).max(1, keepdims=True), scale) for scale in scales])
        shape = len(bases.indptr) - 1, column_count(equalities)
        yield csr_array((bases.data, variables[bases.indices], bases.indptr), shape)


def _basis(dense: Float[np.ndarray, "rows variables"], scale: Float[np.ndarray, " variables"]) -> csr_array:
    """Each variable that is no pivot moves with the pivots. `scale` decides which those are."""
    from scipy.linalg import qr, solve_triangular  # slow to import, and seldom needed

    upper, order = cast(Any, qr(dense * scale, mode="r", pivoting=True))
    rank = int((abs(upper.diagonal()) > DEPENDENT * abs(upper[0, 0])).sum())
    upper = upper[:rank] / scale[order]
    moves = solve_triangular(upper[:, :rank], -upper[:, rank:]).T
    basis = csr_array(hstack([csr_array(moves * (abs(moves) > 1e-10)), identity(len(moves))]))
    return csr_array((basis.data, order[basis.indices], basis.indptr), basis.shape)
