"""Gradients against finite differences of the dense NumPy answers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgmjax as pj

from .reference import (
    LECTURE,
    NAN,
    assert_close,
    draws,
    log_density,
    moments,
    posterior,
    random_edges,
    random_network,
    slope,
)


def answers(net, row):
    found, post = net.marginals(row), net.query([0, 5], {2: row[2], 7: row[7]})
    return jnp.hstack([net.log_prob(row), found.mean, found.variance, post.mean, post.covariance.ravel()])


def dense_answers(net, arrays):
    prior, row = moments(net, arrays[:3]), arrays[3]
    mean, covariance = posterior(*prior, row)
    post = posterior(*prior, np.where(np.isin(np.arange(len(row)), [2, 7]), row, NAN))
    asked = post[0][[0, 5]], post[1][np.ix_([0, 5], [0, 5])].ravel()
    return np.hstack([log_density(*prior, row), mean, covariance.diagonal(), *asked])


@pytest.mark.slow
def test_gradients_in_every_parameter_and_in_the_evidence(precision):
    random, edges = np.random.default_rng(0), random_edges(9, 2)
    gradient = jax.jit(jax.grad(lambda net, row, weights: answers(net, row) @ weights, (0, 1)))
    for seed in range(4):
        net = random_network(*edges, seed)
        net = net.with_parameters(coefficients=0.0) if seed == 0 else net  # where `from_edges` starts
        row, weights = (
            np.where(np.isin(np.arange(9), [2, 7, seed]), draws(net, 1)[0], NAN),
            random.normal(size=25),
        )
        arrays = [np.asarray(part, float) for part in (*jax.tree.leaves(net), row)]
        for index, found in enumerate(jax.tree.leaves(gradient(net, row, weights))):
            units = ([unit if part is arrays[index] else 0 for part in arrays] for unit in np.eye(len(found)))
            expected = [
                slope(lambda at, net=net: dense_answers(net, at), arrays, unit) @ weights for unit in units
            ]
            assert_close(found, expected, 1e-6)


def test_forward_mode_and_second_derivatives_in_float32():
    net, row = pj.GaussianNetwork(LECTURE), np.array([0.5, NAN, 6.0])
    arrays = [np.asarray(part, float) for part in jax.tree.leaves(net)]

    def dense(variances):
        return log_density(*moments(net, (*arrays[:2], variances[0])), row)

    found = jax.jit(jax.hessian(lambda variances: net.with_parameters(variances=variances).log_prob(row)))
    expected = [
        [slope(lambda at, b=b: slope(dense, at, [b], 1e-3), arrays[2:], [a], 1e-3) for b in np.eye(3)]
        for a in np.eye(3)
    ]
    assert_close(found(net.variances), expected, 1e-5)


def test_a_row_without_observations_has_log_probability_and_gradient_zero(precision):
    value, gradient = jax.value_and_grad(lambda net: net.log_prob(np.full(3, NAN)))(
        pj.GaussianNetwork(LECTURE)
    )
    assert value == 0
    assert all((part == 0).all() for part in jax.tree.leaves(gradient))


def test_a_neural_network_emits_the_parameters_of_each_example():
    net, random = pj.GaussianNetwork(LECTURE), np.random.default_rng(0)
    features, weights, rows = random.normal(size=(5, 2)), random.normal(size=(2, 8)), draws(net, 5, 0.4)

    def loss(weights):
        def each(output, row):
            intercepts, coefficients, logs = jnp.split(output, [3, 5])
            emitted = net.with_parameters(
                intercepts=intercepts, coefficients=coefficients, variances=jnp.exp(logs)
            )
            return emitted.log_prob(row)

        return jax.vmap(each)(features @ weights, rows).sum()

    def dense(at):
        outputs = zip(features @ at[0], rows, strict=True)
        return sum(log_density(*moments(net, (y[:3], y[3:5], np.exp(y[5:]))), row) for y, row in outputs)

    value, gradient = jax.jit(jax.value_and_grad(loss))(jnp.asarray(weights))
    assert_close(value, dense([weights]), 1e-5)
    assert_close(
        gradient.ravel(), [slope(dense, [weights], [unit.reshape(2, 8)]) for unit in np.eye(16)], 1e-5
    )


def test_draws_are_differentiable_beside_a_variance_of_zero():
    net = pj.GaussianNetwork(
        {"A": pj.Linear(1.0, variance=4.0), "B": pj.Linear(0.0, {"A": 2.0}, variance=0.0)}
    )
    (a, _), gradient = net.sample(key := jax.random.key(1)), jax.grad(lambda net: net.sample(key)[1])(net)
    assert_close(np.concatenate(jax.tree.leaves(gradient)), [2, 1, a, 2 * (a - 1) / 8, 0])
