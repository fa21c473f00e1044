"""Plans inference on evidence that fills whole blocks. On the host."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..gaussian._graph import on_device
from ._cells import Cells
from ._groups import Block, Partition
from ._layout import Layout, layout_of
from ._lookup import lookup, objects_of
from ._pattern import Pattern
from ._structure import Structure
from ._symmetric import Informed, Shapes, Symmetric, Targets

FEW_VALUES = 2**14
"""With no more, all atoms' means are computed whichever are asked, so that queries share a compilation."""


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
