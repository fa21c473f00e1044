"""Explanations, summaries and the lists of ground rules."""

import json
import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgmjax as pj

RULES = """
    2: Classifier(D, T) -> Topic(D, T) ^2
    1: Cites(A, B) & Topic(A, T) -> Topic(B, T) ^2
    0.5: Topic(D, T) = 0.4 ^2
    Topic(D, +T) = 1 .
"""
CASES = sorted(path for path in (Path(__file__).parent / "cases").glob("*/model.json"))


def topics(**options):
    random = np.random.default_rng(0)
    atoms = [(paper, topic) for paper in range(8) for topic in ("ml", "it's")]
    cites = {tuple(pair) for pair in random.integers(8, size=(25, 2)).tolist()}
    return pj.Program(RULES).ground(
        observations={
            "Cites": sorted(cites),
            "Classifier": [(*atom, random.random()) for atom in atoms],
            "Topic": [(0, "ml", 0.9), (0, "it's", 0.1)],
        },
        targets={"Topic": atoms[2:]},
        **options,
    )


def test_forces_are_the_slope_of_the_energy_and_balance_at_the_optimum():
    grounding = topics(inputs=["Classifier"])
    mrf = grounding.mrf.with_weights([3, 2, 1])
    mrf = mrf.with_inputs({"Classifier": 1 - mrf.inputs["Classifier"]})
    value = np.array(pj.map_state(mrf, pj.ADMM(tolerance=1e-6)).value, float)
    for target, name in enumerate(grounding.atom_names(range(len(value)))):
        reasons = grounding.explain(value, name, mrf=mrf)
        step = 1e-3 * (np.arange(len(value)) == target)
        slope = (mrf.energy(value + step) - mrf.energy(value - step)) / 2e-3
        assert reasons.force[reasons.weight.notna()].sum() == pytest.approx(-float(slope), abs=5e-3)
        assert reasons.force.sum() == pytest.approx(0, abs=1e-9)
        assert reasons.force.abs().is_monotonic_decreasing and reasons.ground_rule.is_unique
        assert all(values[name] == value[target] for values in reasons["values"])


def test_an_explanation_spells_out_observations_and_kinks():
    grounding = pj.Program("""
        5: Near(X, Y) & !Shade(Y) & Bloom(X) -> Bloom(Y)
        2: !Bloom(X)
        1: Bloom(X) <= 0.9
        Bloom(+X) / |X| <= 1 .
    """).ground(
        observations={"Near": [("a", "b", 0.9)], "Shade": [], "Bloom": [("a", 0.8)]}, targets={"Bloom": ["b"]}
    )
    reasons = grounding.explain([0.7], "bloom( b )")
    assert reasons.ground_rule.tolist() == [
        "5.0: Near('a', 'b') & !Shade('b') & Bloom('a') -> Bloom('b')",
        "2.0: !Bloom('b')",
    ]
    assert reasons.force.tolist() == [2, -2] and reasons.distance.tolist() == pytest.approx([0, 0.7])
    assert reasons["values"][0] == {
        "Near('a', 'b')": 0.9,
        "Bloom('a')": 0.8,
        "Shade('b')": 0,
        "Bloom('b')": 0.7,
    }
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(grounding)).explain([0.7], 0), reasons)


def test_the_summary_adds_up():
    grounding = topics()
    solution = pj.map_state(grounding.mrf)
    summary = grounding.summary(solution.value)
    assert summary.rule.tolist() == str(pj.Program(RULES)).splitlines()
    assert summary.ground_rules.sum() == grounding.ground_rules
    for rule, weights in enumerate(np.diag(grounding.mrf.weights)):
        energy = grounding.mrf.with_weights(weights).energy(solution.value)
        assert summary.energy[rule] == pytest.approx(float(energy), rel=1e-5)
    assert summary.unsatisfied.tolist()[2:] == [0.5, 0] and np.isnan(summary.weight[3])
    assert grounding.summary(np.ones(14)).iloc[3].tolist()[2:] == [7, 0, 1, 1]


@pytest.mark.parametrize(
    ("atom", "message"),
    [
        ("Topic(0, ml)", "not a target: it is observed, as 0.9"),
        ("Topic(07, ml)", "no table lists it"),
        ("Topic(1)", "takes 2 argument"),
        ("Topics(1, ml)", "those with targets are Topic"),
        ("Topic(1, it's)", "expected an atom"),
        (14, "expected an atom"),
    ],
)
def test_a_wrong_atom_is_named(atom, message):
    with pytest.raises(pj.InputError, match=message):
        topics().explain(np.zeros(14), atom)


def test_the_command_lists_explains_and_sums_up(command, tmp_path):
    rules = ["2: Near(X, Y) & Bloom(X) -> Bloom(Y) ^2", "0.5: !Bloom(X)", "Bloom(+X) / |X| <= 0.9 ."]
    predicates = {
        "Near/2": {"observations": [["c", "a", 0.7]]},
        "Bloom/1": {"targets": [["a"], ["b"]], "observations": [["c", 0.9]]},
    }
    (config := tmp_path / "model.json").write_text(json.dumps({"rules": rules, "predicates": predicates}))
    status, printed, _ = command(
        *("psl", "-c", config, "--satisfaction", tmp_path / "s.txt", "--report", tmp_path / "run.json"),
        *("--summary", "--explain", "Bloom(a)"),
    )
    header, *rows = (line.split("\t") for line in (tmp_path / "s.txt").read_text().splitlines())
    assert status == 0 and header == ["Weight", "Squared?", "Rule", "Satisfaction"]
    assert {row[2]: float(row[3]) for row in rows} == pytest.approx(
        {
            "( ~( NEAR('c', 'a') ) | ~( BLOOM('c') ) | BLOOM('a') )": 1 - 0.125**2,
            "~( BLOOM('a') )": 1 - 0.475,
            "~( BLOOM('b') )": 1,
            "0.33333334 * BLOOM('c') + 0.33333334 * BLOOM('a') + 0.33333334 * BLOOM('b') <= 0.9": 1,
        },
        abs=1e-3,
    )
    assert re.search(
        r"\+0.(5|499)\d* +2.0: Near\('c', 'a'\) & Bloom\('c'\) -> Bloom\('a'\) \^2\n +Near.* = 0.7", printed
    )
    report = json.loads((tmp_path / "run.json").read_text())
    assert [row["ground_rules"] for row in report["summary"]] == [1, 2, 1]
    assert len(report["explanations"]["Bloom('a')"]) == 2
    assert command("psl", "-c", config, "--explain", "Bloom(z)")[0] == 1


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pgmjax.ProgramWarning")
def test_every_recorded_case_is_spelled_as_it_was_ground():
    from pgmjax.psl._output import ground_rule_lines

    checked = 0
    for path in CASES:
        try:
            grounding = pj.Project.load(path).ground()
        except pj.InputError:
            continue
        state = np.random.default_rng(0).random(len(grounding.truth))
        _, *rows = (line.split("\t") for line in ground_rule_lines(grounding, state))
        energy = sum(float(row[0]) * (1 - float(row[3])) for row in rows if row[0] != ".")
        assert len(rows) == grounding.ground_rules
        assert energy == pytest.approx(grounding.summary(state).energy.sum(), rel=1e-5, abs=1e-5)
        checked += 1
    assert checked > 30
