"""Single-period experiments as trials for the replication loop."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from knockon.data import Network
from knockon.designs import Design, Lottery
from knockon.errors import InputError
from knockon.estimands import Estimand, TwoStageContrast
from knockon.estimands.contrasts import GLOBAL
from knockon.estimators import Analysis, Batch, Options
from knockon.estimators.applicability import check_options_apply
from knockon.estimators.registry import filter_by_family, get_estimator_spec, is_built_in
from knockon.estimators.spec import EstimandFamily
from knockon.numerics.arrays import Bools, Ints, iter_batch_sizes
from knockon.simulation.replication import PAIRED_REPLICATION_COUNT, Setup, Trial, scale_effect
from knockon.simulation.worker_cache import AnalysisInputs, WorkerCache
from knockon.worlds import Population
from knockon.worlds.truth import MIN_TRUTH_DRAW_COUNT, compute_true_effects, compute_two_stage_effects

# The Monte Carlo error of a true effect is then under a twentieth of an estimator's standard error.
TRUTH_DRAW_COUNT = 400
# Batches are this many times smaller than the default, as regressions keep many arrays of a batch's size.
BATCH_MEMORY_FACTOR = 2


@dataclass(frozen=True)
class ExperimentTrial(Trial):
    """One population under one design.

    Attributes:
        population: The units and their potential outcomes.
        analysis: The analyst's network, lottery and estimands.
        truth: The true effect by contrast name.
        inapplicable_estimators: By contrast name, the estimators of another family of estimands.
        notes: Caveats to report with the results.
    """

    population: Population
    analysis: Analysis
    truth: dict[str, float]
    inapplicable_estimators: Mapping[str, Sequence[str]]
    notes: Sequence[str]

    def iter_batches(
        self, replication_count: int, effect_scales: Sequence[float], rng: np.random.Generator
    ) -> Iterator[Iterator[Batch]]:
        unit_count = len(self.analysis.network)
        untreated_outcome = self.population.compute_outcomes(np.zeros(unit_count, dtype=bool))
        drawn_count = 0
        for batch_size in iter_batch_sizes(replication_count, BATCH_MEMORY_FACTOR * unit_count):
            # The paired replications are drawn separately, so that they do not depend on how many follow.
            paired_count = int(np.clip(PAIRED_REPLICATION_COUNT - drawn_count, 0, batch_size))
            treatment, cluster_arms = self._draw_assignments([paired_count, batch_size - paired_count], rng)
            drawn_count += batch_size
            outcome = self.population.compute_outcomes(treatment)
            yield (
                Batch(self.analysis, treatment, scale_effect(outcome, untreated_outcome, scale), cluster_arms)
                for scale in effect_scales
            )

    def _draw_assignments(self, counts: Sequence[int], rng: np.random.Generator) -> tuple[Bools, Ints | None]:
        """Draw each of the `counts` of assignments in turn. Return all treatments and cluster arms."""
        draws = [self.analysis.lottery.draw_with_arms(count, rng) for count in counts if count]
        treatments, cluster_arms = zip(*draws, strict=True)
        return np.vstack(treatments), None if cluster_arms[0] is None else np.vstack(cluster_arms)


@dataclass(frozen=True, eq=False)
class ExperimentSetup(Setup):
    """Builds the trials of a single-period experiment.

    Attributes:
        design: How treatment is assigned.
        covariates: The columns to adjust for. None selects those of the population's data.
        options: The estimand and estimator options.
        missing_ties: The share of ties that the design and the estimators do not see. The true effects are
            those of the complete network.
    """

    design: Design
    covariates: Sequence[str] | None
    options: Options
    missing_ties: float

    def __post_init__(self) -> None:
        check_options_apply(self.estimators, self.options)

    @property
    def refit_count(self) -> int:
        return self.world.refit_count

    def build_trials(
        self, population: Population, refit_index: int | None, rng: np.random.Generator, cache: WorkerCache
    ) -> list[Trial]:
        measured = population.compute_outcome_mask()
        if self.missing_ties:
            analysis = self._get_analysis(self._drop_missing_ties(population, rng), measured, cache)
            true_analysis = self._build_analysis(population, analysis.lottery, measured)
        else:
            analysis = self._get_analysis(population, measured, cache)
            true_analysis = analysis
        notes = list(self._iter_notes(population.network, analysis))
        inapplicable_estimators = self._find_inapplicable_estimators(analysis)

        def build_trial(trial_population: Population, draw_count: int) -> Trial:
            effects = self._compute_true_effects(trial_population, true_analysis, draw_count, rng)
            truth = {contrast: effects.get(contrast, np.nan) for contrast in inapplicable_estimators}
            return ExperimentTrial(trial_population, analysis, truth, inapplicable_estimators, notes)

        trials = [build_trial(population, TRUTH_DRAW_COUNT)]
        if refit_index is not None and population.refit:
            refitted_population = replace(population, response=population.refit(refit_index))
            trials.append(build_trial(refitted_population, MIN_TRUTH_DRAW_COUNT))
        return trials

    def _drop_missing_ties(self, population: Population, rng: np.random.Generator) -> Population:
        if not population.network.nominations.nnz:
            raise InputError(
                f"This world has no ties, so none can be missing; got `missing_ties={self.missing_ties:g}`."
            )
        network = population.network.drop_random_ties(self.missing_ties, rng)
        return replace(population, data=replace(population.data, network=network))

    def _get_analysis(self, population: Population, measured: Bools, cache: WorkerCache) -> Analysis:
        return cache.get_analysis(
            AnalysisInputs(self, population.data, measured),
            lambda: self._build_analysis(population, population.build_lottery(self.design), measured),
        )

    def _build_analysis(self, population: Population, lottery: Lottery, measured: Bools) -> Analysis:
        covariates = self._select_covariates(population, lottery)
        return Analysis.from_options(
            population.network, lottery, measured, covariates=covariates, **self.options
        )

    def _select_covariates(self, population: Population, lottery: Lottery) -> Sequence[str]:
        if self.covariates is not None:
            return self.covariates
        if population.data.covariates:
            return population.data.covariates
        if lottery.has_known_probabilities:
            return []
        # Without a design, identification rests on the covariates, so every column is used.
        network = population.network
        return list(network.units.columns.drop(network.group))

    def _get_estimands(self, analysis: Analysis) -> Sequence[Estimand]:
        """Return the exposure and policy contrasts, unless none of the estimators is for them."""
        return analysis.estimands if filter_by_family(self.estimators, EstimandFamily.EXPOSURE) else []

    def _get_two_stage_contrasts(self, analysis: Analysis) -> Sequence[TwoStageContrast]:
        """Return the two-stage contrasts, unless none of the estimators is for them."""
        return (
            analysis.two_stage_contrasts
            if filter_by_family(self.estimators, EstimandFamily.TWO_STAGE)
            else []
        )

    def _find_inapplicable_estimators(self, analysis: Analysis) -> dict[str, list[str]]:
        """Map every contrast of the trial to the built-in estimators of the other family."""
        families = {estimand.name: EstimandFamily.EXPOSURE for estimand in self._get_estimands(analysis)}
        for contrast in self._get_two_stage_contrasts(analysis):
            families[contrast.name] = EstimandFamily.TWO_STAGE
        return {
            contrast_name: [
                name
                for name, estimator in self.estimators.items()
                if is_built_in(estimator) and get_estimator_spec(estimator).family is not family
            ]
            for contrast_name, family in families.items()
        }

    def _compute_true_effects(
        self, population: Population, analysis: Analysis, draw_count: int, rng: np.random.Generator
    ) -> dict[str, float]:
        effects = compute_true_effects(population, self._get_estimands(analysis), rng, draw_count)
        if two_stage_contrasts := self._get_two_stage_contrasts(analysis):
            # With a separate stream, adding a two-stage estimator changes no other result.
            (two_stage_rng,) = rng.spawn(1)
            effects |= compute_two_stage_effects(population, two_stage_contrasts, two_stage_rng, draw_count)
        return effects

    def _iter_notes(self, network: Network, analysis: Analysis) -> Iterator[str]:
        estimands = self._get_estimands(analysis)
        for estimand in estimands:
            if estimand.subgroup:
                continue
            if estimand.null_reason:
                yield f"{estimand.name} has no estimate. {estimand.null_reason}"
            elif estimand.unreached_share and not len(estimand.units):
                yield (
                    f"Where a design does not reach {estimand.name}, only exposure-regression estimates it, "
                    "by extrapolating a linear response. The others need a stated `exposure`."
                )
        has_ties = bool(network.nominations.nnz)
        if not (analysis.covariates or has_ties) and network.units.shape[1] > 1:
            yield "No estimator adjusts for anything, as no covariates were named. See `covariates`."
        if self.refit_count and has_ties and any(estimand.name == GLOBAL for estimand in estimands):
            yield (
                "A twin's global effect is an extrapolation, and omits distant effects that the experiment "
                "could not detect. Its rows are the least reliable."
            )
