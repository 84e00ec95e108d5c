"""Planning an experiment: comparing designs and sizes by their power and RMSE for the global effect."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import TYPE_CHECKING, Any, Unpack

import pandas as pd

from knockon.designs import Design, Schedule
from knockon.errors import InputError
from knockon.estimators import EstimatorChoice, Options
from knockon.estimators.registry import filter_by_family, resolve_estimators
from knockon.estimators.spec import EstimandFamily
from knockon.numerics.arrays import Seed
from knockon.reporting.html import SvgResult
from knockon.reporting.result import format_number, format_percent
from knockon.rollouts.registry import MethodSelection
from knockon.simulation.aggregation import ScenarioResult
from knockon.simulation.runner import Runner
from knockon.simulation.scenarios import OneOrMany, build_scenarios, ensure_list
from knockon.simulation.tasks import Grid
from knockon.studies.candidates import build_experiment_candidates, build_rollout_candidates
from knockon.studies.notes import (
    format_estimator_labels,
    format_plan_recommendation,
    format_plan_setting,
    format_simulation_notes,
)
from knockon.studies.power import compute_power_curve
from knockon.worlds import Dynamics, World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The size of the test, which is its power when there is no effect.
MIN_TARGET_POWER = 0.05
# The options of `estimate` that would change the estimand.
UNSUPPORTED_OPTIONS = ("contrasts", "control", "by", "ignore_own")


@dataclass(frozen=True, eq=False, repr=False)
class Plan(SvgResult):
    """The result of `plan`, with one row per design, treated share and size, for its best valid estimator.

    `save` writes plan.json and plan.svg.

    Attributes:
        target: The target power.
        recommendation: A description of the smallest valid design that reaches the target. Its row is
            marked in the column `recommended`.
        setting: A description of what was simulated.
        notes: The world's caveats, and the exceptions that estimators raised.
    """

    stem = "plan"
    target: float
    recommendation: str
    setting: str
    notes: tuple[str, ...]

    @property
    def _has_detectable_effect(self) -> bool:
        return bool(self._rows.detectable.notna().any())

    def format_heading(self) -> Sequence[str]:
        return self.recommendation, self.setting

    def format_cells(self) -> pd.DataFrame:
        rows = self._rows
        columns = {
            "design": rows.design.mask(rows.recommended, "* " + rows.design),
            "p": rows.p.map("{:g}".format),
        }
        for name in ("groups", "size"):
            if rows[name].notna().all():
                columns[name] = rows[name].astype(str)
        columns["units"] = rows.units.map("{:,}".format)
        columns["estimator"] = format_estimator_labels(rows)
        columns["truth"] = rows.truth.map(format_number)
        columns["rmse"] = rows.rmse.map(format_number)
        if self._has_detectable_effect:
            columns["detectable"] = rows.detectable.map(format_number)
        for name in ("power", "power_se", "false_positives", "coverage"):
            columns[name] = rows[name].map(format_percent)
        return pd.DataFrame(columns)

    def format_footnotes(self) -> Sequence[str]:
        legend = "!: the intervals are not valid, so the power cannot be trusted. ?: too noisy to judge."
        if self._has_detectable_effect:
            definition = (
                f"detectable: the smallest global effect of this shape that has {self.target:.0%} power."
            )
            legend = f"{definition} {legend}"
        return legend, *self.notes

    def plot(self) -> "Figure":
        """Plot the power, RMSE and detectable effect against size, with a curve for each design."""
        from knockon.studies.plots import plot_plan

        return plot_plan(self._rows, self.target)


def plan(
    world: World | Dynamics,
    designs: OneOrMany[str | Design | Schedule] | None = None,
    *,
    p: OneOrMany[float] | None = None,
    groups: OneOrMany[int | None] = None,
    size: OneOrMany[int | None] = None,
    mix: Mapping[str, float] | None = None,
    power: float = 0.8,
    block: str | None = None,
    eligible: str | None = None,
    cap: float | None = None,
    periods: int | None = None,
    baseline: int | None = None,
    missing_ties: float = 0,
    reps: int | None = None,
    populations: int | None = None,
    estimators: EstimatorChoice | MethodSelection = None,
    covariates: Sequence[str] | None = None,
    season: int | None = None,
    rng: Seed = None,
    jobs: int | None = None,
    cluster: str | None = None,
    resume: str | os.PathLike[str] | None = None,
    **options: Unpack[Options],
) -> Plan:
    """Compare designs and sizes by their power for the global effect, which does not depend on the design.

    Args:
        world: A twin, a formula world, a world with dynamics, or `worlds.Assumed` for a network without
            outcomes.
        designs: Designs, schedules, or some of the names "bernoulli", "complete", "blocked", "cluster",
            "graph-cluster" and "two-stage". By default, all that apply to the world.
        p: The treated shares of the designs given by name. By default 0.1, 0.3 and 0.5.
        groups: The numbers of groups. By default, a few multiples of the world's own.
        size: The numbers of units in each group. For a world without groups, the default is as for `groups`.
        mix: The groups' demographic composition, as in `sample`.
        power: The target probability of a significant result in the direction of the effect.
        block: The column of blocks for the design "blocked". By default the twin's, or else the groups.
        eligible: The column that marks the units that can be treated. By default the twin's.
        cap: For a roll-out, the maximum treated share. The default schedules end at it, or at 0.5.
        periods: For a roll-out, the `periods` of every schedule.
        baseline: For a roll-out, the `baseline` of every schedule.
        missing_ties: The share of ties that the analyst does not observe.
        reps: The number of replications of each design and size. By default 500, or 100 for a roll-out.
        populations: The number of populations that share the `reps`. By default 5 to 100, with more where
            there are fewer groups.
        estimators: As in `compare`. For a roll-out, the default is "auto".
        covariates: As in `compare`.
        season: As in `compare`.
        rng: A seed or a NumPy generator.
        jobs: As in `compare`.
        cluster: As in `compare`.
        resume: As in `compare`.
        **options: The options of `estimate` that do not change the estimand, such as `exposure`.

    Returns:
        Each design's power, RMSE and minimum detectable effect, and the smallest that reaches `power`.
    """
    if not MIN_TARGET_POWER < power < 1:
        raise InputError(f"`power` must lie between {MIN_TARGET_POWER} and 1, not {power}.")
    if any(isinstance(argument, list | tuple) for argument in (world, mix, missing_ties)):
        raise InputError("A plan takes one `world`, one `mix` and one share of `missing_ties`.")
    for name in UNSUPPORTED_OPTIONS:
        if options.get(name):
            raise InputError(f"A plan is about the global effect, so it has no use for `{name}`.")

    requested: Any = None if designs is None else ensure_list(designs)
    durations = {
        name: count for name, count in (("periods", periods), ("baseline", baseline)) if count is not None
    }
    if isinstance(world, Dynamics):
        has_only_schedules = all(isinstance(item, Schedule) for item in requested or ())
        if p is not None or block or eligible or not has_only_schedules:
            raise InputError("A roll-out is planned with schedules and `cap`, rather than designs and `p`.")
        candidates = build_rollout_candidates(
            requested, cap=cap, durations=durations, groups=groups, size=size
        )
    else:
        if cap is not None or durations:
            raise InputError("`cap`, `periods` and `baseline` apply only to a world that has dynamics.")
        if estimators is not None:
            _check_global_estimators(estimators)
        candidates = build_experiment_candidates(
            world,
            requested,
            p=p,
            block=block,
            eligible=eligible,
            groups=groups,
            size=size,
            exposure=options.get("exposure"),
        )

    scenarios = build_scenarios(
        [world],
        candidates.designs,
        **candidates.sizes,
        mix=mix,
        missing_ties=missing_ties,
        effect_scale=candidates.effect_scales,
        estimators=candidates.estimators if estimators is None else estimators,
        covariates=covariates,
        season=season,
        options=options | candidates.options,
    )
    replication_count = candidates.replication_count if reps is None else reps
    population_counts = [
        candidates.choose_population_count(scenario.setup.population_spec)
        if populations is None
        else populations
        for scenario in scenarios
    ]
    grid = Grid(scenarios, replication_count, population_counts, use_refits=False)
    results = Runner(jobs, cluster, resume).run_grid(grid, rng)

    rows = _build_rows(results, len(candidates.designs), power)
    # A roll-out has no detectable effect, so its rows are ranked by power.
    shortfalls = -rows.power if isinstance(world, Dynamics) else rows.detectable
    best_index = _find_best_row(rows, power, shortfalls)
    rows["recommended"] = (rows.index == best_index) & (rows.power >= power)
    return Plan(
        rows,
        target=power,
        recommendation=format_plan_recommendation(rows, best_index, power),
        setting=format_plan_setting(world, replication_count, missing_ties),
        notes=tuple(dict.fromkeys([*world.caveats, *format_simulation_notes(results)])),
    )


def _build_rows(results: Sequence[ScenarioResult], design_count: int, target_power: float) -> pd.DataFrame:
    """Return rows in order of design and size, from `results` in order of size, design and effect scale."""
    results_by_setup = [
        {result.scenario.effect_scale: result for result in setup_results}
        for _, setup_results in groupby(results, lambda result: result.scenario.setup)
    ]
    rows: list[dict[str, Any]] = []
    for design_index in range(design_count):
        rows.extend(compute_power_curve(results_by_setup[design_index::design_count], target_power))
    return pd.DataFrame(rows)


def _find_best_row(rows: pd.DataFrame, target_power: float, shortfalls: pd.Series) -> int | None:
    """Return the index of the valid row with the fewest units that reaches `target_power`.

    If none reaches it, return that of the valid row with the lowest of `shortfalls`. RMSE breaks ties. The
    result is None if no row is valid.
    """
    valid_rows = rows.assign(shortfall=shortfalls)[rows.valid & rows.estimator.notna()]
    if valid_rows.empty:
        return None
    powered_rows = valid_rows[valid_rows.power >= target_power]
    if powered_rows.empty:
        return int(valid_rows.sort_values(["shortfall", "rmse"], kind="stable").index[0])
    return int(powered_rows.sort_values(["units", "rmse"], kind="stable").index[0])


def _check_global_estimators(estimators: Any) -> None:
    """Raise InputError if one of the `estimators` has no global contrast."""
    if names := filter_by_family(resolve_estimators(estimators), EstimandFamily.TWO_STAGE):
        raise InputError(
            f"A plan is about the global effect, which {', '.join(names)} does not estimate. Use `compare`."
        )
