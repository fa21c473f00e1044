"""Each mistake is refused before anything is compiled, with its cause."""

import numpy as np
import pandas as pd
import pytest

import pgmjax as pj

from .models import chain, crossed, recession

NET, NAMED, HUGE = crossed(3, 4), crossed(["auto", "oil"], 2), chain(10**9, 10**9, 10**9)


def network(nodes, **domains):
    nodes = {
        atom: pj.Linear(0.0, dict.fromkeys(parents, 1.0), variance=1.0) for atom, parents in nodes.items()
    }
    return pj.LiftedNetwork(nodes, domains)


def relational(*ends, variance=1.0, where=None):
    return pj.RelationalModel(
        [pj.RelationalNormal(*ends, variance=variance, where=where)], {"S": ["a", "b"], "S2": "S"}
    )


def frame(**columns):
    return {"L(X, Y)": pd.DataFrame(columns)}


MISTAKES = {
    "unknown atom 'Q'": lambda: NET.query(["Q(1)"]),
    "nearest name is 'Market'": lambda: recession().query(["Recession"], {"market(0)": 1}),
    r"cannot read the atom 'A\(1'": lambda: NET.query("A(1"),
    "position 3 is outside X, which runs from 0 to 2": lambda: NET.query(["A(3)"]),
    "position -1 is outside Y": lambda: NET.log_prob({"B(Y)": ([0, -1], [1, 2])}),
    "position 4,294,967,296 is outside": lambda: NET.marginals("A(X)", at=[2**32]),
    "'autos'; the nearest name is 'auto'": lambda: NAMED.query(["A('autos')"]),
    "have no names, so 'auto' is unknown": lambda: NET.query(["A('auto')"]),
    "unknown object of X.*'gas'": lambda: NAMED.log_prob(frame(X=["oil", "gas"], Y=0, value=1)),
    "row 1 has no object for X": lambda: NAMED.log_prob(frame(X=["oil", None], Y=0, value=1)),
    "one column called 'value'": lambda: NAMED.log_prob(frame(X=["oil"], Y=0, y=1)),
    "a tuple begins with columns": lambda: NAMED.log_prob({"A(X)": (1.0, 2.0)}),
    "'X' has other objects": lambda: NET.log_prob({"L(0, Y)": pd.DataFrame({"X": [1], "Y": 0, "value": 1})}),
    "positions or names": lambda: crossed([2, 0, 1], 2).marginals("A(X)", at=pd.Series([2, 0])),
    "needs a name; found nan": lambda: crossed(np.array([1, np.nan]), 2),
    r"unknown node 'L\(0, 3\)'": lambda: pj.partition(NET, learn={"variances": ["L(0, 3)"]}),
    "whole numbers": lambda: NET.log_prob({"A(X)": ([0.5], [1])}),
    r"L\(X, Y\) takes 2 argument\(s\); found 1": lambda: NET.query(["L(1)"]),
    "Y is not over the domain": lambda: NET.log_prob({"L(Y, X)": np.zeros((4, 3))}),
    r"shape \(3, 4\).*found \(4, 3\)": lambda: NET.log_prob({"L(X, Y)": np.zeros((4, 3))}),
    r"shape \(1000000000,\)": lambda: HUGE.log_prob({"R(X)": 1.0}),
    "a column of positions for each": lambda: NET.log_prob({"L(X, Y)": ([0], [1.0])}),
    "by position or by name": lambda: NAMED.log_prob({"A(X)": pd.Series({"oil": 1, "auto": 2})}),
    r"two values for L\(1, 2\)": lambda: NET.log_prob({"L(X, Y)": ([0, 1, 1], [0, 2, 2], [1, 2, 3])}),
    r"two values for A\('oil'\)": lambda: NAMED.log_prob({"A(X)": [1, 2], "A('oil')": 1}),
    "batches of the evidence": lambda: NET.log_prob({"A(0)": [1, 2], "B(Y)": np.zeros((3, 4))}),
    "planned for other domains": lambda: NAMED.log_prob(NET.evidence({"A(0)": 1})),
    "the evidence on A: position 2": lambda: crossed(2, 4).log_prob(NET.evidence({"A(2)": 1})),
    "a mean divides once": lambda: NET.query(["A(+X) / |Y|"]),
    r"cycle: 'A\(X\)' -> 'B' -> 'A\(X\)'": lambda: network({"A(X)": ["B"], "B": ["A(X)"]}, X=2),
    r"unknown parent of A\(X\): 'C'": lambda: network({"A(X)": ["C(X)"]}, X=2),
    "A is defined twice": lambda: network({"A(X)": [], "A(Y)": []}, X=2, Y=2),
    "X has no entry in `domains`": lambda: network({"A(X)": []}),
    "domain of X is empty": lambda: network({"A(X)": []}, X=0),
    "domain of Y is empty": lambda: NET.with_domains({"Y": []}),
    "unknown logical variable 'W'": lambda: NET.with_domains({"W": 3}),
    "'a' appears twice": lambda: NET.with_domains({"X": ["a", "a"]}),
    "a size up to 1e15; found 2.5": lambda: NET.with_domains({"X": 2.5}),
    "round in a cycle": lambda: network({"A(X)": []}, X="Y", Y="X"),
    "cannot be lifted: it uses the domain of X twice": lambda: network({"F(X, X2)": []}, X=3, X2="X"),
    r"F\(S, S\) cannot be lifted": lambda: relational("F(S, S)"),
    '"sum" or "mean"; found \'max\'': lambda: pj.LiftedNetwork({"A": pj.Linear(variance=1, aggregate="max")}),
    r"not negative; found -1 for 'B\(Y\)'": lambda: NET.with_parameters(variances=[1, -1, 1]),
    "variance must be positive": lambda: relational("M(S)", variance=0.0),
    "compares a logical variable with an object": lambda: relational("M(S)", "N(S2)", where="S != S2"),
    "name goes in quotes": lambda: relational("M(S)", where="S != a"),
    "cannot read the constraint": lambda: relational("M(S)", where="S > 1"),
    r"Recession, Market\(S\), Loss\(S, B\), Revenue\(B\) can float": lambda: recession().query(["Recession"]),
    r"improper: M\('a'\) can float": lambda: relational("M(S)", where="S != 'a'").joint(),
    "3,000,000,000 nodes.*too many for memory": HUGE.ground,
    "variables, too many for memory": recession(10**9, 10**9).ground,
    "Pick some with `at=`": lambda: HUGE.marginals("R(X)"),
    "To draw some of them": lambda: HUGE.sample(None),
    "covariance is dense": lambda: HUGE.query("R(X)"),
    "no cell is observed": lambda: pj.fit(NET, {"A(0)": np.nan}),
    r"learns \['shifts', 'variances'\]": lambda: pj.fit(
        recession(), {"Market(0)": 1}, learn={"intercepts": True}
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(pj.InputError, match=message):
        MISTAKES[message]()


def test_cells_that_link_too_many_objects_are_refused():
    x, y = np.divmod(np.unique(np.random.default_rng(0).integers(15_000**2, size=600_000)), 15_000)
    with pytest.raises(pj.InputError, match="too densely linked"):
        crossed(15_000, 15_000).log_prob({"L(X, Y)": (x, y, np.zeros(len(x)))})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "reads version 1"),
        ('"variance": 1.0', '"variance": "1"', '"variance" cannot be "1"'),
        ('"aggregate"', '"agregate"', 'unknown member "agregate"'),
        ('"X": 3', '"X": 3, "X": 4', "'X' appears twice"),
        ("}\n", "", "not JSON"),
    ],
)
def test_a_damaged_file_is_named(tmp_path, old, new, message):
    NET.save(path := tmp_path / "net.json")
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(pj.InputError, match=f"net.json.*{message}"):
        pj.LiftedNetwork.load(path)
