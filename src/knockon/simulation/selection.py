"""Applying a `SelectionPolicy` to select an estimator for a contrast, in one scenario or across a grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

import numpy as np
import pandas as pd

from knockon.numerics.arrays import Bools, Ints, safe_divide
from knockon.simulation.metrics import EstimatorPerformance
from knockon.simulation.policy import DEFAULT_POLICY, SelectionPolicy
from knockon.simulation.runs import Runs

# RMSEs within this relative difference are equal up to rounding.
RMSE_TOLERANCE = 1e-9


class AgreementCount(NamedTuple):
    """The number of refits or scenarios in which a selection is acceptable, and the number evaluated."""

    acceptable_count: int
    total_count: int


NOT_EVALUATED = AgreementCount(0, 0)


class EstimatorSummary(NamedTuple):
    """The measures of one estimator in one scenario on which the selection depends."""

    estimator: str
    rmse: float
    coverage: float
    coverage_error: float
    failure_rate: float
    is_significantly_valid: bool
    refit_agreement: AgreementCount


class RejectionReason(Enum):
    """Why an estimator was not selected despite a lower RMSE."""

    TOO_MANY_FAILURES = auto()
    UNSTABLE_ON_REFITS = auto()
    WIDER_INTERVALS = auto()
    LOW_COVERAGE = auto()


class ScenarioEvidence(NamedTuple):
    """The basis of a selection in one scenario: the selected estimator, and those with a lower RMSE."""

    selected: EstimatorSummary
    rejected: tuple[tuple[EstimatorSummary, RejectionReason], ...] = ()


class GridEvidence(NamedTuple):
    """The basis of a selection across a grid, as counts of scenarios."""

    scenario_count: int
    valid_count: int
    selected_or_tied_count: int
    no_valid_estimator_count: int


@dataclass(frozen=True)
class EstimatorSelection:
    """The estimator selected for one contrast.

    Attributes:
        estimator: None if no estimator gave results.
        is_valid: Whether its intervals are valid. If not, it is only the closest to valid.
        tied_estimators: The other valid estimators whose RMSE is tied with its own.
        evidence: The measures that led to the selection. None if `estimator` is None.
        refit_agreement: How often it is acceptable on a twin's refits.
        scenario_agreement: How often it is valid and acceptable in the scenarios of a grid.
        inconclusive_scenario_count: In how many other scenarios it is acceptable, but only plausibly valid.
        is_noisy: Whether more replications could change the conclusion.
    """

    contrast: str
    estimator: str | None = None
    is_valid: bool = False
    tied_estimators: tuple[str, ...] = ()
    evidence: ScenarioEvidence | GridEvidence | None = None
    refit_agreement: AgreementCount = NOT_EVALUATED
    scenario_agreement: AgreementCount = NOT_EVALUATED
    inconclusive_scenario_count: int = 0
    is_noisy: bool = False

    @property
    def is_stable(self) -> bool | None:
        """Whether it is acceptable in every refit and scenario. None if there were none to evaluate."""
        agreements = (self.refit_agreement, self.scenario_agreement)
        if not any(agreement.total_count for agreement in agreements):
            return None
        return all(agreement.acceptable_count == agreement.total_count for agreement in agreements)

    @property
    def depends_on_scenario(self) -> bool:
        """Whether it is valid, but acceptable in fewer than half of the scenarios."""
        acceptable_count = self.scenario_agreement.acceptable_count + self.inconclusive_scenario_count
        return self.is_valid and acceptable_count < self.scenario_agreement.total_count / 2


class ScenarioEvaluation(NamedTuple):
    """The selection for one contrast in one scenario, with one row of measures per estimator."""

    selection: EstimatorSelection
    rows: pd.DataFrame
    performance: EstimatorPerformance


def evaluate_scenario(
    contrast: str, runs: Runs, policy: SelectionPolicy = DEFAULT_POLICY
) -> ScenarioEvaluation:
    """Measure each estimator's performance in `runs`, and select one for `contrast`."""
    performance = EstimatorPerformance(runs)
    refit_count = len(runs.refit_changes)
    acceptable_counts = np.zeros(len(runs.estimators), dtype=int)
    for refit_runs in runs.iter_refit_runs():
        acceptable_counts += policy.is_acceptable(EstimatorPerformance(refit_runs))
    selection = _ScenarioSelector(policy, performance, acceptable_counts, refit_count).select(contrast)

    rows = performance.tidy()
    rows.insert(1, "contrast", contrast)
    rows = rows.assign(
        recommended=rows.estimator == selection.estimator,
        tied=rows.estimator.isin(selection.tied_estimators),
        valid=policy.is_valid(performance),
        noisy=policy.is_noisy(performance),
        stability=safe_divide(acceptable_counts, refit_count, np.nan),
    )
    return ScenarioEvaluation(selection, rows, performance)


@dataclass(frozen=True)
class _ScenarioSelector:
    """The steps of the selection in one scenario.

    Attributes:
        acceptable_counts: The number of refits on which each estimator is acceptable, shape (E,).
    """

    policy: SelectionPolicy
    performance: EstimatorPerformance
    acceptable_counts: Ints
    refit_count: int

    @property
    def has_results(self) -> Bools:
        return np.isfinite(self.performance.rmse.value + self.performance.coverage.value)

    @property
    def is_stable(self) -> Bools:
        return self.policy.is_stable_on_refits(self.acceptable_counts, self.refit_count)

    def select(self, contrast: str) -> EstimatorSelection:
        if not self.has_results.any():
            return EstimatorSelection(contrast, refit_agreement=AgreementCount(0, self.refit_count))
        is_valid = self.policy.is_valid(self.performance)
        if not is_valid.any():
            return self._select_closest_to_valid(contrast)

        is_candidate = is_valid & self.is_stable
        if not is_candidate.any():
            is_candidate = is_valid
        index = self.policy.select_lowest_rmse(self.performance, is_candidate)
        index = self.policy.prefer_significant_validity(self.performance, is_candidate, index)

        is_tied = is_valid & ~self.policy.find_rmse_wins(self.performance)[index]
        is_tied[index] = False
        selected = self._summarize_estimator(index)
        return EstimatorSelection(
            contrast,
            selected.estimator,
            is_valid=True,
            tied_estimators=tuple(np.array(self.performance.runs.estimators)[is_tied].tolist()),
            evidence=ScenarioEvidence(selected, tuple(self._iter_rejections(index))),
            refit_agreement=selected.refit_agreement,
            is_noisy=bool(self.policy.is_noisy(self.performance)[index]),
        )

    def _select_closest_to_valid(self, contrast: str) -> EstimatorSelection:
        """Select the estimator that most often gives an interval that covers the truth."""
        unconditional_coverage = self.performance.coverage.value * self.performance.success_rate
        index = int(np.where(self.has_results, unconditional_coverage, -np.inf).argmax())
        selected = self._summarize_estimator(index)
        return EstimatorSelection(
            contrast,
            selected.estimator,
            evidence=ScenarioEvidence(selected),
            refit_agreement=selected.refit_agreement,
            is_noisy=bool(self.policy.is_noisy(self.performance)[index]),
        )

    def _iter_rejections(self, selected_index: int) -> Iterator[tuple[EstimatorSummary, RejectionReason]]:
        """Yield each estimator with a lower RMSE than the selected one, and why it was rejected."""
        rmse = self.performance.rmse.value
        width = self.performance.mean_interval_width
        has_few_failures = self.policy.has_few_failures(self.performance)
        is_valid = self.policy.is_valid(self.performance)
        has_lower_rmse = self.has_results & (rmse < rmse[selected_index] * (1 - RMSE_TOLERANCE))
        for index in np.flatnonzero(has_lower_rmse).tolist():
            if not has_few_failures[index]:
                reason = RejectionReason.TOO_MANY_FAILURES
            elif is_valid[index] and not self.is_stable[index]:
                reason = RejectionReason.UNSTABLE_ON_REFITS
            elif is_valid[index] and width[index] > width[selected_index]:
                reason = RejectionReason.WIDER_INTERVALS
            else:
                reason = RejectionReason.LOW_COVERAGE
            yield self._summarize_estimator(index), reason

    def _summarize_estimator(self, index: int) -> EstimatorSummary:
        performance = self.performance
        return EstimatorSummary(
            estimator=performance.runs.estimators[index],
            rmse=float(performance.rmse.value[index]),
            coverage=float(performance.coverage.value[index]),
            coverage_error=float(self.policy.compute_coverage_error(performance)[index]),
            failure_rate=float(1 - performance.success_rate[index]),
            is_significantly_valid=bool(self.policy.is_significantly_valid(performance)[index]),
            refit_agreement=AgreementCount(int(self.acceptable_counts[index]), self.refit_count),
        )


def select_across_scenarios(
    evaluations: Sequence[ScenarioEvaluation], policy: SelectionPolicy = DEFAULT_POLICY
) -> EstimatorSelection:
    """Select one estimator for a contrast: valid in the most scenarios, and then with the least regret.

    An estimator's regret is the mean, over scenarios, of the log of its RMSE over the lowest RMSE. The
    selection is valid, or noisy, if it is so in more than half of the scenarios.

    Args:
        evaluations: The evaluation of the same contrast in each scenario.
        policy: The policy that gave `evaluations`.
    """
    selections = [evaluation.selection for evaluation in evaluations]
    scenario_count = len(evaluations)
    if scenario_count == 1 or not any(selection.estimator for selection in selections):
        return selections[0]

    rows = pd.concat([_add_grid_columns(evaluation, policy) for evaluation in evaluations], ignore_index=True)
    regrets = _compute_candidate_regrets(rows.dropna(subset="rmse"), policy)
    estimator = regrets.idxmin()
    is_tied = regrets <= regrets[estimator] + np.log(policy.tied_rmse_ratio)
    selected_rows = rows[rows.estimator == estimator]
    acceptable_rows = selected_rows[selected_rows.is_acceptable]
    evidence = GridEvidence(
        scenario_count,
        valid_count=int(selected_rows.valid.sum()),
        selected_or_tied_count=int((selected_rows.recommended | selected_rows.tied).sum()),
        no_valid_estimator_count=sum(not selection.is_valid for selection in selections),
    )
    return EstimatorSelection(
        selections[0].contrast,
        estimator,
        is_valid=evidence.valid_count > scenario_count / 2,
        tied_estimators=tuple(regrets.index[is_tied].drop(estimator)),
        evidence=evidence,
        refit_agreement=_average_refit_agreement(acceptable_rows.stability, selections),
        scenario_agreement=AgreementCount(int(acceptable_rows.valid.sum()), scenario_count),
        inconclusive_scenario_count=int((~acceptable_rows.valid).sum()),
        is_noisy=bool(selected_rows.noisy.sum() > scenario_count / 2),
    )


def _add_grid_columns(evaluation: ScenarioEvaluation, policy: SelectionPolicy) -> pd.DataFrame:
    rows = evaluation.rows
    rmse_ratios = safe_divide(evaluation.performance.rmse.value, rows.rmse.min(), 1)
    return rows.assign(
        is_plausibly_valid=policy.is_plausibly_valid(evaluation.performance),
        is_acceptable=policy.is_acceptable(evaluation.performance),
        regret=np.log(rmse_ratios.clip(min=1)),
    )


def _compute_candidate_regrets(rows: pd.DataFrame, policy: SelectionPolicy) -> pd.Series:
    """Return the regret of each estimator among those that are valid in the most scenarios."""
    valid_counts = policy.count_valid_scenarios(rows).where(policy.has_valid_mean_coverage(rows), 0)
    regrets = rows.groupby("estimator", sort=False).regret.mean()
    return regrets[valid_counts == valid_counts.max()]


def _average_refit_agreement(
    stabilities: pd.Series, selections: Sequence[EstimatorSelection]
) -> AgreementCount:
    """Convert the mean share of acceptable refits over the scenarios to a count, rounding half up."""
    if stabilities.isna().all():
        return NOT_EVALUATED
    refit_count = max(selection.refit_agreement.total_count for selection in selections)
    return AgreementCount(int(stabilities.mean() * refit_count + 0.5), refit_count)
