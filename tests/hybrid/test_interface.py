"""Files, tables, mistakes and fitting."""

import io
import json
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.mixture import GaussianMixture

import pgmjax as pj
from tests.hybrid.reference import orchard
from tests.public import public

KEY = jax.random.key(0)
SAVED = Path(__file__).parent / "saved" / "orchard.json"
COIN, NORMAL = pj.Discrete({"a": 0.5, "b": 0.5}), pj.Linear(variance=1.0)


def test_a_released_file_opens_and_saving_keeps_every_digit(tmp_path):
    assert pj.HybridNetwork.load(SAVED).nodes == orchard().nodes == pj.HybridNetwork(orchard().nodes).nodes
    orchard().save(tmp_path / "again.json")
    assert pj.HybridNetwork.load(tmp_path / "again.json").nodes == orchard().nodes
    with pytest.raises(pj.InputError, match=r"orchard.json.*HybridNetwork.load"):
        pj.GaussianNetwork.load(SAVED)


def test_sangiovese_is_saved_as_it_was_read(tmp_path):
    path = public("gaussian/sangiovese.json")
    pj.HybridNetwork.load(path).save(tmp_path / "again.json")
    before, after = (json.loads(x.read_text("utf-8")) for x in (path, tmp_path / "again.json"))
    assert before["cpds"] == after["cpds"] and sorted(before["arcs"]) == sorted(after["arcs"])


def test_every_kind_of_table_gives_the_same_rows():
    net = orchard()
    columns = {"Season": ["wet", None, "dry"], "Pests": [5, 2, None], "Price": [1.0, None, 4.0]}
    nan = np.nan
    expected = net.log_prob([[1, nan, 5, nan, 1], [nan, nan, 2, nan, nan], [4, nan, nan, nan, 0]])
    frame = pd.DataFrame(columns)
    for table in (
        columns,
        frame,
        frame.convert_dtypes(),
        frame.astype({"Season": "category"}),
        pl.DataFrame(columns),
        pa.table(columns),
    ):
        np.testing.assert_array_equal(net.log_prob(table), expected)
    assert net.log_prob({"Season": "dry", "Pests": 5}) == -np.inf


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ({"D": COIN}, "needs a discrete node and a continuous one"),
        (
            {"D": pj.Discrete({"a": 0.5, "b": 0.6}), "X": NORMAL},
            "probabilities of 'D' must be at least 0, and sum",
        ),
        ({"D": COIN, "X": pj.Linear(variance=0)}, "variances of 'X' must be finite and positive"),
        ({"D": COIN, "X": pj.Linear(0, {"D": 1}, variance=1)}, "'D' is the wrong kind of parent of 'X'"),
        ({"D": pj.Cases("X", {0: COIN}), "X": NORMAL}, "cannot have the continuous parent 'X'"),
        ({"D": COIN, "X": pj.Cases("D", {"a": NORMAL})}, "no node for 'X' given D = 'b'"),
        (
            {"D": COIN, "X": pj.Cases("D", {"a": NORMAL, "B": NORMAL})},
            "state of 'D': 'B'; the nearest name is 'b'",
        ),
        ({"D": COIN, "X": pj.Cases("D", {"a": NORMAL, "b": COIN})}, "of one of those kinds"),
        ({"D": pj.Cases("D", {"a": COIN, "b": COIN}), "X": NORMAL}, "cycle"),
        ({"D": pj.Discrete({"07": 0.5, "7": 0.5}), "X": NORMAL}, "read as the same"),
        ({"D": pj.Discrete({"a": 0.5, np.nan: 0.5}), "X": NORMAL}, "must be text, numbers or Booleans"),
    ],
)
def test_a_wrong_network_is_named(nodes, message):
    with pytest.raises(pj.InputError, match=message):
        pj.HybridNetwork(nodes)


def test_wrong_evidence_is_named():
    net = orchard()
    for evidence, message in (
        ({"Season": "Wet"}, "the nearest name is 'wet'"),
        ({"Pests": 1}, "1 is none of the states of 'Pests', which are 0, 2, 5"),
        ({"Season": np.array([0, 1])}, "Numbers stand for words only in an array"),
        ({"Season": True}, "True is none of the states"),
        (np.ones(5), "'Pests' is not the number of any of its states"),
        ({"Season": "dry", "Pests": 5}, "probability 0"),
        ({"Rain": np.inf}, "'Rain' is infinite"),
    ):
        with pytest.raises(pj.InputError, match=message):
            net.marginals(evidence)
    assert net.marginals({"Season": "dry", "Pests": 5}, throw=False).status == pj.Status.infeasible
    with pytest.raises(pj.InputError, match="takes one state"):
        net.likelihood_weighting(KEY, 20_000, {"Season": ["dry", "wet"]})
    with pytest.raises(pj.SolveError, match="no draw agrees"):
        net.likelihood_weighting(KEY, 20_000, {"Season": "dry", "Pests": 5})


def test_complete_rows_fit_by_counts_and_least_squares():
    net = orchard()
    frame = net.table(net.sample(KEY, 3000))
    blank = pj.HybridNetwork.from_edges(net.edges, net.states, net.names)
    with pytest.warns(pj.ProgramWarning, match="1 case.*'Crop' given Season = 'dry', Pests = 5"):
        result = pj.fit(blank, frame)
    nodes, wet = result.model.nodes, frame[frame["Season"] == "wet"]
    assert nodes["Pests"].nodes["wet"].probabilities == pytest.approx(
        wet["Pests"].value_counts(normalize=True).to_dict()
    )
    for case, rows in (("wet", 2), wet[wet["Pests"] == 2]), (("dry", 5), frame):
        rain, crop = (rows[name].to_numpy(float) for name in ("Rain", "Crop"))
        line, found = np.polyfit(rain, crop, 1), nodes["Crop"].nodes[case]
        assert [found.parents["Rain"], found.intercept] == pytest.approx(line)
        assert found.variance == pytest.approx(np.var(crop - np.polyval(line, rain)))
    assert result.losses[0] == pytest.approx(-float(result.model.log_prob(frame).mean()), 1e-5)
    only = pj.fit(net, frame, learn={"probabilities": ["Season"]}).model.nodes
    assert [name for name in only if only[name] != net.nodes[name]] == ["Season"]


@pytest.mark.slow
def test_a_latent_node_fits_as_a_gaussian_mixture():
    random = np.random.default_rng(0)
    cluster = random.choice(3, 1500, p=[0.2, 0.3, 0.5])
    x = random.normal(np.array([0, 4, 8])[cluster])
    points = np.stack([x, random.normal(np.array([1, -1, 0.5])[cluster] * x)], 1) + 100
    blank = pj.HybridNetwork.from_edges([("K", "X"), ("K", "Y"), ("X", "Y")], {"K": list("abc")})
    result = pj.fit(blank, {"K": np.nan, "X": points[:, 0], "Y": points[:, 1]})
    peer = GaussianMixture(3, tol=1e-9, reg_covar=0, max_iter=1000, random_state=0).fit(points)
    assert result.status == pj.Status.converged and result.losses.min() == pytest.approx(
        -peer.score(points), abs=1e-5
    )
    np.testing.assert_allclose(np.sort(result.model.probabilities), np.sort(peer.weights_), atol=1e-3)


@pytest.mark.slow
def test_rows_with_gaps_fit_at_least_as_well_as_the_truth():
    net = orchard()
    frame = net.table(net.sample(KEY, 400))
    frame = frame.mask(np.random.default_rng(0).random(frame.shape) < 0.2)
    result = pj.fit(pj.HybridNetwork.from_edges(net.edges, net.states, net.names), frame, tolerance=1e-6)
    assert 0 < result.model.log_prob(frame).mean() - net.log_prob(frame).mean() < 0.08


def test_any_step_leaves_a_valid_network():
    params, rest = pj.partition(orchard())
    random = np.random.default_rng(0)
    moved = pj.combine(jax.tree.map(lambda leaf: leaf + 50 * random.normal(size=leaf.shape), params), rest)
    assert pj.HybridNetwork(moved.nodes).probabilities.sum() == pytest.approx(3)


def test_the_command_fills_in_states(command, tmp_path):
    (rows := tmp_path / "rows.csv").write_text("Season;Pests;Price\r\n wet;2,0;3,5\r\nNA;;-1\r\n")
    status, printed, _ = command("query", SAVED, rows)
    result = pd.read_csv(io.StringIO(printed), sep=";", decimal=",")
    expected = orchard().marginals({"Season": ["wet", None], "Pests": [2, None], "Price": [3.5, -1]})
    assert status == 0 and result["Season"].tolist() == ["wet", "wet"]
    np.testing.assert_allclose(
        result[["Pests=0", "Pests=2", "Pests=5"]], expected.probabilities["Pests"], atol=1e-6
    )
    np.testing.assert_allclose(result["Crop_sd"] ** 2, expected.variance[:, 1], 1e-5)
    rows.write_text("Season\ndry\nWet\n")
    assert "line 3: unknown state of 'Season': 'Wet'" in command("query", SAVED, rows)[2]


def test_rows_in_groups_keep_their_order(monkeypatch):
    rows = {
        "Season": ["wet", None, "dry", None],
        "Pests": [5, None, 2, 0],
        "Price": 1.0,
        "Crop": 2.0,
        "Rain": 0.5,
    }
    together = orchard().log_prob(rows)
    monkeypatch.setattr("pgmjax.hybrid._rows.FEWEST_TO_GROUP", 0)
    np.testing.assert_allclose(orchard().log_prob(rows), together, 1e-6)


def two_states(states, distance=10.0):
    cases = {state: pj.Linear(distance * at, variance=1.0) for at, state in enumerate(states)}
    return pj.HybridNetwork(
        {"D": pj.Discrete(dict.fromkeys(states, 0.5)), **dict.fromkeys("XY", pj.Cases("D", cases))}
    )


def test_states_survive_what_files_and_numpy_do_to_them(tmp_path):
    net = two_states(np.array(["True", "False"]))
    for column in pd.Series([True, False, None]), np.ma.array([1, 0, 0], mask=[0, 0, 1]):
        assert net.marginals({"D": column}).mean[:, 1].tolist() == [0, 10, 5]
    net.save(tmp_path / "net.json")
    with jax.enable_x64(True):
        assert two_states([0.1, 0.2]).likelihood_weighting(KEY, 100, {"D": 0.2}).mean[0] == 0.2


def test_rare_components_keep_their_density_and_their_gradient():
    net = two_states("ab", distance=20.0)
    expected = net.log_prob({"X": 0.0, "Y": 40.0}) - net.log_prob({"X": 0.0})
    assert net.query("Y", {"X": 0.0}).log_prob([40.0]) == pytest.approx(float(expected))
    slope = jax.grad(lambda p: net.with_parameters(probabilities=p).log_prob({"X": 9.95}))(
        np.array([0.0, 1.0])
    )
    np.testing.assert_allclose(slope, [np.e - 1, 0], atol=1e-4)


@pytest.mark.slow
def test_a_rare_case_is_pooled_with_missing_cells_too():
    random = np.random.default_rng(0)
    x = random.normal(size=200)
    rows = {"D": ["a"] * 2 + ["b"] * 198, "X": np.append(x[:-1], np.nan), "Y": random.normal(x)}
    blank = pj.HybridNetwork.from_edges([("D", "Y"), ("X", "Y")], {"D": ["a", "b"]})
    with pytest.warns(pj.ProgramWarning, match="'Y' given D = 'a'"):
        assert pj.fit(blank, rows).model.variances.min() > 0.7
