"""Fits against lme4's recorded ones, closed forms and SciPy's optimiser."""

import json

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize

import pgmjax as pj

from ..public import public
from .models import crossed, recession

slow = pytest.mark.slow

LEARN = {"intercepts": ["L(X, Y)"], "variances": True}


def grouped(rows, columns):
    nodes = {"A(X)": pj.Linear(variance=1.0), "L(X, Y)": pj.Linear(0.0, {"A(X)": 1.0}, variance=1.0)}
    return pj.LiftedNetwork(nodes, {"X": rows, "Y": columns})


@slow
@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("Dyestuff", ["Batch", "repeat", "Yield"]),
        ("Dyestuff2", ["Batch", "repeat", "Yield"]),
        ("Penicillin", ["plate", "sample", "diameter"]),
        pytest.param("InstEval", ["s", "d", "y"], marks=pytest.mark.optimised),
    ],
)
def test_fits_match_lme4(name, columns):
    folder = public("mixed")
    frame, expected = (
        pd.read_csv(folder / f"{name}.csv"),
        json.loads((folder / f"{name}.lme4.json").read_text())["ML"],
    )
    frame = frame.assign(repeat=frame.groupby(columns[0]).cumcount())[columns].set_axis(
        ["X", "Y", "value"], axis=1
    )
    net, evidence = (
        (grouped if "repeat" in columns else crossed)(frame.X.unique(), frame.Y.unique()),
        {"L(X, Y)": frame},
    )
    result = pj.fit(net, evidence, learn=LEARN)
    variances = [component["vcov"] for component in expected["varcomp"]]
    assert result.status == pj.Status.converged
    assert_allclose(result.model.variances, variances, rtol=1e-4, atol=1e-6 * variances[-1])
    assert_allclose(result.model.intercepts[-1], expected["fixed"]["(Intercept)"], rtol=1e-6)
    assert_allclose(-result.losses[-1], expected["loglik"], atol=1e-6, rtol=0)
    found = result.model.marginals(net.atoms[:-1], evidence).values()
    for factor, variable, (mean, variance, _) in zip(columns, "XY", found, strict=False):
        modes = (
            pd.DataFrame([each for each in expected["ranef"] if each["grpvar"] == factor])
            .set_index("grp")
            .loc[list(net.domains[variable])]
        )
        assert_allclose(mean, modes.condval, atol=2e-5 * variances[-1] ** 0.5)
        if "condsd" in modes:
            assert_allclose(variance, modes.condsd**2, rtol=1e-4, atol=1e-6 * variances[-1])


@pytest.mark.parametrize(("scale", "offset", "spread"), [(1, 0, 2), (1e-6, 1, 2), (1e6, -1e9, 30), (1, 5, 0)])
def test_groups_reach_the_closed_form_from_any_start(scale, offset, spread):
    random = np.random.default_rng(0)
    table = random.normal(size=(6, 5))
    table = offset + scale * (
        table - table.mean(1, keepdims=True) * (spread == 0) + spread * random.normal(size=(6, 1))
    )
    within = table.var(1, ddof=1).mean() if spread else table.var()
    result = pj.fit(grouped(6, 5), {"L(X, Y)": table}, learn={"intercepts": ["L"], "variances": True})
    intercepts, _, variances = result.model.precise_parameters
    assert result.status == pj.Status.converged
    assert_allclose(
        variances, [max(table.mean(1).var() - within / 5, 0), within], rtol=2e-4, atol=1e-6 * within
    )
    assert_allclose(intercepts, [0, table.mean()], atol=1e-4 * scale * (1 + spread), rtol=0)


@slow
def test_a_relational_model_reaches_the_greatest_likelihood(float64, method):
    random, model = np.random.default_rng(4), recession(6, 5)
    table = random.normal(size=(3, 6, 5)) + 2 * random.normal(size=(3, 6, 1)) + random.normal(size=(3, 1, 5))
    table[:, :2, :2] = np.nan
    evidence = model.evidence(
        {"Loss(S, B)": table, "Market(S)": np.nanmean(table, 2) + random.normal(size=(3, 6))}
    )

    def loss(x):
        return -model.with_parameters(shifts=[0, x[0], 0], variances=np.exp(x[1:])).log_prob(evidence).mean()

    best = minimize(loss, np.zeros(4), method="Nelder-Mead", options={"xatol": 1e-6, "fatol": 1e-10})
    result = pj.fit(model, evidence, learn={"shifts": [1], "variances": True})
    assert result.status == pj.Status.converged
    assert_allclose(result.losses[-1], best.fun, atol=1e-7, rtol=0)
    assert_allclose(result.model.variances, np.exp(best.x[1:]), rtol=1e-3)


@slow
def test_coefficients_and_an_optimiser_of_ones_own():
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    y = 2 - 3 * x + random.normal(size=200)
    net = pj.LiftedNetwork(
        {"A(X)": pj.Linear(variance=1), "B(X)": pj.Linear(0, {"A(X)": 0}, variance=1)}, {"X": 10**9}
    )
    evidence, (slope, intercept) = (
        {"A(X)": (np.arange(200), x), "B(X)": (np.arange(200), y)},
        np.polyfit(x, y, 1),
    )
    for optimizer in None, optax.lbfgs():
        model = pj.fit(net, evidence, optimizer=optimizer).model
        assert model.variances.dtype == np.float32
        expected = [x.mean(), intercept, slope, x.var(), np.var(y - slope * x)]
        assert_allclose(np.concatenate(model.precise_parameters), expected, atol=1e-3)


@slow
@pytest.mark.parametrize("n", [10**4, 10**9])
def test_parameters_that_the_data_cannot_tell_apart_stay_tame(n):
    random, (x, y) = np.random.default_rng(0), np.indices((40, 12)).reshape(2, -1)
    evidence = {
        "L(X, Y)": (x, y, 3 + random.normal(size=40)[x] + random.normal(size=12)[y] + random.normal(size=480))
    }
    nodes = {
        "R(X)": pj.Linear(1.0, variance=4.0),
        "S(Y)": pj.Linear(-3.5, {"R(X)": 0.5}, variance=4.0),
        "L(X, Y)": pj.Linear(0.0, {"R(X)": 1.0, "S(Y)": 1.0}, variance=0.3),
        "Unseen": pj.Linear(7.0, {"S(Y)": 2.0}, variance=5.0),
    }
    result = pj.fit(pj.LiftedNetwork(nodes, {"X": n, "Y": 10**9}), evidence)
    simpler = pj.fit(crossed(n, 10**9), evidence, learn=LEARN)
    assert result.status == pj.Status.converged and result.losses[-1] <= simpler.losses[-1] + 1e-6
    assert_allclose(result.model.log_prob(evidence), -result.losses[-1], rtol=1e-6)
    assert [part[-1] for part in result.model.precise_parameters] == [7, 2, 5]


@pytest.mark.parametrize("table", [np.zeros((6, 5)), np.arange(6.0)[:, None] / 7 + np.zeros(5)])
def test_evidence_that_fits_exactly_has_no_maximum(table):
    with pytest.raises(pj.SolveError, match="no maximum"):
        pj.fit(grouped(6, 5), {"L(X, Y)": table}, learn=LEARN)
