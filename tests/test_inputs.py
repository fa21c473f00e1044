"""Observations that stay replaceable."""

import jax
import numpy as np
import pandas as pd
import pytest

import pgmjax as pj

from .reference import random_arrays, topics

RULES = "3: Sunny(X) -> Bloom(X) ^2\n1: !Bloom(X) ^2"


def ground(rules=RULES, inputs=("Sunny",), **more):
    observations = {"Sunny": [("b", 0), ("unused", 0.5), ("a", 1)]} | more
    return pj.Program(rules).ground(
        observations=observations, targets={"Bloom": [["a"], ["b"]]}, inputs=inputs, drop_missing=True
    )


@pytest.mark.filterwarnings("ignore:.*neither a target nor observed")
def test_values_of_0_and_1_keep_their_ground_rules():
    mrf = ground(RULES + "\n4: Bloom(X) -> Sunny(X) ^2").mrf
    assert mrf.inputs["Sunny"].tolist() == [0, 0.5, 1]
    np.testing.assert_allclose(pj.map_state(mrf).value, [0.75, 0], atol=1e-3)
    changed = mrf.with_inputs({"SUNNY": [0.8, 0, 0.2]})
    np.testing.assert_allclose(pj.map_state(changed).value, [0.15, 0.6], atol=1e-3)
    assert changed.energy([1, 0]) == pytest.approx(1 + 3 * 0.8**2 + 4 * 0.8**2)


def test_rows_keep_their_order_in_a_long_table():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"plot": rng.permutation(130_000), "value": rng.random(130_000)})
    targets = {"Bloom": frame[["plot"]][::-1]}
    mrf = pj.Program(RULES).ground(observations={"Sunny": frame}, targets=targets, inputs=["Sunny"]).mrf
    np.testing.assert_allclose(mrf.inputs["Sunny"], frame.value, rtol=1e-6)
    np.testing.assert_allclose(pj.map_state(mrf).value, 0.75 * frame.value[::-1], atol=1e-3)


def test_inputs_in_every_kind_of_term_match_clarabel():
    for seed in range(6):
        problem = random_arrays(seed, atoms=15)
        values = problem.optimum()[12:].clip(0, 1)  # so that the hard rules can hold
        mrf = problem.mrf({"z": [0.0], "a": [1.0, 1.0]}).with_inputs({"z": values[:1], "a": values[1:]})
        solution, fixed = pj.map_state(mrf), problem.given(values)
        np.testing.assert_allclose(solution.value, fixed.optimum(), atol=1e-3)
        assert solution.energy == pytest.approx(fixed.energy(solution.value), rel=1e-4)
        assert mrf.energy(solution.value) == pytest.approx(float(solution.energy), rel=1e-4)


def test_a_conflict_names_the_input():
    mrf = ground("Bloom(X) >= Sunny(X) .\nBloom(X) <= 0.5 .").mrf
    with pytest.raises(pj.SolveError, match=r"Bloom\('b'\) - Sunny\('b'\) >= 0"):
        pj.map_state(mrf.with_inputs({"Sunny": [0.9, 0, 0.1]}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ground(inputs=["Suny"]), "Suny cannot be an input.*These have both: Sunny"),
        (lambda: ground(inputs=["Bloom"]), "needs observations"),
        (lambda: ground(inputs="Sunny"), "a list of predicate names"),
        (lambda: ground(inputs=["Sunny", "SUNNY"]), "twice"),
        (lambda: ground("Bloom(+X) <= 1 . {X: Sunny(X)}"), "it is in a filter"),
        (lambda: topics(0).mrf.with_inputs({"Cites": [1]}), r"Ground with inputs=\['Cites'\]"),
        (lambda: topics(0).mrf.with_inputs({"Classifier": [1]}), "expected 36 value"),
        (lambda: topics(0).mrf.with_inputs({"Classifier": np.full(36, 1.5)}), r"\[0, 1\]; found 1.5"),
        (lambda: topics(0).mrf.with_inputs({"Classifier": np.full(36, np.nan)}), "found nan"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(pj.InputError, match=message):
        call()


def test_traced_values_outside_the_unit_interval_are_a_status():
    mrf = topics(0).mrf
    solve = jax.jit(lambda x: pj.map_state(mrf.with_inputs({"Classifier": x}), throw=False).status)
    assert [solve(np.full(36, x)) for x in (0.5, 1.5, np.nan)] == [0, *[pj.Status.invalid_input] * 2]
