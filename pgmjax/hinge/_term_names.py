"""How errors spell a model's ground rules.

Names stay out of the module, where they would become part of every compilation's key. They are found again
through the array of the terms' rules, which `with_weights` and `with_inputs` share.
"""

import weakref
from collections.abc import Callable

import numpy as np
from jaxtyping import Array, Int

from ._terms import EQUALITY

Namer = Callable[[int], str]

_NAMERS: dict[int, Namer] = {}


def keep_namer(rules: Int[Array, " terms"], namer: Namer) -> None:
    _NAMERS[id(rules)] = namer
    weakref.finalize(rules, _NAMERS.pop, id(rules))


def term_namer(rules: Int[Array, " terms"]) -> Namer:
    def by_position(term: int) -> str:
        rule = np.asarray(rules)
        return f"{'equality' if rule[term] == EQUALITY else 'inequality'} {np.sum(rule[:term] == rule[term])}"

    return _NAMERS.get(id(rules), by_position)
