"""Rules and tables to a `Grounding`."""

import time
from collections.abc import Sequence
from difflib import get_close_matches

import numpy as np
from scipy.sparse import csr_array

from .._errors import EXAMPLES_SHOWN, InputError, some_of, warn
from .._progress import Progress
from ..hinge._terms import EQUALITY, INEQUALITY, Terms, stack_rows
from ._database import OBSERVED, Database, Listing
from ._evaluators import Evaluator, Judged
from ._functions import Computed
from ._ground_arithmetic import ground_arithmetic
from ._ground_logical import ground_clause
from ._ground_rules import GroundRules
from ._grounding import Grounding
from ._join import blaming
from ._loader import Loader
from ._names import Input, Names, Targets
from ._rules import Arithmetic, Clause, Comparison, Constant, Rule, Variable, leaves
from ._schema import INTEGER, Predicate

BYTES_PER_ATOM = 100
"""Peak memory of a whole run, for each atom of each ground rule and once more for the rule itself."""


def ground(
    rules: Sequence[Rule],
    predicates: Sequence[Predicate],
    inputs: Sequence[str],
    computed: Computed,
    drop_missing: bool,
) -> Grounding:
    predicates = [*predicates, *computed.predicates]
    _check_declared(rules, predicates)
    _check_inputs(inputs, rules, predicates)
    started = time.perf_counter()
    with Progress("grounding:") as progress, Database() as database:
        loader = Loader(database)
        for predicate in predicates:
            progress.detail = f"loading {predicate.name}"
            loader.load(predicate)
        loader.refuse_dressed_constants()
        kept = {name: _input(database, database.listings[name.upper()]) for name in sorted(inputs)}
        loaded = time.perf_counter()
        room = min(database.memory() // BYTES_PER_ATOM, np.iinfo(np.int32).max)
        computed.fill(database, room, progress)
        parts = []
        for number, rule in enumerate(rules, 1):
            progress.detail = f"rule {number} of {len(rules)}"
            parts.append(_ground_rule(database, rule, room, drop_missing))
            room -= parts[-1].matrix.nnz + len(parts[-1].offset)
        listings = [listing for listing in database.listings.values() if listing.predicate.open]
        targets = [_targets(database, listing, rules) for listing in listings]
        terms, listed = _stack(rules, parts, database.column_count), database.snapshot()

    terms = terms.split_inputs({name: len(observed.values) for name, observed in kept.items()})
    rule_ends = np.cumsum([len(part.offset) for part in parts], dtype=int)
    grounding = Grounding(Names(rules, rule_ends, terms, targets, kept, listed))
    grounding.seconds.update(load=loaded - started, ground=time.perf_counter() - loaded)
    if len(unused := grounding.unused):
        names = some_of(grounding.atom_names(unused[:EXAMPLES_SHOWN]), len(unused))
        warn(
            f"{len(unused):,} target(s) are in no ground rule: {names}. "
            "Each keeps its row's value, or gets 0 without one (where PSL gives 1)"
        )
    return grounding


def _check_declared(rules: Sequence[Rule], predicates: Sequence[Predicate]) -> None:
    declared = {predicate.key: predicate for predicate in predicates}
    for rule in rules:
        for atom in rule.formula.atoms:
            if atom.predicate not in declared:
                close = get_close_matches(atom.predicate, list(declared), 1)
                hint = (
                    f"Did you mean {declared[close[0]].name}?" if close else "An empty table declares it too."
                )
                raise InputError(f"in {rule.label}: the predicate {atom.predicate} is not declared. {hint}")
            predicate = declared[atom.predicate]
            if len(atom.arguments) != len(predicate.types):
                raise InputError(
                    f"in {rule.label}: {predicate.name} takes {len(predicate.types)} argument(s), "
                    f"not {len(atom.arguments)}"
                )


def _check_inputs(inputs: Sequence[str], rules: Sequence[Rule], predicates: Sequence[Predicate]) -> None:
    if isinstance(inputs, str) or not all(isinstance(name, str) for name in inputs):
        raise InputError(f"`inputs` needs a list of predicate names; found {inputs!r}")
    if len({name.upper() for name in inputs}) < len(inputs):
        raise InputError(f"`inputs` names a predicate twice: {inputs!r}")
    used = {atom.predicate for rule in rules for atom in rule.formula.atoms}
    usable = {p.key: p.name for p in predicates if p.observations and p.key in used}
    for name in inputs:
        if name.upper() not in usable:
            raise InputError(
                f"{name} cannot be an input: that needs observations, and a rule that uses them. "
                f"These have both: {some_of(list(usable.values()), len(usable)) or 'none'}"
            )


def _input(database: Database, listing: Listing) -> Input:
    *arguments, values = database.keep_as_input(listing)
    return Input(arguments, values)


def _ground_rule(database: Database, rule: Rule, room: int, drop_missing: bool) -> GroundRules:
    _warn_of_integer_equality(database, rule)
    with blaming(rule, database):
        if isinstance(rule.formula, Clause):
            return ground_clause(database, rule, rule.formula, room, drop_missing)
        return ground_arithmetic(database, rule, rule.formula, room)


def _warn_of_integer_equality(database: Database, rule: Rule) -> None:
    integers = {
        term
        for atom in rule.formula.atoms
        for term, kind in zip(atom.arguments, database.listings[atom.predicate].predicate.types, strict=True)
        if isinstance(term, Variable) and kind == INTEGER
    }
    for comparison in (leaf for condition in rule.formula.conditions for leaf in leaves(condition)):
        match comparison:
            case Comparison("=", (Constant(), other) | (other, Constant())) if other in integers:
                warn(
                    f"PSL's answer may differ for {rule.label}: to it, an integer id never equals a constant"
                )


def _stack(rules: Sequence[Rule], parts: Sequence[GroundRules], column_count: int) -> Terms:
    weighted = [rule for rule in rules if rule.weight is not None]
    numbers = iter(range(len(weighted)))
    kinds = [
        next(numbers) if rule.weight is not None else EQUALITY if part.equality else INEQUALITY
        for rule, part in zip(rules, parts, strict=True)
    ]
    return Terms(
        matrix=stack_rows([csr_array((0, column_count)), *(part.matrix for part in parts)]),
        offset=np.concatenate([[], *(part.offset for part in parts)]),
        rule=np.repeat(np.array(kinds, np.int32), [len(part.offset) for part in parts]),
        squared=np.array([rule.squared for rule in weighted], bool),
    )


def _targets(database: Database, listing: Listing, rules: Sequence[Rule]) -> Targets:
    *arguments, values = database.columns(
        f"SELECT {listing.columns}, value FROM {listing.table} WHERE target >= 0"
    )
    count = len(values)
    judged = Judged(arguments, listing.first_target + np.arange(count), *np.full((2, count), np.nan))
    if listing.truth_count:
        *others, target, observed, truth = database.columns(f"""
            SELECT {listing.columns}, coalesce(listed.target, {OBSERVED}),
                   coalesce(listed.value, 'NaN'), truth.value
            FROM {listing.truth_table} truth LEFT JOIN {listing.table} listed USING ({listing.columns})""")
        rest = target < 0
        judged.truth[target[~rest] - listing.first_target] = truth[~rest]
        judged = Judged(
            [np.concatenate([column, other[rest]]) for column, other in zip(arguments, others, strict=True)],
            *(
                np.concatenate([a, b[rest]])
                for a, b in zip(judged[1:], (target, observed, truth), strict=True)
            ),
        )
    predicate = listing.predicate
    evaluators = predicate.evaluators or (
        _default_evaluators(predicate, rules) if listing.truth_count else ()
    )
    return Targets(predicate.name, listing.column_names, listing.first_target, values, judged, evaluators)


def _default_evaluators(predicate: Predicate, rules: Sequence[Rule]) -> list[Evaluator]:
    """All that apply. A hard rule over one sum, such as `Topic(D, +T) = 1 .`, marks categories."""
    evaluators = [Evaluator("discrete"), Evaluator("continuous"), Evaluator("auc")]
    for rule in rules:
        match rule.formula:
            case Arithmetic(summands=[(_, atom)]) if rule.weight is None and atom.predicate == predicate.key:
                summed = [
                    i for i, term in enumerate(atom.arguments) if isinstance(term, Variable) and term.summed
                ]
                if 0 < len(summed) < len(atom.arguments):
                    return [*evaluators, Evaluator("categorical", categories=tuple(summed))]
    return evaluators
