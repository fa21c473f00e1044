"""From the strata's results back to ground cells, each of which is a sum of one entry from every stratum."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import register_dataclass
from jaxtyping import Array, Float, Int

from ..gaussian._elimination.steps import Stored
from ._cells import Cells
from ._distinct import Distinct
from ._groups import Block, Partition, groups_in
from ._layout import Layout, Stratum, subsets
from ._structure import Quantity, Structure

STATIC = {"static": True}
"""Marks a field of a plan as part of the compiled program."""


@register_dataclass
@dataclass(frozen=True)
class Lookup:
    parts: tuple[Int[Stored, "#*cells"], ...]  # they add up to each cell's block
    ranks: tuple[Int[Stored, "#*cells"], ...]  # of its object in its group, for each axis
    starts: Int[Stored, "blocks subsets"]
    strides: Int[Stored, "axes blocks subsets"]
    columns: tuple[tuple[int, ...], ...] = field(metadata=STATIC)  # the blocks needed of each stratum

    @property
    def blocks(self) -> Int[Array, "*cells"]:
        return jnp.asarray(sum(self.parts))

    def read(self, raw: Float[Array, "rows raw"], results: Sequence[Array]) -> Float[Array, "rows cells"]:
        """Each result has the axes rows, `columns` and copies."""
        flat = [each.reshape(len(raw), math.prod(each.shape[1:])) for each in results]
        table, blocks = jnp.hstack([jnp.zeros((len(raw), 1)), raw, *flat]), self.blocks

        def entries(subset: int) -> Array:
            steps = (self.strides[axis, :, subset][blocks] * rank for axis, rank in enumerate(self.ranks))
            return table[:, self.starts[:, subset][blocks] + sum(steps)]

        return jnp.asarray(sum(map(entries, range(self.starts.shape[1])))).reshape(len(raw), blocks.size)


def lookup(
    layout: Layout,
    partition: Partition,
    strata: Sequence[Stratum],
    raw: Mapping[Block, range],
    cells: Sequence[Cells],
    wanted: Collection[Quantity],
) -> Lookup:
    """For the results of `strata` on the `wanted` quantities. `raw` places the observed blocks' values."""
    axes = max(len(each.positions) for each in cells)
    starts, strides = (
        np.zeros((len(layout.blocks), 2**axes), int),
        np.zeros((axes, len(layout.blocks), 2**axes), int),
    )
    numbers = {subset: number for number, subset in enumerate(subsets(range(axes)))}

    def place(block: Block, groups: Sequence[Any], start: int) -> None:
        own, sizes = [block.groups.index(group) for group in groups], list(map(partition.count, groups))
        if len(block.groups) <= axes:
            entry = layout.blocks[block], numbers[tuple(sorted(own))]
            starts[entry] = start
            strides[own, *entry] = [math.prod(sizes[at + 1 :]) for at in range(len(sizes))]

    for block, span in raw.items():
        place(block, block.groups, 1 + span.start)
    end, columns = 1 + sum(map(len, raw.values())), []
    for stratum in strata:
        members = layout.unknown[layout.strata[stratum]]
        columns.append(tuple(at for at, block in enumerate(members) if block.quantity in wanted))
        for column in columns[-1]:
            place(members[column], stratum, end)
            end += math.prod(map(partition.count, stratum))
    located = [_located(layout, partition, each, axes) for each in cells]
    parts, ranks = located[0]
    if len(cells) > 1:
        flat = [
            [each.flat(x) for x in (sum(own), *rest)]
            for each, (own, rest) in zip(cells, located, strict=True)
        ]
        blocks, *ranks = map(np.concatenate, zip(*flat, strict=True))
        parts = [blocks]
    return Lookup(
        _narrow(parts), _narrow(ranks), starts.astype(np.int32), strides.astype(np.int32), tuple(columns)
    )


def _located(layout: Layout, partition: Partition, cells: Cells, axes: int) -> tuple[list[Any], list[Any]]:
    choices = [groups_in(layout.groups, each) for each in layout.structure.atoms[cells.quantity]]
    first = layout.blocks[Block(cells.quantity, tuple(groups[0] for groups in choices))]
    parts, ranks = [np.full((1,) * len(cells.shape), first)], []
    for axis, positions in enumerate(cells.positions):
        numbers, rank = partition.splits[choices[axis][0].domain].locate(positions)
        parts.append(numbers * math.prod(map(len, choices[axis + 1 :])))
        ranks.append(rank)
    return parts, ranks + [np.array(0)] * (axes - len(ranks))


def _narrow(arrays: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(np.asarray(each, np.int32) for each in arrays)


def objects_of(
    structure: Structure, cells: Sequence[Cells], domains: int
) -> Int[np.ndarray, "domains cells"]:
    """Numbers that are equal where cells have the same object in a domain."""
    table, start = np.zeros((max(domains, 1), sum(each.size for each in cells)), int), 0
    for each in cells:
        for domain, positions in zip(structure.domains_of(each.quantity), each.positions, strict=True):
            table[domain, start : start + each.size] = each.flat(positions)
        start += each.size
    return Distinct(table).find(table).astype(np.int32)
