"""A network's posterior at any domain sizes, in exact fractions and without strata.

An instance is a weighted sum of each atom's noise over the cells that agree with it in some variables.
"""

import math
from collections import Counter
from fractions import Fraction

import numpy as np

import pgmjax as pj

from .reference import text


class ExactNetwork:
    def __init__(self, nodes, sizes):
        """Each node is its variables, intercept, parents' coefficients, variance and aggregate, by name."""
        self.nodes, self.sizes, self.means, self.noises = nodes, sizes, {}, {}
        for name, (own, intercept, parents, _, aggregate) in nodes.items():
            self.means[name], self.noises[name] = Fraction(intercept), Counter({(name, frozenset(own)): 1})
            for parent, coefficient in parents.items():
                summed = set(nodes[parent][0]) - set(own)
                weight = Fraction(coefficient) / (self._size(summed) if aggregate == "mean" else 1)
                self.means[name] += weight * self._size(summed) * self.means[parent]
                for (source, agreed), share in self.noises[parent].items():
                    self.noises[name][source, agreed - summed] += weight * share * self._size(summed - agreed)

    @classmethod
    def random(cls, random, sizes=(7, 1000, 10**6, 10**9), decades=0):
        nodes = {}
        for number in range(5):
            own = tuple(map(str, random.permutation(list("XYZ"))[: random.choice(3, p=[0.15, 0.55, 0.3])]))
            parents = {name: random.normal() for name in nodes if random.random() < 0.6}
            variance = random.uniform(0.3, 3) * 10 ** random.uniform(-decades, decades)
            nodes[f"A{number}"] = own, 0.0, parents, variance, str(random.choice(["sum", "mean"]))
        return cls(nodes, {variable: int(random.choice(sizes)) for variable in "XYZ"})

    def lifted(self):
        written = {name: text(name, node[0]) for name, node in self.nodes.items()}
        nodes = {
            written[name]: pj.Linear(
                b, {written[p]: w for p, w in parents.items()}, variance=v, aggregate=how
            )
            for name, (_, b, parents, v, how) in self.nodes.items()
        }
        return pj.LiftedNetwork(nodes, self.sizes)

    def random_cells(self, random, count):
        names = map(str, random.choice(list(self.nodes), count))
        return list(
            dict.fromkeys((n, tuple(random.integers(3, size=len(self.nodes[n][0])).tolist())) for n in names)
        )

    def _size(self, variables):
        return math.prod(self.sizes[variable] for variable in variables)

    def covariance(self, first, second):
        here, there = (dict(zip(self.nodes[name][0], at, strict=True)) for name, at in (first, second))
        return sum(
            Fraction(self.nodes[source][3]) * a * b * self._size(set(self.nodes[source][0]) - one - two)
            for (source, one), a in self.noises[first[0]].items()
            for (other, two), b in self.noises[second[0]].items()
            if source == other and all(here[variable] == there[variable] for variable in one & two)
        )

    def posterior(self, asked, evidence):
        """The mean, the covariance and the log density of the evidence."""
        cells, log_prob = [*evidence, *asked], 0.0
        mean = np.array([self.means[name] for name, _ in cells])
        matrix = np.array([[Fraction(self.covariance(first, second)) for second in cells] for first in cells])
        for at, value in enumerate(evidence.values()):
            error, variance = Fraction(value) - mean[at], matrix[at, at]
            log_prob -= (math.log(math.tau * variance) + float(error**2 / variance)) / 2
            mean, matrix = (
                mean + matrix[at] * error / variance,
                matrix - np.outer(matrix[at], matrix[at]) / variance,
            )
        known = len(evidence)
        return mean[known:].astype(float), matrix[known:, known:].astype(float), log_prob
