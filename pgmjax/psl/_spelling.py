"""Ground rules with all their atoms. Grounding folds observations away, so these are ground again."""

import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property
from itertools import pairwise

import numpy as np
from jaxtyping import Float, Int

from .._errors import ProgramWarning
from ._database import Database
from ._ground_arithmetic import ground_arithmetic
from ._ground_logical import ground_clause
from ._ground_rules import Mentions
from ._rules import QUOTED, Clause, Condition, Constant, Rule, quote

Columns = Float[np.ndarray, " columns"]
"""The state, followed by the inputs."""

ANY_SIZE = 10**300
"""These ground rules have fitted in memory before."""

_WORDS = re.compile(rf"{QUOTED}|@?\w+")


class Spelled:
    """The ground rules of one rule whose substitutions pass some more `conditions`."""

    def __init__(self, database: Database, rule: Rule, conditions: Sequence[Condition] = ()):
        formula = replace(rule.formula, conditions=(*rule.formula.conditions, *conditions))
        with warnings.catch_warnings(action="ignore", category=ProgramWarning):  # grounding has given them
            if isinstance(formula, Clause):
                ground_rules = ground_clause(database, rule, formula, ANY_SIZE, True, with_origins=True)
            else:
                ground_rules = ground_arithmetic(database, rule, formula, ANY_SIZE, with_origins=True)
        self.matrix, self.offset, self.equality, origins = ground_rules
        assert origins
        self.rule, self.origins, self._listings = rule, origins, database.listings

    def residuals(self, state: Columns) -> Float[np.ndarray, " rows"]:
        return self.matrix @ state + self.offset

    def distances(self, state: Columns) -> Float[np.ndarray, " rows"]:
        return abs(self.residuals(state)) if self.equality else np.maximum(self.residuals(state), 0)

    def as_psl(self) -> Iterator[str]:
        """Each row as PSL prints it."""
        origins, is_clause = self.origins, isinstance(self.rule.formula, Clause)
        parts = []
        for mentions in origins.mentions:
            atoms = self._atoms(mentions, mentions.atom.predicate)
            if is_clause:
                parts.append("~( " + atoms + " )" if (mentions.coefficient > 0).any() else atoms)
            else:
                parts.append(_numbers(mentions.coefficient) + " * " + atoms)
        texts = list(map((" | " if is_clause else " + ").join, self._by_substitution(parts)))
        if is_clause:
            return (f"( {text} )" if len(parts) > 1 else text for text in texts)
        relations = np.where(self.equality, "=", np.where(origins.side > 0, "<=", ">="))
        bounds = _numbers(0.0 - origins.constant)
        return (
            f"{texts[at]} {how} {bounds[at]}" for at, how in zip(origins.substitution, relations, strict=True)
        )

    def as_written(self, substitutions: Int[np.ndarray, " chosen"]) -> list[str]:
        """The rule's own text, with constants in place of its variables."""
        names = list(self._constants)

        def field(word: re.Match[str]) -> str:
            is_variable = word[0] in names and not word.string[word.end() :].lstrip().startswith("(")
            return f"{{{names.index(word[0])}}}" if is_variable else word[0]

        template = _WORDS.sub(field, str(self.rule).replace("{", "{{").replace("}", "}}"))
        return [template.format(*(column[at] for column in self._constants.values())) for at in substitutions]

    def values(self, state: Columns) -> list[dict[str, float]]:
        """Of each substitution's atoms, by name."""
        mentions = self.origins.mentions
        names = (self._atoms(part, self._listings[part.atom.predicate].predicate.name) for part in mentions)
        values = (
            np.where(part.column < 0, part.value, state[np.maximum(part.column, 0)]) for part in mentions
        )
        pairs = zip(*(self._by_substitution(list(parts)) for parts in (names, values)), strict=True)
        return [dict(zip(*pair, strict=True)) for pair in pairs]

    @cached_property
    def _constants(self) -> dict[str, np.ndarray]:
        return {name: _quoted(column) for name, column in self.origins.variables.items()}

    def _atoms(self, mentions: Mentions, name: str) -> np.ndarray:
        text, separator = np.full(len(mentions.substitution), f"{name}(", object), ""
        for term in mentions.atom.arguments:
            if isinstance(term, Constant):
                text += separator + quote(term.text)
            elif term.summed:
                text += separator + _quoted(mentions.summed[term.name])
            else:
                text += separator + self._constants[term.name][mentions.substitution]
            separator = ", "
        return text + ")"

    def _by_substitution(self, parts: Sequence[np.ndarray]) -> Iterator[list]:
        """From something for each mention of each of the rule's atoms."""
        owner = np.concatenate([mentions.substitution for mentions in self.origins.mentions])
        items = np.concatenate(parts)[np.argsort(owner, kind="stable")].tolist()
        ends = np.bincount(owner, minlength=len(self.origins.constant)).cumsum().tolist()
        return (items[start:end] for start, end in pairwise([0, *ends]))


def _quoted(constants: np.ndarray) -> np.ndarray:
    return np.array(list(map(cache(quote), constants.tolist())), object)


def _numbers(values: np.ndarray) -> np.ndarray:
    """With the digits of PSL's 32-bit floats."""
    distinct, place = np.unique(values, return_inverse=True)
    return distinct.astype(np.float32).astype(str).astype(object)[place]
