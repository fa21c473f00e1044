"""Splits each domain into groups of objects that neither the model nor the evidence tells apart."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from ._cells import Cells, Positions
from ._distinct import Distinct
from ._domains import Domains, Extent
from ._structure import Axes, Quantity, Range, Structure, Term

MOST_GROUPS = 48
"""Evidence that splits a domain further is scattered."""


class Group(NamedTuple):
    domain: int
    number: int  # within its domain
    named: int | None  # the position of its one object, if the model names that
    is_plural: bool  # whether it may have several objects


class Block(NamedTuple):
    """The instances of a quantity whose objects lie in these groups."""

    quantity: Quantity
    groups: tuple[Group, ...]

    @property
    def plural(self) -> tuple[Group, ...]:
        return tuple(sorted(group for group in self.groups if group.is_plural))

    def written(self, structure: Structure, domains: Domains) -> str:
        return structure.written(self.quantity, (group.named for group in self.groups), domains)


Groups = tuple[Group, ...]


def block_of(term: Term, groups: Groups | Mapping[int, Group]) -> Block:
    """With these groups for its factor's variables."""
    return Block(term.quantity, tuple(groups[variable] for variable in term.variables))


def groups_in(groups: Groups, objects: Range) -> list[Group]:
    return [
        group
        for group in groups
        if group.domain == objects.domain
        and group.named not in objects.without
        and objects.only in (None, group.named)
    ]


def combinations_in(groups: Groups, axes: Axes | Sequence[Range]) -> Iterator[Groups]:
    return product(*(groups_in(groups, objects) for objects in axes))


class Split:
    """One domain's groups: those of the objects that are `mentioned`, and last one for all the rest."""

    def __init__(self, mentioned: Distinct, members: list[Positions], named: list[int]):
        self.mentioned, self.counts = mentioned, [len(each) for each in members]
        firsts = [int(mentioned.values[each[0]]) for each in members]
        self._named = [first if first in named else None for first in firsts]
        self._group, self._rank = np.full(len(mentioned) + 1, len(members)), np.zeros(len(mentioned) + 1, int)
        for number, each in enumerate(members):
            self._group[each], self._rank[each] = number, np.arange(len(each))

    def groups(self, domain: int, extent: Extent) -> list[Group]:
        pairs = enumerate(zip(self._named, self.counts, strict=True))
        groups = [Group(domain, number, named, count > 1) for number, (named, count) in pairs]
        return groups + [Group(domain, len(groups), None, True)] * extent.exceeds(domain, len(self.mentioned))

    def locate(self, positions: Positions) -> tuple[Positions, Positions]:
        """Each object's group, and its rank there. The rest all have rank 0."""
        numbers = self.mentioned.find(positions)
        return self._group[numbers], self._rank[numbers]


def split_domains(structure: Structure, count: int, observed: Sequence[Cells]) -> list[Split] | None:
    """None if there are too many groups. Objects are compared by a hash of the cells that they are in."""
    named, random = [structure.named_in(domain) for domain in range(count)], np.random.default_rng(0)
    positions = [[np.array(each, int)] for each in named]
    for cells in observed:
        for domain, axis in zip(structure.domains_of(cells.quantity), cells.positions, strict=True):
            positions[domain].append(axis)
    mentioned = [Distinct(*each) for each in positions]
    hashes = [np.zeros(len(each), np.uint64) for each in mentioned]

    def odd(size: int) -> np.ndarray:
        return random.integers(2**64, size=size, dtype=np.uint64) | np.uint64(1)

    for cells in observed:
        domains = structure.domains_of(cells.quantity)
        numbers = [
            mentioned[domain].find(axis) for domain, axis in zip(domains, cells.positions, strict=True)
        ]
        for domain, own in zip(domains, numbers, strict=True):
            if cells.is_grid:
                hashes[domain][own.ravel()] += odd(1)
                continue
            others = [
                odd(len(mentioned[at]))[axis]
                for at, axis in zip(domains, numbers, strict=True)
                if at != domain
            ]
            np.add.at(hashes[domain], cells.flat(own), cells.flat(reduce(np.multiply, others, odd(1))))
    splits = []
    for objects, own, apart in zip(mentioned, hashes, named, strict=True):
        own[objects.find(np.array(apart, int))] += odd(len(apart))
        if (members := _equal_runs(own, MOST_GROUPS + len(apart))) is None:
            return None
        splits.append(Split(objects, members, apart))
    return splits


def _equal_runs(hashes: np.ndarray, most: int) -> list[Positions] | None:
    """The indices of each distinct hash, in the order of their first."""
    members, is_left = [], np.ones(len(hashes), bool)
    if len(np.unique(hashes[: 100 * most])) > most:
        return None
    while is_left.any():
        if len(members) == most:
            return None
        members.append(np.flatnonzero(hashes == hashes[is_left.argmax()]))
        is_left[members[-1]] = False
    return members


class Partition:
    """The groups of all domains."""

    def __init__(self, splits: list[Split], extent: Extent):
        self.splits = splits
        self.groups = tuple(group for at, split in enumerate(splits) for group in split.groups(at, extent))

    @classmethod
    def of_model(cls, structure: Structure, extent: Extent) -> "Partition":
        return cls(split_domains(structure, len(extent.sizes), []) or [], extent)

    def count(self, group: Group) -> int:
        """Its size. For the rest, that less the size of the domain."""
        split = self.splits[group.domain]
        return split.counts[group.number] if group.number < len(split.counts) else -len(split.mentioned)

    def size(self, group: Group, extent: Extent) -> int:
        return count if (count := self.count(group)) > 0 else count + extent.size(group.domain)

    def by_block(
        self, cells: Cells, domains: Sequence[int]
    ) -> Iterator[tuple[Block, Cells, np.ndarray | slice]]:
        """The cells of each block that has any, and which of all the cells they are."""
        choices = [groups_in(self.groups, Range(domain)) for domain in domains]
        numbers = np.array(0)
        for domain, groups, axis in zip(domains, choices, cells.positions, strict=True):
            if len(groups) > 1:
                numbers = numbers * len(groups) + self.splits[domain].locate(axis)[0]
        present, combinations = Distinct(numbers).values if cells.size else [], list(product(*choices))
        for number in present:
            block = Block(cells.quantity, combinations[number])
            if len(present) == 1:
                yield block, cells, slice(None)
            else:
                yield block, cells.where(chosen := cells.flat(numbers == number)), chosen
