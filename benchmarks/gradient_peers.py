"""The gradient of a MAP state's squared error in the rule weights, by moreau and cvxpylayers.

python -m benchmarks.gradient_peers PEER CONFIG REFERENCE_NPY SECONDS

Prints the time of a solve and a backward pass at the first, and so loosest, tolerance at which the gradient
is within 1% of the reference. Building and a first call are not timed; if they take five times SECONDS and
ten seconds more, an alarm ends the process.
"""

import json
import signal
import sys
import time
from collections.abc import Callable

import cvxpy as cp
import jax
import moreau
import numpy as np
from cvxpylayers.jax import CvxpyLayer
from scipy import sparse

import pgmjax as pj

from .general_solvers import QuadraticProgram

ACCURACY = 1e-2
ValueAndGradient = Callable[[np.ndarray], tuple[float, np.ndarray]]


class SupervisedProgram(QuadraticProgram):
    """Also holds the weights, the rule of each slack, and the truth."""

    def __init__(self, config: str):
        super().__init__(config)
        project = pj.Project.load(config)
        grounding = project.ground()
        terms, self.weights = grounding.names.terms, np.asarray(project.program.weights, float)
        binds = terms.matrix.maximum(0).sum(axis=1) + terms.offset > 0
        self.rule = terms.rule[binds & (terms.rule >= 0)]
        assert np.array_equal(self.weights[self.rule], self.weight)
        self.known = np.flatnonzero(~np.isnan(grounding.truth))
        self.truth = grounding.truth[self.known]


def build_moreau(program: SupervisedProgram, tolerances: dict[str, float]) -> ValueAndGradient:
    equal, size = program.low == program.high, len(program.q)
    above = np.isfinite(program.high) & ~equal
    rows = sparse.vstack([program.A[equal], program.A[above]], "csr").sorted_indices()
    bounds = np.r_[program.high[equal], program.high[above]]
    nonnegative = np.flatnonzero(np.r_[np.ones(program.targets, bool), ~program.squared])
    direct = [moreau.DirectConeSpec(kind="nonneg", indices=nonnegative.tolist())]
    cones = moreau.Cones(num_zero_cones=equal.sum(), num_nonneg_cones=above.sum(), dir_cones=direct)
    settings = moreau.Settings(device="cpu", enable_grad=True, ipm_settings=moreau.IPMSettings(**tolerances))
    squared = np.r_[np.zeros(program.targets, bool), program.squared]
    diagonal = np.r_[0, squared.cumsum()], np.flatnonzero(squared)
    solver = moreau.CompiledSolver(size, len(bounds), *diagonal, rows.indptr, rows.indices, cones, settings)

    def value_and_gradient(weights: np.ndarray) -> tuple[float, np.ndarray]:
        weight, slope = weights[program.rule], np.zeros((1, size))
        solver.setup(2 * weight[program.squared], rows.data)
        linear = np.r_[np.zeros(program.targets), weight * ~program.squared]
        error = solver.solve(linear[None], bounds[None]).x[0, program.known] - program.truth
        slope[0, program.known] = 2 * error / len(error)
        slopes = solver.backward(slope)
        by_slack = np.ravel(slopes["dq"])[program.targets :]
        by_slack[program.squared] = 2 * np.ravel(slopes["dP_values"])
        return np.mean(error**2), np.bincount(program.rule, by_slack, len(weights))

    return value_and_gradient


def build_cvxpylayers(program: SupervisedProgram, tolerances: dict[str, float]) -> ValueAndGradient:
    """With diffcp's LPGD, which scales best. The default backend is moreau, and takes as long as it."""
    state, parameter = cp.Variable(program.targets), cp.Parameter(len(program.weights), nonneg=True)
    matrix, offset = program.matrix[program.soft], program.offset[program.soft]
    energy, constraints = 0, [state >= 0, state <= 1]
    for rule in np.unique(program.rule):
        rows = program.rule == rule
        slack, squared = cp.Variable(rows.sum()), program.squared[rows][0]
        energy += parameter[rule] * (cp.sum_squares(slack) if squared else cp.sum(slack))
        constraints += [matrix[rows] @ state + offset[rows] <= slack] + ([] if squared else [slack >= 0])
    if (rows := program.equal).any():
        constraints.append(program.matrix[rows] @ state + program.offset[rows] == 0)
    if (rows := ~program.equal & ~program.soft).any():
        constraints.append(program.matrix[rows] @ state + program.offset[rows] <= 0)
    problem = cp.Problem(cp.Minimize(energy), constraints)
    options = {"solve_method": "Clarabel", "mode": "lpgd", "derivative_kwargs": {"tau": 1.0, "rho": 0.0}}
    layer = CvxpyLayer(problem, [parameter], [state], solver=cp.DIFFCP, solver_args=options | tolerances)
    return jax.value_and_grad(lambda at: ((layer(at)[0][program.known] - program.truth) ** 2).mean())


PEERS = {"moreau": build_moreau, "cvxpylayers": build_cvxpylayers}


def main(peer: str, config: str, reference: np.ndarray, limit: float) -> None:
    jax.config.update("jax_enable_x64", True)
    program = SupervisedProgram(config)
    for tolerance in 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10:
        signal.alarm(int(5 * limit) + 10)  # moreau's first call takes three or four times as long as the rest
        function = PEERS[peer](program, dict.fromkeys(["tol_gap_abs", "tol_gap_rel", "tol_feas"], tolerance))
        error = np.linalg.norm(function(program.weights)[1] - reference)
        if error <= ACCURACY * np.linalg.norm(reference):
            print("started", flush=True)
            started = time.perf_counter()
            jax.block_until_ready(function(program.weights))
            if (seconds := time.perf_counter() - started) < limit:
                print(json.dumps(seconds))
            return


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], np.load(sys.argv[3]), float(sys.argv[4]))
