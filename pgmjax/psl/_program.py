"""A list of rules."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._errors import InputError, warn
from .._files import FilePath, read_text, write_texts
from ..hinge._terms import check_weights
from ._grounder import ground
from ._grounding import Grounding
from ._parser import parse_rules
from ._rules import Clause, Rule, weights_of
from ._schema import TEXT, Predicate, split_arity, sql_type
from ._sources import Table, rereadable, table_width

ArgumentType = type | str


class Program:
    """Weighted and hard rules in the PSL language, given as text or as a list of texts."""

    def __init__(self, rules: str | Iterable[str | Rule]):
        parsed: list[Rule] = []
        for number, item in enumerate([rules] if isinstance(rules, str) else rules, 1):
            origin = "" if isinstance(rules, str) else f"rule {number}"
            parsed += [item] if isinstance(item, Rule) else parse_rules(item, origin)
        self.rules = tuple(parsed)
        _warn_of_repeats(self.rules)

    @classmethod
    def load(cls, *paths: FilePath) -> Self:
        """The rules of some `.psl` files, in order."""
        return cls(rule for path in paths for rule in parse_rules(read_text(path), str(path)))

    def save(self, path: FilePath) -> None:
        """Write a `.psl` file, one rule to a line."""
        write_texts({Path(path): str(self)})

    def __str__(self) -> str:
        return "".join(f"{rule}\n" for rule in self.rules)

    def __repr__(self) -> str:
        return f"Program({len(self.weights)} weighted and {len(self.rules) - len(self.weights)} hard rules)"

    @property
    def weights(self) -> Float[np.ndarray, " rules"]:
        """One for each weighted rule, in order."""
        return weights_of(self.rules)

    def with_weights(self, weights: ArrayLike) -> Self:
        """The same rules with other weights."""
        values = iter(check_weights(weights, len(self.weights)).tolist())
        return type(self)(
            rule if rule.weight is None else replace(rule, weight=next(values)) for rule in self.rules
        )

    def ground(
        self,
        *,
        observations: Mapping[str, Table] | None = None,
        targets: Mapping[str, Table],
        truth: Mapping[str, Table] | None = None,
        types: ArgumentType | Mapping[str, Sequence[ArgumentType]] = str,
        drop_missing: bool = False,
    ) -> Grounding:
        """Apply the rules to data.

        A table is a path, a pandas, Polars or Arrow frame, or a list of rows. Each row has an atom's
        arguments, then an optional value. Predicate names ignore case.

        Args:
            observations: The atoms whose values are known. Without targets, unlisted atoms are 0.
            targets: The atoms to infer. The MAP state follows their order.
            truth: True values of targets, for evaluation.
            types: `str`, `int` or `float` for every argument, or a list of them for some predicates.
            drop_missing: Whether to leave out, with a warning, ground rules that need an unlisted atom
                of a predicate with targets. By default they are an error.
        """
        partitions = [
            _by_key({name: rereadable(table, f"{title} of {name}") for name, table in (tables or {}).items()})
            for title, tables in (("observations", observations), ("targets", targets), ("truth", truth))
        ]
        listed_types = _by_key(types) if isinstance(types, Mapping) else {}
        default_type = TEXT if isinstance(types, Mapping) else sql_type(types)
        arities = {
            atom.predicate: len(atom.arguments) for rule in self.rules[::-1] for atom in rule.formula.atoms
        }
        known = {*arities, *(key for partition in partitions for key in partition)}
        if unknown := listed_types.keys() - known:
            raise InputError(f"types= names {min(unknown)}, which is in no rule and has no table")
        if unknown := partitions[2].keys() - partitions[1].keys():
            raise InputError(f"{min(unknown)} has truth but no targets")

        predicates = []
        # Targets come first, because their order is the order of the MAP state.
        for key, (name, arity, table) in (
            partitions[1] | {k: v for k, v in partitions[0].items() if k not in partitions[1]}
        ).items():
            if key in listed_types:
                kinds = tuple(map(sql_type, listed_types[key][2]))
            elif arity or key in arities or key in partitions[1]:
                kinds = (default_type,) * (arity or arities.get(key) or table_width(table))
            else:  # in no rule, so it needs no loading; its name may still be what a misspelt rule meant
                predicates.append(Predicate(name, (default_type,), open=False))
                continue
            tables = [[partition[key][2]] if key in partition else [] for partition in partitions]
            predicates.append(Predicate(name, kinds, key in partitions[1], *tables))
        return ground(self.rules, predicates, drop_missing)


def _by_key(mapping: Mapping[str, Table]) -> dict[str, tuple[str, int | None, Table]]:
    """Each entry's name, stated arity and content, by upper-case name."""
    entries = {}
    for key, content in mapping.items():
        name, arity = split_arity(key)
        if name.upper() in entries:
            raise InputError(f"{name} is given twice; predicate names ignore case")
        entries[name.upper()] = name, arity, content
    return entries


def _warn_of_repeats(rules: Sequence[Rule]) -> None:
    seen: dict[object, Rule] = {}
    for rule in rules:
        formula = rule.formula
        if isinstance(formula, Clause):
            meaning = tuple(map(frozenset, (formula.negated, formula.plain, formula.conditions)))
        else:
            meaning = (
                formula.summands,
                formula.constants,
                formula.relation,
                formula.conditions,
                *formula.filters.items(),
            )
        if rule.weight is not None and (first := seen.setdefault((meaning, rule.squared), rule)) is not rule:
            warn(
                f"PSL's answer may differ: it skips {rule.label} as a repeat of {first.label}, "
                "where pgmjax counts both"
            )
