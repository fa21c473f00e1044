"""A list of rules."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from .._errors import warn
from .._files import FilePath, read_text, write_texts
from ._declarations import Types, declare, split_types
from ._functions import Computed, Functions
from ._grounder import ground
from ._grounding import Grounding
from ._parser import parse_rules
from ._rules import Clause, Rule, reweighted, weights_of
from ._sources import Table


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
        return type(self)(reweighted(self.rules, weights))

    def ground(
        self,
        *,
        observations: Mapping[str, Table] | None = None,
        targets: Mapping[str, Table],
        truth: Mapping[str, Table] | None = None,
        inputs: Sequence[str] = (),
        functions: Functions | None = None,
        types: Types = str,
        drop_missing: bool = False,
    ) -> Grounding:
        """Apply the rules to data.

        A table is a path, a pandas, Polars or Arrow frame, or a list of rows. Each row has an atom's
        arguments, then an optional value. Predicate names ignore case.

        Args:
            observations: The atoms whose values are known. Without targets, unlisted atoms are 0.
            targets: The atoms to infer. The MAP state follows their order.
            truth: True values of targets, for learning and evaluation.
            inputs: Predicates whose observed values stay replaceable and differentiable, as `mrf.inputs`.
            functions: Predicates to compute. Each gets an array for each argument, with the combinations
                that the rules need, and returns their values in [0, 1].
            types: `str`, `int` or `float` for every argument, or a list of them for some predicates.
            drop_missing: Whether to leave out, with a warning, ground rules that need an unlisted atom
                of a predicate with targets. By default they are an error.
        """
        predicates = declare(self.rules, observations or {}, targets, truth or {}, types)
        computed = Computed(functions or {}, self.rules, predicates, *split_types(types))
        return ground(self.rules, predicates, inputs, computed, drop_missing)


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
