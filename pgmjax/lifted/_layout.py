"""A model's equations sorted into strata, on the host.

Each group's space splits into its mean and the contrasts around that. A stratum is a set of groups. It holds
the contrasts along those groups of each block's means over its other groups, and no factor links two strata.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import Any, NamedTuple, TypeVar

import numpy as np
from jaxtyping import Int

from .._errors import InputError
from ..gaussian._elimination.steps import Stored
from ..gaussian._graph import on_device
from ._groups import Block, Group, Groups, Partition, block_of, combinations_in, groups_in
from ._structure import EXACT, Factor, Range, Structure

Item = TypeVar("Item")
Stratum = Groups

MOST_ROWS, MOST_ENTRIES = 1500, 2**26
"""Each stratum is solved as a dense matrix."""


class Scales(NamedTuple):
    """Where the sizes come from that the tables of `Equations` multiply together."""

    domains: Int[Stored, " scales"]  # one past the last for none
    counts: Int[Stored, " scales"]  # added to the domain's size
    powers: Int[Stored, " scales"]


class Equations(NamedTuple):
    """All strata, padded to one shape. The columns are the unknown blocks, the observed ones, and then 1."""

    places: Int[Stored, " entries"]
    weights: Int[Stored, " entries"]  # negative for an offset
    entry_scales: Int[Stored, "entries axes"]
    noises: Int[Stored, "strata rows"]
    row_scales: Int[Stored, "strata rows axes"]  # how many ground equations each is the mean of
    unknown: Int[Stored, "strata unknown"]  # the blocks, padded with one past the last
    observed: Int[Stored, "strata observed"]
    observed_scales: Int[Stored, "strata observed axes"]
    columns: Int[Stored, "strata blocks"]  # among the unknown, or the last, which is padding
    groups: Int[Stored, "strata domains"]  # as scales
    surplus: Int[Stored, "surplus 0"]  # holds nothing: its length is the most rows beyond the unknown blocks


def subsets(items: Sequence[Item]) -> Iterator[tuple[Item, ...]]:
    return (subset for size in range(len(items) + 1) for subset in combinations(items, size))


def dimensions(structure: Structure, groups: Groups) -> tuple[int, int]:
    """Bounds on the number of strata, and on the rows or columns of one, without laying them out."""

    def count(ranges: Iterable[Range]) -> int:
        return math.prod(len(groups_in(groups, each)) for each in ranges)

    rows = sum(count(factor.ranges[: factor.free]) for factor in structure.factors)
    spans = {
        span for axes in structure.atoms.values() for span in subsets(sorted(each.domain for each in axes))
    }
    plural = [group.domain for group in groups if group.is_plural]
    strata = sum(math.prod(map(plural.count, span)) for span in spans)
    return strata, max(rows, sum(map(count, structure.atoms.values())))


class Layout:
    """It depends on which blocks there are and which are observed, but on no size."""

    def __init__(self, structure: Structure, groups: Groups, observed: tuple[Block, ...], domains: int):
        _check_limits(*dimensions(structure, groups))
        self.structure, self.groups, self._domains = structure, groups, domains
        self.blocks = {
            block: number
            for number, block in enumerate(
                Block(quantity, combination)
                for quantity, axes in structure.atoms.items()
                for combination in combinations_in(groups, axes)
            )
        }
        keys = sorted(
            {key for block in self.blocks for key in subsets(block.plural)}, key=lambda key: (len(key), key)
        )
        self.strata: dict[Stratum, int] = {key: number for number, key in enumerate(keys)}
        self.observed = self._members(observed)
        self.unknown = self._members(sorted(self.blocks.keys() - set(observed), key=self.blocks.__getitem__))
        self._scale = {group: 1 + number for number, group in enumerate(groups)}
        self.rows: list[list[tuple[int, list[int]]]] = [[] for _ in keys]
        self.equations: Equations = on_device(self._equations())

    def _members(self, blocks: Iterable[Block]) -> list[list[Block]]:
        members = [[] for _ in self.strata]
        for block in blocks:
            for key in subsets(block.plural):
                members[self.strata[key]].append(block)
        return members

    def scales(self, partition: Partition) -> Scales:
        """One, the groups' sizes, and one over each domain's size with and without its named objects."""
        none, counts = self._domains, list(map(partition.count, self.groups))
        scales = [(none, 1, 1)]
        scales += [
            (none if count > 0 else group.domain, count, 1)
            for group, count in zip(self.groups, counts, strict=True)
        ]
        for domain in range(self._domains):
            scales += [(domain, 0, -1), (domain, -len(self.structure.named_in(domain)), -1)]
        return on_device(Scales(*np.array(scales, np.int32).T))

    def _equations(self) -> Equations:
        entries = [
            entry
            for factor in self.structure.factors
            for free in combinations_in(self.groups, factor.ranges[: factor.free])
            for entry in self._entries(factor, free)
        ]
        unknown, observed = (
            _padded([[self.blocks[block] for block in each] for each in members], len(self.blocks), spare=1)
            for members in (self.unknown, self.observed)
        )
        columns = np.full((len(self.strata), len(self.blocks) + 1), unknown.shape[1] - 1)
        np.put_along_axis(columns, unknown, np.arange(unknown.shape[1]), 1)
        both = columns.copy()
        np.put_along_axis(both, observed, unknown.shape[1] + np.arange(observed.shape[1]), 1)
        both[:, -1] = unknown.shape[1] + observed.shape[1] - 1
        noises = _padded([[noise for noise, _ in rows] for rows in self.rows], EXACT)
        strata, rows, blocks, weights = np.array([entry[:4] for entry in entries]).reshape(-1, 4).T
        places = (strata * noises.shape[1] + rows) * (both[0, -1] + 1) + both[strata, blocks]
        own = [
            [[self._scale[group] for group in block.plural if group not in key] for block in members]
            for key, members in zip(self.strata, self.observed, strict=True)
        ]
        groups = [[0] * max(self._domains, 1) for _ in self.strata]
        for key, row in zip(self.strata, groups, strict=True):
            for group in key:
                row[group.domain] = self._scale[group]
        arrays = (
            places,
            weights,
            _padded([entry[4] for entry in entries], 0),
            noises,
            _boxed([[scales for _, scales in rows] for rows in self.rows], noises.shape[1]),
            unknown,
            observed,
            _boxed(own, observed.shape[1]),
            columns[:, :-1],
            groups,
            np.zeros(
                (max(len(rows) - len(each) for rows, each in zip(self.rows, self.unknown, strict=True)), 0)
            ),
        )
        return Equations(*(np.asarray(array, np.int32) for array in arrays))

    def _entries(self, factor: Factor, free: Groups) -> Iterator[tuple[int, int, int, int, list[int]]]:
        """Each entry's stratum, row, block, weight and scales, for these groups of the free variables."""
        rows: dict[tuple[int, ...], tuple[int, int]] = {}

        def row_of(contrasted: tuple[int, ...]) -> tuple[int, int]:
            if contrasted not in rows:
                stratum = self.strata[tuple(sorted(free[variable] for variable in contrasted))]
                rows[contrasted] = stratum, len(self.rows[stratum])
                others = [self._scale[group] for at, group in enumerate(free) if at not in contrasted]
                self.rows[stratum].append((factor.noise, others))
            return rows[contrasted]

        yield *row_of(()), len(self.blocks), -1 - factor.noise, []
        for term in factor.terms:
            summed = [variable for variable in term.variables if variable >= factor.free]
            shared = sorted(at for at in term.variables if at < factor.free and free[at].is_plural)
            divisors = [self._divisor(factor.ranges[variable]) for variable in term.averaged]
            for combination in combinations_in(self.groups, [factor.ranges[variable] for variable in summed]):
                chosen: dict[int, Group] = dict(enumerate(free)) | dict(zip(summed, combination, strict=True))
                block = self.blocks[block_of(term, chosen)]
                scales = [self._scale[group] for group in combination] + divisors
                for contrasted in subsets(shared):
                    yield *row_of(contrasted), block, term.weight, scales

    def _divisor(self, objects: Range) -> int:
        return (
            0
            if objects.only is not None
            else 1 + len(self.groups) + 2 * objects.domain + bool(objects.without)
        )


layout_of = lru_cache(maxsize=128)(Layout)


def _check_limits(strata: int, rows: int) -> None:
    if rows > MOST_ROWS or strata * rows**2 > MOST_ENTRIES:
        raise InputError(
            f"the model is too large to lift: its atoms, logical variables and named objects make {strata:,} "
            f"strata of up to {rows:,} equations. Write such a model as a `GaussianNetwork`"
        )


def _padded(lists: Sequence[Sequence[int]], fill: int, spare: int = 0) -> Int[np.ndarray, "lists longest"]:
    width = max(max(map(len, lists), default=0) + spare, 1)
    return np.array([[*each, *[fill] * (width - len(each))] for each in lists], int).reshape(-1, width)


def _boxed(lists: Sequence[list[Any]], rows: int) -> Int[np.ndarray, "lists rows longest"]:
    flat = [row for each in lists for row in (*each, *[()] * (rows - len(each)))]
    return _padded(flat, 0).reshape(len(lists), rows, -1)
