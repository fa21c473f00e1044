"""Each node's least-squares regression on its parents, in float64 on the host."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .._errors import InputError
from ._arrays import rounding_of
from ._graph import Graph
from ._learnable import Chosen

Data = Float[np.ndarray, "rows nodes"]
Estimates = tuple[Float[np.ndarray, " nodes"], Float[np.ndarray, " edges"], Float[np.ndarray, " nodes"]]

CHUNK_CELLS = 2**16
"""Rows are centred and multiplied this many cells at a time, inside the cache."""
WHOLE_SCATTER = 400
"""Up to this many nodes, one product of all columns is faster than gathering each family's."""
COLLINEAR = 1e-12
"""Parents are collinear when a combination of them has no more than this share of their variance."""
SMALL_RESIDUAL = 1e-7
"""Below this share of its terms, a residual variance is measured on the rows and not from their scatter."""


class _Families(NamedTuple):
    """The nodes with one number of parents."""

    members: Int[np.ndarray, "families size"]  # the parents, and last the child
    edges: Int[np.ndarray, "families size-1"]


class _Scatter(NamedTuple):
    mean: Float[np.ndarray, "families size"]
    covariance: Float[np.ndarray, "families size size"]


def regressions(
    graph: Graph, data: Data, given: Estimates, chosen: Chosen, filled: Data | None, model_rounding: float
) -> Estimates:
    """The intercepts and coefficients, with those not `chosen` as `given`, and the mean squared residuals.

    A family uses the rows in which all of it is observed or, with too few of those, the `filled` ones.
    A node whose given variance is 0 keeps it, if `model_rounding` accounts for its residuals.
    """
    intercepts, coefficients, residuals = (np.array(part, float) for part in given)
    rounding = 4 * rounding_of(data)
    slack = np.maximum(rounding, 4 * model_rounding * (given[2] == 0))
    whole = (
        _scatter(data, np.arange(graph.size)[None], None)
        if filled is None and graph.size <= WHOLE_SCATTER
        else None
    )
    for members, edges in _families(graph):
        child, is_free = members[:, -1], chosen.coefficients[edges]
        if whole:
            mean, covariance = (
                whole.mean[0, members],
                whole.covariance[0, members[..., None], members[:, None]],
            )
        else:
            mean, covariance = _scatter(data, members, filled)
        # Under a fixed intercept, moments are taken about it and not about the means.
        offset = (mean - np.eye(members.shape[1])[-1] * intercepts[child, None]) * ~chosen.intercepts[
            child, None
        ]
        moments = covariance + offset[..., None] * offset[:, None]
        _check_rank(graph, members, moments, is_free, (rounding * mean) ** 2)
        coefficients[edges] = slopes = _slopes(moments, coefficients[edges], is_free)
        weights = np.hstack([-slopes, np.ones((len(slopes), 1))])
        intercepts[child] += chosen.intercepts[child] * ((weights * mean).sum(1) - intercepts[child])
        residuals[child] = np.einsum("fi,fij,fj->f", weights, moments, weights)
        terms = (weights**2 * (np.einsum("fii->fi", moments) + SMALL_RESIDUAL * mean**2)).sum(1)
        for family in np.flatnonzero(residuals[child] <= SMALL_RESIDUAL * terms):
            columns = _usable(data, members[family, None], filled)[0].T
            node = int(child[family])
            residuals[node] = _residual(columns * weights[family], intercepts[node], slack[node])
    return intercepts, coefficients, residuals


def _families(graph: Graph) -> Iterator[_Families]:
    counts, by_child = (
        np.bincount(graph.children, minlength=graph.size),
        np.argsort(graph.children, kind="stable"),
    )
    for count in np.unique(counts):
        children = np.flatnonzero(counts == count)
        edges = by_child[(np.cumsum(counts)[children] - count)[:, None] + np.arange(count)]
        yield _Families(np.column_stack([graph.parents[edges], children]), edges)


def _usable(data: Data, members: np.ndarray, filled: Data | None) -> Float[np.ndarray, "families size rows"]:
    """Each family's columns, with NaN throughout the rows that it leaves out."""
    columns = data.T[members].astype(float, copy=False)
    if filled is None:
        return columns
    is_whole = ~np.isnan(columns).any(1, keepdims=True)
    has_enough = is_whole.sum(2, keepdims=True) >= 2 * members.shape[1] + 2
    return np.where(has_enough, np.where(is_whole, columns, np.nan), filled.T[members])


def _scatter(data: Data, members: Int[np.ndarray, "families size"], filled: Data | None) -> _Scatter:
    if filled is None and members.shape == (1, data.shape[1]) and (members == np.arange(data.shape[1])).all():
        return _whole_scatter(data)
    means, covariances = [], []
    for part in np.array_split(members, min(1 + members.size * len(data) // 2**20, len(members))):
        columns = _usable(data, part, filled)
        means.append(np.nanmean(columns, 2))
        centred, count = np.nan_to_num(columns - means[-1][..., None]), (~np.isnan(columns[:, :1])).sum(2)
        covariances.append(centred @ centred.mT / count[..., None])
    return _Scatter(np.concatenate(means), np.concatenate(covariances))


def _whole_scatter(data: Data) -> _Scatter:
    step = max(CHUNK_CELLS // data.shape[1], 1)
    centre = data[:: 1 + len(data) // 256].mean(0, dtype=float)
    total, products = np.zeros(data.shape[1]), np.zeros((data.shape[1],) * 2)
    for start in range(0, len(data), step):
        centred = data[start : start + step] - centre
        total += np.ones(len(centred)) @ centred
        products += centred.T @ centred
    shift = total / len(data)
    return _Scatter((centre + shift)[None], (products / len(data) - np.outer(shift, shift))[None])


def _standardised(
    moments: np.ndarray, is_free: Bool[np.ndarray, "families size-1"]
) -> tuple[np.ndarray, np.ndarray]:
    """The correlations of parents with free coefficients, an identity for the others, and their scales."""
    scales = np.sqrt(np.where(is_free, np.einsum("fii->fi", moments)[:, :-1], 1))
    correlations = moments[:, :-1, :-1] / (scales[..., None] * scales[:, None])
    return np.where(is_free[..., None] & is_free[:, None], correlations, np.eye(is_free.shape[1])), scales


def _slopes(
    moments: np.ndarray, given: np.ndarray, is_free: np.ndarray
) -> Float[np.ndarray, "families size-1"]:
    correlations, scales = _standardised(moments, is_free)
    right = moments[:, :-1, -1] - np.einsum("fij,fj->fi", moments[:, :-1, :-1], given * ~is_free)
    return np.where(
        is_free, np.linalg.solve(correlations, (right / scales)[..., None])[..., 0] / scales, given
    )


def _check_rank(
    graph: Graph, members: np.ndarray, moments: np.ndarray, is_free: np.ndarray, noise: np.ndarray
) -> None:
    """`noise` is the variance that rounding alone gives each column."""
    describe, variances, noise = graph.names.describe, np.einsum("fii->fi", moments)[:, :-1], noise[:, :-1]
    if len(found := np.argwhere(is_free & (variances <= noise))):
        parent, child = members[found[0, 0], [found[0, 1], -1]]
        raise InputError(
            f"{describe([parent])} is constant, and so collinear with the intercept of {describe([child])}"
        )
    if is_free.shape[1] < 2:
        return
    values, vectors = np.linalg.eigh(_standardised(moments, is_free)[0])
    rounding = (vectors[:, :, 0] ** 2 * noise * is_free / np.where(is_free, variances, 1)).sum(1)
    if len(found := np.flatnonzero(values[:, 0] <= COLLINEAR * values[:, -1] + rounding)):
        parents, child = members[found[0], :-1][abs(vectors[found[0], :, 0]) > 1e-4], members[found[0], -1:]
        raise InputError(
            f"the parents {describe(parents)} of {describe(child)} are collinear in the data, "
            "so their coefficients are not determined. Drop an edge, or fix its coefficient with `learn`"
        )


def _residual(terms: Float[np.ndarray, "rows size"], intercept: float, rounding: float) -> float:
    """The mean squared residual, or 0 if it is mere rounding."""
    residual, size = np.nanmean((terms.sum(1) - intercept) ** 2), np.nanmean(abs(terms).sum(1) ** 2)
    return float(residual) if residual > max(rounding, COLLINEAR) ** 2 * size else 0.0
