"""pgmpy's JSON layout, with bnlearn's kinds of node: "discrete", "gaussian" and "clg".

A discrete node's "prob" runs over its own states fastest, and then its parents' in order. The arrays of a
"clg" node run over the states of its "discrete_parents", the first fastest.
"""

import json
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from .._errors import InputError
from .._files import FilePath
from ..gaussian._definition import Linear
from ..gaussian._json import INTERCEPT, Document, as_list, write_document
from ..gaussian._names import Name, listed
from ._definition import Cases, Discrete, Node


def read_nodes(path: FilePath) -> dict[Name, Node]:
    document = Document(path)
    nodes = {label: _node(document, label) for label in document.labels}
    document.check_arcs({name: _parents(node) for name, node in nodes.items()})
    return nodes


def _node(document: Document, name: Name) -> Node:
    cpd = document.cpd(name)
    if (kind := cpd.get("type", "gaussian")) not in ("discrete", "gaussian", "clg"):
        raise InputError(f'the "type" of {name!r} must be "discrete", "gaussian" or "clg"; found {kind!r}')
    selectors = document.named(cpd.get("parents" if kind == "discrete" else "discrete_parents"), name)
    levels = _levels(cpd, name, len(selectors) + (kind == "discrete"))
    if kind == "discrete":
        states, *levels = levels
        table = document.numbers(
            cpd.get("prob"), f'the "prob" of {name!r}', len(states) * prod(map(len, levels))
        )
        options = [
            Discrete(dict(zip(states, table[first : first + len(states)], strict=True)))
            for first in range(0, len(table), len(states))
        ]
    else:
        options = document.linear(name, prod(map(len, levels)), selectors)
    cases = (case[::-1] for case in product(*levels[::-1]))
    return Cases(selectors, dict(zip(cases, options, strict=True))) if selectors else options[0]


def _levels(cpd: dict[str, Any], name: Name, count: int) -> list[list[Name]]:
    levels = [as_list(states) for states in as_list(cpd.get("levels"))]
    if len(levels) != count or not all(
        states and all(isinstance(x, str | int | float) for x in states) and len(set(states)) == len(states)
        for states in levels
    ):
        raise InputError(
            f'the "levels" of {name!r} need {count} list(s) of distinct states; '
            f"found {json.dumps(levels)[:60]}"
        )
    return levels


def _parts(node: Node) -> tuple[list[Name], list[Any]]:
    return (listed(node.parents), list(node.nodes.values())) if isinstance(node, Cases) else ([], [node])


def _parents(node: Node) -> list[Name]:
    selectors, options = _parts(node)
    return [*selectors, *(options[0].parents if isinstance(options[0], Linear) else ())]


def write(path: Path, nodes: dict[Name, Node], states: dict[Name, tuple[Name, ...]]) -> None:
    """The nodes have their cases in order."""
    cpds = {}
    for name, node in nodes.items():
        (selectors, options), cpd = _parts(node), {"parents": _parents(node)}
        levels = [states[parent] for parent in selectors]
        if name in states:
            table = [chance for option in options for chance in option.probabilities.values()]
            cpds[name] = {"type": "discrete", **cpd, "levels": [states[name], *levels], "prob": table}
            continue
        slopes = {parent: [option.parents[parent] for option in options] for parent in options[0].parents}
        cpds[name] = {
            "type": "clg" if selectors else "gaussian",
            **cpd,
            **({"discrete_parents": selectors, "levels": levels} if selectors else {}),
            "coefficients": {INTERCEPT: [option.intercept for option in options], **slopes},
            "variance": [option.variance for option in options],
        }
    write_document(path, [(parent, name) for name, cpd in cpds.items() for parent in cpd["parents"]], cpds)
