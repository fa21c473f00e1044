"""A grounding as a quadratic program, for OSQP and Clarabel.

python -m benchmarks.general_solvers SOLVER CONFIG ENERGY SECONDS

Prints the time of the first, and so loosest, tolerance at which the solver is as accurate as pgmjax promises:
within 1e-4 of ENERGY, relatively, and of the hard rules; and within 1e-3 an atom of `optimum.npy`, if that
lies beside the config. Building the matrices is not timed.
"""

import json
import sys
import time
from pathlib import Path

import clarabel
import numpy as np
import osqp
from scipy import sparse

import pgmjax as pj
from pgmjax.hinge._terms import EQUALITY

ACCURACY = 1e-4


class QuadraticProgram:
    """Minimise `x'Px / 2 + q'x` where `low <= A x <= high`; `x` is the targets, then a slack per hinge."""

    def __init__(self, config: str):
        project = pj.Project.load(config)
        terms = project.ground().names.terms
        # The peers get the simplest presolve for free: terms that cannot bind are dropped.
        binds = (terms.matrix.maximum(0).sum(axis=1) + terms.offset > 0) | (terms.rule == EQUALITY)
        self.matrix, self.offset, rule = terms.matrix[binds], terms.offset[binds], terms.rule[binds]
        optimum = Path(config).with_name("optimum.npy")
        self.optimum = np.load(optimum) if optimum.exists() else None
        self.soft, self.equal = rule >= 0, rule == EQUALITY
        self.weight, self.squared = project.program.weights[rule[self.soft]], terms.squared[rule[self.soft]]
        self.targets, hinges = self.matrix.shape[1], len(self.weight)

        self.P = sparse.csc_matrix(
            sparse.diags_array(np.r_[np.zeros(self.targets), 2 * self.weight * self.squared])
        )
        self.q = np.r_[np.zeros(self.targets), self.weight * ~self.squared]
        slack = sparse.eye_array(len(rule), format="csc")[:, self.soft]
        bounded = np.r_[np.ones(self.targets, bool), ~self.squared]  # a squared slack needs no bound
        bounds = sparse.eye_array(self.targets + hinges, format="csr")[bounded]
        self.A = sparse.vstack([sparse.hstack([self.matrix, -slack]), bounds], "csr")
        self.low = np.r_[np.where(self.equal, -self.offset, -np.inf), np.zeros(bounded.sum())]
        self.high = np.r_[-self.offset, np.ones(self.targets), np.full(bounded.sum() - self.targets, np.inf)]

    def is_accurate(self, x: np.ndarray, energy: float) -> bool:
        if self.optimum is not None and abs(x[: self.targets] - self.optimum).max() > 10 * ACCURACY:
            return False
        residual = self.matrix @ np.clip(x[: self.targets], 0, 1) + self.offset
        distance = np.where(self.equal, abs(residual), np.maximum(residual, 0))
        found = self.weight @ distance[self.soft] ** (1 + self.squared)
        return abs(found / energy - 1) <= ACCURACY and distance[~self.soft].max(initial=0) <= ACCURACY


def solve_with_osqp(program: QuadraticProgram, tolerance: float, limit: float) -> tuple[np.ndarray, float]:
    matrix, solver = sparse.csc_matrix(program.A), osqp.OSQP()
    settings = {
        "eps_abs": tolerance,
        "eps_rel": tolerance,
        "time_limit": limit,
        "max_iter": 10**7,
        "verbose": False,
    }
    started = time.perf_counter()
    solver.setup(program.P, program.q, matrix, program.low, program.high, **settings)
    return solver.solve(raise_error=False).x, time.perf_counter() - started


def solve_with_clarabel(
    program: QuadraticProgram, tolerance: float, limit: float
) -> tuple[np.ndarray, float]:
    equal = program.low == program.high
    above, below = np.isfinite(program.high) & ~equal, np.isfinite(program.low) & ~equal
    matrix = sparse.vstack([program.A[equal], program.A[above], -program.A[below]], "csc")
    bounds = np.r_[program.high[equal], program.high[above], -program.low[below]]
    cones = [clarabel.ZeroConeT(equal.sum()), clarabel.NonnegativeConeT(above.sum() + below.sum())]
    settings = clarabel.DefaultSettings()
    settings.verbose, settings.time_limit = False, limit
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = tolerance
    started = time.perf_counter()
    result = clarabel.DefaultSolver(program.P, program.q, matrix, bounds, cones, settings).solve()
    return np.array(result.x), time.perf_counter() - started


SOLVERS = {"OSQP": solve_with_osqp, "Clarabel": solve_with_clarabel}


def main(solver: str, config: str, energy: float, limit: float) -> None:
    program = QuadraticProgram(config)
    for tolerance in 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 1e-8, 1e-9, 1e-10:
        print(
            "started", flush=True
        )  # a factorisation ignores the time limit, so the caller keeps a clock too
        x, seconds = SOLVERS[solver](program, tolerance, limit)
        if seconds >= limit:
            return
        if program.is_accurate(x, energy):
            print(json.dumps(seconds))
            return


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), float(sys.argv[4]))
