"""Answers of a network, against the textbook's and against dense NumPy."""

import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest

import pgmjax as pj

from .reference import (
    COVARIANCE,
    LECTURE,
    MEAN,
    NAN,
    assert_close,
    check_rows,
    draws,
    log_density,
    moments,
    posterior,
    public,
    random_edges,
    random_network,
)


def test_the_worked_example(precision):
    net = pj.GaussianNetwork(LECTURE)
    joint, post = net.joint(), net.query(["T1", "T2"], {"T3": 6.0})
    assert (joint.names, joint.mean.dtype) == (("T1", "T2", "T3"), precision)
    assert_close(joint.mean, MEAN)
    assert_close(joint.covariance, COVARIANCE)
    assert_close(post.mean, [0.5, -4.25])
    assert_close(post.covariance, [[3.5, 0.75], [0.75, 1.875]])


def test_the_order_of_declaring_does_not_matter():
    for order in itertools.permutations(LECTURE):
        net = pj.GaussianNetwork({name: LECTURE[name] for name in order})
        post = net.query(["T2", "T1"], {"T3": 6.0})
        assert net.names == order
        assert_close(post.mean, [-4.25, 0.5])
        assert_close(post.covariance, [[1.875, 0.75], [0.75, 3.5]])


def test_a_query_keeps_the_order_asked():
    post = pj.GaussianNetwork(LECTURE).query(["T3", "T1"])
    assert post.names == ("T3", "T1")
    assert_close(post.mean, [4, 1])
    assert_close(post.variance, [8, 4])


def test_an_observed_query_variable_has_its_value_and_no_variance():
    post = pj.GaussianNetwork(LECTURE).query(["T3", "T1"], {"T3": 6.0})
    assert post.mean[0] == 6
    assert post.covariance.tolist() == [[0, 0], [0, 3.5]]


@pytest.mark.slow
def test_setting_a_node_differs_from_observing_it():
    net = pj.GaussianNetwork(LECTURE)
    forced, seen = net.do({"T2": 0.0}), net.query("T1", {"T2": 0.0})
    assert forced.edges == (("T2", "T3"),)
    assert_close(forced.joint().mean, [1, 0, 1])
    assert_close(forced.joint().covariance, np.diag([4, 0, 3]))
    assert_close(np.ravel([seen.mean, seen.variance]), [2.2, 3.2])
    assert_close(jax.grad(lambda value: net.do({"T2": value}).query("T3").mean[0])(2.0), -1)


def test_a_counterfactual_keeps_the_noise_that_the_evidence_shows():
    net = random_network(*random_edges(9, 2))
    forced, seen = int(net.edges[0][0]), [int(net.edges[-1][1]), int(net.edges[2][1])]
    found = net.counterfactual(
        net.names, dict(zip(seen, [1.0, -2.0], strict=True)), {forced: np.array([3.0, 0])}
    )
    # Abduction on the noise, then the other world as a linear map of it.
    equations, noise = (
        np.eye(9),
        (np.asarray(net.intercepts, float), np.diag(np.asarray(net.variances, float))),
    )
    equations[tuple(np.array(net.edges).T[::-1])] = -net.coefficients
    observed = np.linalg.inv(equations)[seen]
    gain = noise[1] @ observed.T @ np.linalg.inv(observed @ noise[1] @ observed.T)
    mean, covariance = (
        noise[0] + gain @ ([1, -2] - observed @ noise[0]),
        noise[1] - gain @ observed @ noise[1],
    )
    equations[forced], is_free = np.eye(9)[forced], np.arange(9) != forced
    mixing = np.linalg.inv(equations)
    assert_close(found.mean, [mixing @ np.where(is_free, mean, value) for value in (3, 0)])
    assert_close(found.covariance, mixing * is_free @ covariance @ (mixing * is_free).T)


@pytest.mark.parametrize("parents", [1, pytest.param(3, marks=pytest.mark.slow)])
def test_each_row_has_its_own_pattern(parents, precision):
    edges = random_edges(30, parents)
    for seed in range(5):
        net = random_network(*edges, seed)
        rows = draws(net, 12, np.linspace(0, 1, 12)[:, None], seed)
        check_rows(net, rows)


def test_rows_with_one_pattern_and_complete_rows():
    net = random_network(*random_edges(30, 3))
    rows = draws(net, 301)  # a prime number of rows, so that the last chunk is padded
    assert_close(net.log_prob(rows), [log_density(*moments(net), row) for row in rows])
    rows[:, ::2] = NAN
    check_rows(net, rows)
    post = net.query([4, 1, 0], {node: rows[:, node] for node in range(1, 30, 2)})
    assert_close(post.mean, [posterior(*moments(net), row)[0][[4, 1, 0]] for row in rows])
    assert_close(post.covariance, posterior(*moments(net), rows[0])[1][np.ix_([4, 1, 0], [4, 1, 0])])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["ecoli70", "arth150", "magic-niab"])
def test_public_joints(name):
    expected = json.loads(public(f"{name}.joint.json").read_text())
    with jax.enable_x64(True):
        joint = pj.GaussianNetwork.load(public(f"{name}.json")).query(expected["nodes"])
    np.testing.assert_allclose(joint.mean, expected["mean"], atol=1e-7, rtol=0)
    np.testing.assert_allclose(joint.covariance, expected["covariance"], atol=1e-7, rtol=0)


def test_tables_are_matched_by_name():
    net, columns = pj.GaussianNetwork(LECTURE), {"T3": [6.0, None], "T1": [None, 2.0]}
    expected = net.marginals([[NAN, NAN, 6], [2, NAN, NAN]]).mean
    assert_close(expected, [[0.5, -4.25, 6], [2, -2.5, 3.5]])
    frame = pd.DataFrame(columns)
    masked = np.ma.masked_equal([[0, 0, 6], [2, 0, 0]], 0)
    labelled = frame.assign(T2=NAN, id=["a", "b"])
    for table in (
        columns,
        frame,
        frame.convert_dtypes(),
        frame.convert_dtypes().astype(object),
        pl.DataFrame(columns),
        masked,
        labelled,
    ):
        assert_close(net.marginals(table).mean, expected)
    assert_close(net.marginals(frame.iloc[0]).mean, expected[0])


def test_parameters_are_matched_by_name():
    net = pj.GaussianNetwork(LECTURE).with_parameters(intercepts=pd.Series({"T3": 1.0, "T2": 2.0, "T1": 3.0}))
    assert net.intercepts.tolist() == [3, 2, 1]


def test_any_leading_axes():
    net = pj.GaussianNetwork(LECTURE)
    rows = draws(net, 2, 0.5)
    assert_close(net.log_prob(rows.reshape(2, 1, 3)), net.log_prob(rows)[:, None])
    assert net.marginals(np.zeros((0, 3))).mean.shape == (0, 3)
    assert_close(net.marginals().variance, [4, 5, 8])


def test_a_network_without_edges():
    net = pj.GaussianNetwork({"A": pj.Linear(2.0, variance=3.0), "B": pj.Linear(variance=1.0)})
    check_rows(net, np.array([[NAN, 1.0], [0.0, NAN]]))
    assert net.sample(jax.random.key(0), 4).shape == (4, 2)


def test_draws_have_the_joint_and_the_posterior_moments():
    net, key = random_network(*random_edges(9, 2)), jax.random.key(0)
    row = np.array([NAN] * 7 + [1.0, -2.0])
    for evidence, expected in (None, moments(net)), ({7: 1.0, 8: -2.0}, posterior(*moments(net), row)):
        sample = np.asarray(net.sample(key, (100_000,), evidence))
        assert_close(sample.mean(0), expected[0], 0.02)
        assert_close(np.cov(sample.T), expected[1], 0.02)
    assert (sample[:, 7:] == [1, -2]).all()


def test_from_a_joint_back_to_a_network(precision):
    joint = pj.GaussianNetwork(LECTURE).joint()
    same, reversed_ = (pj.GaussianNetwork.from_joint(joint, order) for order in (None, ["T3", "T2", "T1"]))
    assert same.edges == (("T1", "T2"), ("T2", "T3"))
    assert_close(np.concatenate(jax.tree.leaves(same)), [1, -3.5, 1, 0.5, -1, 4, 4, 3])
    assert reversed_.edges == (("T3", "T2"), ("T2", "T1"))
    assert_close(moments(reversed_)[1].astype(precision), COVARIANCE[::-1, ::-1])
    assert_close(moments(reversed_)[0].astype(precision), MEAN[::-1])


def test_a_network_passes_through_jit_and_compiles_once():
    traces = []

    @jax.jit
    def answers(net, rows):
        traces.append(None)
        return net.marginals(rows).mean, net.log_prob(rows), net.query("T1", {"T3": rows[0, 2]}).mean

    rows = jnp.array([[NAN, NAN, 6.0], [NAN] * 3])
    answers(pj.GaussianNetwork(LECTURE).with_parameters(intercepts=0.0), rows)
    mean, density, post = answers(pj.GaussianNetwork(LECTURE), rows)
    assert len(traces) == 1
    assert_close(mean, [[0.5, -4.25, 6], MEAN])
    assert_close(density, [log_density(MEAN, COVARIANCE, np.asarray(row)) for row in rows])
    assert_close(post, [0.5])
