"""A conditional randomization test of "no spillover" (Aronow 2012; Athey, Eckles and Imbens 2018).

If each outcome depends on own treatment alone, then *focal* units that keep their treatment keep their
outcome, however the others are reassigned. That makes the null sharp, and the test exact for any statistic.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from knockon.analysis.design_check.check import check_design
from knockon.analysis.focal_units import select_focal_units_by_cluster, select_focal_units_by_ties
from knockon.data import Experiment
from knockon.designs import Design, Lottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import InputError, check_minimum
from knockon.estimands.population import list_baseline_columns, select_population
from knockon.estimators.covariates import build_covariate_matrix
from knockon.numerics.arrays import Bools, Floats, Seed, iter_batch_sizes, safe_divide
from knockon.reporting.result import StoredResult, format_p_value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_DRAW_COUNT = 19  # the fewest that can give a p-value of 0.05
MAX_DRAW_COUNT = 1_000_000
# Conditioning the design costs as much as ten draws, so batches are as large as these limits allow.
TARGET_BATCH_SIZE = 100
MAX_BATCH_ELEMENTS = 50_000_000
STATISTIC_TOLERANCE = 1e-9
RESIDUAL_TOLERANCE = 1e-10


@dataclass(frozen=True, eq=False, repr=False)
class RandomizationTest(StoredResult):
    """One row. `statistic` is standardised under the null, and positive if spillovers raise outcomes."""

    data: str
    design: str
    method: str
    notes: tuple[str, ...]
    _null_statistics: Floats

    @property
    def p_value(self) -> float:
        return float(self._rows.p_value.iloc[0])

    def format_cells(self) -> pd.DataFrame:
        return super().format_cells().drop(columns="note").assign(p_value=format_p_value(self.p_value))

    def format_heading(self) -> Sequence[str]:
        return f"Data: {self.data}.", f"Design: {self.design}."

    def format_footnotes(self) -> Sequence[str]:
        return self.method, *self.notes

    def plot(self) -> "Figure":
        """Plot the statistic beside its distribution under the null."""
        from knockon.reporting.plots import MUTED_COLOUR, REAL_DATA_COLOUR, create_figure

        with create_figure(5, 2.6) as figure:
            axes = figure.subplots()
            axes.hist(self._null_statistics, bins=40, color=MUTED_COLOUR, label="without spillover")
            axes.axvline(self._rows.statistic.iloc[0], color=REAL_DATA_COLOUR, label="observed")
            axes.set(xlabel="statistic", ylabel="draws")
            axes.legend()
        return figure


@dataclass(frozen=True, eq=False)
class _LinearStatistic:
    """A weighted sum over M randomized values: the units' treatments, or the clusters' saturations.

    Attributes:
        focal: The focal units, shape (N,).
        weights: Shape (M,).
        batches: The observed values, shape (M,), and then batches of draws, each of shape (R, M).
    """

    focal: Bools
    weights: Floats
    batches: Iterator[Bools | Floats]

    def evaluate(self) -> Floats:
        """Return the observed statistic, followed by its value in each draw."""
        # `@` would copy each boolean batch as floats.
        return np.hstack([np.einsum("...i,i", batch, self.weights) for batch in self.batches])


def randomization_test(
    experiment: Experiment,
    design: Design,
    *,
    population: str | None = None,
    reps: int = 2000,
    rng: Seed = None,
) -> RandomizationTest:
    """Test that no unit's outcome depends on any other unit's treatment.

    Args:
        experiment: The units, with their treatment, outcome and ties. Covariates increase the power.
        design: How treatment was assigned. Without ties it must have two stages.
        population: An expression that selects the units whose outcomes are used, as in `estimate`.
        reps: The number of assignments to draw.
        rng: A seed or a random generator.

    Returns:
        The statistic and its two-sided p-value.
    """
    check_minimum(MIN_DRAW_COUNT, reps=reps)
    if reps > MAX_DRAW_COUNT:
        raise InputError(f"`reps` must be at most {MAX_DRAW_COUNT:,}, not {reps:,}.")
    network = experiment.network
    treatment, outcome = experiment.get_observations()
    lottery = design.lottery(network, treatment).check_known_probabilities("This test")
    design_check = check_design(experiment, design, lottery, list_baseline_columns(experiment, population))
    selected = select_population(population, network)
    statistic = _define_statistic(experiment, lottery, selected, reps, np.random.default_rng(rng))

    values = statistic.evaluate()
    deviations = abs(values - values.mean())
    tolerance = STATISTIC_TOLERANCE * abs(statistic.weights).sum()
    if deviations.max() <= tolerance:
        raise InputError(
            "The design cannot vary what these units are exposed to, or their outcomes do not vary."
        )
    z_scores = (values - values.mean()) / values.std()
    focal_count = np.sum(statistic.focal & np.isfinite(outcome))
    notes = (*design_check.notes, *experiment.notes)
    row = {
        "null": "no spillover",
        "statistic": z_scores[0],
        # Equal values, and the observed one itself, count as extreme.
        "p_value": np.mean(deviations >= deviations[0] - tolerance),
        "focal_units": focal_count,
        "reps": reps,
        "note": " ".join(notes) or None,
    }
    method = _describe_method(int(focal_count), has_ties=bool(network.adjacency.nnz))
    return RandomizationTest(
        pd.DataFrame([row]), repr(experiment), lottery.describe(), method, notes, z_scores[1:]
    )


def _define_statistic(
    experiment: Experiment, lottery: Lottery, selected: Bools, draw_count: int, rng: np.random.Generator
) -> _LinearStatistic:
    """Return the covariance of the focal units' residuals with the treated share around them."""
    network = experiment.network
    treatment, _ = experiment.get_observations()
    if network.adjacency.nnz:
        focal = select_focal_units_by_ties(network, lottery, selected)
        weights = (_compute_residuals(experiment, focal) * safe_divide(1, network.degree)) @ network.adjacency
        return _LinearStatistic(focal, weights, _iter_treatments(lottery, treatment, focal, draw_count, rng))
    if isinstance(lottery, TwoStageLottery):
        focal = select_focal_units_by_cluster(lottery, treatment, rng) & selected
        weights = np.bincount(lottery.clusters, _compute_residuals(experiment, focal))
        return _LinearStatistic(focal, weights, _iter_saturations(lottery, draw_count, rng))
    raise InputError("A test of spillovers needs ties, from `edges`, or a two-stage design.")


def _compute_residuals(experiment: Experiment, focal: Bools) -> Floats:
    """Return the focal outcomes' residuals on own treatment, degree and covariates, and zero elsewhere.

    Under the null they are the same in every draw.
    """
    treatment, outcome = experiment.get_observations()
    units = np.flatnonzero(focal & np.isfinite(outcome))
    residuals = np.zeros(len(focal))
    if len(units) > 1:
        covariates = build_covariate_matrix(experiment.network, experiment.covariates or (), True, units)
        regressors = np.vstack([np.ones(len(units)), treatment[units], covariates]).T
        response = outcome[units]
        residuals[units] = response - regressors @ np.linalg.lstsq(regressors, response)[0]
        residuals[abs(residuals) <= RESIDUAL_TOLERANCE * abs(response).max()] = 0
    return residuals


def _iter_treatments(
    lottery: Lottery, treatment: Bools, focal: Bools, draw_count: int, rng: np.random.Generator
) -> Iterator[Bools]:
    """Yield the observed assignment, and then batches of draws that agree with it on the focal units."""
    yield treatment
    min_size = min(MAX_BATCH_ELEMENTS // len(focal) + 1, TARGET_BATCH_SIZE)
    for batch_size in iter_batch_sizes(draw_count, len(focal), min_size=min_size):
        yield lottery.draw_conditional(treatment, focal, batch_size, rng)


def _iter_saturations(
    lottery: TwoStageLottery, draw_count: int, rng: np.random.Generator
) -> Iterator[Floats]:
    """Yield the clusters' intended treated shares as observed, and then in batches of draws."""
    saturations = np.array([arm.probabilities[lottery.eligible].mean() for arm in lottery.arm_lotteries])
    yield saturations[lottery.get_observed_arms()]
    for batch_size in iter_batch_sizes(draw_count, len(lottery.cluster_blocks)):
        yield saturations[lottery.draw_arms(batch_size, rng)]


def _describe_method(focal_count: int, *, has_ties: bool) -> str:
    fixed_value = "their treatment" if has_ties else "no treatment"
    exposure_source = "neighbours" if has_ties else "cluster"
    return (
        f"{focal_count:,} focal units kept {fixed_value} while the design reassigned the others. The "
        "statistic is the covariance of their adjusted outcomes with the treated share of their "
        f"{exposure_source}."
    )
