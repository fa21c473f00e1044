"""pgmpy's JSON layout for a linear Gaussian network."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import InputError
from .._files import FilePath, read_json, write_texts
from ._definition import Linear
from ._graph import Graph
from ._names import Name, Names

INTERCEPT = "(Intercept)"


class Document:
    """A file whose parts are checked as they are read."""

    def __init__(self, path: FilePath):
        document = read_json(path)
        if not isinstance(document, dict) or not isinstance(document.get("cpds"), dict):
            raise InputError('expected an object with "nodes", "arcs" and "cpds", as pgmpy writes it')
        self._cpds, self._arcs = document["cpds"], document.get("arcs")
        self.labels: list[Name] = as_list(document.get("nodes", list(self._cpds)))
        if not all(isinstance(label, str | int) for label in self.labels):
            raise InputError('"nodes" needs a list of names')
        self._spelt = Names(
            list(map(str, self.labels))
        )  # JSON's keys are text, even for a node that is a number
        for key in self._cpds:
            self._spelt.named(key, 'node in "cpds"')

    @property
    def is_hybrid(self) -> bool:
        return any(self.cpd(name).get("type") == "discrete" for name in self.labels)

    def cpd(self, name: Name) -> dict[str, Any]:
        cpd = self._cpds.get(str(name))
        return cpd if isinstance(cpd, dict) else {}

    def named(self, parents: Any, child: Name) -> list[Name]:
        return [self.labels[self._spelt.named(str(x), f"parent of {str(child)!r}")] for x in as_list(parents)]

    def linear(self, label: Name, cases: int = 1, selectors: Sequence[Name] = ()) -> list[Linear]:
        """A continuous node in each case of its discrete parents."""
        cpd, name = self.cpd(label), str(label)
        if not isinstance(cpd.get("coefficients"), dict) or "variance" not in cpd:
            raise InputError(f'{name!r} needs "coefficients" by name and a "variance" in "cpds"')
        slopes = dict(cpd["coefficients"])
        intercepts = self.numbers(slopes.pop(INTERCEPT, None), f'the "{INTERCEPT}" of {name!r}', cases)
        parents = [x for x in self.named(cpd.get("parents", list(slopes)), label) if x not in selectors]
        if sorted(spelt := list(map(str, parents))) != sorted(slopes):
            raise InputError(f"{name!r} has the parents {spelt}, but coefficients for {list(slopes)}")
        columns = [self.numbers(slopes[x], f"the coefficient of {name!r} on {x!r}", cases) for x in spelt]
        variances = self.numbers(cpd["variance"], f"the variance of {name!r}", cases)
        return [
            Linear(intercept, dict(zip(parents, coefficients, strict=True)), variance=variance)
            for intercept, variance, *coefficients in zip(intercepts, variances, *columns, strict=True)
        ]

    @staticmethod
    def numbers(value: Any, what: str, count: int) -> list[float]:
        if len(values := as_list(value)) != count or not {int, float}.issuperset(map(type, values)):
            expected = "one number" if count == 1 else f"{count:,} numbers"
            raise InputError(f"{what} must be {expected}; found {json.dumps(value)[:60]}")
        return values

    def check_arcs(self, parents: Mapping[Name, Iterable[Name]]) -> None:
        listed = {tuple(map(str, as_list(arc))) for arc in as_list(self._arcs)}
        implied = {(str(parent), str(child)) for child, own in parents.items() for parent in own}
        if self._arcs is not None and listed != implied:
            raise InputError(f'"arcs" and "cpds" disagree about the edge {list(min(listed ^ implied))}')


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Errors begin with the file."""
    try:
        yield
    except InputError as error:
        raise error if str(error).startswith(str(path)) else InputError(f"{path}: {error}") from None


def read_nodes(path: FilePath) -> dict[Name, Linear]:
    if (document := Document(path)).is_hybrid:
        raise InputError("this network has discrete nodes; use `HybridNetwork.load`")
    nodes = {label: document.linear(label)[0] for label in document.labels}
    document.check_arcs({name: node.parents for name, node in nodes.items()})
    return nodes


def as_list(value: Any) -> list[Any]:
    """R's writers drop the brackets around a single value."""
    return value if isinstance(value, list) else [] if value in (None, {}) else [value]


def write(
    path: FilePath, graph: Graph, intercepts: np.ndarray, slopes: np.ndarray, variances: np.ndarray
) -> None:
    cpds = {
        label: {"coefficients": {INTERCEPT: [intercept]}, "variance": [variance], "parents": []}
        for label, intercept, variance in zip(
            graph.names.labels, intercepts.tolist(), variances.tolist(), strict=True
        )
    }
    for (parent, child), slope in zip(graph.named_edges, slopes.tolist(), strict=True):
        cpds[child]["coefficients"][parent] = [slope]
        cpds[child]["parents"].append(parent)
    write_document(Path(path), graph.named_edges, cpds)


def write_document(path: Path, arcs: Sequence[tuple[Name, Name]], cpds: dict[Name, Any]) -> None:
    if len({str(label) for label in cpds if type(label) in (str, int)} - {INTERCEPT}) < len(cpds):
        raise InputError(
            f'to be saved, names must be text or integers that differ as text, and not "{INTERCEPT}"'
        )
    document = {"nodes": list(cpds), "arcs": arcs, "cpds": cpds}
    write_texts({path: json.dumps(document, ensure_ascii=False) + "\n"})
