"""A predicate that a function computes gives what a table of all its values gives."""

import json
from itertools import product

import numpy as np
import pytest

import pgmjax as pj

PEOPLE = range(6)
PAIRS = list(product(PEOPLE, repeat=2))
TABLES = {
    "Name": list(enumerate(["anna", "anne", "hanna", "bob", "rob", "Zoë"])),
    "Knows": [(a, b, (a + b) % 3 / 2) for a, b in PAIRS if (a * 5 + b) % 4],
}
TYPES = {"Name": [int, str], "Knows": [int, int], "Same": [int, int]}


def alike(first, second):
    return [len(set(a) & set(b)) / len(set(a) | set(b)) for a, b in zip(first, second, strict=True)]


def close(first, second):
    return np.maximum(1 - abs(first - second) / 3, 0)


@pytest.mark.parametrize(
    "rule",
    [
        "1: Name(A, M) & Name(B, N) & Alike(M, N) & (A != B) -> Same(A, B) ^2",
        "1: Knows(A, B) & !Close(A, B) -> !Same(A, B)",
        "1: Name(A, N) & Alike(N, 'anna') & Same(A, B) & Close(B, A) -> Same(B, A)",
        "1: Same(A, B) = Close(A, B) ^2",
        "1: Same(A, +B) / |B| <= 0.2 {B: Close(A, B)}",
        "1: Same(A, A) >= Knows(A, +B) / |B| {B: Close(A, B)}",
        "1: Same(A, A) >= Knows(A, +B) {B: !Close(A, B)}",
    ],
)
@pytest.mark.filterwarnings("ignore:.*are in no ground rule")
def test_a_function_grounds_as_its_table(rule):
    names = list(product([name for _, name in TABLES["Name"]], repeat=2))
    tables = {
        name: [(*pair, x) for pair, x in zip(pairs, function(*np.transpose(pairs)), strict=True)]
        for name, function, pairs in (("Alike", alike, names), ("Close", close, PAIRS))
    }
    program, targets = pj.Program(rule), {"Same": PAIRS}
    listed = program.ground(
        observations=TABLES | tables, targets=targets, types=TYPES | {"Close": [int, int]}
    )
    computed = program.ground(
        observations=TABLES, functions={"Alike": alike, "Close": close}, targets=targets, types=TYPES
    )
    assert computed.ground_rules == listed.ground_rules > 0
    for state in np.random.default_rng(0).random((3, len(PAIRS))):
        assert computed.summary(state).energy[0] == pytest.approx(listed.summary(state).energy[0])


def test_each_candidate_is_computed_once_in_one_call_and_is_explained():
    calls = []

    def record(first, second):
        calls.append(sorted(zip(first.tolist(), second.tolist(), strict=True)))
        return np.full(len(first), 0.75)

    program = pj.Program("1: Pair(A, B) & F(A, B) -> P(A)\n1: Pair(B, A) & F(A, B) -> P(A)")
    pairs = [("a", "b"), ("b", "a"), ("a", "c"), ("b", "c", 0)]
    grounding = program.ground(
        observations={"Pair": pairs}, functions={"f": record}, targets={"P": list("abc")}
    )
    assert grounding.explain([0, 0, 0], "P(c)")["values"][0] == {
        "Pair('a', 'c')": 1,
        "f('c', 'a')": 0.75,
        "P('c')": 0,
    }
    assert calls == [[("a", "b"), ("a", "c"), ("b", "a"), ("c", "a")]]


def test_a_function_stands_in_for_a_configs_java(tmp_path):
    predicates = {"P/1": {"targets": [["ab"], ["abcd"]]}, "Long/1": {"function": "org.example.Long"}}
    (path := tmp_path / "model.json").write_text(
        json.dumps({"rules": ["1: P(X) = Long(X)"], "predicates": predicates})
    )
    grounding = pj.Project.load(path).ground(functions={"Long": np.vectorize(lambda text: len(text) / 4)})
    assert grounding.summary([0.5, 1]).energy[0] == 0 < grounding.summary([0.5, 0.5]).energy[0]


@pytest.mark.parametrize(
    ("rule", "function", "message"),
    [
        ("1: F(A) -> P(A)", np.ones_like, "nothing binds the variable A. F is a function"),
        ("1: P(A) <= F(+B)", np.ones_like, "nothing binds the variable B"),
        ("1: P(A) -> F(A)", lambda a: 0.5, "must return a value for each of their 2 row"),
        ("1: P(A) -> F(A)", lambda a: [0.5, np.nan], r"in \[0, 1\]; F\('.'\) is nan"),
        ("1: P(A) -> F(A)", lambda a: a, "expected an array of numbers"),
        ("1: P(A) -> F(A) | F(A, A)", np.ones_like, "F takes 1 argument"),
        ("1: P(A) -> F(A)", [("a", 1)], "needs a function for F"),
    ],
)
def test_mistakes_are_named(rule, function, message):
    with pytest.raises(pj.InputError, match=message):
        pj.Program(rule).ground(functions={"F": function}, targets={"P": ["a", "b"]})


@pytest.mark.parametrize("types", [int, {"P": [int], "Is": [int, int]}])
def test_a_constant_has_its_declared_type(types):
    grounding = pj.Program("1: P(X) = Is(X, '7')").ground(
        functions={"Is": np.equal}, targets={"P": [7, 8]}, types=types
    )
    assert grounding.summary([1, 0]).energy[0] == 0
