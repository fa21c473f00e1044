"""A hybrid network by brute force: a dense Gaussian for each joint state, from the file's layout alone."""

import json
from itertools import product

import numpy as np
from scipy.special import logsumexp
from scipy.stats import multivariate_normal

import pgmjax as pj


class Reference:
    def __init__(self, path):
        document = json.loads(path.read_text("utf-8"))
        self.cpds = document["cpds"]
        self.states = {name: cpd["levels"][0] for name, cpd in self.cpds.items() if cpd["type"] == "discrete"}
        self.continuous = [name for name in document["nodes"] if name not in self.states]

    def index(self, names, state):
        places = [self.states[name].index(state[name]) for name in names]
        return (
            np.ravel_multi_index(places, [len(self.states[name]) for name in names], order="F")
            if names
            else 0
        )

    def prior(self, state):
        size, chance = len(self.continuous), 1.0
        slopes, intercepts, variances = np.zeros((size, size)), np.zeros(size), np.zeros(size)
        for name in self.states:
            chance *= self.cpds[name]["prob"][self.index([name, *self.cpds[name]["parents"]], state)]
        for node, cpd in enumerate(map(self.cpds.get, self.continuous)):
            case = self.index(cpd.get("discrete_parents", []), state)
            variances[node] = cpd["variance"][case]
            for parent, values in cpd["coefficients"].items():
                if parent == "(Intercept)":
                    intercepts[node] = values[case]
                else:
                    slopes[node, self.continuous.index(parent)] = values[case]
        spread = np.linalg.inv(np.eye(size) - slopes)
        return chance, spread @ intercepts, spread * variances @ spread.T

    def posterior(self, evidence):
        """The log density of the evidence, and each component's state, weight, mean and covariance."""
        options = [[evidence[name]] if name in evidence else own for name, own in self.states.items()]
        states = [dict(zip(self.states, choice, strict=True)) for choice in product(*options)]
        seen = [node for node, name in enumerate(self.continuous) if name in evidence]
        values, logs, means, covariances = np.array([evidence[self.continuous[x]] for x in seen]), [], [], []
        for state in states:
            chance, mean, covariance = self.prior(state)
            block = covariance[np.ix_(seen, seen)]
            gain = covariance[:, seen] @ np.linalg.inv(block)
            density = multivariate_normal(mean[seen], block).logpdf(values) if seen else 0
            logs.append(np.log(chance) + density if chance else -np.inf)
            means.append(mean + gain @ (values - mean[seen]))
            covariances.append(covariance - gain @ covariance[seen])
        return logsumexp(logs), states, np.exp(logs - logsumexp(logs)), np.array(means), np.array(covariances)

    def summary(self, evidence):
        """The log density, the mean and covariance of the continuous nodes, and the states' probabilities."""
        density, states, weights, means, covariances = self.posterior(evidence)
        mean = weights @ means
        covariance = np.tensordot(weights, covariances, 1) + (means - mean).T * weights @ (means - mean)
        chances = {
            name: [weights @ [state[name] == label for state in states] for label in labels]
            for name, labels in self.states.items()
        }
        return density, mean, covariance, chances


def orchard():
    """Children before parents, two discrete parents, a probability of 0, and states that are numbers."""
    crops = {
        (season, pests): pj.Linear(
            3 * at - pests, {"Rain": 0.5 + at} if pests else {}, variance=0.5 + pests / 4
        )
        for at, season in enumerate(["dry", "wet"])
        for pests in (0, 2, 5)
    }
    return pj.HybridNetwork(
        {
            "Price": pj.Linear(5, {"Crop": -0.7, "Rain": 0.1}, variance=0.3),
            "Crop": pj.Cases(["Season", "Pests"], crops),
            "Pests": pj.Cases(
                "Season",
                {"wet": pj.Discrete({0: 0.2, 2: 0.5, 5: 0.3}), "dry": pj.Discrete({5: 0.0, 2: 0.3, 0: 0.7})},
            ),
            "Rain": pj.Cases("Season", {"dry": pj.Linear(0, variance=0.4), "wet": pj.Linear(2, variance=1)}),
            "Season": pj.Discrete({"dry": 0.6, "wet": 0.4}),
        }
    )
