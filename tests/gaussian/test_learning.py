"""Fits against least squares and against SciPy's optimum of the dense likelihood."""

import jax
import numpy as np
import optax
import pandas as pd
import pytest
from scipy.optimize import minimize
from scipy.stats import multivariate_normal

import pgmjax as pj

from .reference import LECTURE, NAN, assert_close, draws, moments, random_edges, random_network

CHAIN = [("T1", "T2"), ("T2", "T3")]


def dense_loss(net, rows, parameters=None):
    (mean, covariance), seen = moments(net, parameters), ~np.isnan(rows)
    total = 0
    for pattern in np.unique(seen[seen.any(1)], axis=0):
        normal = multivariate_normal(mean[pattern], covariance[np.ix_(pattern, pattern)])
        total -= np.sum(normal.logpdf(rows[(seen == pattern).all(1)][:, pattern]))
    return total / len(rows)


@pytest.mark.parametrize("size", [12, 450])
def test_complete_rows_give_least_squares(size, precision):
    net = random_network(*random_edges(size, 3))
    rows = np.random.default_rng(0).normal(size=(60, size)) + 1e3
    result, (parents, children) = pj.fit(net, rows), np.array(net.edges).T
    assert result.status == pj.Status.converged
    for node in range(12):
        design = np.column_stack([np.ones(60), rows[:, parents[children == node]] - 1e3])
        line, (squares,), *_ = np.linalg.lstsq(design, rows[:, node])
        assert_close(np.asarray(result.model.coefficients)[children == node], line[1:])
        assert_close(np.asarray(result.model.intercepts)[node], line[0] - 1e3 * line[1:].sum())
        assert_close(np.asarray(result.model.variances)[node], squares / 60)


def test_columns_are_matched_by_name_and_the_loss_is_the_likelihood():
    frame = pd.DataFrame(draws(pj.GaussianNetwork(LECTURE), 20_000), columns=list(LECTURE))
    result = pj.fit(pj.GaussianNetwork.from_edges(CHAIN), frame[["T3", "T1", "T2"]])
    assert_close(np.concatenate(jax.tree.leaves(result.model)), [1, -3.5, 1, 0.5, -1, 4, 4, 3], 0.03)
    assert_close(result.losses, [dense_loss(result.model, frame.to_numpy())], 1e-6)


def test_learn_holds_the_other_parameters():
    net = pj.GaussianNetwork(LECTURE)
    t1, t2, t3 = (rows := draws(net, 50)).T
    model = pj.fit(net, rows, learn={"coefficients": [("T1", "T2")], "intercepts": ["T3"]}).model
    assert_close(model.coefficients, [t1 @ (t2 + 3.5) / (t1 @ t1), -1])
    assert_close(model.intercepts, [1, -3.5, (t3 + t2).mean()])
    assert model.variances.tolist() == [4, 4, 3]


def test_small_and_zero_residuals_under_a_vague_parent():
    a, noise = np.random.default_rng(0).normal(size=(2, 500)) * [[1e6], [1e-2]]
    model = pj.fit(
        pj.GaussianNetwork.from_edges([("A", "B"), ("A", "C")]), {"A": a, "B": a + noise, "C": 0.3 * a + 1}
    ).model
    assert_close(model.variances[1], np.linalg.lstsq(np.c_[a, np.ones(500)], noise)[1][0] / 500)
    assert model.variances[2] == 0


def test_missing_cells_reach_the_greatest_likelihood_at_any_scale():
    truth = pj.GaussianNetwork(LECTURE)
    rows = draws(truth, 300, 0.35)
    best = minimize(lambda x: dense_loss(truth, rows, (x[:3], x[3:5], np.exp(x[5:]))), np.zeros(8), tol=1e-9)
    for scales, shift in (np.ones(3), 0), (np.array([1e-5, 1e4, 1]), np.array([0, 0, 1e4])):
        result = pj.fit(pj.GaussianNetwork.from_edges(CHAIN), rows * scales + shift)
        assert (result.status, result.model.variances.dtype) == (pj.Status.converged, np.float32)
        assert_close(result.model.coefficients * scales[:2] / scales[1:], best.x[3:5], 1e-4)
        assert_close(result.model.variances / scales**2, np.exp(best.x[5:]), 1e-4)


@pytest.mark.slow
def test_a_column_of_nan_is_a_latent_factor():
    from sklearn.decomposition import FactorAnalysis

    random = np.random.default_rng(0)
    rows = np.outer(random.normal(size=400), [2, -1, 0.5, 1.5, 1]) + random.normal(size=(400, 5)) + 10
    expected = FactorAnalysis(1, tol=1e-10, svd_method="lapack").fit(rows)
    net = pj.GaussianNetwork.from_edges([("F", column) for column in range(5)])
    result = pj.fit(net, np.column_stack([np.full(400, NAN), rows]))
    assert result.losses.min() == pytest.approx(-expected.score(rows), abs=1e-6)
    assert_close(moments(result.model)[1][1:, 1:], expected.get_covariance(), 1e-3)


@pytest.mark.slow
def test_any_optimiser_and_any_loss():
    net = pj.GaussianNetwork.from_edges(CHAIN)
    rows = draws(pj.GaussianNetwork(LECTURE), 300, 0.35)
    best = pj.fit(net, rows).losses.min()
    assert pj.fit(net, rows, optimizer=optax.adam(0.05)).losses.min() == pytest.approx(best, abs=1e-5)
    assert (
        pj.fit(
            net, pd.DataFrame(rows, columns=net.names), loss=lambda net, rows: -net.log_prob(rows).mean()
        ).losses.min()
        < best + 0.02
    )


def test_any_update_leaves_a_valid_network():
    net = pj.GaussianNetwork(LECTURE).do({"T3": 1.0})
    params, rest = pj.partition(net)
    assert jax.tree.all(jax.tree.map(np.array_equal, pj.combine(params, rest), net))
    for push in -1e4, 1e4:
        moved = pj.combine(jax.tree.map(lambda part, push=push: part + push, params), rest)
        assert np.isfinite(moved.variances).all()
        assert (moved.variances > 0).tolist() == [True, True, False]


def collinear(**changes):
    a, b, y = np.random.default_rng(0).normal(size=(3, 40))
    return {"A": a, "B": b, "C": 3 * a + 1, "Y": y} | changes


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (collinear(), "parents 'A', 'C' of 'Y' are collinear"),
        (collinear(B=[NAN, *range(39)]), "parents 'A', 'C' of 'Y' are collinear"),
        (collinear(C=0.1), "'C' is constant"),
        (collinear(C=[np.inf] * 40), "row 0: the value of 'C' is infinite"),
        (collinear(Y=[1, 2, 3] + [NAN] * 37), "'Y' has 5 parameter.*only 3 row"),
        ({"A": [1], "B": [1], "C": [1], "y": [1]}, "nearest name is 'Y'"),
        ({"A": [1], "B": [1], "C": [1]}, "no column for 'Y'"),
        (np.zeros((0, 4)), "no cell is observed"),
    ],
)
def test_data_that_cannot_be_fitted(table, message):
    with pytest.raises(pj.InputError, match=message):
        pj.fit(pj.GaussianNetwork.from_edges([("A", "Y"), ("B", "Y"), ("C", "Y")]), table)


@pytest.mark.slow
def test_an_exact_node_survives_rounded_rows_with_missing_cells():
    net = pj.GaussianNetwork(LECTURE | {"T3": pj.Linear(0.1, {"T2": 0.3}, variance=0.0)})
    rows = np.array(net.sample(jax.random.key(0), 300), float)
    assert pj.fit(net, rows).model.variances[2] == 0
    rows[::3, 1] = NAN  # T3 gives these cells away
    assert_close(
        pj.fit(net, rows).model.coefficients, [np.polyfit(rows[:, 0], rows[:, 2], 1)[0] / 0.3, 0.3], 1e-4
    )
