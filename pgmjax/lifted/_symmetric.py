"""Inference when the evidence fills whole blocks. Each stratum is then conditioned on its own."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from .._xla import product
from ..gaussian._elimination.pivot import LOST
from ..gaussian._elimination.steps import Stored
from ..gaussian._faults import Code, Fault, worst, worst_in_rows
from ._layout import Equations, Scales
from ._lookup import STATIC, Lookup
from ._strata import Numbers, Strata

Rows = Float[Array, "rows cells"]
Contrasts = list[Float[Array, "rows blocks copies"]]


class Informed(NamedTuple):
    """A stratum that has observed blocks."""

    number: int
    equations: int
    copies: int
    parts: tuple[tuple[int, tuple[int, ...]], ...]  # which of the `shapes`, and its axes that are contrasted


class Shapes(NamedTuple):
    """The values are those of the blocks of one cell, and then each other block's."""

    singles: int
    shapes: tuple[tuple[int, ...], ...]
    strata: tuple[Informed, ...]

    def contrasts(self, values: Any, xp: Any = jnp, of: Any = None) -> Contrasts:
        """For each informed stratum. The first also has a row of ones, for the offsets.

        `xp` is the array module, and `of` may summarise each block in another way.
        """
        ends = np.cumsum([self.singles, *map(math.prod, self.shapes)]).tolist()
        blocks = [
            values[:, start:stop].reshape(len(values), *shape)
            for start, stop, shape in zip(ends, ends[1:], self.shapes, strict=False)
        ]
        found = [[(of or _contrast)(blocks[at], axes) for at, axes in each.parts] for each in self.strata]
        found[0] = [values[:, : self.singles, None], *found[0], xp.ones((len(values), 1, 1))]
        return [xp.concatenate(each, axis=1) for each in found]


def _contrast(block: Any, axes: tuple[int, ...]) -> Any:
    others = tuple(axis for axis in range(1, block.ndim) if axis - 1 not in axes)
    means = block.mean(others).transpose(0, *(1 + sorted(axes).index(axis) for axis in axes))
    return centred(means, len(axes)).reshape(len(block), 1, math.prod(means.shape[1:]))


def _largest(block: Any, _: tuple[int, ...]) -> Any:
    return abs(block).max(range(1, block.ndim))[:, None, None]


def centred(values: Any, axes: int) -> Any:
    """Along each of its last `axes`."""
    for axis in range(-axes, 0):
        values = values - values.mean(axis, keepdims=True)
    return values


class Targets(NamedTuple):
    lookup: Lookup
    objects: Int[Stored, "domains cells"] | None  # only for a covariance


@register_dataclass
@dataclass(frozen=True)
class Symmetric:
    equations: Equations
    scales: Scales
    prior: Equations | None  # unless the model is normalised as it stands
    order: Int[Stored, " cells"] | None  # of the given values
    shapes: Shapes = field(metadata=STATIC)

    def given(self, numbers: Numbers, seen: Any = None) -> "Posterior":
        """Rows with gaps of their own never come here, so all is `seen`."""
        return Posterior(self, numbers)


class Posterior:
    """It lasts for one trace."""

    def __init__(self, plan: Symmetric, numbers: Numbers):
        self._plan, self._numbers = plan, numbers
        self._strata = Strata(numbers, plan.equations, plan.scales)

    def mean(self, values: Rows, targets: Targets) -> Rows:
        shapes = self._plan.shapes
        informed = zip(shapes.strata, targets.lookup.columns, shapes.contrasts(values), strict=True)
        results = [
            _applied(self._strata.gains[stratum.number, np.array(columns, int)], contrasts)
            for stratum, columns, contrasts in informed
        ]
        return targets.lookup.read(values, results)

    def variance(self, targets: Targets) -> tuple[Float[Array, " cells"], Code]:
        strata = self._strata
        own = jnp.take_along_axis(jnp.diagonal(strata.covariances, 0, 1, 2), strata.equations.columns, 1)
        by_block = product((1 - strata.shares).prod(1), own)
        return by_block[targets.lookup.blocks.ravel()], jnp.zeros((), np.int32)

    def covariance(self, targets: Targets) -> tuple[Float[Array, "cells cells"], Code]:
        strata, blocks = self._strata, targets.lookup.blocks.ravel()
        is_same = jnp.asarray(targets.objects)[..., None] == jnp.asarray(targets.objects)[:, None]

        def add(total: Array, stratum: tuple[Array, ...]) -> tuple[Array, None]:
            covariance, columns, shares = stratum
            overlap = jnp.where(shares[:, None, None] > 0, is_same - shares[:, None, None], 1).prod(0)
            return total + covariance[columns[:, None], columns] * overlap, None

        each = strata.covariances, strata.equations.columns[:, blocks], strata.shares
        return lax.scan(add, jnp.zeros((len(blocks),) * 2), each)[0], jnp.zeros((), np.int32)

    def log_prob(self, values: Rows) -> Float[Array, " rows"]:
        return -(self.log_volume + self.distance(self._plan.shapes.contrasts(values))) / 2

    @property
    def log_volume(self) -> Float[Array, ""]:
        volumes = self._strata.log_volume - (self._prior.log_volume if self._prior else 0)
        numbers, _, copies, _ = zip(*self._plan.shapes.strata, strict=True)
        return product(volumes[np.array(numbers)], np.array(copies, float))

    def distance(self, contrasts: Contrasts) -> Float[Array, " rows"]:
        """Mahalanobis's, squared."""
        if self._prior:  # potentials that pull against each other would otherwise swamp the evidence
            known, ones = contrasts[0][:, :-1], contrasts[0][:, -1:]
            expected = self._prior.means[self._plan.equations.observed[0, :-1], None]
            contrasts = [known - expected * ones, *contrasts[1:]]
        total = jnp.zeros(len(contrasts[0]))
        for (number, rows, *_), own in zip(self._plan.shapes.strata, contrasts, strict=True):
            errors = _applied(self._strata.residuals[number, :rows], own)
            total += (errors * _applied(self._strata.precision[number, :rows], errors)).sum((1, 2))
        return total

    def faults(self, values: Rows, rounding: float | None) -> Code:
        """`rounding` is that of the values, or None if no variance can be 0."""
        code = worst({Fault.cancellation: self._strata.is_lost[None]})
        if rounding is None:
            return code
        shapes, strata = self._plan.shapes, self._strata
        sizes = shapes.contrasts(abs(values), of=_largest)
        for (number, rows, *_), own, size in zip(shapes.strata, shapes.contrasts(values), sizes, strict=True):
            slack = max(4 * rounding, 16 * LOST) * _applied(strata.error_sizes[number, :rows], size)
            residuals = strata.residuals[number, :rows]
            is_off = (abs(_applied(residuals, own)) > slack).any(2)
            blocks = jnp.where(residuals[:, :-1] != 0, strata.equations.observed[number, :-1], 0)
            found = {Fault.contradiction: is_off & strata.is_void[number, :rows]}
            code = jnp.maximum(code, worst_in_rows(found, blocks.max(1, initial=0)))
        return code

    @cached_property
    def _prior(self) -> Strata | None:
        return self._plan.prior and Strata(self._numbers, self._plan.prior, self._plan.scales)


def _applied(matrix: Array, columns: Float[Array, "rows blocks copies"]) -> Array:
    """The matrix may be padded. A product this narrow is quickest as one fused loop."""
    count = columns.shape[1]
    if 0 < count <= 4:
        return jnp.asarray(sum(matrix[:, at, None] * columns[:, at, None] for at in range(count)))
    return product(matrix[:, :count], columns)
