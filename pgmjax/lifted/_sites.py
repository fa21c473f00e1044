"""Plans inference on scattered evidence: finds the sites, and where each cell's effects are. On the host."""

from collections.abc import Collection, Sequence
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..gaussian._graph import on_device
from ._cells import Cells, Positions
from ._distinct import DistinctRows
from ._floating import Raft, pin_of
from ._groups import Block, Partition
from ._layout import Layout, Stratum, subsets
from ._lookup import objects_of
from ._pattern import Pattern
from ._rounds import Order, linked
from ._scattered import Members, Scattered, Targets, Touches


class Part(NamedTuple):
    """Cells of one block."""

    block: Block
    cells: Cells
    places: Positions  # among the given values, or among the targets

    def columns(self, stratum: Stratum) -> list[Positions]:
        return [self.cells.flat(self.cells.positions[self.block.groups.index(group)]) for group in stratum]


def parts_of(
    layout: Layout, partition: Partition, cells: Sequence[Cells], places: Sequence[Positions]
) -> list[Part]:
    return [
        Part(block, own, where[chosen])
        for each, where in zip(cells, places, strict=True)
        for block, own, chosen in partition.by_block(each, layout.structure.domains_of(each.quantity))
    ]


class Sites:
    """For the model's own partition, and its layout with pins and without evidence."""

    def __init__(
        self,
        layout: Layout,
        partition: Partition,
        pattern: Pattern,
        floating: Sequence[Raft],
        asked: Collection[Block],
        linking: Sequence[Part] = (),
    ):
        """The variances of the `linking` cells can be read off the factors, with no solve for each."""
        self._layout, self._domains = layout, len(partition.splits)
        self._observed = parts_of(layout, partition, pattern.observed, pattern.places)
        known = [*self._observed, *self._pins(floating)]
        self._blocks = list(dict.fromkeys([*(part.block for part in known), *asked]))
        self._members = {key: [b for b in self._blocks if set(key) <= set(b.plural)] for key in layout.strata}
        self._rows = self._find_sites(known)
        counts = [rows.count for rows in self._rows.values()]
        self._first = dict(zip(self._rows, np.cumsum([0, *counts]).tolist(), strict=False))
        self._width = max(len(self._members[key]) for key in self._rows)
        sites, depths = self._sites(known), np.repeat([len(key) for key in self._rows], counts)
        levels = np.repeat(np.argsort(np.lexsort(-np.array([counts, list(map(len, self._rows))]))), counts)
        widths = np.repeat([len(self._members[key]) for key in self._rows], counts)
        self._order = Order(_graph([sites, self._sites(linking)], len(depths)), depths, levels, widths)
        site_strata = np.empty(len(depths), np.int32)
        site_strata[self._order.position] = np.repeat([layout.strata[key] for key in self._rows], counts)
        order = pattern.reordering([part.places for part in self._observed])
        parts = order, self._member_table(len(known)), self._touches(known, sites, True), site_strata
        self.plan = on_device(
            Scattered(layout.equations, layout.scales(partition), *parts, self._order.schedule)
        )

    def _pins(self, floating: Sequence[Raft]) -> list[Part]:
        """Each pin has an observed cell that shares its objects, or the model would still be improper."""
        pins = []
        for number, raft in enumerate(floating):
            block = next(block for block in self._layout.blocks if block.quantity == pin_of(number))
            columns = _stacked([part for part in self._observed if part.block in raft.blocks], block.groups)
            firsts = np.unique(DistinctRows(columns).numbers, return_index=True)[1]
            cells = Cells(block.quantity, tuple(column[firsts] for column in columns), firsts.shape)
            pins.append(Part(block, cells, firsts))
        return pins

    def _find_sites(self, known: Sequence[Part]) -> dict[Stratum, DistinctRows]:
        """A stratum needs none if all that it holds is the own noise of one observed block."""
        found, lone = {}, [[part.block] for part in self._observed]
        for key, members in self._members.items():
            parts = [part for part in known if part.block in members]
            if parts and not (key and members in lone and members[0].plural == key):
                found[key] = DistinctRows(_stacked(parts, key))
        return found

    def _keys(self, block: Block) -> list[Stratum]:
        return [key for key in subsets(block.plural) if key in self._rows]

    def _sites(self, parts: Sequence[Part]) -> Positions:
        """For each cell, the site of each of its `_keys`, or -1."""
        depth = max((len(self._keys(part.block)) for part in parts), default=1)
        sites = np.full((depth, sum(part.cells.size for part in parts)), -1, np.int32)
        for part, span in _spans(parts):
            for row, key in enumerate(self._keys(part.block)):
                numbers = self._rows[key].find(part.columns(key))
                sites[row, span] = np.where(numbers < 0, -1, numbers + self._first[key])
        return sites

    def _touches(self, parts: Sequence[Part], sites: Positions, is_linked: bool) -> Touches:
        width, none = self._width, len(self._order.position) * self._width
        members, effects = np.empty(sites.shape[1], np.int32), np.full(sites.shape, none, np.int32)
        firsts = np.append(self._order.position * width, none).astype(np.int32)
        for part, span in _spans(parts):
            members[span] = self._blocks.index(part.block)
            for row, key in enumerate(self._keys(part.block)):
                lane = self._members[key].index(part.block)
                effects[row, span] = np.minimum(firsts[sites[row, span]] + lane, none)
        if not is_linked:
            return Touches(members, effects, None)
        pairs = list(combinations_with_replacement(effects, 2))
        entries = np.full((len(pairs), len(members)), self._order.schedule.entry_count(width) - 1, np.int32)
        for row, pair in zip(entries, pairs, strict=True):
            low, high = np.minimum(*pair), np.maximum(*pair)
            present = slice(None) if high.max() < none else high < none
            (first, down), (second, across) = np.divmod(low[present], width), np.divmod(high[present], width)
            row[present] = self._order.entries(first, second, down, across)
        return Touches(members, effects, entries)

    def _member_table(self, known: int) -> Members:
        layout, count = self._layout, len(self._blocks)
        by_stratum = np.full((len(layout.strata), self._width), count, np.int32)
        for key in self._rows:
            by_stratum[layout.strata[key], : len(self._members[key])] = list(
                map(self._blocks.index, self._members[key])
            )
        signs = np.repeat(np.array([1, -1, 0], np.int32), np.diff([0, len(self._observed), known, count]))
        return Members(
            np.array([layout.blocks[block] for block in self._blocks], np.int32),
            np.array([layout.strata[block.plural] for block in self._blocks], np.int32),
            signs,
            np.array([bool(block.quantity.summed) for block in self._blocks]),
            by_stratum,
        )

    def targets(
        self, cells: Sequence[Cells], parts: Sequence[Part], is_linked: bool, jointly: bool
    ) -> Targets:
        sites, strata = self._sites(parts), self._layout.strata
        absent = np.full(
            (max(2 ** len(part.block.plural) for part in parts), sites.shape[1]), len(strata), np.int32
        )
        observations = np.full(sites.shape[1], -1, np.int32)
        observed = {part.block: (part, span) for part, span in _spans(self._observed)}
        for part, span in _spans(parts):
            keys, top = self._keys(part.block), part.block.plural
            for row, key in enumerate(subsets(top)):
                is_site = sites[keys.index(key), span] >= 0 if key in keys else False
                absent[row, span] = np.where(is_site, len(strata), strata[key])
            if part.block in observed:
                given, given_span = observed[part.block]
                rows, numbers = DistinctRows(given.columns(top)), np.full(given.cells.size + 1, -1)
                numbers[rows.numbers] = np.arange(given_span.start, given_span.stop).reshape(
                    rows.numbers.shape
                )
                observations[span] = numbers[rows.find(part.columns(top))]
        order = np.argsort(np.concatenate([part.places for part in parts]), kind="stable")
        touches = Touches(
            *(each if each is None else each[..., order] for each in self._touches(parts, sites, is_linked))
        )
        objects = objects_of(self._layout.structure, cells, self._domains) if jointly else None
        return on_device(Targets(touches, absent[:, order], observations[order], objects))


def _spans(parts: Sequence[Part]) -> list[tuple[Part, slice]]:
    ends = np.cumsum([0, *(part.cells.size for part in parts)]).tolist()
    return list(zip(parts, map(slice, ends, ends[1:]), strict=True))


def _stacked(parts: Sequence[Part], stratum: Stratum) -> list[Positions]:
    return list(map(np.concatenate, zip(*(part.columns(stratum) for part in parts), strict=True)))


def _graph(touched: Sequence[Positions], count: int) -> csr_array:
    starts = np.cumsum(np.concatenate([[0], *((sites >= 0).sum(0) for sites in touched)]))
    indices = np.concatenate([sites.T[sites.T >= 0] for sites in touched])
    return linked(csr_array((np.ones(len(indices), bool), indices, starts), (len(starts) - 1, count)))
