"""Exact answers and draws, against brute force."""

from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, norm

import pgmjax as pj
from tests.hybrid.reference import Reference, orchard
from tests.public import public

KEY = jax.random.key(0)
SAVED = Path(__file__).parent / "saved" / "orchard.json"
EVIDENCE = {"Price": 3.0, "Pests": 2}


def with_gaps(net, count):
    frame = net.table(net.sample(KEY, count))
    return frame.mask(np.random.default_rng(0).random(frame.shape) < 0.5)


@pytest.mark.parametrize("name", ["orchard", pytest.param("sangiovese", marks=pytest.mark.slow)])
def test_rows_with_gaps_match_brute_force(name, precision):
    path = SAVED if name == "orchard" else public("gaussian/sangiovese.json")
    net, reference = pj.HybridNetwork.load(path), Reference(path)
    frame, tolerance = with_gaps(net, 24), {"float32": 2e-5, "float64": 1e-10}[precision]
    marginals, densities = net.marginals(frame), net.log_prob(frame)
    places = [net.names.index(name) for name in reference.continuous]
    for at, row in frame.iterrows():
        density, mean, covariance, chances = reference.summary(row.dropna().to_dict())
        np.testing.assert_allclose(densities[at], density, tolerance, tolerance)
        np.testing.assert_allclose(np.asarray(marginals.mean)[at, places], mean, tolerance, tolerance)
        np.testing.assert_allclose(
            np.asarray(marginals.variance)[at, places], covariance.diagonal(), tolerance, tolerance
        )
        for node, expected in chances.items():
            np.testing.assert_allclose(marginals.probabilities[node][at], expected, tolerance, tolerance)


@pytest.mark.slow
def test_a_query_on_sangiovese_matches_brute_force():
    path, evidence = public("gaussian/sangiovese.json"), {"GrapeW": 0.4, "pH": -0.02, "SproutN": 0.1}
    reference = Reference(path)
    mixture = pj.HybridNetwork.load(path).query(reference.continuous, evidence)
    for found, expected in zip(
        (mixture.weights, mixture.means, mixture.covariances), reference.posterior(evidence)[2:], strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=2e-6)


def test_a_query_is_the_mixture():
    net, reference = orchard(), Reference(SAVED)
    mixture = net.query(["Rain", "Season", "Crop"], {"Price": 3.0})
    _, _, weights, means, covariances = reference.posterior({"Price": 3.0})
    _, mean, covariance, chances = reference.summary({"Price": 3.0})
    assert mixture.names == ("Rain", "Crop") and mixture.weights.shape == (6,)
    np.testing.assert_allclose(mixture.mean, mean[:0:-1], 1e-5)
    np.testing.assert_allclose(mixture.covariance, covariance[:0:-1, :0:-1], 1e-5)
    np.testing.assert_allclose(mixture.probabilities["Pests"], chances["Pests"], 1e-5)
    assert mixture.weights[mixture.states["Season"] == 1].sum() == pytest.approx(chances["Season"][1], 1e-5)
    density = weights @ [
        multivariate_normal(m[1:], c[1:, 1:]).pdf([2, 1]) for m, c in zip(means, covariances, strict=True)
    ]
    assert mixture.log_prob({"Crop": 2.0, "Rain": 1.0}) == pytest.approx(np.log(density), 1e-5)
    mass = weights @ norm(means[:, 1], covariances[:, 1, 1] ** 0.5).sf(3)
    assert mixture.probability("Crop", low=3) == pytest.approx(mass, 1e-5)
    np.testing.assert_allclose(np.cov(mixture.sample(KEY, 100_000).T), mixture.covariance, atol=0.02)

    batch = net.query("Crop", {"Price": [3.0, 3.0], "Season": [None, "wet"]})
    np.testing.assert_allclose(
        batch.mean[:, 0], [mean[1], reference.summary({"Price": 3.0, "Season": "wet"})[1][1]], 1e-5
    )
    assert batch.sample(KEY, 5).shape == (5, 2, 1) and batch.log_prob([1.0]).shape == (2,)
    np.testing.assert_allclose(
        net.query("Season", {"Price": 3.0}).probabilities["Season"], chances["Season"], 1e-5
    )


def test_complete_continuous_rows_are_classified():
    evidence = {"Price": 3.0, "Crop": 2.5, "Rain": 1.0}
    density, _, _, chances = Reference(SAVED).summary(evidence)
    assert orchard().log_prob(evidence) == pytest.approx(density, 1e-5)
    np.testing.assert_allclose(orchard().marginals(evidence).probabilities["Pests"], chances["Pests"], 1e-5)


@pytest.mark.parametrize("evidence", [{}, {"Season": "wet", "Rain": 1.0}, EVIDENCE])
def test_draws_follow_the_posterior(evidence):
    net, count = orchard(), 100_000
    density, mean, covariance, chances = Reference(SAVED).summary(evidence)
    frame = net.table(net.sample(KEY, count, evidence or None))
    continuous = frame[["Price", "Crop", "Rain"]].astype(float)
    error = np.sqrt(abs(covariance.diagonal()) / count)
    assert (abs(continuous.mean() - mean) <= 5 * error + 1e-6).all()
    np.testing.assert_allclose(continuous.cov(), covariance, 0.03, 0.02)
    np.testing.assert_allclose(
        frame["Pests"].value_counts(normalize=True, sort=False), chances["Pests"], atol=0.007
    )
    assert not ((frame["Season"] == "dry") & (frame["Pests"] == 5)).any()

    weighted = net.likelihood_weighting(KEY, count, evidence)
    error *= np.sqrt(count / weighted.effective_size)
    assert (abs(np.asarray(weighted.mean)[[0, 1, 3]] - mean) <= 5 * error + 1e-6).all()
    np.testing.assert_allclose(weighted.probabilities["Season"], chances["Season"], atol=0.02)
    assert weighted.log_prob == pytest.approx(density, abs=0.03)


@pytest.mark.slow
def test_gradients_match_finite_differences_under_jit():
    with jax.enable_x64(True):
        net = orchard()
        rows = np.array(net.sample(KEY, 6))
        rows[np.random.default_rng(0).random(rows.shape) < 0.5] = np.nan

        def total(net, rows):
            return net.log_prob(rows).sum() + net.marginals(rows).variance.sum()

        gradient, random = jax.jit(jax.grad(total))(net, rows), np.random.default_rng(1)
        direction = jax.tree.map(lambda leaf: leaf * random.normal(size=leaf.shape), net)
        ends = [
            total(jax.tree.map(lambda x, d, step=step: x + step * d, net, direction), rows)
            for step in (1e-6, -1e-6)
        ]
        slope = sum((a * b).sum() for a, b in zip(*map(jax.tree.leaves, (gradient, direction)), strict=True))
        assert float(slope) == pytest.approx(float(ends[0] - ends[1]) / 2e-6, 1e-6)


def test_too_many_states_are_refused_and_weighted_instead():
    coins = {f"C{at}": pj.Discrete({"tails": 0.5, "heads": 0.5}) for at in range(60)}
    readings = {
        f"R{at}": pj.Cases(f"C{at}", {"tails": pj.Linear(0, variance=1), "heads": pj.Linear(1, variance=1)})
        for at in range(60)
    }
    net = pj.HybridNetwork(coins | readings)
    with pytest.raises(pj.InputError, match=r"about 10\*\*18 joint states.*65,536.*likelihood_weighting"):
        net.marginals({"R0": 2.0})
    expected = 1 / (1 + np.exp(-1.5))
    assert net.likelihood_weighting(KEY, 20_000, {"R0": 2.0}).probabilities["C0"][1] == pytest.approx(
        expected, abs=0.015
    )
    known = pd.Series({**dict.fromkeys(list(coins)[1:], "heads"), "R0": 2.0})
    assert net.marginals(known).probabilities["C0"][1] == pytest.approx(expected, 1e-5)
