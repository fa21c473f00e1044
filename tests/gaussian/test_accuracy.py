"""Scales, sizes and exact nodes that defeat the precision form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import pinv

import pgmjax as pj
from pgmjax.gaussian._elimination.ordering import rounds

from .reference import (
    NAN,
    assert_close,
    check_rows,
    draws,
    grid_edges,
    log_density,
    moments,
    posterior,
    random_edges,
    random_network,
    slope,
)


def pair(first, second, coefficient=1.0, mean=0.0):
    nodes = {"A": pj.Linear(mean, variance=first), "B": pj.Linear(0.0, {"A": coefficient}, variance=second)}
    return pj.GaussianNetwork(nodes)


def unit_network(parents, children, mean=0.0):
    intercepts = np.zeros(max(parents.max(), children.max()) + 1)
    intercepts[0] = mean
    return pj.GaussianNetwork.from_arrays(
        parents=parents, children=children, coefficients=1.0, intercepts=intercepts, variances=1.0
    )


def test_scale_does_not_matter(precision):
    for scale in 10.0 ** np.arange(-6, 7):
        post = pair(scale**2, scale**2).query("A", {"B": 2 * scale})
        assert_close(post.mean, [scale])
        assert_close(post.variance, [scale**2 / 2])


@pytest.mark.slow
def test_unit_noise_under_a_vague_parent(precision):
    net = pair(1e8, 1.0)

    def variances(net):
        rows = np.array([[3e4, NAN], [NAN, 3e4], [NAN, NAN]])
        return net.marginals(rows).variance[np.arange(3), np.array([1, 0, 1])]

    assert_close(net.query("B", {"A": 3e4}).variance, [1])
    assert_close(net.joint().condition({"A": 3e4}).variance, [1], 1e-6)
    np.testing.assert_allclose(variances(net), [1, 1, 1e8 + 1], rtol=1e-6)
    slopes = jax.jacobian(variances)(net)
    np.testing.assert_allclose(slopes.variances, [[0, 1], [1e-16, 1], [1, 1]], rtol=1e-6)
    np.testing.assert_allclose(slopes.coefficients[:, 0], [0, -2, 2e8], rtol=1e-6)


@pytest.mark.optimised
def test_a_long_random_walk_beside_a_large_mean():
    size = 100_000
    net, steps = unit_network(np.arange(size - 1), np.arange(1, size), 1e4), np.arange(1, size + 1)
    np.testing.assert_allclose(net.marginals().variance, steps, rtol=1e-6)
    bridge = net.marginals({size - 1: 1e4 + 50})
    np.testing.assert_allclose(bridge.variance, steps * (size - steps) / size, rtol=1e-6)
    np.testing.assert_allclose(bridge.mean, 1e4 + 50 * steps / size, rtol=1e-6)


@pytest.mark.slow
def test_a_hub_with_many_children():
    size = 100_001
    net, row = unit_network(np.zeros(size - 1, int), np.arange(1, size), 1e4), np.full(size, NAN)
    np.testing.assert_allclose(net.marginals(row).variance, [1] + [2] * (size - 1), rtol=1e-6)
    row[2:] = 1e4 + 1
    found = net.marginals(row)
    np.testing.assert_allclose(found.variance[:2], [1e-5, 1 + 1e-5], rtol=1e-6)
    np.testing.assert_allclose(found.mean[:2], 1e4 + 1 - 1e-5, rtol=1e-7)


@pytest.mark.slow
def test_a_node_with_thousands_of_parents():
    found = unit_network(np.arange(1, 5000), np.zeros(4999, int)).marginals({0: 500.0})
    np.testing.assert_allclose(found.mean[1:], 0.1, rtol=1e-6)
    np.testing.assert_allclose(found.variance[1:], 1 - 1 / 5000, rtol=1e-6)


@pytest.mark.slow
def test_wide_fronts(monkeypatch):
    monkeypatch.setattr("pgmjax.gaussian._elimination.plan.FEW_PAIRS", 0)
    monkeypatch.setattr("pgmjax.gaussian._elimination.stages.FREE_BLOCKS", 50_000)
    with jax.enable_x64(True):
        net = random_network(*grid_edges(20))
        assert len(net.graph.wiring(net.exact, None).plan.stages) >= 2
        rows = draws(net, 2, np.array([[0.5], [0.99]]))
        check_rows(net, rows)
        gradient = jax.grad(lambda net: net.marginals(rows[1]).variance.sum())(net)
        arrays = [np.asarray(part) for part in jax.tree.leaves(net)]
        direction = [np.random.default_rng(1).normal(size=part.shape) for part in arrays]
        expected = slope(lambda at: posterior(*moments(net, at), rows[1])[1].trace(), arrays, direction)
        assert_close(sum(map(np.dot, jax.tree.leaves(gradient), direction)), expected, 1e-6)


def test_a_network_too_dense_to_eliminate_still_samples_and_scores(monkeypatch):
    for limit in "MOST_BLOCKS", "FREE_BLOCKS", "BLOCKS_PER_EDGE":
        monkeypatch.setattr(f"pgmjax.gaussian._elimination.ordering.{limit}", 0)
    net = random_network(*random_edges(30, 3, seed=7))
    rows = net.sample(jax.random.key(0), 3)
    with pytest.raises(pj.InputError, match="too densely connected"):
        net.marginals(rows)
    assert_close(jax.jit(net.log_prob)(rows), [log_density(*moments(net), row) for row in np.asarray(rows)])


def test_a_variance_of_zero(precision):
    net = pair(1.0, 0.0, 2.0)
    rows = np.array([[1, 2], [NAN, 2], [1, NAN], [NAN, NAN]])
    found = net.marginals(rows)
    assert_close(found.mean, [[1, 2]] * 3 + [[0, 0]])
    assert found.variance.tolist() == [[0, 0]] * 3 + [[1, 4]]
    standard = -(1 + np.log(2 * np.pi)) / 2
    assert_close(net.log_prob(rows), [standard, standard - np.log(2), standard, 0])
    assert_close(net.query("B", {"A": 1.0, "B": 2.0}).mean, [2])
    for call in lambda evidence: net.query("A", evidence), net.marginals, net.log_prob:
        with pytest.raises(pj.InputError, match=r"impossible.*'A', 'B'"):
            call({"A": 1.0, "B": 3.0})


def test_exact_nodes_that_repeat_each_other():
    """Random patterns, against the posterior of the noise by a pseudo-inverse."""
    net = random_network(*random_edges(14, 2))
    net = net.with_parameters(variances=net.variances * (np.arange(14) % 2))
    (mean, covariance), random = moments(net), np.random.default_rng(0)
    rows = np.array(net.sample(jax.random.key(0), 200))
    rows[random.random(rows.shape) < 0.7] = NAN
    found, values, vectors = net.marginals(rows), *np.linalg.eigh(covariance)
    root, broken = vectors[:, 7:] * np.sqrt(values[7:]), rows.copy()
    for index, row in enumerate(rows):
        seen = ~np.isnan(row)
        inverse = pinv(root[seen], atol=1e-9)
        assert_close(found.mean[index], mean + root @ inverse @ (row - mean)[seen], 1e-3)
        left = root - root @ inverse @ root[seen]
        np.testing.assert_allclose(found.variance[index], (left**2).sum(1), 1e-6, 1e-12)
        broken[index] += random.normal(size=14) * 10
    repeats = [np.linalg.matrix_rank(root[seen], 1e-9) < seen.sum() for seen in ~np.isnan(rows)]
    assert 20 < sum(repeats) < 180
    assert (net.marginals(broken, throw=False).status == pj.Status.infeasible).tolist() == repeats


def test_which_exact_observation_carries_the_density_ignores_the_order_of_declaring():
    nodes = {name: pj.Linear(0.0, {"A": slope}, variance=0.0) for name, slope in (("B", 2.0), ("C", 3.0))}
    nodes["A"] = pj.Linear(5.0, variance=1.0)
    first, second = (pj.GaussianNetwork(dict(list(nodes.items())[::step])) for step in (1, -1))
    assert first.log_prob({"B": 0.0, "C": 0.0}) == second.log_prob({"B": 0.0, "C": 0.0})
    with pytest.raises(pj.InputError, match=r"impossible.*('B', 'C'|'C', 'B')"):
        first.log_prob({"B": 0.0, "C": 0.1})


def test_an_observed_zero_variance_that_was_not_planned_is_refused():
    def mean(variances, row):
        return pair(1.0, 1.0, 2.0).with_parameters(variances=variances).marginals(row, throw=False)

    found = jax.jit(mean)(jnp.array([1.0, 0.0]), jnp.array([[1.0, NAN], [NAN, 2.0]]))
    assert found.status.tolist() == [pj.Status.converged, pj.Status.invalid_input]
    assert_close(found.mean[0], [1, 2])


def test_a_vague_parent_of_two_observed_children():
    """Eliminated before them, its variance would have an error in the square of 1e8."""
    nodes = {"A": pj.Linear(variance=1e8), "D": pj.Linear(0.0, {"B": 1.0, "C": 1.0}, variance=1.0)}
    net = pj.GaussianNetwork(nodes | {name: pj.Linear(0.0, {"A": 1.0}, variance=1.0) for name in "BC"})
    assert_close(net.marginals({"B": 1.0, "C": 3.0}).variance, [0.5, 1, 0, 0])
    assert_close(net.marginals({"D": 4.0}).variance[0], 0.75)


def test_a_variance_lost_in_rounding_is_refused():
    nodes = {"A": pj.Linear(variance=1e18), "B": pj.Linear(variance=1e18)}
    nodes |= {name: pj.Linear(0.0, {"A": 1.0, "B": 0.7}, variance=1.0) for name in "YZ"}
    with pytest.raises(pj.SolveError, match="lost in the rounding"):
        pj.GaussianNetwork(nodes).marginals({"Y": 1.0})


def test_impossible_evidence_far_along_a_chain_of_exact_nodes():
    nodes = {0: pj.Linear(variance=1.0), 1: pj.Linear(variance=1.0)}
    nodes |= {t: pj.Linear(0.0, {t - 1: 2.0, t - 2: -1.0}, variance=0.0) for t in range(2, 41)}
    found = pj.GaussianNetwork(nodes).marginals({0: 0.3, 1: 0.4, 40: [4.3, 4.4]}, throw=False)
    assert found.status.tolist() == [pj.Status.converged, pj.Status.infeasible]


@pytest.mark.slow
def test_children_that_share_many_parents():
    net = random_network(np.tile(np.arange(30), 200), 30 + np.repeat(np.arange(200), 30))
    assert net.graph.wiring(net.exact, None).plan.entry_count < 100_000
    row = draws(net, 1, 0.3)[0]
    assert_close(net.marginals(row).variance, posterior(*moments(net), row)[1].diagonal())


def test_every_order_takes_each_node_once_and_exact_nodes_after_their_parents():
    for seed in range(20):
        parents, children = random_edges(size := 100 + 30 * seed, 2 + seed % 2, seed)
        held, turn = np.random.default_rng(seed).random(size) < 0.1 * (seed % 3), np.full(size, -1)
        order = rounds(np.arange(size), parents, children, held)
        for number, each in enumerate(order):
            turn[each.pivots.indices] = number
        assert (turn >= 0).sum() == sum(each.pivots.nnz for each in order) == size
        assert (turn[parents] < turn[children])[held[children]].all()
