"""How errors spell a model's ground rules.

Names stay out of the module, where they would become part of every compilation's key. They are found again
through the array of the terms' rules, which `with_weights` and `with_inputs` share.
"""

import weakref
from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Int

from .._errors import EXAMPLES_SHOWN, some_of
from .._xla import is_traced
from ._terms import EQUALITY

Namer = Callable[[int], str]

_NAMERS: dict[int, Namer] = {}


def keep_namer(rules: Int[Array, " terms"], namer: Namer) -> None:
    _NAMERS[id(rules)] = namer
    weakref.finalize(rules, _NAMERS.pop, id(rules))


def term_namer(rules: Int[Array, " terms"]) -> Namer:
    def by_position(term: int) -> str:
        rule = np.asarray(rules)
        if rule[term] >= 0:
            return f"term {term}"
        return f"{'equality' if rule[term] == EQUALITY else 'inequality'} {np.sum(rule[:term] == rule[term])}"

    return "ground rule {}".format if is_traced(rules) else _NAMERS.get(id(rules), by_position)


def involved(namer: Namer, terms: Int[np.ndarray, " conflicting"]) -> str:
    """What follows the message for an infeasible problem."""
    if not len(terms):
        return ". The evidence differs on targets that hard rules make equal"
    names = list(map(namer, terms[:EXAMPLES_SHOWN].tolist()))
    return ". These ground rules are involved:\n  " + some_of(names, len(terms), "\n  ")
