"""One query on a model: reads its evidence, finds its plan, runs it and explains any fault."""

from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np

from .._xla import is_traced
from ..gaussian._arrays import limits_of
from ..gaussian._faults import Code, Describe, Fault
from . import _inference as inference
from ._cells import Cells
from ._domains import Extent
from ._evidence import read
from ._planning import Planned, Wanted, plan
from ._strata import Numbers
from ._structure import Structure

MOST_REMEMBERED = 2**22
"""A plan is not kept if its targets outnumber the evidence by this much, for its memory."""


class Call:
    """A model with evidence, for the length of one query."""

    def __init__(self, structure: Structure, extent: Extent, numbers: Numbers, evidence: Any):
        self.extent, self._structure, self._numbers = extent, structure, numbers
        variances = numbers.parameters.variances
        self.evidence = read(evidence, structure, extent, variances.dtype)
        self._is_exact = None if is_traced(variances) else not np.asarray(variances).all()

    def density(self) -> Planned:
        return self.planned("density", (), lambda: (None, []))[1]

    def planned(
        self, wanted: Wanted, key: Hashable | None, targets: Callable[[], tuple[Any, list[Cells]]]
    ) -> tuple[Any, Planned]:
        """`targets` returns something to keep with the plan, and the cells. With a `key`, it runs once."""
        pattern, sizes = self.evidence.pattern, []

        def make() -> tuple[Any, Planned]:
            kept, cells = targets()
            sizes.append(sum(each.size for each in cells))
            return kept, plan(self._structure, self.extent, pattern, cells, wanted, bool(self._is_exact))

        if key is None or self.extent.is_traced:  # a trace must note what it assumes of the sizes
            return make()
        key = wanted, key, self._structure, self.extent.sizes, bool(self._is_exact)
        found = pattern.plans(key, make)
        if sum(sizes) > MOST_REMEMBERED + 4 * pattern.given:
            pattern.plans.forget(key)
        return found

    def run(
        self,
        function: Callable[..., Any],
        planned: Planned,
        shapes: inference.Shapes,
        *more: Any,
        batch: Any = None,
    ) -> tuple[Any, Code]:
        may_be_exact = planned.has_sums or self._is_exact is not False
        options = inference.Options(
            self.evidence.batch if batch is None else batch,
            self.evidence.pattern.varies,
            may_be_exact,
            limits_of(self._numbers.parameters.variances),
            shapes,
        )
        answer, code = function(self._numbers, planned.question, self.evidence.values, *more, options=options)
        if self.extent.is_traced:
            code = jnp.maximum(code, self.extent.domains.fault(self._numbers.sizes))
        return answer, code

    def describer(self, planned: Planned) -> Describe:
        def describe(fault: Fault, node: int, row: tuple[int, ...]) -> str:
            if fault in (Fault.infinite, Fault.unplanned_gap):
                return self.evidence.describe_first(np.isinf if fault == Fault.infinite else np.isnan, row)
            if fault in (Fault.parameter, Fault.overflow, Fault.resized):
                return "some atom"
            return planned.blocks[node].written(self._structure, self.extent.domains)

        return describe
