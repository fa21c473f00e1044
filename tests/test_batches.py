"""Batches against one solve at a time."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import pgmjax as pj

from .reference import random_arrays, topics

SIZE = 70  # more than a CPU's lanes


def assert_each_matches(batch, solutions):
    assert batch.status.tolist() == [solution.status for solution in solutions]
    for value, energy, solution in zip(batch.value, batch.energy, solutions, strict=True):
        if solution.status == pj.Status.converged:
            np.testing.assert_allclose(value[: len(solution.value)], solution.value, atol=1e-3)
            assert energy == pytest.approx(float(solution.energy), rel=2e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("solver", "backend"), [(pj.ADMM(), "cpu"), (pj.ProjectedGradient(), "gpu")])
def test_a_batch_of_inputs(solver, backend, monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    mrf = topics(0, papers=12 if backend == "cpu" else 25).mrf
    scores = np.random.default_rng(0).random((SIZE, mrf.target_count))
    many = mrf.with_inputs({"Classifier": scores})
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        batch = pj.map_state(many, solver)
    assert_each_matches(batch, [pj.map_state(mrf.with_inputs({"Classifier": x}), solver) for x in scores])
    np.testing.assert_allclose(many.energy(batch.value), batch.energy, rtol=1e-4)
    assert many.violation(batch.value).max() < 2e-4


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.slow
def test_a_batch_of_weights_and_evidence_in_which_some_fail(smoothing):
    mrf, rng = random_arrays(0).mrf(), np.random.default_rng(0)
    weights = mrf.weights * 10 ** rng.uniform(-1, 1, (SIZE, len(mrf.weights)))
    evidence = np.where(rng.random((SIZE, 12)) < 0.1, rng.uniform(0, 1.1, (SIZE, 12)), np.nan)

    def solve(weights, evidence):
        return pj.map_state(mrf.with_weights(weights), evidence=evidence, smoothing=smoothing, throw=False)

    batch = jax.jit(jax.vmap(solve))(weights, evidence)
    assert set(batch.status.tolist()) == {pj.Status.converged, pj.Status.infeasible, pj.Status.invalid_input}
    assert_each_matches(batch, list(map(solve, weights, evidence)))


def test_nested_vmaps_and_warm_starts():
    mrf = topics(0).mrf
    weights = mrf.weights * np.random.default_rng(0).uniform(0.5, 2, (2, 20, 3))
    cold = pj.map_state(mrf)
    batch = jax.vmap(jax.vmap(lambda w: pj.map_state(mrf.with_weights(w), start=cold).value))(weights)
    np.testing.assert_allclose(batch[1, 7], pj.map_state(mrf.with_weights(weights[1, 7])).value, atol=1e-3)


def test_a_failure_names_its_member():
    mrf, evidence = topics(0).mrf, np.full((3, 36), np.nan)
    evidence[2, :2] = 0.9
    with pytest.raises(pj.SolveError, match=r"(?s)in member 2 of the batch.*Topic\('0', '0'\)") as caught:
        pj.map_state(mrf, evidence=evidence)
    assert caught.value.solution.status.tolist() == [0, 0, pj.Status.infeasible]
    with pytest.raises(pj.InputError, match="batches differ in size: 2 and 3"):
        pj.map_state(mrf.with_weights(np.ones((2, 3))), evidence=evidence)


@pytest.mark.slow
def test_a_stack_of_every_layout():
    problems = [
        random_arrays(0, terms=9000, widest=12),
        *(random_arrays(s, atoms=n, terms=9000) for s, n in [(1, 64), (2, 7)]),
    ]
    mrfs = [
        pj.HingeMRF.from_arrays(
            p.matrix[:m], p.offsets[:m], [1, 2], rules=np.arange(m) % 2, squared=[True, False], **hard
        )
        for p, m, hard in zip(
            problems, (9000, 300, 0), ({"equalities": problems[0].equalities}, {}, {}), strict=True
        )
    ]
    batch, solver = pj.stack(mrfs), pj.ADMM(tolerance=1e-6)
    solutions = jax.vmap(lambda mrf: pj.map_state(mrf, solver))(batch)
    for mrf, value, energy in zip(mrfs, solutions.value, solutions.energy, strict=True):
        assert mrf.energy(value[: mrf.target_count]) == pytest.approx(float(energy), rel=1e-4)
        assert energy == pytest.approx(float(pj.map_state(mrf, solver).energy), rel=1e-5)
        assert not value[mrf.target_count :].any()
    np.testing.assert_allclose(batch.energy(solutions.value), solutions.energy, rtol=1e-4)


@pytest.mark.slow
def test_minibatches_share_one_compilation_and_match_their_members():
    graphs = [
        topics(seed, papers, links)
        for seed, (papers, links) in enumerate([(5, 0), (30, 90), (12, 20), (8, 3)])
    ]
    everything, traces = pj.stack([graph.mrf for graph in graphs]), []

    def total_error(weights, inputs, mrf, truth):
        value = pj.map_state(mrf.with_weights(weights).with_inputs(inputs)).value
        return jnp.sum((value - jnp.nan_to_num(truth)) ** 2)

    @jax.jit
    def step(weights, batch, truth):
        traces.append(None)
        return jax.grad(total_error, (0, 1))(weights, batch.inputs, batch, truth)

    weights = graphs[0].mrf.weights
    for chosen in graphs[:2], graphs[2:]:
        batch = pj.stack([graph.mrf for graph in chosen], like=everything)
        by_weights, by_inputs = step(weights, batch, batch.pad([graph.truth for graph in chosen]))
    assert len(traces) == 1
    alone = [jax.grad(total_error, (0, 1))(weights, g.mrf.inputs, g.mrf, g.truth) for g in chosen]
    np.testing.assert_allclose(by_weights, alone[0][0] + alone[1][0], atol=1e-2)
    np.testing.assert_allclose(by_inputs["Classifier"][1, :24], alone[1][1]["Classifier"], atol=1e-2)
    assert_each_matches(pj.map_state(everything), [pj.map_state(graph.mrf) for graph in graphs])


def test_a_stack_keeps_several_inputs_apart():
    def mrf(a, b):
        count = len(a) + len(b)
        matrix = np.c_[-np.eye(count), np.eye(count)]
        return pj.HingeMRF.from_arrays(
            np.r_[matrix, -matrix], 0, [1], rules=[0] * 2 * count, squared=True, inputs={"b": b, "a": a}
        )

    value = pj.map_state(pj.stack([mrf([0.1, 0.2], [0.3]), mrf([], [0.4, 0.5])])).value
    np.testing.assert_allclose(value, [[0.3, 0.1, 0.2], [0.4, 0.5, 0]], atol=1e-3)


def test_mistakes_in_stacking():
    small, large = topics(0).mrf, topics(1, papers=30).mrf
    for call, message in [
        (lambda: pj.stack([]), "at least one"),
        (lambda: pj.stack([topics(0)]), "expected a HingeMRF"),
        (lambda: pj.stack([small, random_arrays(0).mrf()]), "groundings of one program"),
        (lambda: pj.stack([pj.stack([small])]), "a batch already"),
        (lambda: pj.stack([small, large], like=pj.stack([small])), "graph 1.*does not fit"),
        (lambda: pj.stack([small, large]).pad([np.zeros(36)] * 2), "each of 90 targets"),
    ]:
        with pytest.raises(pj.InputError, match=message):
            call()
