"""The cases that PSL 2.4.0 itself recorded, through the command line."""

import json
from pathlib import Path

import pytest

CASES = Path(__file__).parent / "cases"

ERRORS = {
    "error_conjunction_in_head": "line 1, column 18: expected one literal",
    "error_missing_target": "neither a target nor observed: Bloom('c')",
    "error_observed_and_target": "line 1: Bloom('a') is both observed and a target",
    "error_unbound_variable": "nothing binds the variable Y",
    "error_value_out_of_range": "sunny_obs.txt, line 2: the value 1.5 is outside [0, 1]",
}

# Where PSL is wrong. Each atom's value sets the derivative of its energy, in the comment, to 0.
SUNNY = {"a": 0.9, "b": 0.6, "c": 0.2, "d": 0.0, "e": 0.0}
DEPARTURES = {
    # (2 + 5 + 1) (s - y)^2 + 0.5 y^2
    "quirk_duplicate_rule": {("BLOOM", x): 8 * s / 8.5 for x, s in SUNNY.items()},
    # 2 (1 - n y)^2 + 0.5 n y^2, over a union of n kinds
    "quirk_filter_disjunction": {
        **{("KIND", x, kind): 2 / 6.5 for x in "ab" for kind in ("fern", "iris", "rose")},
        **{("KIND", "c", kind): 2 / 4.5 for kind in ("iris", "rose")},
    },
    # 5 (1 - y)^2 + 4 (2 y - 1)^2 + 0.5 y^2, and 3 (0.5 - y)^2 + 0.5 y^2
    "quirk_dropped_hinges": {
        **{("BLOOM", x): 13 / 21.5 for x in SUNNY},
        **{("PAIR", x, y): 1.5 / 3.5 for x in "abc" for y in "abc"},
    },
    # 2 (0.4 - 0.5 y)^2 + 0.5 y^2, and a rule that always holds
    "quirk_greedy_coefficient": {**{("BLOOM", x): 0.4 for x in SUNNY}, **{("WEEDY", x): 0.0 for x in SUNNY}},
}
AGREEMENTS = sorted({path.parent.name for path in CASES.glob("*/model.json")} - {*ERRORS, *DEPARTURES})


def solve(command, name, folder):
    status, printed, log = command(
        "psl", "-c", CASES / name / "model.json", "-o", folder, "--report", folder / "r.json"
    )
    assert status == 0, log
    rows = [
        (path.stem, *line.split("\t"))
        for path in folder.glob("*.txt")
        for line in path.read_text("utf-8").splitlines()
    ]
    return (
        {row[:-1]: float(row[-1]) for row in rows},
        json.loads((folder / "r.json").read_text()),
        printed,
        log,
    )


@pytest.mark.parametrize("name", AGREEMENTS)
def test_agrees_with_psl(command, name, tmp_path):
    expected = json.loads((CASES / name / "expected.json").read_text("utf-8"))
    atoms, report, _, log = solve(command, name, tmp_path)
    recorded = {
        (predicate, *row[:-1]): row[-1] for predicate, rows in expected["atoms"].items() for row in rows
    }
    assert atoms == pytest.approx(recorded, abs=1e-3)
    assert report["ground_rules"] == expected["ground_rules"]
    assert report["energy"] == pytest.approx(expected["objective"], rel=1e-3)
    assert report["gap"] <= 1e-4 and report["violation"] <= 1e-4
    assert "PSL's answer may differ" not in log


@pytest.mark.parametrize("name", DEPARTURES)
def test_is_right_where_psl_is_wrong_and_says_so(command, name, tmp_path):
    atoms, _, _, log = solve(command, name, tmp_path)
    assert atoms == pytest.approx(DEPARTURES[name], abs=1e-3)
    assert "PSL's answer may differ" in log


@pytest.mark.parametrize("name", ERRORS)
def test_refuses_what_psl_refuses(command, name, tmp_path):
    status, printed, log = command("psl", "-c", CASES / name / "model.json", "-o", tmp_path / "out")
    assert (status, printed) == (1, "")
    assert ERRORS[name] in log
    assert not (tmp_path / "out").exists()


def test_prints_evaluations_as_psl_does(command, tmp_path):
    recorded = json.loads((CASES / "config_evaluators" / "expected.json").read_text())["evaluations"]
    _, report, printed, _ = solve(command, "config_evaluators", tmp_path)
    # PSL forgets to reverse the ranking for the negative class, which here mirrors the positive one.
    recorded[0] = recorded[0].replace("Negative Class AUPRC: 0.333333", "Negative Class AUPRC: 0.791667")
    assert sorted(printed.splitlines()) == recorded
    assert report["metrics"]["KIND"] == {"accuracy": pytest.approx(2 / 3)}
    assert report["metrics"]["BLOOM"].keys() >= {"auroc", "auprc", "mse", "mae", "f1", "accuracy"}


def test_names_hard_rules_that_observations_break(command, tmp_path):
    *_, log = solve(command, "logical_trivial", tmp_path)
    assert "`Sunny(X) -> Wet(X) .`" in log and "X = 'a'; X = 'c'" in log
