"""Belief propagation and the samplers, against the exact posterior."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import norm, truncnorm

import pgmjax as pj
from benchmarks.networks import arrays

KEY = jax.random.key(0)
EVIDENCE = {3: 1.5, 9: -0.5}


def network(name="random:12", **changes):
    return pj.GaussianNetwork.from_arrays(**arrays(name, 0) | changes)


def polytree(size):
    """A tree with its edges turned at random, so that nodes have several parents."""
    given = arrays(f"tree:{size}", 0)
    ends = np.random.default_rng(0).permuted([given["parents"], given["children"]], axis=0)
    return network(f"tree:{size}", parents=ends[0], children=ends[1])


def with_gaps(net, count):
    rows = np.array(net.sample(KEY, count))
    return np.where(np.random.default_rng(0).random(rows.shape) < 0.3, rows, np.nan)


def given_interval(net, node, low, high, evidence=None):
    """The mass of the interval, and every node's mean and variance: a regression on a truncated normal."""
    joint = net.query(net.names, evidence)
    mean, covariance = np.array(joint.mean, float), np.array(joint.covariance, float)
    deviation, slopes = covariance[node, node] ** 0.5, covariance[node] / covariance[node, node]
    ends = (np.array([low, high]) - mean[node]) / deviation
    inside = truncnorm(*ends, mean[node], deviation)
    variance = covariance.diagonal() + slopes**2 * (inside.var() - deviation**2)
    return np.diff(norm.cdf(ends))[0], mean + slopes * (inside.mean() - mean[node]), variance


def assert_close(mean, variance, exact_mean, exact_variance, size):
    """Within five standard errors; those of a variance allow for an exponential's tail."""
    assert (abs(mean - exact_mean) <= 5 * np.sqrt(exact_variance / size) + 1e-5).all()
    assert (abs(variance - exact_variance) <= 5 * exact_variance * np.sqrt(8 / size) + 1e-9).all()


def test_beliefs_are_exact_on_a_polytree(precision):
    net = polytree(60)
    rows, tolerance = with_gaps(net, 9), {"float32": 1e-6, "float64": 1e-9}[precision]
    for found, expected in zip(net.belief_propagation(rows)[:2], net.marginals(rows), strict=False):
        np.testing.assert_allclose(found, expected, tolerance, tolerance)


def test_a_long_random_walk_under_a_vague_prior_takes_two_sweeps():
    variances = np.append(1e8, np.ones(2999))
    net = network("chain:3000", coefficients=1.0, intercepts=0.0, variances=variances)
    beliefs = net.belief_propagation({2999: 7.0})
    assert beliefs.steps == 2
    np.testing.assert_allclose(beliefs.variance, np.arange(3000)[::-1], 1e-4)
    np.testing.assert_allclose(beliefs.mean, 7, 1e-4)


@pytest.mark.parametrize("damping", [0, 0.5])
def test_means_and_their_gradients_are_exact_with_loops(damping):
    with jax.enable_x64(damping > 0):
        net = network("grid:4")
        rows = with_gaps(net, 3)

        def slopes(method):
            return jax.jit(jax.value_and_grad(lambda net, rows: (method(net, rows).mean ** 2).sum(), (0, 1)))

        found = slopes(lambda net, rows: net.belief_propagation(rows, damping=damping))(net, rows)
        expected = slopes(pj.GaussianNetwork.marginals)(net, rows)
        for part, exact in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
            np.testing.assert_allclose(part, exact, 1e-6, 1e-6 if damping else 1e-5)


def test_divergence_is_an_error_that_damping_mends():
    causes = {f"X{at}": pj.Linear(variance=1.0) for at in range(3)}
    slopes = np.random.default_rng(0).uniform(0.8, 1.2, (6, 3))
    effects = {
        f"Y{at}": pj.Linear(0, dict(zip(causes, row, strict=True)), variance=1.0)
        for at, row in enumerate(slopes)
    }
    net, evidence = pj.GaussianNetwork(causes | effects), dict.fromkeys(effects, 1.0)
    with pytest.raises(pj.SolveError, match=r"did not converge\. Try damping"):
        net.belief_propagation(evidence)
    assert net.belief_propagation(evidence, throw=False).status == pj.Status.out_of_steps
    np.testing.assert_allclose(
        net.belief_propagation(evidence, damping=0.5).mean, net.marginals(evidence).mean, 1e-5
    )


def test_rejection_matches_a_truncated_normal():
    net = network()
    mass, mean, variance = given_interval(net, 3, 1, 2.5)
    draws, probability, _ = net.rejection_sample(KEY, 20_000, {3: (1, 2.5)})
    assert probability == pytest.approx(mass, rel=0.04) and 1 <= draws[:, 3].min() < draws[:, 3].max() <= 2.5
    assert len(np.unique(draws, axis=0)) == len(draws)
    assert_close(draws.mean(0), draws.var(0), mean, variance, len(draws))


def test_likelihood_weighting_matches_the_posterior():
    net = network()
    weighted, (mean, variance, _) = net.likelihood_weighting(KEY, 100_000, EVIDENCE), net.marginals(EVIDENCE)
    weights = np.exp(np.array(weighted.log_weights, float))
    assert weighted.effective_size == pytest.approx(weights.sum() ** 2 / (weights**2).sum(), 1e-4)
    assert_close(weighted.mean, weighted.variance, mean, variance, weighted.effective_size)
    assert weighted.log_prob == pytest.approx(float(net.log_prob(EVIDENCE)), abs=0.03)
    np.testing.assert_allclose(weighted.sample(KEY, 20_000).mean(0), mean, atol=0.06)
    weighted = net.likelihood_weighting(KEY, 100_000, EVIDENCE | {0: (0, None)})
    assert_close(
        weighted.mean,
        weighted.variance,
        *given_interval(net, 0, 0, np.inf, EVIDENCE)[1:],
        weighted.effective_size,
    )


@pytest.mark.optimised
@pytest.mark.parametrize("interval", [None, (0, 1), (12, np.inf), (-np.inf, -80)])
def test_gibbs_matches_the_posterior_even_far_in_a_tail(interval):
    net = network()
    chains = net.gibbs(KEY, 20_000, EVIDENCE | ({1: interval} if interval else {}))
    exact = given_interval(net, 1, *interval or (-np.inf, np.inf), EVIDENCE)[1:]
    assert chains.r_hat.max() < 1.02 and chains.effective_size.min() > 5000
    assert_close(chains.mean, chains.variance, *exact, np.minimum(chains.effective_size, 20_000))


@pytest.mark.parametrize("evidence", [EVIDENCE, {0: 1.0, 1: -2.0}])
def test_both_shortcuts_for_exact_draws_follow_the_posterior(evidence):
    net = network()
    draws = net.sample(
        KEY, 20_001, {name: [value] if 0 in evidence else value for name, value in evidence.items()}
    )
    draws, posterior = np.reshape(draws, (-1, 12)), net.query(net.names, evidence)
    assert_close(
        draws.mean(0, float),
        np.var(np.array(draws, float), 0),
        posterior.mean,
        posterior.variance,
        len(draws),
    )
    np.testing.assert_allclose(np.cov(draws.T), posterior.covariance, atol=0.08)


@pytest.mark.slow
def test_samplers_run_under_jit_vmap_and_grad():
    net, values = network().do({0: 1.0}), jnp.array([-1.0, 2.0])

    @jax.jit
    @jax.vmap
    def means(value):
        return jnp.stack(
            [
                net.gibbs(KEY, 4000, {3: value}).mean,
                net.likelihood_weighting(KEY, 20_000, {3: value}).mean,
                net.rejection_sample(KEY, 4000, {3: (value - 0.1, value + 0.1)}).draws.mean(0),
            ]
        )

    np.testing.assert_allclose(means(values).swapaxes(0, 1), [net.marginals({3: values}).mean] * 3, atol=0.15)
    estimate = jax.grad(lambda net: net.likelihood_weighting(KEY, 20_000, EVIDENCE).log_prob)(net)
    exact = jax.grad(lambda net: net.log_prob(EVIDENCE))(net)
    np.testing.assert_allclose(estimate.coefficients, exact.coefficients, atol=0.05)


def test_what_a_method_cannot_do_is_named():
    net, exact = network(), network(variances=np.arange(12) != 3)
    for call, error, message in (
        (lambda: net.rejection_sample(KEY, 20_000, {3: 1.0}), pj.InputError, "exact value of 3"),
        (
            lambda: net.rejection_sample(KEY, 20_000, {3: (2, 1)}),
            pj.InputError,
            "interval of 3 needs low <= high",
        ),
        (lambda: net.rejection_sample(KEY, 20_000, {3: (50, None)}), pj.SolveError, r"share of 0\).*gibbs"),
        (lambda: net.likelihood_weighting(KEY, 100_000, {3: (50, None)}), pj.SolveError, "no draw agrees"),
        (lambda: net.likelihood_weighting(KEY, 0, {}), pj.InputError, "number of draws"),
        (lambda: net.gibbs(KEY, 10, {3: np.zeros(5)}), pj.InputError, "one row of evidence"),
        (lambda: net.belief_propagation(damping=1), pj.InputError, "damping must be"),
        (lambda: exact.gibbs(KEY, 20_000), pj.InputError, "3 has variance 0"),
        (lambda: exact.likelihood_weighting(KEY, 100_000, EVIDENCE), pj.InputError, "3 has variance 0"),
        (lambda: exact.belief_propagation(EVIDENCE), pj.InputError, "3 has variance 0"),
    ):
        with pytest.raises(error, match=message):
            call()
    stiff = network(variances=np.where(np.arange(12) == 3, 1e-12, 1))
    with pytest.raises(eqx.EquinoxRuntimeError, match="did not come to agree"):
        eqx.filter_jit(lambda net: net.gibbs(KEY, max_sweeps=200).draws)(stiff)
