"""The forms of evidence, batches, JAX's transforms, sampling and files."""

import json
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pgmjax as pj
from pgmjax.gaussian._arrays import aligned
from pgmjax.lifted._programs import bounded_jit

from .models import NEWS, chain, crossed, recession
from .reference import random_evidence, random_network, random_relational

slow = pytest.mark.slow

TABLE = np.array([[1.0, np.nan, 0.5], [2.0, np.nan, -1.0]])


def test_every_form_of_evidence_means_the_same():
    net = crossed(["it's", "b"], [1002, 7, 30])
    columns = {
        "Y": [1002, 30, 1002, 30, 7],
        "X": ["it's", "it's", "b", "b", "b"],
        "value": [1.0, 0.5, 2.0, -1.0, None],
    }
    forms = [
        {"L(X, Y)": TABLE},
        {"L(X,Y)": np.ma.masked_invalid(TABLE)},
        {"L(X, Y)": ([0, 0, 1, 1], [0, 2, 0, 2], [1, 0.5, 2, -1])},
        {"L(X, Y)": (columns["X"], ["1002", "30", "1002", "30", "7"], columns["value"])},
        *({"L(X, Y)": frame(columns)} for frame in (pd.DataFrame, pl.DataFrame, pa.table)),
        {"L(X, Y)": pd.DataFrame(columns).astype({"X": "category", "Y": float, "value": "Float64"})},
        {r"L('it\'s', Y)": TABLE[0], "L(1, '1002')": 2.0, 'L("b", 2)': -1.0, "L(1, 1)": np.nan},
    ]
    expected = net.ground().log_prob(
        {r"L('it\'s', '1002')": 1, r"L('it\'s', '30')": 0.5, "L('b', '1002')": 2, "L('b', '30')": -1}
    )
    for evidence in forms:
        planned = net.evidence(evidence)
        (cells,), (places,) = planned.pattern.observed, planned.pattern.places
        table = np.full((2, 3), np.nan)
        table[cells.positions] = planned.table()[places]
        assert_array_equal(table, TABLE)
    assert_allclose(net.log_prob(forms[4]), expected, rtol=1e-6)


@slow
def test_at_picks_instances():
    net, evidence = crossed(["a", "b"], 3), {"L(X, Y)": TABLE}
    whole = net.marginals("L(X, Y)", evidence)
    assert_array_equal(whole.mean[:, ::2], TABLE[:, ::2])
    assert_array_equal(whole.variance[:, ::2], 0)
    for at in ([1, 0], [1, 2]), (["b", "a"], [1, 2]), pd.DataFrame({"X": ["b", "a"], "Y": [1, 2]}):
        assert_allclose(net.marginals("L(X, Y)", evidence, at=at).mean, whole.mean[[1, 0], [1, 2]], rtol=1e-6)
    assert_allclose(net.marginals("L(X, +Y) / |Y|", evidence).mean, whole.mean.mean(1), rtol=1e-6)
    assert net.marginals("A(X)", evidence, at=[]).mean.shape == (0,)


@slow
@pytest.mark.parametrize("build", [random_network, random_relational])
def test_each_row_of_a_batch_may_have_its_own_gaps(float64, build):
    random = np.random.default_rng(5)
    model, ground = build(random, count=3)
    rows = np.where(
        random.random((2, 2, len(ground.cells))) < 0.4, np.nan, random.normal(size=len(ground.cells))
    )
    evidence = {atom: rows[..., ground.of(atom[:2])] for atom in model.atoms}
    found, log_prob = model.marginals(model.atoms[0], evidence), model.log_prob(evidence)
    for row in np.ndindex(2, 2):
        (mean, covariance), cells = ground.posterior(rows[row]), ground.of(model.atoms[0][:2])
        assert_allclose(
            [found.mean[row], found.variance[row]], [mean[cells], covariance.diagonal()[cells]], atol=1e-8
        )
        assert_allclose(log_prob[row], ground.log_prob(rows[row]), atol=1e-8)
    with pytest.raises(pj.InputError, match="different gaps"):
        model.query(model.atoms[0], evidence)


def test_a_batch_shares_a_covariance_and_each_row_has_a_status():
    net = chain(4)
    posterior = net.query(["S(1)"], {"S(2)": np.array([-1.5, 0.5, np.inf])}, throw=False)
    assert_allclose(posterior.mean[:, 0], [-1.5, -0.5, 0], atol=1e-6)
    assert_allclose(posterior.covariance, [[6]], rtol=1e-6)
    assert posterior.status.tolist() == [0, 0, pj.Status.invalid_input]
    with pytest.raises(pj.InputError, match=r"row 2: the value of S\(2\) is infinite"):
        net.query(["S(1)"], {"S(2)": np.array([-1.5, 0.5, np.inf])})


@slow
def test_one_trace_serves_every_size_that_it_is_right_for():
    traces = []

    @jax.jit
    def spread(net):
        traces.append(None)
        return net.query(["S(1)"], {"S(2)": 0.0}).variance[0]

    for n in 10, 10**9, 3 * 10**12:
        assert_allclose(spread(chain().with_domains({"X": n, "Y": n})), 4 + 4 * n / (4 + n), rtol=1e-6)
    assert len(traces) == 1
    with pytest.raises(pj.InputError, match="position 2 is outside Y"):
        spread(chain(m=2))
    means = jax.jit(lambda net: net.marginals("R(X)").mean)
    assert [len(means(chain(n))) for n in (3, 5, 3)] == [3, 5, 3]
    returned = jax.jit(lambda net: net)
    stale = [returned(chain(n)) for n in (3, 5)][1]
    assert stale.domains["X"] == 5
    assert jax.jit(lambda net: net.marginals("R(X)", throw=False).status)(stale) == pj.Status.invalid_input
    assert len(means(stale.with_domains({}))) == 5


@slow
@pytest.mark.parametrize("build", [random_network, random_relational])
def test_gradients_match_finite_differences(float64, method, build):
    random = np.random.default_rng(11)
    model, ground = build(random, count=3, largest=5)
    evidence = model.evidence(random_evidence(random, ground, ["cells", "part"])[0])
    params, rest = pj.partition(model)

    @jax.jit
    @jax.value_and_grad
    def score(inputs):
        model, evidence = pj.combine(inputs[0], rest), inputs[1]
        found = model.marginals(model.atoms, evidence).values()
        return model.log_prob(evidence) + sum(
            jnp.sin(each.mean).sum() + each.variance.sum() for each in found
        )

    inputs = params, evidence
    direction = jax.tree.map(lambda leaf: random.normal(size=leaf.shape), inputs)
    ahead, behind = (
        score(jax.tree.map(lambda x, d, h=h: x + h * d, inputs, direction))[0] for h in (1e-6, -1e-6)
    )
    slope = sum(map(np.vdot, *map(jax.tree.leaves, (score(inputs)[1], direction))))
    assert_allclose(slope, (ahead - behind) / 2e-6, rtol=1e-6)


def test_planned_evidence_under_jit_vmap_and_grad_in_float32():
    net = chain(4, 3)
    planned = net.evidence({"S(Y)": [np.nan, np.nan, 0.0], "R(0)": np.nan})

    def mean(net, values):
        return net.query(["S(1)"], planned.with_values({"S(Y)": values})).mean[0]

    by_model, by_values = jax.jit(jax.vmap(eqx.filter_grad(lambda both: mean(*both)), ((None, 0),)))(
        (net, jnp.array([[9, 9, 0.5], [np.nan, 9, -1.5]]))
    )
    assert_allclose(by_values, [[0, 0, 0.5]] * 2, rtol=1e-6)
    assert_allclose(by_model.variances, [[1 / 8, -1 / 8, 0], [0, 0, 0]], atol=1e-6)
    with pytest.raises(pj.InputError, match=r"S\(2\) is NaN, but was planned as observed"):
        mean(net, np.full(3, np.nan))


@slow
@pytest.mark.parametrize("build", [random_network, random_relational])
def test_draws_have_the_posteriors_moments(method, build):
    random = np.random.default_rng(4)
    model, ground = build(random, count=3)
    evidence, values = random_evidence(random, ground, ["single", "cells"])
    (mean, covariance), count = ground.posterior(values), 20_000
    draws = np.zeros((count, len(mean)))
    for atom, drawn in model.sample(jax.random.key(0), count, evidence).items():
        draws[:, ground.of(atom[:2])] = drawn
    deviation = np.sqrt(covariance.diagonal()) + 1e-4
    assert (abs(draws.mean(0) - mean) <= 5 * deviation / count**0.5).all()
    assert (abs(np.cov(draws.T) - covariance) <= 7 * np.outer(deviation, deviation) / count**0.5).all()


def test_saving_keeps_every_digit_and_name(tmp_path):
    net = crossed(["é", "it's"], 10**12).with_parameters(variances=[0.1, 1 / 3, 0], coefficients=[1e-3, 7])
    for model in net, recession(["stock", "auto"]).eliminate("Revenue(B)"):
        model.save(tmp_path / "model.json")
        loaded = type(model).load(tmp_path / "model.json")
        assert eqx.tree_equal(loaded, model) and loaded.domains == model.domains
        assert_array_equal(
            np.concatenate(loaded.precise_parameters), np.concatenate(model.precise_parameters)
        )
    with pytest.raises(pj.InputError, match="not a saved LiftedNetwork, but a RelationalModel"):
        pj.LiftedNetwork.load(tmp_path / "model.json")


@pytest.mark.parametrize("kind", [pj.LiftedNetwork, pj.RelationalModel])
def test_files_of_version_1_open_whole(kind, tmp_path):
    original = Path(__file__).parent / "saved" / f"{kind.__name__}.1.json"
    (tmp_path / "windows.json").write_text(original.read_text("utf-8"), "utf-8-sig", newline="\r\n")
    kind.load(tmp_path / "windows.json").save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text("utf-8")) == json.loads(original.read_text("utf-8"))


def test_a_constraint_leaves_out_a_named_object():
    model = pj.RelationalModel(
        [
            pj.RelationalNormal("Market(S)", "Market(S2)", variance=1.0, where="S != 'stock' & S != S2"),
            pj.RelationalNormal("Market('stock')", 2.0, variance=0.5),
        ],
        {"S": ["auto", "stock", "oil"], "S2": "S"},
    )
    precision = np.array([[3, -1, -2], [-1, 4, -1], [-2, -1, 3]])
    found = model.query("Market(S)")
    assert found.names == ("Market('auto')", "Market('stock')", "Market('oil')")
    assert_allclose(found.covariance, np.linalg.inv(precision), rtol=1e-6)
    assert_allclose(found.mean, 2, rtol=1e-6)
    assert recession().log_prob({"Market(0)": NEWS["Market(0)"]}) == pytest.approx(0, abs=1e-6)


def test_planned_evidence_keeps_its_own_values_and_gaps():
    values = aligned((4096,), np.dtype(np.float32))
    values[:] = 1
    planned = chain(4096).evidence({"R(X)": values})
    values[:] = 5
    assert_array_equal(planned.table(), 1)
    planned = chain(2).evidence({"R(X)": [[1, np.nan], [np.nan, 2]]})
    assert_array_equal(
        planned.with_values({"R( X )": np.full((2, 2), 3)}).table(), [[3, np.nan], [np.nan, 3]]
    )


def test_dates_name_objects():
    frame = pd.DataFrame({"X": pd.to_datetime(["2020-01-02", "2020-01-01"]).as_unit("ns"), "value": [1, 2]})
    (cells,) = chain(frame.X.sort_values().unique()).evidence({"R(X)": frame}).pattern.observed
    assert cells.positions[0].tolist() == [1, 0]


@slow
def test_what_the_host_makes_from_sizes_is_not_mapped_over_them():
    both = jax.tree.map(lambda *leaves: jnp.stack(leaves), recession(3, 4), recession(3, 400))
    with pytest.raises(eqx.EquinoxRuntimeError, match="other domain sizes"):
        eqx.filter_jit(eqx.filter_vmap(lambda model: model.eliminate("Revenue(B)").variances))(both)


def test_old_programs_are_dropped(monkeypatch):
    monkeypatch.setattr("pgmjax.lifted._programs.MOST_PROGRAMS", 2)
    monkeypatch.setattr("pgmjax.lifted._programs._functions", [])
    monkeypatch.setattr("pgmjax.lifted._programs._traces", [])
    traced = []
    double = bounded_jit(lambda x: traced.append(len(x)) or 2 * x)
    for size in 1, 2, 1, 3, 1:
        assert_array_equal(double(np.ones(size)), 2)
    assert traced == [1, 2, 3, 1]
