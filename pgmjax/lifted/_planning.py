"""Chooses the method for a pattern of evidence, and plans it for one question."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from .._errors import InputError
from ._arrangement import Arrangement
from ._cells import Cells
from ._domains import Extent
from ._floating import Raft, check_anchored, pinned, rafts
from ._groups import Block, Partition, split_domains
from ._layout import MOST_ROWS, Layout, dimensions, layout_of
from ._pattern import Pattern
from ._scattered import Scattered
from ._scattered import Targets as ScatteredTargets
from ._sites import Sites, parts_of
from ._structure import Structure
from ._symmetric import Symmetric
from ._symmetric import Targets as SymmetricTargets

Wanted = Literal["density", "means", "variances", "covariance"]

MOST_WORK, MOST_WORK_IF_EXACT = 2**24, 2**29
"""Strata times the cube of their size. Only they can deal with observations that determine each other."""
MOST_BLOCKS = 64
"""Each observed block of several cells adds to the program."""
FEW_TARGETS = 32


class Question(NamedTuple):
    method: Symmetric | Scattered
    targets: SymmetricTargets | ScatteredTargets | None


class Planned(NamedTuple):
    question: Question
    blocks: list[Block]  # to name a fault
    has_sums: bool


def prior_layout(structure: Structure, floating: Sequence[Raft], partition: Partition) -> Layout:
    """Without evidence, and pinned where it floats."""
    return layout_of(pinned(structure, floating), partition.groups, (), len(partition.splits))


def plan(
    model: Structure, extent: Extent, pattern: Pattern, cells: Sequence[Cells], wanted: Wanted, is_exact: bool
) -> Planned:
    """`is_exact` says that some variance is known to be 0."""
    structure = model.with_sums(each.quantity for each in (*pattern.observed, *cells))
    own, has_sums = Partition.of_model(model, extent), any(each.quantity.summed for each in pattern.observed)
    check_anchored(model, own, pattern.observed, extent)
    observed = {each.quantity for each in pattern.observed}
    floating = [raft.led_by(observed) for raft in rafts(model, own.groups)]
    if arrangement := _arranged(structure, extent, pattern, is_exact or has_sums, own):
        needs_prior = wanted == "density" and not model.is_directed
        method = arrangement.plan(structure, pinned(structure, floating) if needs_prior else None)
        targets = arrangement.targets(structure, cells, wanted == "covariance") if cells else None
        return Planned(Question(method, targets), list(arrangement.layout(structure).blocks), has_sums)
    layout, ends = prior_layout(structure, floating, own), np.cumsum([0, *(each.size for each in cells)])
    parts = parts_of(layout, own, cells, list(map(np.arange, ends, ends[1:])))
    asked = tuple(sorted({part.block for part in parts}, key=layout.blocks.__getitem__))
    if is_linked := wanted == "variances" and ends[-1] > FEW_TARGETS:
        try:
            sites = Sites(layout, own, pattern, floating, asked, parts)
        except InputError as error:
            raise InputError(
                f"{error}. Cells that are asked for count too, so fewer at a time may fit"
            ) from None
    else:
        key = "sites", structure, own.groups, asked
        sites = pattern.plans(key, lambda: Sites(layout, own, pattern, floating, asked))
    targets = sites.targets(cells, parts, is_linked, wanted != "means" and not is_linked) if cells else None
    return Planned(Question(sites.plan, targets), list(layout.blocks), has_sums)


def _arranged(
    structure: Structure, extent: Extent, pattern: Pattern, is_exact: bool, own: Partition
) -> Arrangement | None:
    """None if the evidence is too scattered for that."""
    if pattern.varies:
        return None
    key = structure.named, len(extent.sizes)
    splits = pattern.plans(("splits", key), lambda: split_domains(structure, key[1], pattern.observed))
    if splits is None:
        return None
    partition = Partition(splits, extent)
    strata, rows = dimensions(structure, partition.groups)
    least_strata, least_rows = dimensions(structure, own.groups)
    allowed = max(MOST_WORK_IF_EXACT if is_exact else MOST_WORK, 8 * least_strata * least_rows**3)
    if strata * rows**3 > allowed or rows > max(MOST_ROWS, least_rows):
        return None
    arrangement = pattern.plans(
        (key, partition.groups), lambda: Arrangement.of(structure, partition, pattern)
    )
    is_small = arrangement and sum(bool(block.plural) for block in arrangement.spans) <= MOST_BLOCKS
    return arrangement if is_small else None
