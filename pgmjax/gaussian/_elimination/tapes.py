"""The elimination of narrow fronts, written out on the host as lists of scalar operations.

Most entries of a narrow front's blocks are 0 whatever the parameters, and get no operation.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from .slots import Indices, Slots
from .steps import Stored, in_steps, places_in_runs


class Links(NamedTuple):
    """Each pivot's links to later unknowns. A link has an entry for the pivot's x, and two on, for its m."""

    pivot: Int[Stored, " links"]
    entry: Int[Stored, " links"]
    variance: Int[Stored, " links"]  # the diagonal entry of the later unknown


class Updates(NamedTuple):
    """What eliminating a pivot adds to the entry between two of its links, or to a link's magnitude."""

    target: Int[Stored, "steps size"]
    first: Int[Stored, "steps size"]
    second: Int[Stored, "steps size"]
    diagonal: Int[Stored, "steps size"]
    pivot: Int[Stored, "steps size"]


class Tape(NamedTuple):
    """`values[target] -= gains[gain] * values[source]`. The gains are those of every link's x, then its m."""

    target: Int[Stored, "steps size"]
    gain: Int[Stored, "steps size"]
    source: Int[Stored, "steps size"]


class Tapes(NamedTuple):
    links: Links
    updates: Updates
    forward: Tape  # swapped and reversed, it substitutes backward
    variances: Tape  # for the entries of the inverse between each x and itself
    slopes: Tape  # for those that the gradient of the log determinant is made of


class _Level:
    """The links of pivots that are eliminated together, and each pair of links that share a pivot."""

    def __init__(self, slots: Slots, start: int, stop: int, is_linked: Bool[np.ndarray, "slots 2"]):
        slot, self.part = np.nonzero(is_linked[start:stop])
        row, column = np.divmod(slots.keys[slot + start], slots.stride)
        self.pivot, self.node = slots.node_at[row], slots.node_at[column]
        self.entry, self.diagonal = 4 * (slot + start) + self.part, 4 * slots.diagonal[self.pivot]
        self.unknown = self.part * slots.half + self.node
        later = np.searchsorted(row, row, "right") - np.arange(len(row))
        self.first = first = np.repeat(np.arange(len(row)), later)
        self.second = second = first + places_in_runs(later)
        between, apart = slots.diagonal[self.node[first]], self.node[first] != self.node[second]
        between[apart] = slots.of(column[first[apart]], column[second[apart]])
        self.between = 4 * between + 2 * self.part[first] + self.part[second]
        is_linked[between[apart], self.part[second[apart]]] = True

    @property
    def joins_alike(self) -> bool:
        """Whether it links two x or two m. Until then the graph stays directed, and nothing cancels."""
        return bool(((self.first != self.second) & (self.part[self.first] == self.part[self.second])).any())

    def updates(self, first_magnitude: int | None) -> list[Indices]:
        target, first, second = self.between, self.first, self.second
        if first_magnitude is not None:
            each = np.arange(len(self.entry))
            target = np.append(target, first_magnitude + self.unknown)
            first, second = np.append(first, each), np.append(second, each)
        return [target, self.entry[first], self.entry[second], self.diagonal[first], self.pivot[first]]

    def forward(self, gains: Indices, half: int) -> list[Indices]:
        return [np.tile(self.unknown, 2), gains.ravel(), np.append(self.pivot, half + self.pivot)]

    def inverse(self, gains: Indices) -> tuple[list[Indices], list[Indices]]:
        """Takahashi's recursion: the pivot with each link, and then the pivot with itself."""
        mixed = self.first != self.second
        link, via = np.append(self.first, self.second[mixed]), np.append(self.second, self.first[mixed])
        target, source = self.entry[link], np.append(self.between, self.between[mixed])
        across = [np.append(target, target + 2), gains[:, via].ravel(), np.tile(source, 2)]
        own = [np.add.outer([0, 1, 3], self.diagonal), gains[[0, 0, 1]], np.add.outer([0, 2, 2], self.entry)]
        return across, [column.ravel() for column in own]


def make_tapes(slots: Slots, bounds: list[int], edge_entries: Indices) -> Tapes | None:
    """For the levels whose slots lie between consecutive `bounds`."""
    is_linked = np.zeros((len(slots.keys), 2), bool)
    is_linked[edge_entries // 4, edge_entries % 2] = True
    levels = [_Level(slots, start, stop, is_linked) for start, stop in pairwise(bounds)]
    starts = np.cumsum([0, *(len(level.entry) for level in levels)])
    if not starts[-1]:
        return None
    updates, forward, inverse, can_cancel = [], [], [], False
    for level, start in zip(levels, starts, strict=False):
        gains = np.add.outer([0, starts[-1]], start + np.arange(len(level.entry)))
        can_cancel |= level.joins_alike
        updates.append(level.updates(slots.first_magnitude if can_cancel else None))
        forward.append(level.forward(gains, slots.half))
        inverse.extend(level.inverse(gains)[::-1])
    links = ((each.pivot, each.entry, 4 * slots.diagonal[each.node] + 3 * each.part) for each in levels)
    empty, size = slots.empty_entry, slots.half - 1
    return Tapes(
        Links(*(np.concatenate(column, dtype=np.int32) for column in zip(*links, strict=True))),
        Updates(*_tables(updates, [empty, empty, empty, empty, size], size)),
        Tape(*_tables(forward, [size, 0, size], size)),
        _pruned(inverse, 4 * slots.diagonal, slots),
        _pruned(inverse, np.append(4 * slots.diagonal + 3, edge_entries), slots),
    )


def _pruned(backwards: list[list[Indices]], wanted: Indices, slots: Slots) -> Tape:
    """The operations that the `wanted` entries depend on, from rounds that are listed last first."""
    is_needed, rounds = np.zeros(slots.empty_entry, bool), []
    is_needed[wanted] = True
    for target, gain, source in backwards:
        kept = is_needed[target]
        rounds.append([target[kept], gain[kept], source[kept]])
        is_needed[rounds[-1][2]] = True
    return Tape(*_tables(rounds[::-1], [slots.empty_entry, 0, slots.empty_entry], slots.half - 1))


def _tables(rounds: list[list[Indices]], padding: list[int], nodes: int) -> list[Indices]:
    counts = np.array([len(columns[0]) for columns in rounds])
    return in_steps(counts, map(np.concatenate, zip(*rounds, strict=True)), padding, nodes)
