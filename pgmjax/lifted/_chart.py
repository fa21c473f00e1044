"""The coordinates in which `fit` moves a lifted model's parameters."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from ..gaussian._learnable import Chosen
from ._domains import Extent
from ._newton import Vector
from ._structure import Factor, Structure, Term

Mask = Bool[np.ndarray, " factors"]

NUDGE = 1e-100
"""An imaginary step this small gives a derivative to every digit."""


class Chart:
    """The chosen parameters that the evidence bears on, but with an atom's mean in place of its intercept.

    A coefficient on a sum over a billion parents would otherwise move only together with that intercept.
    """

    def __init__(
        self,
        structure: Structure,
        extent: Extent,
        start: Sequence[np.ndarray],
        chosen: Chosen,
        observed: Collection[str],
    ):
        atoms, factors = list(structure.atoms), structure.factors
        edges = [
            (child, atoms.index(term.quantity), _count(factor, term, extent))
            for child, factor in enumerate(factors)
            for term in factor.terms[1:] * structure.is_directed
        ]
        children, parents, self._counts = np.array(edges, float).reshape(-1, 3).T
        self._children, self._parents = children.astype(int), parents.astype(int)
        is_seen = np.array(
            [not structure.is_directed or factor.terms[0].quantity.name in observed for factor in factors]
        )
        matters, is_noisy = self._above(is_seen, np.ones_like(is_seen)), start[2] > 0
        may_move = matters & (is_noisy | ~is_seen)  # any step would contradict an observed atom without noise
        self._is_mean = chosen.intercepts & may_move
        # A mean that later intercepts make up for entirely is set to 0, which keeps those small.
        shows = self._is_mean & self._above(is_seen, ~self._is_mean)
        means, _ = self._means(start[0], start[1], np.zeros_like(shows))
        self._whole = np.concatenate([np.where(self._is_mean, means * shows, start[0]), *start[1:]])
        masks = shows, chosen.coefficients & may_move[self._children], chosen.variances & matters & is_noisy
        self._chosen, self._ends = (
            np.flatnonzero(np.concatenate(masks)),
            np.cumsum(list(map(len, masks)))[:-1],
        )
        self.is_offset, self.is_variance = self._chosen < self._ends[0], self._chosen >= self._ends[1]
        self.start: Vector = self._whole[self._chosen]

    def parameters(self, values: Any) -> list[Any]:
        whole = self._whole.astype(values.dtype)
        whole[self._chosen] = values
        offsets, coefficients, variances = np.split(whole, self._ends)
        _, inherited = self._means(offsets, coefficients, self._is_mean)
        return [offsets - self._is_mean * inherited, coefficients, variances]

    def directions(self, values: Vector) -> Float[np.ndarray, "chosen all"]:
        """How all the parameters change with each coordinate."""
        nudged = values + 1j * NUDGE * np.eye(len(values))
        return np.array([np.imag(np.concatenate(self.parameters(each))) for each in nudged]) / NUDGE

    def of_variances(self, values: Float[np.ndarray, " factors"]) -> Vector:
        """Each at its variance's coordinate, and 0 at the others."""
        return np.append(np.zeros(self._ends[1]), values)[self._chosen]

    def _above(self, atoms: Mask, is_open: Mask) -> Mask:
        """These, and their ancestors by way of open atoms."""
        for _ in atoms:
            atoms = atoms | (np.bincount(self._parents, (atoms & is_open)[self._children], len(atoms)) > 0)
        return atoms

    def _means(self, offsets: Any, coefficients: Any, is_mean: Mask) -> tuple[Any, Any]:
        """Of each atom, and what it has of that from its parents."""
        inherited, before = 0 * offsets, None
        # Each pass settles one more generation.
        while before is None or not np.array_equal(inherited, before, equal_nan=True):
            before, inherited = inherited, 0 * offsets
            means = offsets + ~is_mean * before
            np.add.at(inherited, self._children, self._counts * coefficients * means[self._parents])
        return offsets + ~is_mean * inherited, inherited


def _count(factor: Factor, term: Term, extent: Extent) -> int:
    """How many times a parent's mean counts in its child's."""
    summed = [factor.ranges[at] for at in term.variables if at >= factor.free and at not in term.averaged]
    return math.prod(extent.size(each.domain) for each in summed if each.only is None)
