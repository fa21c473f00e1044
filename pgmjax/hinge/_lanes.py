"""The loop under `vmap`.

JAX would put the batch first, so that every gather stays scalar, and would run all members as long as the
slowest. Here members that share a plan lie side by side in a last axis, where one index fetches them all,
and a CPU works through a few dozen at a time, replacing those that finish.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool, Int

from ._loop import Limits, Run, advance
from ._plan import Plan
from ._problem import Conditions, pose
from ._solution import RUNNING, Iterate
from ._solver import Method

CPU_LANES, FEWEST_CPU_LANES = 64, 16
"""With fewer than the second, a CPU is as fast on one member at a time."""
CPU_ENTRIES = 2**21
"""The most terms times lanes, beyond which a step no longer runs from the cache."""
HEAD_START_STEPS, SETTLED = 120, 1e-3
"""The head start ends after this many steps, or when few members still move this far in an epoch."""

_Rough = tuple[Iterate, Int[Array, ""], Bool[Array, " lanes"]]
"""The iterate, its steps, and the members that still move."""


@jax.jit(static_argnames="method")
def advance_batchable(plan: Plan, conditions: Conditions, run: Run, limits: Limits, method: Method) -> Run:
    """`advance`, to the end."""
    single = custom_vmap(lambda plan, conditions, run, limits: advance(plan, conditions, run, limits, method))
    single.def_vmap(partial(_batching_rule, method))
    return single(plan, conditions, run, limits)


def _batching_rule(method: Method, size: int, batched: list[Any], *arguments: Any) -> tuple[Run, Run]:
    plan, conditions, run, limits = arguments
    on_cpu = jax.default_backend() == "cpu"
    lanes = min(size, CPU_LANES, CPU_ENTRIES // len(plan.couplings.squared)) if on_cpu else size
    shares_plan = not any(jax.tree.leaves(batched[0]))
    with jax.enable_x64(True):
        if shares_plan and lanes >= (FEWEST_CPU_LANES if on_cpu else 1):
            conditions = jax.tree.map(lambda has, x: x if has else x[None], batched[1], conditions)
            run = jax.tree.map(lambda has, x: x if has else lax.broadcast(x, [size]), batched[2], run)
            run = _in_lanes(plan, conditions, run, limits, method, lanes)
        else:

            def member(index: Int[Array, ""]) -> Run:
                chosen = jax.tree.map(lambda has, x: x[index] if has else x, tuple(batched), arguments)
                return advance_batchable(*chosen, method)

            run = lax.map(member, jnp.arange(size)) if on_cpu else jax.vmap(member)(jnp.arange(size))
    return run, jax.tree.map(lambda _: True, run)


def _in_lanes(
    plan: Plan, conditions: Conditions, runs: Run, limits: Limits, method: Method, lanes: int
) -> Run:
    """Every array of `runs` has a row for each member; those of `conditions` may have one for all."""

    def visit(runs: Run) -> Run:
        waiting = runs.status == RUNNING
        members = jnp.argsort(jnp.where(waiting, runs.steps, limits.max_steps))[:lanes]
        given, run = jax.tree.map(lambda x: (x if len(x) == 1 else x[members]).T, (conditions, runs))
        quorum = jnp.where(waiting.sum() > lanes, lanes * 3 // 4, 1).astype(jnp.int32)
        result = advance(plan, given, _head_start(plan, given, run, limits, method), limits, method, quorum)
        return jax.tree.map(lambda x, new: x.at[members].set(new.T, unique_indices=True), runs, result)

    return lax.while_loop(lambda runs: jnp.any(runs.status == RUNNING), visit, runs)


def _head_start(plan: Plan, conditions: Conditions, run: Run, limits: Limits, method: Method) -> Run:
    """The first epochs of new members, in float32 and without certificates.

    Across lanes that halves a step, and most members then need one certificate. It only chooses where the
    float64 loop starts, so no promise rests on it.
    """
    is_new, length = (run.status == RUNNING) & (run.steps == 0), method.epoch_length(jnp.int32(0))
    conditions, start = jax.tree.map(lambda x: x.astype(jnp.float32), (conditions, run.iterate))
    problem = pose(plan, conditions)
    prepared, most_steps = method.prepare(problem), jnp.minimum(HEAD_START_STEPS, limits.max_steps // 2)

    def epoch(state: _Rough) -> _Rough:
        before, steps, _ = state
        after = method.run_epoch(problem, prepared, before, length)
        return after, steps + length, is_new & (abs(after.primal - before.primal).max(0) > SETTLED)

    def is_worth_more(state: _Rough) -> Bool[Array, ""]:
        _, steps, moving = state
        return (8 * moving.sum() > len(moving)) & (steps + length <= most_steps)

    end, steps, _ = lax.while_loop(is_worth_more, epoch, (start, jnp.int32(0), is_new))
    kept = is_new & (steps > 0) & jnp.isfinite(sum(part.sum(0) for part in end))
    iterate = jax.tree.map(
        lambda new, old: jnp.where(kept[None], new.astype(old.dtype), old), end, run.iterate
    )
    return run._replace(
        iterate=iterate, steps=jnp.where(kept, steps, run.steps), epoch=jnp.where(kept, 0, run.epoch)
    )
