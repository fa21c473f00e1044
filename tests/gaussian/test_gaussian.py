"""The dense distribution, against SciPy and closed forms."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.stats import multivariate_normal, norm

import pgmjax as pj

from .reference import COVARIANCE, LECTURE, MEAN, NAN, assert_close, log_density, posterior, slope

NAMES = "T1", "T2", "T3"
SINGULAR = np.array([[1.0, 2, 1], [2, 4, 2], [1, 2, 2]])


def test_the_two_forms(precision):
    inverse = np.linalg.inv(COVARIANCE)
    direct, dual = pj.Gaussian(MEAN, COVARIANCE), pj.Gaussian.from_information(inverse @ MEAN, inverse)
    assert_close(direct.precision, inverse)
    assert_close(direct.potential, inverse @ MEAN)
    assert_close(dual.mean, MEAN)
    assert_close(dual.covariance, COVARIANCE)


def test_marginals_by_position_and_by_name():
    for chosen in [2, 0], ["T3", "T1"]:
        found = pj.Gaussian(MEAN, COVARIANCE, NAMES).marginal(chosen)
        assert (found.names, found.mean.tolist()) == (("T3", "T1"), [4, 1])
        assert found.covariance.tolist() == [[8, -2], [-2, 4]]


@pytest.mark.slow
def test_a_matrix_of_several_blocks_at_mixed_scales(precision):
    random = np.random.default_rng(0)
    root, scales = random.normal(size=(70, 90)), 10 ** random.uniform(-6, 6, 70)
    mean, covariance, points = random.normal(size=70), root @ root.T, random.normal(size=(4, 70))
    scaled = pj.Gaussian(mean * scales, covariance * np.outer(scales, scales))
    expected = multivariate_normal(mean, covariance)
    assert_close(scaled.log_prob(points * scales), expected.logpdf(points) - np.log(scales).sum())
    assert_close(scaled.entropy(), expected.entropy() + np.log(scales).sum())
    found = scaled.condition({node: points[:, node] * scales[node] for node in range(40)})
    posteriors = [posterior(mean, covariance, np.append(point[:40], [NAN] * 30)) for point in points]
    assert_close(found.mean / scales[40:], [mean[40:] for mean, _ in posteriors])
    assert_close(found.covariance / np.outer(scales[40:], scales[40:]), posteriors[0][1][40:, 40:])


def test_products_add_information_and_match_names():
    first, second = (
        pj.Gaussian(MEAN, COVARIANCE, NAMES),
        pj.Gaussian([2.0, 1.0], [[2.0, 1], [1, 3]], ["U", "T1"]),
    )
    precision, potential = np.zeros((4, 4)), np.zeros(4)
    for places, part in ([0, 1, 2], first), ([3, 0], second):
        precision[np.ix_(places, places)] += np.linalg.inv(np.asarray(part.covariance, float))
        potential[places] += np.linalg.solve(np.asarray(part.covariance, float), part.mean)
    product = first * second
    assert product.names == (*NAMES, "U")
    assert_close(product.covariance, np.linalg.inv(precision))
    assert_close(product.mean, np.linalg.solve(precision, potential))
    vague = pj.Gaussian([0.0], [[1e12]]) * pj.Gaussian([3.0], [[1e-3]])
    assert_close(vague.variance, [1e-3])


def test_divergence_matches_names():
    other = np.diag([2.0, 3, 5]) + 1
    inverse = np.linalg.inv(other)
    expected = (
        np.trace(inverse @ COVARIANCE)
        - 3
        + MEAN @ inverse @ MEAN
        - np.linalg.slogdet(inverse @ COVARIANCE)[1]
    ) / 2
    first, second = (
        pj.Gaussian(MEAN, COVARIANCE, NAMES),
        pj.Gaussian(np.zeros(3), other[::-1, ::-1], NAMES[::-1]),
    )
    assert_close(first.kl_divergence(second), expected)


def test_interval_probabilities_reach_far_into_both_tails():
    gaussian = pj.Gaussian(MEAN, COVARIANCE, NAMES)
    low, high = np.array([0, -np.inf, 21, -np.inf]), np.array([2, -19, np.inf, np.inf])
    expected = [norm.cdf(0.5) - norm.cdf(-0.5), norm.sf(10), norm.sf(10), 1]
    np.testing.assert_allclose(gaussian.probability("T1", low, high), expected, rtol=2e-5)
    slope = jax.grad(lambda gaussian: gaussian.probability(0, high=1.0))(gaussian)
    assert_close(slope.mean, [-norm.pdf(0) / 2, 0, 0])
    assert pj.Gaussian(MEAN, np.zeros((3, 3))).probability(0, np.array([1, 1.5])).tolist() == [1, 0]


def test_independence():
    gaussian = pj.GaussianNetwork(LECTURE).joint()
    assert not gaussian.is_independent("T1", "T3")
    assert gaussian.is_independent("T1", "T3", given="T2")
    assert not gaussian.is_independent("T1", "T2", given=["T3"])


def test_a_singular_covariance(precision):
    gaussian = pj.Gaussian(np.zeros(3), SINGULAR, NAMES)
    sample = np.asarray(gaussian.sample(jax.random.key(0), (50_000,)))
    assert_close(np.cov(sample.T), SINGULAR, 0.02)
    assert_close(sample[:, 1], 2 * sample[:, 0])
    np.testing.assert_allclose(
        gaussian.log_prob([[1, 2, 1], [1, 3, 1]]), [norm.logpdf([1, 0]).sum(), -np.inf], 1e-6
    )
    assert_close(gaussian.condition({"T1": 1.0, "T2": 2.0}).mean, [1])
    with pytest.raises(pj.InputError, match=r"impossible.*'T1', 'T2'"):
        gaussian.condition({"T1": 1.0, "T2": 3.0})
    with pytest.raises(pj.InputError, match=r"singular.*'T2'"):
        _ = gaussian.precision


def test_gradients_through_building_and_conditioning():
    def found(mean, covariance):
        return pj.Gaussian(mean, covariance).condition({1: 0.5}).log_prob(jnp.array([0.3, 2.0]))

    def dense(at):
        mean, covariance = posterior(*at, [NAN, 0.5, NAN])
        return log_density(mean, covariance, np.array([0.3, NAN, 2.0]))

    direction = [np.array([1.0, -2, 0.5]), np.array([[1.0, 2, 0], [2, -1, 3], [0, 3, 1]])]
    gradient = jax.jit(jax.grad(found, (0, 1)))(MEAN, COVARIANCE)
    assert_close(sum(map(jnp.vdot, gradient, direction)), slope(dense, [MEAN, COVARIANCE], direction), 1e-5)


@pytest.mark.parametrize(
    ("covariance", "message"),
    [
        ([[1, 2, 0], [2, 1, 0], [0, 0, 1]], "positive semi-definite.*'T2'"),
        ([[0, 1, 0], [1, 0, 0], [0, 0, 1]], "positive semi-definite.*'T1'"),
        (np.array([[1, 1.0003, 0], [1.0003, 1, 0], [0, 0, 1]], "f4"), "positive semi-definite"),
        ([[1, 0.5, 0], [0, 1, 0], [0, 0, 1]], "symmetric"),
        (np.diag([1, 1, -1]), "'T3'.*negative"),
        (np.diag([1, NAN, 1]), "'T2' must be finite"),
        (np.eye(2), r"shapes \(3,\) and \(2, 2\)"),
    ],
)
def test_a_bad_covariance_is_refused(covariance, message):
    with pytest.raises(pj.InputError, match=message):
        pj.Gaussian(MEAN, covariance, NAMES)


def test_a_smooth_kernel_supports_its_own_draws(precision):
    points = np.linspace(0, 1, 20)
    kernel = np.exp(-((points[:, None] - points) ** 2) / 0.5).astype(precision)
    gaussian = pj.Gaussian(np.zeros(20), kernel)
    sample = gaussian.sample(jax.random.key(0), 20_000)
    assert_close(np.cov(sample.T), kernel, 0.03)
    assert np.isfinite(gaussian.log_prob(sample)).all()


def test_points_are_matched_by_name():
    gaussian = pj.Gaussian(MEAN, COVARIANCE, NAMES)
    assert gaussian.log_prob({"T3": 6.0, "T1": 1.0, "T2": 0.0}) == gaussian.log_prob([1, 0, 6])


def test_a_failed_row_stays_failed():
    post = pj.Gaussian(MEAN, COVARIANCE, NAMES).condition({"T3": np.array([6, np.inf])}, throw=False)
    for later in post.condition({"T2": 0.0}), post * post, post.marginal("T1"):
        assert later.status.tolist() == [pj.Status.converged, pj.Status.invalid_input]


def test_a_replaced_covariance_forgets_the_old_digits():
    gaussian = pj.Gaussian([0, 0], [[1e8, 1e8], [1e8, 1e8 + 1]])
    assert eqx.tree_at(lambda g: g.covariance, gaussian, jnp.eye(2)).condition({0: 0.0}).variance == 1
