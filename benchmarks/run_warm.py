"""pgmjax's solve after compiling, and its accuracy: `python -m benchmarks.run_warm CONFIG PSL_OUTPUT`."""

import json
import statistics
import sys
import time
from pathlib import Path

import jax
import numpy as np

import pgmjax as pj


def read_state(grounding: pj.Grounding, folder: Path) -> np.ndarray:
    """PSL's output files, in the order of the grounding's targets."""
    state = []
    for targets in grounding.targets:
        lines = (folder / f"{targets.name.upper()}.txt").read_text().splitlines()
        values = dict(line.rsplit("\t", 1) for line in lines)
        assert len(values) == len(targets.given)
        state += [float(values["\t".join(map(str, row))]) for row in zip(*targets.arguments, strict=True)]
    return np.array(state)


def main(config: str, psl_output: Path) -> None:
    grounding = pj.Project.load(config).ground()
    solution, times = pj.map_state(grounding.mrf), []
    while len(times) < 3 or (sum(times) < 1 and len(times) < 25):
        started = time.perf_counter()
        pj.map_state(grounding.mrf).value.block_until_ready()
        times.append(time.perf_counter() - started)

    result = {"solve": statistics.median(times), "presolve": grounding.seconds["presolve"]}
    psl_state = read_state(grounding, psl_output)
    with jax.enable_x64(True):
        exact = pj.Project.load(config).ground().mrf
        result["energy_of_psl_state"] = float(exact.energy(psl_state))
        if exact.powers == {2}:  # otherwise the optimum need not be unique
            optimum = np.asarray(pj.map_state(exact, pj.ADMM(tolerance=1e-8)).value)
            np.save(Path(config).with_name("optimum.npy"), optimum)
            result["error"] = float(abs(np.asarray(solution.value) - optimum).max())
            result["psl_error"] = float(abs(psl_state - optimum).max())
    print(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
