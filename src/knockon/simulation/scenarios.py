"""Building the scenarios of a grid, as the Cartesian product of lists of alternatives."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import isfinite, prod
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knockon.designs import Design, Observational, Schedule, Switchback
from knockon.errors import InputError
from knockon.estimators import EstimatorChoice, Options, choose_estimators
from knockon.estimators.registry import get_function_name
from knockon.exposures import Exposure
from knockon.rollouts.registry import MethodSelection, select_methods
from knockon.simulation.experiment_trials import ExperimentSetup
from knockon.simulation.replication import Setup
from knockon.simulation.rollout_trials import RolloutSetup, adapt_methods
from knockon.worlds import Dynamics, PopulationSpec, World

type OneOrMany[T] = T | Sequence[T]

MAX_SCENARIO_COUNT = 2000


@dataclass(frozen=True, eq=False)
class Scenario:
    """One combination of the alternatives. `labels` holds its value in each label column of the results."""

    setup: Setup
    effect_scale: float
    labels: dict[str, Any]


class _Level(NamedTuple):
    """One alternative on an axis of the grid, with its values in the label columns."""

    value: Any
    labels: dict[str, Any]


def ensure_list[T](alternatives: OneOrMany[T]) -> list[T]:
    """Return one value or a sequence of values as a list, without duplicate numbers or strings."""
    is_sequence = isinstance(alternatives, list | tuple | range | np.ndarray)
    values: list[Any] = list(alternatives) if is_sequence else [alternatives]  # type: ignore[arg-type]
    if not values:
        raise InputError("A list of alternatives cannot be empty.")
    _check_scenario_count(len(values))
    values = [value.item() if isinstance(value, np.generic) else value for value in values]
    if all(isinstance(value, Real | str) for value in values):
        return list(dict.fromkeys(values))
    return values


def build_scenarios(
    worlds: Sequence[World | Dynamics],
    designs: Sequence[Design | Schedule | None],
    *,
    groups: OneOrMany[int | None] = None,
    size: OneOrMany[int | None] = None,
    mix: OneOrMany[Mapping[str, float] | None] = None,
    exposures: Sequence[Exposure] | None = None,
    missing_ties: OneOrMany[float] = 0,
    effect_scale: OneOrMany[float] = 1,
    estimators: EstimatorChoice | MethodSelection = None,
    covariates: Sequence[str] | None = None,
    season: int | None = None,
    options: Options,
) -> list[Scenario]:
    """Return every combination of the alternatives. The parameters are those of `compare`.

    Scenarios that can share their populations are adjacent. Among those, scenarios that differ only in
    `effect_scale` are adjacent and share one `Setup`.
    """
    if exposures is not None and options.get("exposure") is not None:
        raise InputError("Give either one `exposure` or several `exposures`, not both.")
    axes = {
        "world": [_Level(world, {"world": number}) for number, world in enumerate(worlds, 1)],
        "groups": _build_axis("groups", _parse_counts("groups", groups)),
        "size": _build_axis("size", _parse_counts("size", size)),
        "mix": _build_axis("mix", mix, _format_mix_label),
        "design": _build_design_axis(designs),
        "exposure": _build_axis("exposure", exposures, _format_exposure_label),
        "missing_ties": _build_axis("missing_ties", missing_ties),
    }
    effect_scales = ensure_list(effect_scale)
    _check_scenario_count(len(effect_scales) * prod(map(len, axes.values())))
    if not all(map(isfinite, effect_scales)):
        raise InputError(f"`effect_scale` must be a finite number; got {effect_scale}.")
    if not all(0 <= level.value < 1 for level in axes["missing_ties"]):
        raise InputError(f"`missing_ties` must be at least 0 and below 1; got {missing_ties}.")

    factory = _SetupFactory(estimators, covariates, season, options)
    scenarios: list[Scenario] = []
    for levels in product(*axes.values()):
        setup = factory.build_setup(**{axis: level.value for axis, level in zip(axes, levels, strict=True)})
        labels = {column: label for level in levels for column, label in level.labels.items()}
        scenarios.extend(Scenario(setup, scale, labels | {"effect_scale": scale}) for scale in effect_scales)
    return scenarios


def build_label_table(scenarios: Sequence[Scenario]) -> pd.DataFrame:
    """Return one row per scenario, with the label columns in which the scenarios differ."""
    labels = pd.DataFrame([scenario.labels for scenario in scenarios])
    return labels.loc[:, labels.nunique(dropna=False) > 1]


@dataclass(frozen=True)
class _SetupFactory:
    """Builds a `Setup` from one level of each axis and from the arguments that all scenarios share."""

    estimators: EstimatorChoice | MethodSelection
    covariates: Sequence[str] | None
    season: int | None
    options: Options

    def build_setup(
        self,
        *,
        world: World | Dynamics,
        groups: int | None,
        size: int | None,
        mix: Mapping[str, float] | None,
        design: Design | Schedule,
        exposure: Exposure | None,
        missing_ties: float,
    ) -> Setup:
        population_spec = PopulationSpec(groups, size, mix=mix)
        options = self.options.copy()
        if exposure:
            options["exposure"] = exposure
        if isinstance(world, Dynamics) and isinstance(design, Schedule):
            self._check_rollout_options(options, missing_ties)
            shares = None if isinstance(design, Switchback) else list(design.probabilities)
            methods = select_methods(self.estimators, self.season, shares=shares)
            return RolloutSetup(world.network_world, population_spec, adapt_methods(methods), design, world)
        if isinstance(world, World) and isinstance(design, Design) and self.season is None:
            estimators = choose_estimators(self.estimators, design, world.is_table, options.get("exposure"))  # type: ignore[arg-type]
            return ExperimentSetup(
                world, population_spec, estimators, design, self.covariates, options, missing_ties
            )
        raise InputError(
            "A schedule and `season` require a world that has dynamics. Other worlds require a design."
        )

    def _check_rollout_options(self, options: Options, missing_ties: float) -> None:
        unused_names = list(options)
        if self.covariates:
            unused_names.append("covariates")
        if missing_ties:
            unused_names.append("missing_ties")
        if unused_names:
            raise InputError(f"A roll-out has no use for `{unused_names[0]}`.")


def _check_scenario_count(scenario_count: int) -> None:
    if scenario_count > MAX_SCENARIO_COUNT:
        raise InputError(
            f"The alternatives give {scenario_count:,} scenarios, and the limit is {MAX_SCENARIO_COUNT:,}."
        )


def _parse_counts(parameter: str, counts: OneOrMany[int | None]) -> list[int | None]:
    """Convert each count to an int. The command passes them as floats."""
    values = ensure_list(counts)
    for count in values:
        if count is not None and count % 1:
            raise InputError(f"The values of `{parameter}` must be whole numbers; got {count}.")
    return [None if count is None else int(count) for count in values]


def _build_axis(
    column: str, alternatives: Any, format_label: Callable[[Any], Any] = lambda value: value
) -> list[_Level]:
    return [_Level(value, {column: format_label(value)}) for value in ensure_list(alternatives)]


def _build_design_axis(alternatives: Sequence[Design | Schedule | None]) -> list[_Level]:
    """Label each design by its kind and treated share or, if those are not unique, by its description."""
    designs = [design or Observational() for design in alternatives]
    for design in designs:
        if not isinstance(design, Design | Schedule):
            raise InputError(f"Give designs or schedules, such as `designs.Bernoulli(0.3)`; got {design!r}.")
    keys = [(design.kind, design.treated_share) for design in designs]
    names = [design.kind for design in designs]
    if len(set(keys)) < len(designs):
        names = [str(design) for design in designs]
    if len(set(zip(names, keys, strict=True))) < len(designs):
        names = [f"{name} #{number}" for number, name in enumerate(names, 1)]
    return [
        _Level(design, {"design": name, "p": design.treated_share})
        for design, name in zip(designs, names, strict=True)
    ]


def _format_mix_label(mix: Mapping[str, float] | None) -> str:
    if not mix:
        return "as learned"
    return ",".join(f"{condition}={share:g}" for condition, share in mix.items())


def _format_exposure_label(exposure: Exposure | None) -> str:
    if callable(exposure):
        return get_function_name(exposure)
    return ",".join(ensure_list(exposure or "any"))
