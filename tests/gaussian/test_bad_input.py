"""Mistakes get errors that name the nodes, and files keep every digit."""

import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import pgmjax as pj

from .reference import LECTURE, NAN, assert_close


def lecture(**changes):
    return pj.GaussianNetwork(LECTURE | changes)


def from_arrays(**changes):
    arrays = {
        "parents": [0],
        "children": [1],
        "coefficients": [1.0],
        "intercepts": [0, 0],
        "variances": [1, 1],
    }
    return pj.GaussianNetwork.from_arrays(**arrays | changes)


MISTAKES = {
    "cycle: 'T1' -> 'T2' -> 'T3' -> 'T1'": lambda: lecture(T1=pj.Linear(0, {"T3": 1}, variance=1)),
    "cycle: 'T1' -> 'T1'": lambda: lecture(T1=pj.Linear(0, {"T1": 1}, variance=1)),
    "parent of 'T3' 't2'; the nearest name is 'T2'": lambda: lecture(T3=pj.Linear(0, {"t2": 1}, variance=1)),
    "not negative; found -1 for 'T1'": lambda: lecture(T1=pj.Linear(variance=-1)),
    "coefficient must be finite; found nan for 'T2'": lambda: lecture(
        T2=pj.Linear(0, {"T1": NAN}, variance=1)
    ),
    "too small for float32": lambda: lecture(T1=pj.Linear(variance=1e-50)),
    "'T1' needs a `Linear": lambda: lecture(T1=3.0),
    "at least one node": lambda: pj.GaussianNetwork({}),
    "from 'A' to 'B' appears twice": lambda: pj.GaussianNetwork.from_edges([("A", "B")] * 2),
    "unknown node 2; they run from 0 to 1": lambda: from_arrays(children=[2]),
    "unknown node -1": lambda: from_arrays(parents=[-1]),
    "expected 1 coefficient": lambda: from_arrays(coefficients=[1, 2]),
    "use `jax.vmap`": lambda: lecture().with_parameters(intercepts=np.zeros((5, 3))),
    "evidence name 'T33'; the nearest name is 'T3'": lambda: lecture().query("T1", {"T33": 1}),
    "column 'T_2'; the nearest name is 'T2'": lambda: lecture().marginals(pd.DataFrame({"T_2": [1.0]})),
    "'T1' appears twice": lambda: lecture().log_prob(pd.DataFrame([[1, 2]], columns=["T1", "T1"])),
    "values of 'T1': expected an array of numbers": lambda: lecture().marginals({"T1": ["high"]}),
    "each row needs 3": lambda: lecture().marginals(np.zeros((3, 2))),
    "sizes that agree": lambda: lecture().query("T1", {"T2": [1, 2], "T3": [1, 2, 3]}),
    "^the value of 'T3' is infinite": lambda: lecture().query("T1", {"T3": np.inf}),
    "'T3' is NaN": lambda: lecture().query("T1", {"T3": NAN}),
    "row 1: the value of 'T2' is infinite": lambda: lecture().marginals([[0, NAN, 0], [0, 1e300, NAN]]),
    "dense; found 20,000": lambda: from_arrays(intercepts=np.zeros(20_000), variances=1).joint(),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_is_named(message):
    with pytest.raises(pj.InputError, match=message):
        MISTAKES[message]()


def test_without_throwing_each_row_has_a_status_and_no_nan():
    net, rows = lecture(), jnp.array([[NAN, NAN, 6], [np.inf, NAN, 0]])
    found, density = net.marginals(rows, throw=False), net.log_prob(rows, throw=False)
    post = net.query("T1", {"T3": jnp.array([6, np.inf])}, throw=False)
    for result in found, density, post:
        assert result.status.tolist() == [pj.Status.converged, pj.Status.invalid_input]
        assert all(np.isfinite(part).all() for part in jax.tree.leaves(result))
    assert_close(found.mean[0], [0.5, -4.25, 6])
    assert_close(post.variance[0], [3.5])


def test_a_traced_negative_variance_raises_even_under_a_bare_gradient():
    gradient = eqx.filter_jit(
        jax.grad(lambda v: lecture().with_parameters(variances=v).log_prob([0, NAN, 1]))
    )
    with pytest.raises(eqx.EquinoxRuntimeError, match="must not be negative"):
        gradient(jnp.array([1.0, -1.0, 1.0]))


def test_an_answer_too_large_for_its_type_is_refused():
    with pytest.raises(pj.SolveError, match="'T2' is too large"):
        lecture(T2=pj.Linear(0, {"T1": 1e30}, variance=1)).marginals()


@pytest.fixture
def document():
    return {
        "nodes": ["β", "A"],
        "arcs": [["A", "β"]],
        "cpds": {
            "β": {
                "coefficients": {"(Intercept)": [1 / 3], "A": [2**0.5]},
                "variance": [0.0],
                "parents": ["A"],
            },
            "A": {"coefficients": {"(Intercept)": [-1e-20]}, "variance": [0.1 + 0.2], "parents": []},
        },
    }


def test_a_file_comes_back_with_every_digit(document, tmp_path, precision):
    (tmp_path / "in.json").write_text(json.dumps(document, indent=2), "utf-8-sig", newline="\r\n")
    net = pj.GaussianNetwork.load(tmp_path / "in.json")
    net.save(tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_text("utf-8")) == document
    jax.tree.map(lambda part: 2 * part, net).save(tmp_path / "out.json")
    assert_close(pj.GaussianNetwork.load(tmp_path / "out.json").coefficients, [2 * 2**0.5])


def test_numbered_nodes_are_saved_as_numbers(tmp_path):
    from_arrays().save(tmp_path / "net.json")
    assert pj.GaussianNetwork.load(tmp_path / "net.json").edges == ((0, 1),)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"arcs": [["A", "β"]]', '"arcs": []', "disagree about the edge"),
        ('"parents": ["A"]', '"parents": []', "has the parents"),
        ("[0.0]", '["big"]', "variance of 'β' must be one number"),
        ('"variance": [0.0]', '"std": [0.0]', "'β' needs"),
        ('"cpds": {', '"cpds": {"A": 1, ', "'A' appears twice"),
        ("}}}", "}}", "line 1: not JSON"),
    ],
)
def test_a_bad_file_is_named(document, tmp_path, old, new, message):
    (tmp_path / "net.json").write_text(json.dumps(document, ensure_ascii=False).replace(old, new), "utf-8")
    with pytest.raises(pj.InputError, match=f"net.json: .*{message}"):
        pj.GaussianNetwork.load(tmp_path / "net.json")
