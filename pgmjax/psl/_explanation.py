"""Why a target has its value: the force of each ground rule on it, with all other atoms held."""

import math
import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from .._errors import InputError, some_of
from ._database import Database, atom_text
from ._names import Names
from ._rules import QUOTED, Comparison, Constant, Rule, Variable, unquote
from ._schema import convert
from ._spelling import Columns, Spelled

SATISFIED = 1e-3
"""A distance below this counts as none. The solver places atoms to about half of it."""
NEGLIGIBLE = 1e-6
"""Of the strongest force."""

_ARGUMENT = rf"""{QUOTED}|[^\s,()'"](?:[^,()'"]*[^\s,()'"])?"""
_ATOM = re.compile(rf"\s*(\w+)\s*\(((?:\s*(?:{_ARGUMENT})\s*,)*\s*(?:{_ARGUMENT}))\s*\)\s*")


class Reason(NamedTuple):
    force: float
    ground_rule: str
    weight: float
    distance: float
    values: dict[str, float]
    rule: str


class _Hold(NamedTuple):
    """A ground rule, and the least and greatest force that it can exert. They differ only at a kink."""

    reason: Reason
    least: float
    most: float


def find_target(names: Names, atom: str | int) -> int:
    """The position of a target, whose constants need no quotes unless they hold punctuation."""
    if (
        (number := np.asarray(atom)).shape == ()
        and number.dtype.kind in "iu"
        and 0 <= number < names.terms.atom_count
    ):
        return int(number)
    if not (match := _ATOM.fullmatch(atom) if isinstance(atom, str) else None):
        raise InputError(f"expected an atom such as \"Topic(17, 'ml')\", or its position; found {atom!r}")
    texts = [unquote(text) if text[0] in "'\"" else text for text in re.findall(_ARGUMENT, match[2])]
    if (listing := names.listed.listings.get(match[1].upper())) is None:
        known = [targets.name for targets in names.targets]
        raise InputError(f"unknown predicate {match[1]}; those with targets are {some_of(known, len(known))}")
    predicate, table = listing.predicate, names.listed.tables[listing.table]
    if len(texts) != len(predicate.types):
        raise InputError(f"{predicate.name} takes {len(predicate.types)} argument(s), not {len(texts)}")
    rows = np.arange(listing.size)
    for place, (text, kind) in enumerate(zip(texts, predicate.types, strict=True)):
        rows = rows[table[f"a{place}"][rows] == convert(text, kind)]
    if not len(rows) or table["target"][rows[0]] < 0:
        cause = f"it is observed, as {table['value'][rows[0]]:g}" if len(rows) else "no table lists it"
        raise InputError(f"{atom_text(predicate.name, texts)} is not a target: {cause}")
    return int(table["target"][rows[0]])


def explain(names: Names, state: Columns, target: int, tolerance: float) -> list[Reason]:
    matrix, holds = names.terms.matrix, []
    rows = np.searchsorted(matrix.indptr, np.flatnonzero(matrix.indices == target), side="right") - 1
    with names.listed.open() as database:
        for number in np.unique(np.searchsorted(names.rule_ends, rows, side="right")):
            found = {
                hold.reason.ground_rule: hold  # one that has the target in two places comes twice
                for spelled in _mentioning(database, names, names.rules[number], target)
                for hold in _holds(spelled, state, target, tolerance)
            }
            holds += found.values()
    least, most = np.reshape([hold[1:] for hold in holds], (-1, 2)).T
    forces = _balanced(least, most, state[target], tolerance)
    is_shown = (least < most) | (abs(forces) > NEGLIGIBLE * abs(forces[np.isfinite(forces)]).max(initial=0))
    order = np.lexsort((-np.maximum(abs(least), abs(most)), -abs(forces)))
    return [holds[at].reason._replace(force=float(forces[at]) + 0.0) for at in order[is_shown[order]]]


def _mentioning(database: Database, names: Names, rule: Rule, target: int) -> Iterator[Spelled]:
    """For each of the rule's atoms that could be the target, the ground rules in which it is."""
    predicate, constants = names.arguments_of(target)
    choices = (
        tuple(
            Comparison("=", (term, Constant(str(constant))))
            for term, constant in zip(atom.arguments, constants, strict=True)
            if isinstance(term, Variable) and not term.summed
        )
        for atom in rule.formula.atoms
        if atom.predicate == predicate.upper()
    )
    return (Spelled(database, rule, conditions) for conditions in dict.fromkeys(choices))


def _holds(spelled: Spelled, state: Columns, target: int, tolerance: float) -> Iterator[_Hold]:
    rule, slope = spelled.rule, spelled.matrix[:, [target]].toarray()[:, 0]
    rows = np.flatnonzero(slope)
    residual, weight = spelled.residuals(state)[rows], math.inf if rule.weight is None else rule.weight
    if rule.squared:
        lightest = heaviest = 2 * weight * np.maximum(residual, 0)
    else:
        slack = -weight if spelled.equality else 0.0
        lightest, heaviest = (np.where(residual > edge, weight, slack) for edge in (tolerance, -tolerance))
    ends = np.sort([-slope[rows] * lightest, -slope[rows] * heaviest], axis=0)

    # The two halves of a weighted equality count as one.
    chosen, place = np.unique(spelled.origins.substitution[rows], return_inverse=True)
    least, most, distance = (np.bincount(place, x) for x in (*ends, spelled.distances(state)[rows]))
    values, shown_weight = spelled.values(state), math.nan if rule.weight is None else weight
    for at, text in enumerate(spelled.as_written(chosen)):
        reason = Reason(0.0, text, shown_weight, float(distance[at]), values[chosen[at]], str(rule))
        yield _Hold(reason, least[at], most[at])


def _balanced(least: np.ndarray, most: np.ndarray, value: float, tolerance: float) -> np.ndarray:
    """Rules at their kinks push back as far as needed, unless an end of [0, 1] does: hard ones first."""
    forces = np.clip(0, least, most)
    excess = forces[np.isfinite(forces)].sum()
    if (value <= tolerance and excess < 0) or (value >= 1 - tolerance and excess > 0):
        return forces
    room = np.where(least < most, abs(least if excess > 0 else most), 0)
    room = np.isinf(room) * abs(excess) if np.isinf(room).any() else room
    return forces - np.sign(excess) * room * min(abs(excess) / (room.sum() or 1), 1)
