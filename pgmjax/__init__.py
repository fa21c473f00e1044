"""Fast, certified inference for continuous graphical models in JAX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import logic as logic
    from . import losses as losses
    from ._chains import Chains as Chains
    from ._errors import InputError as InputError
    from ._errors import ProgramWarning as ProgramWarning
    from ._errors import SolveError as SolveError
    from ._fit import FitResult as FitResult
    from ._fit import fit as fit
    from ._parameters import combine as combine
    from ._parameters import partition as partition
    from ._status import Status as Status
    from .gaussian._definition import Linear as Linear
    from .gaussian._gaussian import Gaussian as Gaussian
    from .gaussian._network import GaussianNetwork as GaussianNetwork
    from .gaussian._weighted import WeightedDraws as WeightedDraws
    from .hinge._admm import ADMM as ADMM
    from .hinge._clauses import expected_score as expected_score
    from .hinge._map_state import map_state as map_state
    from .hinge._mrf import HingeMRF as HingeMRF
    from .hinge._projected_gradient import ProjectedGradient as ProjectedGradient
    from .hinge._rounding import Rounded as Rounded
    from .hinge._rounding import round_state as round_state
    from .hinge._solution import Solution as Solution
    from .hinge._stack import stack as stack
    from .hybrid._definition import Cases as Cases
    from .hybrid._definition import Discrete as Discrete
    from .hybrid._mixture import Mixture as Mixture
    from .hybrid._network import HybridNetwork as HybridNetwork
    from .lifted._evidence import LiftedEvidence as LiftedEvidence
    from .lifted._joint import LiftedGaussian as LiftedGaussian
    from .lifted._network import LiftedNetwork as LiftedNetwork
    from .lifted._potentials import RelationalNormal as RelationalNormal
    from .lifted._relational import RelationalModel as RelationalModel
    from .psl._evaluators import Evaluator as Evaluator
    from .psl._grounding import Grounding as Grounding
    from .psl._program import Program as Program
    from .psl._project import Project as Project

__version__ = "0.5.0"

# Names load on first use: the numeric core needs no DuckDB, and grounding needs no JAX.
_MODULES = {
    "ADMM": "hinge._admm",
    "Cases": "hybrid._definition",
    "Chains": "_chains",
    "Discrete": "hybrid._definition",
    "Evaluator": "psl._evaluators",
    "FitResult": "_fit",
    "Gaussian": "gaussian._gaussian",
    "GaussianNetwork": "gaussian._network",
    "Grounding": "psl._grounding",
    "HingeMRF": "hinge._mrf",
    "HybridNetwork": "hybrid._network",
    "InputError": "_errors",
    "LiftedEvidence": "lifted._evidence",
    "LiftedGaussian": "lifted._joint",
    "LiftedNetwork": "lifted._network",
    "Linear": "gaussian._definition",
    "Mixture": "hybrid._mixture",
    "Program": "psl._program",
    "ProgramWarning": "_errors",
    "Project": "psl._project",
    "ProjectedGradient": "hinge._projected_gradient",
    "RelationalModel": "lifted._relational",
    "RelationalNormal": "lifted._potentials",
    "Rounded": "hinge._rounding",
    "Solution": "hinge._solution",
    "SolveError": "_errors",
    "Status": "_status",
    "WeightedDraws": "gaussian._weighted",
    "combine": "_parameters",
    "expected_score": "hinge._clauses",
    "fit": "_fit",
    "logic": "logic",
    "losses": "losses",
    "map_state": "hinge._map_state",
    "partition": "_parameters",
    "round_state": "hinge._rounding",
    "stack": "hinge._stack",
}
__all__ = list(_MODULES)  # pyright: ignore[reportUnsupportedDunderAll]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'pgmjax' has no attribute {name!r}")
    module = import_module(f".{_MODULES[name]}", __name__)
    globals()[name] = module if _MODULES[name] == name else getattr(module, name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
