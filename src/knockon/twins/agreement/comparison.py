"""Testing a twin's true effects against the unadjusted design-based estimates."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import special

from knockon.analysis.estimate import estimate
from knockon.data import Experiment
from knockon.designs import Design
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.estimands.contrasts import GLOBAL
from knockon.estimators import hudgens_halloran
from knockon.estimators.base import CONFIDENCE_LEVEL, Analysis
from knockon.reporting.disclosure import has_single_unit
from knockon.runtime.parallel import parallel_map
from knockon.twins.agreement.result import Agreement
from knockon.twins.twin import Twin
from knockon.worlds import PopulationSpec
from knockon.worlds.truth import MIN_TRUTH_DRAW_COUNT, compute_true_effects, compute_two_stage_effects

MIN_POPULATION_COUNT = 3
MAX_POPULATION_COUNT = 8
TARGET_UNIT_COUNT = 10_000  # over all populations
MIN_CRITICAL_VALUE = 1.961  # just above the normal quantile, where the degrees of freedom are infinite
ESTIMATE_COLUMNS = ["contrast", "estimator", "estimate", "std_error", "conf_low", "conf_high"]


def estimate_unadjusted(experiment: Experiment, design: Design) -> pd.DataFrame:
    """Estimate the default contrasts without covariates, so that only the design justifies them.

    Returns:
        The `ESTIMATE_COLUMNS` of the contrasts that have a finite interval and disclose no single unit.
    """
    lottery = design.lottery(experiment.network, experiment.treatment)
    if not lottery.has_known_probabilities:
        return pd.DataFrame(columns=ESTIMATE_COLUMNS)
    estimators = ["hajek"]
    if isinstance(lottery, TwoStageLottery) and lottery.observed_arms is not None:
        estimators.append(hudgens_halloran.NAME)
    rows = estimate(replace(experiment, covariates=None), design, estimators=estimators, check=False).tidy()
    has_interval = np.isfinite(rows.conf_high - rows.conf_low) & (rows.std_error > 0)
    return rows.loc[has_interval & ~has_single_unit(rows), ESTIMATE_COLUMNS]


def measure_agreement(
    twin: Twin, design: Design, estimates: pd.DataFrame, rng: np.random.Generator, jobs: int | None
) -> Agreement:
    """Compare `estimates` with the twin's true effects, averaged over several populations.

    The test is conservative: it ignores that the twin inherits most of the estimates' sampling error.

    Args:
        design: The experiment's design, with all its parameters resolved.
        estimates: The rows from `estimate_unadjusted`.
        jobs: The number of parallel workers.
    """
    if twin.outcome_model and twin.outcome_model.coefficients.has_distant_effect and not twin.is_table:
        # The estimate of the global effect omits interference from beyond a unit's neighbours.
        estimates = estimates[estimates.contrast != GLOBAL]
    if estimates.empty:
        return Agreement(estimates.reindex(columns=[*ESTIMATE_COLUMNS, "truth", "truth_sd", "p_value"]))

    population_count = int(
        np.clip(TARGET_UNIT_COUNT // twin.unit_count, MIN_POPULATION_COUNT, MAX_POPULATION_COUNT)
    )
    tasks = [(twin, design, population_rng) for population_rng in rng.spawn(population_count)]
    effects = pd.DataFrame(parallel_map(_draw_true_effects, tasks, jobs))
    moments = pd.DataFrame({"truth": effects.mean(), "truth_sd": effects.std()})
    rows = estimates.join(moments, on="contrast").dropna().reset_index(drop=True)
    return Agreement(rows.assign(p_value=_compute_p_values(rows, population_count)))


def _compute_p_values(rows: pd.DataFrame, population_count: int) -> pd.Series:
    """Return two-sided p-values for the equality of each row's `truth` and `estimate`.

    An interval may be skewed, and wider than a normal one. The reference distribution is therefore the
    t distribution that reproduces the interval's margin on the side of the true effect.
    """
    gaps = rows.truth - rows.estimate
    margins = np.where(gaps > 0, rows.conf_high - rows.estimate, rows.estimate - rows.conf_low)
    critical_values = np.maximum(margins / rows.std_error, MIN_CRITICAL_VALUE)
    degrees_of_freedom = special.stdtridf((1 + CONFIDENCE_LEVEL) / 2, critical_values)
    # The real population is one draw, and `truth` is the mean of `population_count` others.
    std_errors = np.sqrt(rows.std_error**2 + (1 + 1 / population_count) * rows.truth_sd**2)
    return 2 * special.stdtr(degrees_of_freedom, -abs(gaps) / std_errors)


def _draw_true_effects(twin: Twin, design: Design, rng: np.random.Generator) -> dict[str, float]:
    """Draw one population, and return its true effects by contrast name."""
    population = twin.draw(PopulationSpec(), rng)
    lottery = population.build_lottery(design)
    analysis = Analysis.from_options(population.network, lottery, population.compute_outcome_mask())
    effects = compute_true_effects(population, analysis.estimands, rng, MIN_TRUTH_DRAW_COUNT)
    return effects | compute_two_stage_effects(
        population, analysis.two_stage_contrasts, rng, MIN_TRUTH_DRAW_COUNT
    )
