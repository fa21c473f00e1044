"""Networks to test on, and dense NumPy answers to compare with."""

import numpy as np
from scipy.stats import multivariate_normal

import pgmjax as pj

from ..public import public as public_data

NAN = np.nan
LECTURE = {
    "T1": pj.Linear(1.0, variance=4.0),
    "T2": pj.Linear(-3.5, {"T1": 0.5}, variance=4.0),
    "T3": pj.Linear(1.0, {"T2": -1.0}, variance=3.0),
}
MEAN, COVARIANCE = np.array([1.0, -3, 4]), np.array([[4.0, 2, -2], [2, 5, -5], [-2, -5, 8]])


def public(name):
    return public_data("gaussian") / name


def assert_close(actual, expected, tolerance=None):
    """To rounding in the type of `actual`, relative to the largest value expected."""
    actual, expected = np.asarray(actual), np.asarray(expected, float)
    tolerance = tolerance or (3e-6 if actual.dtype == np.float32 else 1e-10)
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * (abs(expected).max(initial=0) or 1))


def random_edges(size, parents, seed=0):
    """Shuffled, so that the nodes are in no topological order."""
    random = np.random.default_rng(seed)
    pairs = {(random.integers(child), child) for child in range(1, size) for _ in range(parents)}
    return random.permutation(size)[np.array(sorted(pairs))].T


def grid_edges(side):
    cells = np.arange(side * side).reshape(side, side)
    return np.append(cells[:-1], cells[:, :-1]), np.append(cells[1:], cells[:, 1:])


def random_network(parents, children, seed=0):
    random, size = np.random.default_rng(seed), max(parents.max(), children.max()) + 1
    return pj.GaussianNetwork.from_arrays(
        parents=parents,
        children=children,
        coefficients=random.normal(size=len(parents)) / np.sqrt(np.bincount(children)[children] + 1),
        intercepts=random.normal(size=size),
        variances=random.uniform(0.3, 3, size),
    )


def moments(network, parameters=None):
    parameters = parameters or (network.intercepts, network.coefficients, network.variances)
    intercepts, coefficients, variances = (np.asarray(part, float) for part in parameters)
    places, matrix = {name: place for place, name in enumerate(network.names)}, np.eye(len(variances))
    for (parent, child), coefficient in zip(network.edges, coefficients, strict=True):
        matrix[places[child], places[parent]] = -coefficient
    mixing = np.linalg.inv(matrix)
    return mixing @ intercepts, mixing * variances @ mixing.T


def posterior(mean, covariance, row):
    row = np.asarray(row, float)
    seen = ~np.isnan(row)
    gain = np.linalg.solve(covariance[np.ix_(seen, seen)], covariance[seen]).T
    return mean + gain @ (row[seen] - mean[seen]), covariance - gain @ covariance[seen]


def log_density(mean, covariance, row):
    seen = ~np.isnan(row)
    return (
        multivariate_normal(mean[seen], covariance[np.ix_(seen, seen)]).logpdf(row[seen]) if seen.any() else 0
    )


def draws(network, count, missing=0.0, seed=0):
    random = np.random.default_rng(seed)
    rows = random.multivariate_normal(*moments(network), count).astype(network.variances.dtype).astype(float)
    return np.where(random.random(rows.shape) < missing, NAN, rows)


def check_rows(network, rows):
    """Checks `marginals` and `log_prob` on every row."""
    prior, found = moments(network), network.marginals(rows)
    means, covariances = zip(*(posterior(*prior, row) for row in rows), strict=True)
    assert_close(found.mean, means)
    assert_close(found.variance, [covariance.diagonal() for covariance in covariances])
    assert_close(network.log_prob(rows), [log_density(*prior, row) for row in rows])


def slope(function, arrays, direction, step=1e-5):
    """A central difference."""
    ends = (
        function([x + sign * step * d for x, d in zip(arrays, direction, strict=True)]) for sign in (1, -1)
    )
    return np.subtract(*ends) / (2 * step)
