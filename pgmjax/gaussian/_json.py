"""pgmpy's JSON layout for a linear Gaussian network."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError
from .._files import FilePath, read_json, write_texts
from ._definition import Linear
from ._graph import Graph
from ._names import Name, Names

INTERCEPT = "(Intercept)"


def read_nodes(path: FilePath) -> dict[Name, Linear]:
    """Raises an `InputError` that leaves naming the file to the caller, unless it cannot be read."""
    document = read_json(path)
    if not isinstance(document, dict) or not isinstance(document.get("cpds"), dict):
        raise InputError('expected an object with "nodes", "arcs" and "cpds", as pgmpy writes it')
    cpds, labels = document["cpds"], _as_list(document.get("nodes", list(document["cpds"])))
    if not all(isinstance(label, str | int) for label in labels):
        raise InputError('"nodes" needs a list of names')
    spelt = Names([str(label) for label in labels])  # JSON's keys are text, even for a node that is a number
    for key in cpds:
        spelt.named(key, 'node in "cpds"')
    nodes = {label: _node(cpds, str(label), spelt, labels) for label in labels}
    _check_arcs(document.get("arcs"), nodes)
    return nodes


def _node(cpds: dict[str, Any], name: str, spelt: Names, labels: list[Name]) -> Linear:
    cpd = cpds.get(name)
    if not isinstance(cpd, dict) or not isinstance(cpd.get("coefficients"), dict) or "variance" not in cpd:
        raise InputError(f'{name!r} needs "coefficients" by name and a "variance" in "cpds"')
    slopes = dict(cpd["coefficients"])
    intercept = _number(slopes.pop(INTERCEPT, None), f'the "{INTERCEPT}" of {name!r}')
    parents = [str(parent) for parent in _as_list(cpd.get("parents", list(slopes)))]
    places = [spelt.named(parent, f"parent of {name!r}") for parent in parents]
    if sorted(parents) != sorted(slopes):
        raise InputError(f"{name!r} has the parents {parents}, but coefficients for {list(slopes)}")
    coefficients = {
        labels[place]: _number(slopes[parent], f"the coefficient of {name!r} on {parent!r}")
        for place, parent in zip(places, parents, strict=True)
    }
    return Linear(intercept, coefficients, variance=_number(cpd["variance"], f"the variance of {name!r}"))


def _check_arcs(arcs: Any, nodes: dict[Name, Linear]) -> None:
    listed = {tuple(map(str, _as_list(arc))) for arc in _as_list(arcs)}
    implied = {(str(parent), str(child)) for child, node in nodes.items() for parent in node.parents}
    if arcs is not None and listed != implied:
        raise InputError(f'"arcs" and "cpds" disagree about the edge {list(min(listed ^ implied))}')


def _as_list(value: Any) -> list[Any]:
    """R's writers drop the brackets around a single value."""
    return value if isinstance(value, list) else [] if value in (None, {}) else [value]


def _number(value: Any, what: str) -> float:
    if len(values := _as_list(value)) != 1 or type(values[0]) not in (int, float):
        raise InputError(f"{what} must be one number; found {json.dumps(value)[:60]}")
    return values[0]


def write(
    path: FilePath, graph: Graph, intercepts: np.ndarray, slopes: np.ndarray, variances: np.ndarray
) -> None:
    labels = list(graph.names.labels)
    keys = {str(label) for label in labels if type(label) in (str, int)} - {INTERCEPT}
    if len(keys) < len(labels):
        raise InputError(
            f'to be saved, names must be text or integers that differ as text, and not "{INTERCEPT}"'
        )
    cpds = {
        label: {"coefficients": {INTERCEPT: [intercept]}, "variance": [variance], "parents": []}
        for label, intercept, variance in zip(labels, intercepts.tolist(), variances.tolist(), strict=True)
    }
    for (parent, child), slope in zip(graph.named_edges, slopes.tolist(), strict=True):
        cpds[child]["coefficients"][parent] = [slope]
        cpds[child]["parents"].append(parent)
    document = {"nodes": labels, "arcs": graph.named_edges, "cpds": cpds}
    write_texts({Path(path): json.dumps(document, ensure_ascii=False) + "\n"})
