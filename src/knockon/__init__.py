"""Experiments with network interference: estimate effects, and learn which estimator to trust."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from knockon import designs, estimators, rollouts, worlds
    from knockon.analysis.assign import Assignment, assign
    from knockon.analysis.estimate import Estimates, estimate
    from knockon.analysis.randomization_test import RandomizationTest, randomization_test
    from knockon.analysis.regress import Regressions, regress
    from knockon.checks import Check, check
    from knockon.data import Experiment, Network
    from knockon.data.panel import Panel
    from knockon.datasets.example import read_example
    from knockon.datasets.paluck import read_paluck
    from knockon.errors import DesignError, InputError
    from knockon.io.experiment_reader import read_experiment
    from knockon.io.panel_reader import read_panel
    from knockon.rollouts import Rollout, rollout
    from knockon.studies.compare import Comparison, compare
    from knockon.studies.plan import Plan, plan
    from knockon.studies.rivals import Rivals, rivals
    from knockon.studies.study import Study, demo, study
    from knockon.twins import Twin, fit, load
    from knockon.worlds import Sample, sample

# Names load on first use, so that each command imports only what it needs.
_HOMES = {
    "analysis.assign": ["Assignment", "assign"],
    "analysis.estimate": ["Estimates", "estimate"],
    "analysis.randomization_test": ["RandomizationTest", "randomization_test"],
    "analysis.regress": ["Regressions", "regress"],
    "checks": ["Check", "check"],
    "data": ["Experiment", "Network"],
    "data.panel": ["Panel"],
    "datasets.example": ["read_example"],
    "datasets.paluck": ["read_paluck"],
    "errors": ["DesignError", "InputError"],
    "io.experiment_reader": ["read_experiment"],
    "io.panel_reader": ["read_panel"],
    "rollouts": ["Rollout", "rollout"],
    "studies.compare": ["Comparison", "compare"],
    "studies.plan": ["Plan", "plan"],
    "studies.rivals": ["Rivals", "rivals"],
    "studies.study": ["Study", "demo", "study"],
    "twins": ["Twin", "fit", "load"],
    "worlds": ["Sample", "sample"],
}

__all__ = [
    "Assignment",
    "Check",
    "Comparison",
    "DesignError",
    "Estimates",
    "Experiment",
    "InputError",
    "Network",
    "Panel",
    "Plan",
    "RandomizationTest",
    "Regressions",
    "Rivals",
    "Rollout",
    "Sample",
    "Study",
    "Twin",
    "assign",
    "check",
    "compare",
    "demo",
    "designs",
    "estimate",
    "estimators",
    "fit",
    "load",
    "plan",
    "randomization_test",
    "read_example",
    "read_experiment",
    "read_paluck",
    "read_panel",
    "regress",
    "rivals",
    "rollout",
    "rollouts",
    "sample",
    "study",
    "worlds",
]


if not TYPE_CHECKING:  # a type checker would otherwise accept any name

    def __getattr__(name: str) -> Any:
        if name not in __all__:
            raise AttributeError(f"module 'knockon' has no attribute {name!r}")
        home = next((home for home, names in _HOMES.items() if name in names), None)
        return getattr(import_module(f"knockon.{home}"), name) if home else import_module(f"knockon.{name}")


def __dir__() -> list[str]:
    return __all__
