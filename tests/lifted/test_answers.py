"""Against grounding with dense NumPy, exact fractions and closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pgmjax as pj

from .exact import ExactNetwork
from .models import NEWS, chain, crossed, recession
from .reference import random_evidence, random_network, random_query, random_relational, text

slow = pytest.mark.slow


@pytest.mark.parametrize("build", [random_network, random_relational])
@pytest.mark.parametrize("seed", [1, pytest.param(2, marks=slow), pytest.param(3, marks=slow)])
def test_random_models_match_their_grounding(float64, method, build, seed):
    random = np.random.default_rng([seed, len(method), 1])
    model, ground = build(random)
    (evidence, values), (asked, weights) = random_evidence(random, ground), random_query(random, ground)
    mean, covariance = ground.posterior(values)
    posterior = model.query(asked, evidence)
    assert posterior.names == tuple(asked)
    assert_allclose(posterior.mean, weights @ mean, atol=1e-8)
    assert_allclose(posterior.covariance, weights @ covariance @ weights.T, atol=1e-8)
    assert_allclose(model.log_prob(evidence), ground.log_prob(values), atol=1e-8)
    atoms = [text(*atom) for atom in ground.atoms.items()]
    for name, found in zip(ground.atoms, model.marginals(atoms, evidence).values(), strict=True):
        assert_allclose(found.mean, mean[ground.of(name)], atol=1e-8)
        assert_allclose(found.variance, covariance.diagonal()[ground.of(name)], atol=1e-8)


@pytest.mark.parametrize("seed", [8, pytest.param(29, marks=slow), pytest.param(37, marks=slow)])
def test_no_digit_is_lost_to_huge_domains_or_uneven_variances(float64, seed):
    random = np.random.default_rng(seed)
    exact = ExactNetwork.random(random, decades=4 * (seed % 2))
    cells = exact.random_cells(random, 12)
    evidence, asked = {cell: random.normal() for cell in cells[: len(cells) // 2]}, cells[len(cells) // 2 :]
    mean, covariance, _ = exact.posterior(asked, evidence)
    found = exact.lifted().query([text(*cell) for cell in asked], {text(*k): v for k, v in evidence.items()})
    deviation = np.sqrt(covariance.diagonal())
    assert max(exact.covariance(cell, cell) for cell in cells) > 1e11
    assert_allclose(found.mean / deviation, mean / deviation, atol=1e-12, rtol=1e-12)
    assert_allclose((found.covariance - covariance) / deviation / deviation[:, None], 0, atol=1e-12)


@pytest.mark.parametrize(("n", "m"), [(1, 1), (3, 5), (10**9, 10**9), (9, 10**12)])
def test_the_chains_closed_forms_in_float32(n, m):
    joint, n, m = chain(n, m, 10**9).joint(), float(n), float(m)
    matrix = [[0, 2, -2 * m], [2, n, -4 - m * n], [-2 * m, -4 - m * n, 4 * m + m * m * n]]
    assert joint.atoms == ("R(X)", "S(Y)", "T(Z)") and joint.matrix.dtype == np.float32
    assert_allclose(joint.matrix, matrix, rtol=1e-6, atol=1e-12)
    assert_allclose(joint.variances, [4, 4, 3], rtol=1e-6)
    assert_allclose(joint.variance, np.diagonal(matrix) + np.array([4, 4, 3]), rtol=1e-6)
    assert_allclose(joint.mean, [1, n / 2 - 3.5, 1 - m * (n / 2 - 3.5)], rtol=1e-6)


@pytest.mark.parametrize("n", [4, 10**9])
def test_conditioning_keeps_the_small_beside_the_large_in_float32(n):
    net = chain(n, 10**9, 10**9)
    assert_allclose(net.query(["S(1)"], {"S(2)": 0.0}).variance, [4 + 4 * n / (4 + n)], rtol=1e-6)
    posterior = net.query(["T(1)"], {"T(2)": 7.0})
    assert_allclose([posterior.mean[0], posterior.variance[0]], [7, 6], rtol=1e-6)


def test_the_recession_example():
    model = recession()
    for each in model, model.eliminate("Loss(S, B)"):
        posterior = each.query(["Recession"], NEWS)
        assert_allclose([posterior.mean[0], posterior.variance[0]], [-4.1, 0.264706], rtol=1e-5)
    assert model.eliminate("Loss(S, B)").potentials[1] == pj.RelationalNormal(
        "Market(S)", "Revenue(B)", variance=1.25
    )
    # Each anchor pulls with a billion potentials, against which the others' spread is nothing.
    posterior = recession(10**9, 10**9).query(["Recession"], NEWS)
    assert_allclose([posterior.mean[0], posterior.variance[0] * 1e9], [-2.75, 1.25 / 2 + 0.5], rtol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_elimination_leaves_the_schur_complement(float64, seed):
    random = np.random.default_rng(seed)
    model, ground = random_relational(random)
    name = str(random.choice(list(ground.atoms)))
    smaller, gone = model.eliminate(text(name, ground.atoms[name])), ground.of(name).ravel()
    assert not any(atom.startswith(name) for atom in smaller.atoms)
    rows, offsets = ground.rows, ground.offsets
    rest = np.eye(len(rows)) - rows[:, gone] @ np.linalg.pinv(rows[:, gone])
    found = ground.of_potentials(smaller)
    assert_allclose(found.rows.T @ found.rows, rows.T @ rest @ rows, atol=1e-9)
    assert_allclose(found.rows.T @ found.offsets, rows.T @ rest @ offsets, atol=1e-9)


@pytest.mark.parametrize("seed", range(20))
def test_grounding_gives_the_same_equations(float64, seed):
    model, ground = random_network(np.random.default_rng(seed))
    net = model.ground()
    assert net.names == tuple(text(*cell) for cell in ground.cells)
    intercepts, coefficients, variances = net.precise_parameters
    rows = np.eye(len(net.names))
    rows[net.graph.children, net.graph.parents] = -coefficients
    assert_allclose(rows / np.sqrt(variances)[:, None], ground.rows, atol=1e-12)
    assert_allclose(intercepts / np.sqrt(variances), ground.offsets, atol=1e-12)


@slow
def test_a_relational_model_grounds_to_its_posterior():
    found = recession().ground(NEWS).query(["Recession", "Market(0)"])
    assert_allclose([*found.mean, *found.variance], [-4.1, -5.3, 0.264706, 0], rtol=1e-5)


@slow
def test_the_joint_holds_every_ground_covariance(float64):
    joint = crossed(3, 4).with_parameters(variances=[2, 3, 5], coefficients=[1, -2]).joint()
    assert joint.strata == ((), ("X",), ("Y",), ("X", "Y"))
    expected = np.zeros((4, 3, 3))
    expected[1][np.ix_([0, 2], [0, 2])], expected[2, 1:, 1:], expected[3, 2, 2] = 2, [[3, -6], [-6, 12]], 5
    assert_allclose(joint.covariances, expected, atol=1e-12)
    with pytest.raises(pj.InputError, match="share a logical variable"):
        _ = joint.matrix


@slow
@pytest.mark.parametrize(
    ("rows", "columns", "count"), [(900, 900, 1300), (600, 40, 9000)], ids=["sparse", "dense"]
)
def test_many_scattered_cells_among_a_billion_objects(float64, rows, columns, count):
    random = np.random.default_rng(0)
    x, y = np.divmod(random.choice(rows * columns, count, replace=False), columns)
    values, design = random.normal(size=count), np.zeros((count, rows + columns))
    design[np.arange(count), x] = design[np.arange(count), rows + y] = 1
    precision = np.eye(rows + columns) + design.T @ design
    covariance = np.linalg.inv(precision)
    mean = covariance @ design.T @ values
    net, evidence = crossed(10**9, 10**9), {"L(X, Y)": (x * 10**6, y * 10**6, values)}
    found = net.marginals("A(X)", evidence, at=np.arange(rows) * 10**6)
    assert_allclose(found.mean, mean[:rows], atol=1e-10)
    assert_allclose(found.variance, covariance.diagonal()[:rows], atol=1e-10)
    energy = count * np.log(2 * np.pi) + np.linalg.slogdet(precision)[1] + values @ (values - design @ mean)
    assert_allclose(net.log_prob(evidence), -energy / 2, rtol=1e-12)


@slow
def test_a_model_that_floats_for_each_object_needs_an_anchor_for_each(float64, method):
    model = pj.RelationalModel(
        [pj.RelationalNormal("L(S, B)", "M(S)", variance=2.0, shift=1.0)], {"S": 2, "B": 10**9}
    )
    with pytest.raises(pj.InputError, match=r"L\(S, B\), M\(S\) can float for each S"):
        model.query(["M(0)"], {"L(0, 0)": 1.0})
    evidence = {"L(0, 0)": 1.0, "L(0, 5)": 4.0, "L(1, 2)": 0.0}
    found = model.marginals("M(S)", evidence)
    assert_allclose([found.mean, found.variance], [[1.5, -1], [1, 2]])
    assert_allclose(model.log_prob(evidence), -(np.log(2 * np.pi * 4) + 9 / 4) / 2)


@slow
def test_a_variance_of_zero_and_evidence_on_a_sum():
    nodes = {"R(X)": pj.Linear(variance=1.0), "D(X)": pj.Linear(0.0, {"R(X)": 2.0}, variance=0.0)}
    net = pj.LiftedNetwork(nodes, {"X": 4})
    evidence = {"R(0)": 0.1, "D(0)": 0.2, "D(+X)": 6.2}
    found = net.marginals("R(X)", evidence)
    assert_allclose([found.mean, found.variance], [[0.1, 1, 1, 1], [0, 2 / 3, 2 / 3, 2 / 3]], rtol=1e-6)
    with pytest.raises(pj.InputError, match=r"impossible.*D\(X\)"):
        net.marginals("R(X)", evidence | {"D(0)": 0.21})


@slow
@pytest.mark.parametrize("offset", [0, 5e8])
def test_scattered_values_far_from_a_vague_prior(float64, offset):
    nodes = {"M": pj.Linear(variance=1e10), "L(X)": pj.Linear(0.0, {"M": 1.0}, variance=1.0)}
    rows = offset + 1e5 + np.random.default_rng(0).normal(size=(2, 100))
    rows[1, 0], counts = np.nan, np.array([100, 99])
    net, evidence = pj.LiftedNetwork(nodes, {"X": 100}), {"L(X)": rows}
    means = np.nansum(rows, 1) / (counts + 1e-10)
    assert_allclose(net.marginals("M", evidence).mean, means, atol=1e-6, rtol=0)
    distances = np.nansum((rows - means[:, None]) ** 2, 1) + means**2 / 1e10
    expected = -(counts * np.log(2 * np.pi) + np.log(1 + 1e10 * counts) + distances) / 2
    assert_allclose(net.log_prob(evidence), expected, atol=1e-5, rtol=0)


@slow
def test_a_sums_variance_that_cancels_is_refused_and_not_called_zero(float64):
    nodes = {"M": pj.Linear(variance=1e12), "L(X)": pj.Linear(0.0, {"M": 1.0}, variance=1.0)}
    rows = np.where(np.eye(2, 100), np.nan, 1.0)
    with pytest.raises(pj.SolveError, match="lost in the rounding"):
        pj.LiftedNetwork(nodes, {"X": 100}).marginals("L(+X) / |X|", {"L(X)": rows})
