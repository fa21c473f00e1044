"""What can be shifted at no cost in a relational model, until evidence anchors it."""

from collections.abc import Collection, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from .._errors import InputError, some_of
from ._cells import Cells, joined
from ._distinct import DistinctRows
from ._domains import Extent
from ._groups import Block, Groups, Partition, block_of, combinations_in
from ._structure import PIN, PLUS, Factor, Quantity, Range, Structure, Term


class Raft(NamedTuple):
    """Blocks that float together: separately for each choice of objects from the groups `apart`."""

    blocks: tuple[Block, ...]
    apart: Groups

    def led_by(self, observed: Collection[Quantity]) -> "Raft":
        """The first block takes the pin, and one that is observed causes the least rounding."""
        return Raft(tuple(sorted(self.blocks, key=lambda block: block.quantity not in observed)), self.apart)


@lru_cache(maxsize=128)
def rafts(structure: Structure, groups: Groups) -> tuple[Raft, ...]:
    """For a model without sums, and its own groups."""
    if structure.is_directed:
        return ()
    blocks = [
        Block(atom, each) for atom, axes in structure.atoms.items() for each in combinations_in(groups, axes)
    ]
    linked, apart = DisjointSet([None, *blocks]), {block: set(block.plural) for block in blocks}
    for factor in structure.factors:
        shared = set.intersection(*(set(term.variables) for term in factor.terms))
        for free in combinations_in(groups, factor.ranges):
            ends = [block_of(term, free) for term in factor.terms]
            linked.merge(ends[0], ends[1] if len(ends) > 1 else None)
            apart[ends[0]] &= {free[variable] for variable in shared}
    parts = {}
    for block in blocks:
        if not linked.connected(block, None):
            parts.setdefault(linked[block], []).append(block)
    return tuple(
        Raft(tuple(part), tuple(sorted(set.intersection(*map(apart.__getitem__, part)))))
        for part in parts.values()
    )


def pin_of(number: int) -> Quantity:
    return Quantity(f"pin {number}")


def pinned(structure: Structure, floating: Sequence[Raft]) -> Structure:
    """With a prior on one mean in each raft. That leaves all differences as they were."""
    for number, (blocks, apart) in enumerate(floating):
        atom, groups = blocks[0]
        axes = tuple(
            Range(domain, named, frozenset(structure.named_in(domain) if named is None else ()))
            for domain, _, named, _ in groups
        )
        others = tuple(axis for axis, group in enumerate(groups) if group not in apart)
        kept = tuple(each for axis, each in enumerate(axes) if axis not in others)
        prior = Factor(kept, len(kept), (Term(pin_of(number), tuple(range(len(kept))), PLUS),), PIN)
        structure = structure.with_sum(pin_of(number), Quantity(atom.name, others, others), axes, prior)
    return structure


def check_anchored(
    structure: Structure, partition: Partition, observed: Sequence[Cells], extent: Extent
) -> None:
    """`partition` is the model's own."""
    if not (floating := rafts(structure, partition.groups)):
        return
    seen = {
        block: own
        for cells in observed
        for block, own, _ in partition.by_block(cells, structure.domains_of(cells.quantity))
    }
    for blocks, apart in floating:
        parts = [
            own._replace(positions=tuple(own.positions[block.groups.index(group)] for group in apart))
            for block in blocks
            if (own := seen.get(block))
        ]
        count = DistinctRows(joined(parts).positions).count if parts else 0
        if count and count == np.prod([partition.size(group, extent) for group in apart], dtype=float):
            continue
        texts = [block.written(structure, extent.domains) for block in blocks]
        each = f" for each {' and '.join(extent.domains.labels[group.domain] for group in apart)}" * bool(
            apart
        )
        raise InputError(
            f"the model is improper: {some_of(texts, len(texts))} can float{each}, as only differences are "
            f"penalised. Observe one of them{each}, or give one a prior"
        )
