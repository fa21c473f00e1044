"""Integrates an atom out of a relational model. What remains is again pairwise.

Its neighbours are joined two by two, with the product of their weights and the covariance that the atom has
given them. If each instance has its own neighbours, that is inversion. If it has a whole domain of them, it
is pairwise elimination, and a logical variable meets a second one over the same domain.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import combinations_with_replacement, count
from typing import Any, NamedTuple, cast

from .._errors import InputError
from ._domains import Domain, Extent
from ._groups import Block, Group, Partition, block_of, combinations_in
from ._layout import subsets
from ._potentials import RelationalNormal
from ._structure import Quantity, Structure
from ._syntax import written


class Link(NamedTuple):
    """A potential between two blocks, or on one."""

    first: Block
    second: Block | None
    shared: frozenset[Group]  # in these, both ends have the same object


class Neighbour(NamedTuple):
    block: Block | None
    shared: frozenset[Group]
    weight: Any
    shift: Any  # of the atom that goes, above this one


class Strength(NamedTuple):
    weight: Any
    shift: Any


def eliminated(
    structure: Structure, extent: Extent, atom: Quantity, potentials: Sequence[RelationalNormal]
) -> tuple[list[RelationalNormal], dict[str, Domain]]:
    partition, kept, links = Partition.of_model(structure, extent), [], _Links()
    for factor, potential in zip(structure.factors, potentials, strict=True):
        if all(term.quantity != atom for term in factor.terms):
            kept.append(potential)
            continue
        both = set(factor.terms[0].variables) & set(factor.terms[-1].variables)
        for free in combinations_in(partition.groups, factor.ranges):
            first, *second = (block_of(term, free) for term in factor.terms)
            weight = 1 / cast(Any, potential.variance)
            links.add(
                first, second[0] if second else None, (free[at] for at in both), weight, potential.shift
            )
    sizes = {group: partition.size(group, extent) for group in partition.groups}
    for groups in combinations_in(partition.groups, structure.atoms[atom]):
        links.eliminate(Block(atom, groups), sizes)
    domains = extent.as_given()
    kept += [_potential(*each, structure, extent, domains) for each in links.strengths.items()]
    if not kept:
        raise InputError(f"eliminating {atom.name} leaves no potential")
    return kept, domains


class _Links:
    def __init__(self):
        self.strengths: dict[Link, Strength] = {}

    def add(
        self, first: Block | None, second: Block | None, shared: Iterable[Group], weight: Any, shift: Any
    ) -> None:
        """Potentials on the same difference merge. One whose difference is always 0 is left out."""
        if first is None or (second is not None and _key(second) < _key(first)):
            first, second, shift = second, first, -shift
        if first is None:
            return
        link = Link(first, second, frozenset(group for group in shared if group.is_plural and second))
        if first == second and link.shared == set(first.plural):
            return
        before = self.strengths.get(link, Strength(0, 0))
        total = before.weight + weight
        self.strengths[link] = Strength(
            total, 0.0 if first == second else (before.weight * before.shift + weight * shift) / total
        )

    def eliminate(self, block: Block, sizes: dict[Group, int]) -> None:
        def size(groups: Iterable[Group]) -> int:
            return math.prod(sizes[group] for group in groups)

        axes, outer, inner, precision = set(block.plural), [], [], 0
        for link in [link for link in self.strengths if block in link[:2]]:
            weight, shift = self.strengths.pop(link)
            other, shift = (link.second, shift) if link.first == block else (link.first, -shift)
            total = weight * size(set(other.plural) - link.shared if other else ())
            if other == block:
                inner.append((link.shared, 2 * total))
            else:
                outer.append(Neighbour(other, link.shared, weight, shift))
                precision += total
        if not outer:
            return
        for alike, covariance in _covariances(block, precision, inner):
            for one, two in combinations_with_replacement(outer, 2):
                here, there = one.shared, two.shared
                repeats = size(alike - here - there) * size(axes - alike - here) * size(axes - alike - there)
                share = repeats / size(axes - alike) / (2 if one is two else 1)
                weight = one.weight * two.weight * covariance * share
                self.add(one.block, two.block, alike & here & there, weight, two.shift - one.shift)


def _covariances(
    block: Block, outer: Any, inner: list[tuple[frozenset[Group], Any]]
) -> Iterator[tuple[set[Group], Any]]:
    """Of instances alike along some axes, given the neighbours, times the size of the other axes."""
    coupled = [group for group in block.plural if any(group not in shared for shared, _ in inner)]

    def variance(contrasted: set[Group]) -> Any:
        return 1 / (outer + sum(weight for shared, weight in inner if not contrasted <= shared))

    for loose in subsets(coupled):
        alike = set(block.plural) - set(loose)
        covariance = sum(
            (-1) ** len(more) * variance((alike & set(coupled)) | set(more)) for more in subsets(loose)
        )
        # Otherwise the terms cancel exactly: no inner link that is left joins instances along that axis.
        if all(
            any(group not in shared and alike & set(coupled) <= shared for shared, _ in inner)
            for group in loose
        ):
            yield alike, covariance


def _key(block: Block) -> Any:
    return block.quantity, [group.number for group in block.groups]


def _potential(
    link: Link, strength: Strength, structure: Structure, extent: Extent, domains: dict[str, Domain]
) -> RelationalNormal:
    """Adds to `domains` any logical variable that it needs."""
    known, constraints, taken = extent.domains, {}, set()

    def argument(group: Group) -> str:
        if group.named is not None:
            return known.written(group.domain, group.named)
        name = known.labels[group.domain]
        if group in taken and group not in link.shared:
            name = next(f"{name}{n}" for n in count(2) if domains.setdefault(f"{name}{n}", name) == name)
        taken.add(group)
        constraints.update(
            dict.fromkeys(
                f"{name} != {known.written(group.domain, at)}" for at in structure.named_in(group.domain)
            )
        )
        return name

    first, second = (
        block and written(block.quantity.name, list(map(argument, block.groups))) for block in link[:2]
    )
    where = " & ".join(constraints) or None
    return RelationalNormal(
        str(first), second or 0.0, variance=1 / strength.weight, shift=strength.shift, where=where
    )
