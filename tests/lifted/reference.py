"""Random lifted models, and their answers by grounding in plain Python and dense NumPy."""

import itertools
import re
from dataclasses import dataclass

import numpy as np

import pgmjax as pj


def text(name, arguments):
    return f"{name}({', '.join(map(str, arguments))})" if arguments else name


@dataclass
class Ground:
    """A density proportional to exp(-|rows @ x - offsets|^2 / 2)."""

    atoms: dict
    sizes: dict
    equations: list  # of (pairs of a cell and its weight, offset, variance)

    def __post_init__(self):
        self.cells = [(name, at) for name in self.atoms for at in np.ndindex(self.shape(name))]
        self.index = {cell: place for place, cell in enumerate(self.cells)}
        self.rows = np.zeros((len(self.equations), len(self.cells)))
        for row, (weights, _, variance) in zip(self.rows, self.equations, strict=True):
            for cell, weight in weights:
                row[self.index[cell]] += weight / np.sqrt(variance)
        self.offsets = np.array([offset / np.sqrt(variance) for _, offset, variance in self.equations])

    def shape(self, name):
        return tuple(self.sizes[variable] for variable in self.atoms[name])

    def of(self, name):
        return np.array([self.index[name, at] for at in np.ndindex(self.shape(name))]).reshape(
            self.shape(name)
        )

    def of_potentials(self, model):
        """Another relational model on the same cells, from the text of its potentials."""

        def parsed(atom):
            name, *arguments = re.findall(r"\w+", atom)
            return name, tuple(int(each) if each.isdigit() else each for each in arguments)

        equations = []
        for each in model.potentials:
            ends = [parsed(end) for end in (each.first, each.second) if isinstance(end, str)]
            left_out = [(name, int(at)) for name, at in re.findall(r"(\w+) != (\d+)", each.where or "")]
            equations += pairwise(ends, left_out, each.shift, each.variance, self.sizes)
        return Ground(self.atoms, self.sizes, equations)

    def is_proper(self, values):
        free = self.rows[:, np.isnan(values)]
        return not free.size or np.linalg.matrix_rank(free) == free.shape[1]

    def posterior(self, values):
        """`values` has NaN where a cell is not observed."""
        free, mean = np.isnan(values), np.nan_to_num(values)
        inverse, covariance = np.linalg.pinv(self.rows[:, free]), np.zeros((len(values), len(values)))
        mean[free], covariance[np.ix_(free, free)] = (
            inverse @ (self.offsets - self.rows @ mean),
            inverse @ inverse.T,
        )
        return mean, covariance

    def log_prob(self, values):
        """Given as few of the values as make the model proper."""
        anchors = np.full(len(values), np.nan)
        for cell in np.flatnonzero(~np.isnan(values)):
            before = self._floating(anchors)
            anchors[cell] = values[cell]
            if self._floating(anchors) == before:
                anchors[cell] = np.nan
        return self._log_integral(values) - self._log_integral(anchors)

    def _floating(self, values):
        free = self.rows[:, np.isnan(values)]
        return free.shape[1] - (np.linalg.matrix_rank(free) if free.size else 0)

    def _log_integral(self, values):
        free, errors = self.rows[:, np.isnan(values)], self.rows @ self.posterior(values)[0] - self.offsets
        return -(errors @ errors + np.linalg.slogdet(free.T @ free / (2 * np.pi))[1]) / 2


def groundings(variables, sizes):
    variables = list(dict.fromkeys(each for each in variables if isinstance(each, str)))
    for objects in itertools.product(*(range(sizes[each[0]]) for each in variables)):
        yield dict(zip(variables, objects, strict=True))


def cell(name, arguments, objects):
    return name, tuple(objects.get(each, each) for each in arguments)


def pairwise(ends, left_out, shift, variance, sizes):
    return [
        ([(cell(*end, objects), sign) for end, sign in zip(ends, (1, -1), strict=False)], shift, variance)
        for objects in groundings([each for _, arguments in ends for each in arguments], sizes)
        if all(objects[each] != at for each, at in left_out)
    ]


def random_atoms(random, count, largest):
    sizes = {variable: int(random.integers(1, largest + 1)) for variable in "XYZ"}
    arities = random.choice(4, count, p=[0.15, 0.4, 0.35, 0.1])
    atoms = {f"A{n}": tuple(map(str, random.permutation(list("XYZ"))[:k])) for n, k in enumerate(arities)}
    return atoms, sizes, sizes | {f"{variable}2": variable for variable in sizes}


def random_use(random, variables):
    """Now and then with a second variable over the same domain, or with an object."""
    return tuple([each, f"{each}2", 0][random.choice(3, p=[0.8, 0.14, 0.06])] for each in variables)


def random_network(random, count=4, largest=4):
    atoms, sizes, domains = random_atoms(random, count, largest)
    nodes, equations = {}, []
    for number, (name, own) in enumerate(atoms.items()):
        earlier = [other for other in list(atoms)[:number] * 2 if random.random() < 0.4]
        parents = {(other, random_use(random, atoms[other])): random.normal() / 2 for other in earlier}
        intercept, variance, is_mean = random.normal(), random.uniform(0.3, 3), random.random() < 0.4
        weights = {text(*parent): weight for parent, weight in parents.items()}
        aggregate = "mean" if is_mean else "sum"
        nodes[text(name, own)] = pj.Linear(intercept, weights, variance=variance, aggregate=aggregate)
        for objects in groundings(own, sizes):
            row = [(cell(name, own, objects), 1)]
            for (other, arguments), weight in parents.items():
                rest = list(groundings([each for each in arguments if each not in own], sizes))
                row += [(cell(other, arguments, objects | at), -weight / len(rest) ** is_mean) for at in rest]
            equations.append((row, intercept, variance))
    return pj.LiftedNetwork(nodes, domains), Ground(atoms, sizes, equations)


def random_relational(random, count=4, largest=4):
    atoms, sizes, domains = random_atoms(random, count, largest)
    names, potentials, equations = list(atoms), [], []
    for first in [*names, *random.choice(names, 2)]:
        ends = [(str(first), atoms[first])]
        if random.random() < 0.9:
            second = str(random.choice(names))
            ends += [end for end in [(second, random_use(random, atoms[second]))] if end != ends[0]]
        variables = [each for _, arguments in ends for each in arguments if isinstance(each, str)]
        left_out = {each: int(random.integers(sizes[each[0]])) for each in variables if random.random() < 0.1}
        shift, variance = random.normal(), random.uniform(0.3, 3)
        where = " & ".join(f"{each} != {at}" for each, at in left_out.items()) or None
        potentials.append(
            pj.RelationalNormal(*(text(*end) for end in ends), variance=variance, shift=shift, where=where)
        )
        equations += pairwise(ends, left_out.items(), shift, variance, sizes)
    return pj.RelationalModel(potentials, domains), Ground(atoms, sizes, equations)


def random_evidence(random, ground, kinds=("none", "single", "whole", "part", "cells")):
    """As users give it, and as one vector."""
    evidence, values = {}, np.full(len(ground.cells), np.nan)
    for name, variables in ground.atoms.items():
        kind, shape = random.choice(kinds), ground.shape(name)
        table, at = 2 * random.normal(size=shape), tuple(int(random.integers(size)) for size in shape)
        is_seen = np.full(shape, kind == "whole")
        if kind == "single" or (not shape and kind != "none"):
            is_seen[at], evidence[text(name, at)] = True, float(table[at])
        elif kind == "cells":
            is_seen = random.random(shape) < 0.5
            order = random.permutation(is_seen.sum())
            evidence[text(name, variables)] = tuple(
                each[order] for each in (*is_seen.nonzero(), table[is_seen])
            )
        elif kind != "none":
            is_seen[random.random(shape[0]) < 0.5] = True
            evidence[text(name, variables)] = np.where(is_seen, table, np.nan)
        values[ground.of(name)[is_seen]] = table[is_seen]
    return evidence, values


def random_query(random, ground):
    """Ground atoms, sums and means, and their weights on the cells."""
    asked = {}
    for name in random.choice(list(ground.atoms), 5):
        variables, weights = ground.atoms[name], np.zeros(len(ground.cells))
        at = [
            slice(None) if random.random() < 0.25 else int(random.integers(size))
            for size in ground.shape(name)
        ]
        summed = [variable for variable, each in zip(variables, at, strict=True) if each == slice(None)]
        averaged = [variable for variable in summed if random.random() < 0.5]
        weights[ground.of(name)[tuple(at)]] = 1 / np.prod([ground.sizes[each] for each in averaged])
        arguments = [
            f"+{variable}" if variable in summed else each
            for variable, each in zip(variables, at, strict=True)
        ]
        asked[" / ".join([text(name, arguments), *(f"|{each}|" for each in averaged)])] = weights
    return list(asked), np.array(list(asked.values()))
