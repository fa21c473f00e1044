"""An order of elimination as index arrays: tapes for the narrow fronts, then stages for the wide ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from .ordering import NARROW, Round
from .remaining import Nodes
from .slots import Indices, Slots
from .stages import Layout, Stage, grouped
from .steps import Stored, places_in_runs
from .tapes import Tapes, make_tapes

FEW_PAIRS = 100_000
"""Wide fronts with no more pairs than this, over all their pivots, are not worth compiling a stage for."""


class Plan(NamedTuple):
    tapes: Tapes | None
    stages: tuple[Stage, ...]
    diagonal: Int[Stored, " nodes"]  # the first entry of each node's own block
    edge_entries: Int[Stored, " edges"]
    blank: Bool[Stored, "entries 0"]  # holds nothing: its shape keeps a size static

    @property
    def entry_count(self) -> int:
        return len(self.blank)


def make_plan(size: int, parents: Nodes, children: Nodes, order: Sequence[Round]) -> Plan:
    wide = [each for each in order if each.width > NARROW]
    if (
        sum(np.diff(each.pivots.indptr) @ np.diff(each.fronts.indptr) ** 2.0 for each in wide)
        <= 2 * FEW_PAIRS
    ):
        wide = []
    narrow, position = order[: len(order) - len(wide)], np.zeros(size, np.int64)
    levels, layouts = _place(narrow, position), []
    for stage in grouped(wide):
        layouts.append(Layout(stage, layouts[-1].stop if layouts else levels[-1], position))
    positions = 1 + (layouts[-1].stop if layouts else levels[-1])
    keys = [_keys(each, position, positions) for each in narrow]
    slots = Slots(
        np.concatenate(keys + [each.keys(position, positions) for each in layouts]), position, positions
    )
    parent, child = position[parents], position[children]
    edge_entries = 4 * slots.of(np.minimum(parent, child), np.maximum(parent, child)) + 1 + (child < parent)
    bounds = np.searchsorted(slots.keys, np.array(levels) * positions).tolist()
    tapes, stages = make_tapes(slots, bounds, edge_entries), tuple(each.stage(slots) for each in layouts)
    return Plan(tapes, stages, 4 * slots.diagonal, edge_entries, np.zeros((slots.first_magnitude, 0), bool))


def _place(narrow: Sequence[Round], position: Indices) -> list[int]:
    """Gives out positions, and returns where each level begins. A level has one pivot from each front."""
    levels = [0]
    for each in narrow:
        turn = places_in_runs(np.diff(each.pivots.indptr))
        position[each.pivots.indices[np.argsort(turn, kind="stable")]] = levels[-1] + np.arange(len(turn))
        levels += (levels[-1] + np.cumsum(np.bincount(turn))).tolist()
    return levels


def _keys(narrow: Round, position: Indices, positions: int) -> Indices:
    pivot, node = (narrow.pivots.T.tocsr() @ narrow.fronts).tocoo().coords
    row, column = position[pivot], position[node]
    return np.sort((row * positions + column)[row <= column])
