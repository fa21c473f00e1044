"""Inference when the evidence fills whole blocks. Each stratum is then conditioned on its own."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import register_dataclass
from jaxtyping import Array, Bool, Float, Int

from ..gaussian._elimination.pivot import LOST
from ..gaussian._elimination.steps import Stored
from ..gaussian._faults import Code, Fault, worst, worst_in_rows
from ..gaussian._graph import on_device
from ._cells import Cells
from ._groups import Block, Partition
from ._layout import Equations, Layout, Scales, layout_of
from ._lookup import STATIC, Lookup, lookup, objects_of
from ._pattern import Pattern
from ._pivoting import product
from ._strata import Numbers, Strata
from ._structure import Structure

Rows = Float[Array, "rows cells"]
Contrasts = list[Float[Array, "rows blocks copies"]]

FEW_VALUES = 2**14
"""With no more, all atoms' means are computed whichever are asked, so that queries share a compilation."""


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
        """For each informed stratum. The first also has a row of ones, for the offsets."""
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
        informed = zip(
            self._plan.shapes.strata, targets.lookup.columns, self._plan.shapes.contrasts(values), strict=True
        )
        results = [
            _applied(self._strata.gains[stratum.number, np.array(columns, int)], contrasts)
            for stratum, columns, contrasts in informed
        ]
        return targets.lookup.read(values, results)

    def variance(self, targets: Targets) -> tuple[Float[Array, " cells"], Code]:
        strata = self._strata
        own = jnp.take_along_axis(jnp.diagonal(strata.covariances, 0, 1, 2), strata.equations.columns, 1)
        return product((1 - strata.shares).prod(1), own)[targets.lookup.blocks.ravel()], jnp.zeros(
            (), np.int32
        )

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
            is_off: Bool[Array, "rows equations"] = (
                abs(_applied(strata.residuals[number, :rows], own)) > slack
            ).any(2)
            blocks = jnp.where(
                strata.residuals[number, :rows, :-1] != 0, strata.equations.observed[number, :-1], 0
            )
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


class Arrangement:
    """Evidence sorted into blocks, on the host."""

    def __init__(self, partition: Partition, spans: dict[Block, range], order: np.ndarray | None):
        self.partition, self.spans = partition, spans
        self._order = None if order is None else on_device(order)

    @classmethod
    def of(cls, structure: Structure, partition: Partition, pattern: Pattern) -> "Arrangement | None":
        """None if some block is observed only in part, which takes a collision of hashes."""
        found = {}
        for cells, places in zip(pattern.observed, pattern.places, strict=True):
            for block, own, chosen in partition.by_block(cells, structure.domains_of(cells.quantity)):
                sizes = list(map(partition.count, block.groups))
                if own.size != math.prod(sizes):
                    return None
                slots = np.array(0)
                for group, size, axis in zip(block.groups, sizes, own.positions, strict=True):
                    slots = slots * size + partition.splits[group.domain].locate(axis)[1]
                found[block] = np.empty(own.size, np.int32)
                found[block][own.flat(slots)] = places[chosen]
        blocks = sorted(found, key=lambda block: bool(block.plural))
        ends = np.cumsum([0, *(len(found[block]) for block in blocks)]).tolist()
        spans = dict(zip(blocks, map(range, ends, ends[1:]), strict=True))
        return cls(partition, spans, pattern.reordering([found[block] for block in blocks]))

    def layout(self, structure: Structure) -> Layout:
        return layout_of(structure, self.partition.groups, tuple(self.spans), len(self.partition.splits))

    def plan(self, structure: Structure, pinned: Structure | None = None) -> Symmetric:
        """`pinned` is the proper model whose normaliser a density needs."""
        layout, count = self.layout(structure), self.partition.count
        plural = [block for block in self.spans if block.plural]
        strata = [
            Informed(
                number,
                len(layout.rows[number]),
                math.prod(count(group) - 1 for group in key),
                tuple(
                    (plural.index(b), tuple(map(b.groups.index, key)))
                    for b in layout.observed[number]
                    if b.plural
                ),
            )
            for key, number in self._informed(layout).items()
        ]
        shapes = tuple(tuple(map(count, block.groups)) for block in plural)
        prior = pinned and layout_of(pinned, layout.groups, (), len(self.partition.splits)).equations
        described = Shapes(len(self.spans) - len(plural), shapes, tuple(strata))
        return Symmetric(layout.equations, layout.scales(self.partition), prior, self._order, described)

    def targets(self, structure: Structure, cells: Sequence[Cells], jointly: bool) -> Targets:
        layout, is_small = self.layout(structure), sum(map(len, self.spans.values())) <= FEW_VALUES
        wanted = structure.atoms if is_small and jointly else {each.quantity for each in cells}
        table = lookup(layout, self.partition, list(self._informed(layout)), self.spans, cells, wanted)
        return on_device(
            Targets(table, objects_of(structure, cells, len(self.partition.splits)) if jointly else None)
        )

    def _informed(self, layout: Layout) -> dict[Any, int]:
        return {key: number for key, number in layout.strata.items() if not key or layout.observed[number]}
