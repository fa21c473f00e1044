"""The order in which rounding decides the targets, planned on the host.

A choice makes at most one of its targets true. It is a one-of-many constraint, or else a single target.
"""

from functools import partial
from typing import Any

import equinox as eqx
import numpy as np
from jax import ShapeDtypeStruct
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from .._errors import InputError
from .._schedule import Stored, Tape, in_turns, levels, width_for
from ._clauses import ROUNDING
from ._planning import TYPICAL_LEVELS, planned
from ._term_arrays import TermArrays
from ._term_names import Namer, term_namer
from ._terms import EQUALITY, positive_sums


class Choices(eqx.Module):
    """Targets are numbered in the order of their turns."""

    target: Int[Stored, " targets"]
    choice: Int[Stored, " targets"]
    must_pick: Bool[Stored, " choices"]
    is_closed: Bool[Stored, " terms"]  # a hard rule that leaves room for no true target
    steps: Int[Stored, ""]
    members: Tape  # choices by targets
    literals: Tape  # targets by ground rules


def plan_choices(terms: TermArrays, offsets: Any, targets: int) -> Choices:
    def tape(entries: int) -> Tape:
        return Tape.room(targets, entries, offsets.dtype, width_for(entries, TYPICAL_LEVELS))

    def room() -> Choices:
        return Choices(
            target=ShapeDtypeStruct((targets,), np.int32),
            choice=ShapeDtypeStruct((targets,), np.int32),
            must_pick=ShapeDtypeStruct((targets,), bool),
            is_closed=ShapeDtypeStruct(offsets.shape, bool),
            steps=ShapeDtypeStruct((), np.int32),
            members=tape(targets),
            literals=tape(len(terms.atom)),
        )

    return planned(partial(_make, term_namer(terms.rule), targets), room, terms, offsets)


def _make(
    namer: Namer, targets: int, room: Choices | None, terms: TermArrays, offsets: Float[np.ndarray, " terms"]
) -> Choices:
    matrix = terms.matrix(targets)
    binds = ((terms.rule == EQUALITY) | (offsets + positive_sums(matrix) > 0)) & (np.diff(matrix.indptr) > 0)
    hard = np.flatnonzero(binds & (terms.rule < 0))
    is_equality = terms.rule[hard] == EQUALITY
    has_room = _has_room(matrix[hard], offsets[hard], is_equality, lambda row: namer(hard[row]))
    groups = matrix[hard[has_room]].tocoo()

    label = np.arange(targets)
    label[groups.col] = targets + groups.row
    labels, choice = np.unique(label, return_inverse=True)
    is_closed = np.bincount(hard[~has_room], minlength=len(offsets)) > 0
    matrix.data *= np.repeat(binds, np.diff(matrix.indptr))
    matrix.eliminate_zeros()
    uses = csr_array((matrix.data, choice[matrix.indices], matrix.indptr), (len(offsets), len(labels)))
    order, firsts = in_turns(levels(uses[~is_closed] if is_closed.any() else uses, len(labels)), targets + 1)

    choice = np.argsort(order).astype(np.int32)[choice]
    target = np.argsort(choice, kind="stable").astype(np.int32)
    starts = np.append(0, np.bincount(choice).cumsum())
    members = csr_array((np.ones(targets), np.arange(targets), starts), (len(labels), targets))
    return Choices(
        target,
        choice[target],
        np.append(np.zeros(targets, bool), is_equality[has_room])[labels[order]],
        is_closed,
        np.int32(len(firsts) - 1),
        Tape.of(members, firsts, offsets.dtype, room and room.members.width),
        Tape.of(matrix.T.tocsr()[target], starts[firsts], offsets.dtype, room and room.literals.width),
    )


def _has_room(
    hard: csr_array, offsets: np.ndarray, is_equality: np.ndarray, namer: Namer
) -> Bool[np.ndarray, " hard"]:
    """Whether each hard ground rule allows one true target, or none. Raises for any other kind."""
    unit, lengths = hard.data[hard.indptr[:-1]], np.diff(hard.indptr)
    is_uneven = np.bincount(hard.tocoo().row, hard.data != np.repeat(unit, lengths), len(unit)) > 0
    allowed = -offsets / unit
    room = np.floor(allowed + 10 * ROUNDING)
    is_other = (
        is_uneven | (room < 0) | (room > 1) | np.where(is_equality, allowed - room > 10 * ROUNDING, unit < 0)
    )
    if is_other.any():
        raise InputError(
            f"rounding cannot honour the hard rule {namer(int(is_other.argmax()))}. It takes sums that are 1 "
            "or at most 1, such as `Topic(D, +T) = 1 .`; give other rules a weight"
        )
    groups = abs(hard).sign()
    shares = groups @ (groups.T @ (room == 1) > 1) > 0
    if (clashes := shares & is_equality & (room == 1)).any():
        raise InputError(
            f"rounding cannot honour the hard rule {namer(int(clashes.argmax()))}: a sum that must be 1 "
            "shares a target with another sum. Sums that are at most 1 may overlap"
        )
    return room == 1
