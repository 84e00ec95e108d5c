"""The model of outcomes given the network and the assignment, and the pipeline that fits it.

A unit's noise is sampled once and the diffusion sampler is deterministic, so its outcome is a function of the
assignment. That function depends on own treatment, the number of treated neighbours, their neighbours'
treatment and the group's treated share. An analyst's exposure mapping can therefore be wrong on a twin.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import special

from knockon.diffusion.tabular.base import TrainingConfig
from knockon.diffusion.tabular.baseline import Scaler
from knockon.diffusion.tabular.model import LARGE_TABLE_ROW_COUNT, TableDiffusion
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.twins.encoding.marginal import MIN_STORED_ROW_COUNT
from knockon.twins.generators.conditional import ConditionalModel
from knockon.twins.generators.registry import GeneratorSpec
from knockon.twins.outcomes.arm_calibration import MIN_ARM_SIZE, ArmCalibration, WeightedSample
from knockon.twins.outcomes.calibration import EffectCalibration
from knockon.twins.outcomes.coefficients import OutcomeCoefficients
from knockon.twins.outcomes.features import OutcomeFeatures
from knockon.twins.outcomes.saturation import ShareBasis
from knockon.worlds.base import ResponseFunction

# A unit of a table has two potential outcomes and not dozens, so a larger model is affordable.
LARGE_TABLE_CONFIG = TrainingConfig(width=64, depth=2, training_step_count=1400, sampling_step_count=8)
REFIT_COUNT = 5  # the number of parametric bootstrap replicates
CALIBRATION_SCORE_COUNT = 100_000  # the target number of sampled scores, over all units
MIN_SCORES_PER_UNIT = 4
MAX_SCORES_PER_UNIT = 256
NORMAL_QUARTILE_MEANS = (-1.27, -0.32, 0.32, 1.27)
RESPONSE_BATCH_SIZE = 100_000


@dataclass(frozen=True)
class OutcomeModel:
    """A conditional generative model of the outcome's normal score, plus a regression for the effects.

    Attributes:
        conditional_model: The score, given the exposure terms, the baseline features and the noise.
        exposure_scaler: Standardizes the exposure terms for `OutcomeCoefficients.linear_coefficients`.
        coefficients: The regression.
        refit_coefficients: Its parametric bootstrap replicates.
        arm_calibration: For a table without groups, a final adjustment of the two arms.
    """

    conditional_model: ConditionalModel
    exposure_scaler: Scaler
    coefficients: OutcomeCoefficients
    refit_coefficients: list[OutcomeCoefficients]
    arm_calibration: ArmCalibration | None = None

    def select_refit(self, index: int) -> Self:
        """Return the model with the coefficients of one bootstrap replicate."""
        return replace(self, coefficients=self.refit_coefficients[index])

    def sample_response(
        self, features: OutcomeFeatures, is_measured: Bools, rng: np.random.Generator
    ) -> ResponseFunction:
        """Sample the noise, and return the resulting function from assignments to outcomes.

        Args:
            features: The features of N units.
            is_measured: The units that have an outcome, shape (N,). The others' outcomes are NaN.
            rng: The source of the noise.
        """
        network = features.network
        marginal = self.conditional_model.marginal
        noise = self.coefficients.noise_model.sample(network, rng)

        # Tabulate the scores. A unit's cell is its start + 2 * treated neighbours + own treatment.
        cell_counts = 2 * (network.degree + 1)
        starts = np.cumsum(cell_counts) - cell_counts
        cell_units = np.repeat(np.arange(len(network)), cell_counts)
        scores = np.full(len(cell_units), np.nan)
        measured_cells = np.flatnonzero(is_measured[cell_units])
        batch_starts = range(RESPONSE_BATCH_SIZE, len(measured_cells), RESPONSE_BATCH_SIZE)
        for cells in np.split(measured_cells, batch_starts):
            units = cell_units[cells]
            treated_counts, own_treatment = np.divmod(cells - starts[units], 2)
            scores[cells] = self.compute_local_scores(
                features, units, own_treatment == 1, treated_counts.astype(float), noise[units]
            )
        outcomes = np.where(is_measured[cell_units], marginal.decode(scores), np.nan)

        def compute_outcomes(treatment: Bools) -> Floats:
            cells = starts + 2 * network.count_neighbours(treatment).astype(int) + treatment
            if not self.coefficients.has_distant_effect:
                return outcomes[cells]
            total_scores = scores[cells] + self.coefficients.compute_distant_effect(features, treatment)
            return np.where(is_measured, marginal.decode(total_scores), np.nan)

        return compute_outcomes

    def compute_local_scores(
        self,
        features: OutcomeFeatures,
        units: Ints,
        own_treatment: Bools,
        treated_counts: Floats,
        noise: Floats,
    ) -> Floats:
        """Return the scores of `units` without the distant effect. All the arrays have the shape (n,)."""
        terms = features.build_terms(units, own_treatment, treated_counts)
        context = features.build_context(units, terms)
        scores = self.conditional_model.compute_normal_scores(context, noise)
        scores += self.coefficients.compute_local_effect(
            self.exposure_scaler(terms), own_treatment, treated_counts, features.network.degree[units]
        )
        if not self.arm_calibration:
            return scores
        mean_scores = self.predict_mean_scores(context)
        return self.arm_calibration(scores, mean_scores, own_treatment, features.propensity[units])

    def predict_mean_scores(self, context: Floats) -> Floats:
        """Return the centre of the conditional model's scores for each row of `context`."""
        assert isinstance(self.conditional_model.row_model, TableDiffusion)
        return self.conditional_model.row_model.predict_baseline_scores(context)[:, 0]


@dataclass(frozen=True, eq=False)
class OutcomeTrainingData:
    """The input of `fit_outcome_model`: N units, of which n have an outcome.

    Attributes:
        features: The features of the N units.
        treatment: The observed assignment, shape (N,).
        outcome: The observed outcomes, with NaN for missing ones, shape (N,).
        held_out: The validation units, shape (N,).
        share_basis: The basis for the n units, if a design randomized their groups' treated shares.
        synthetic_units: For a table without selection into treatment, sampled units that represent both arms.
    """

    features: OutcomeFeatures
    treatment: Bools
    outcome: Floats
    held_out: Bools
    share_basis: ShareBasis | None
    synthetic_units: OutcomeFeatures | None

    @cached_property
    def measured_units(self) -> Ints:
        """The indices of the n units."""
        return np.flatnonzero(np.isfinite(self.outcome))

    @cached_property
    def measured_outcome(self) -> Floats:
        return self.outcome[self.measured_units]

    @cached_property
    def terms(self) -> Floats:
        """The observed exposure terms of the n units."""
        return self.features.build_observed_terms(self.measured_units, self.treatment)

    @cached_property
    def context(self) -> Floats:
        """The conditional model's input for the n units."""
        return self.features.build_context(self.measured_units, self.terms)


def fit_outcome_model(
    data: OutcomeTrainingData, generator: GeneratorSpec, rng: np.random.Generator
) -> OutcomeModel:
    """Fit the outcome model, in these steps.

    1. Train the conditional model of the normal score. Generators other than the default stop here.
    2. Subtract its response to neighbours' treatment, which early stopping shrinks (`EffectCalibration`).
    3. Estimate the effects by regression: two pretests, model averaging, shrinkage and moment matching
       (`EffectCalibration.fit`). A twin's spillovers come from this step, not from the diffusion model.
    4. Repeat step 3 on a parametric bootstrap, to represent its sampling error.
    5. For a table without groups, calibrate the mean and the variance of each arm.
    """
    conditional_model = _fit_conditional_model(data, generator, rng)
    model = OutcomeModel(conditional_model, Scaler.fit(data.terms), OutcomeCoefficients.build_zero(), [])
    if not generator.uses_calibration:
        return model
    calibration = _build_calibration(data, conditional_model, rng)
    model = replace(model, coefficients=calibration.fit(data.measured_outcome))
    model = replace(model, refit_coefficients=_bootstrap_coefficients(data, model, calibration, rng))
    if _can_calibrate_arms(data):
        model = replace(model, arm_calibration=_calibrate_arms(data, model, rng))
    return model


def _fit_conditional_model(
    data: OutcomeTrainingData, generator: GeneratorSpec, rng: np.random.Generator
) -> ConditionalModel:
    network = data.features.network
    units = data.measured_units
    outcome = data.measured_outcome
    marginal = generator.fit_marginal(outcome)
    if np.ptp(outcome) > 0 and np.ptp(marginal.values) == 0:
        raise InputError(
            f"Fewer than {MIN_STORED_ROW_COUNT} units have an outcome that differs from the rest: too few "
            "to learn from."
        )

    context = data.context
    if data.share_basis:
        # Conditioning on each group's realized share keeps the share's effect out of the model's noise.
        eligible = data.features.propensity > 0
        shares = safe_divide(network.average_groups(data.treatment), network.average_groups(eligible))
        features = replace(data.features, propensity=shares * eligible)
        context = features.build_context(units, features.build_observed_terms(units, data.treatment))
    is_large_table = len(outcome) >= LARGE_TABLE_ROW_COUNT and not network.nominations.nnz
    config = LARGE_TABLE_CONFIG if is_large_table else None
    return ConditionalModel.fit(
        marginal, outcome, context, data.held_out[units], "outcomes", rng, generator, config
    )


def _build_calibration(
    data: OutcomeTrainingData, conditional_model: ConditionalModel, rng: np.random.Generator
) -> EffectCalibration:
    unit_count = len(data.measured_units)
    marginal = conditional_model.marginal

    def compute_mean_scores() -> Floats:
        quadrature_noise = [np.full(unit_count, value) for value in NORMAL_QUARTILE_MEANS]
        return np.mean(
            [conditional_model.compute_normal_scores(data.context, noise) for noise in quadrature_noise],
            axis=0,
        )

    sampled_scores = np.array(
        [
            conditional_model.compute_normal_scores(data.context, noise)
            for noise in _sample_stratified_noise(unit_count, rng)
        ]
    )
    return EffectCalibration(
        features=data.features,
        treatment=data.treatment,
        units=data.measured_units,
        marginal=marginal,
        sampled_scores=sampled_scores,
        compute_mean_scores=compute_mean_scores,
        real_scores=marginal.encode(data.measured_outcome),
        share_basis=data.share_basis,
        rng=rng,
    )


def _bootstrap_coefficients(
    data: OutcomeTrainingData, model: OutcomeModel, calibration: EffectCalibration, rng: np.random.Generator
) -> list[OutcomeCoefficients]:
    """Refit the coefficients to outcomes that `model` simulates under the observed assignment."""
    features = data.features
    network = features.network
    units = data.measured_units
    treated_counts = network.count_neighbours(data.treatment)[units]
    distant_effect = model.coefficients.compute_distant_effect(features, data.treatment)
    distant_effect = np.broadcast_to(distant_effect, len(network))[units]
    refits = []
    for _ in range(REFIT_COUNT):
        noise = model.coefficients.noise_model.sample(network, rng)[units]
        scores = model.compute_local_scores(features, units, data.treatment[units], treated_counts, noise)
        refits.append(calibration.fit(model.conditional_model.marginal.decode(scores + distant_effect)))
    return refits


def _can_calibrate_arms(data: OutcomeTrainingData) -> bool:
    network = data.features.network
    if network.nominations.nnz or network.group_count > 1:
        return False
    return bool(np.bincount(data.treatment[data.measured_units], minlength=2).min() >= MIN_ARM_SIZE)


def _calibrate_arms(
    data: OutcomeTrainingData, model: OutcomeModel, rng: np.random.Generator
) -> ArmCalibration:
    """Fit the calibration of the arms.

    With `data.synthetic_units`, each of those appears in both arms, so the twin's effect is the difference in
    means. Otherwise the real units keep their arms, and the effect is that difference net of selection.
    """
    features = data.features
    units = data.measured_units
    treatment = data.treatment[units]
    weights = np.ones(len(units))
    real = WeightedSample(data.measured_outcome[None], treatment, features.propensity[units], weights)
    if data.synthetic_units:
        features = data.synthetic_units
        unit_count = len(features.network)
        treated_share = real.treatment.mean()
        units = np.tile(np.arange(unit_count), 2)
        treatment = np.repeat([False, True], unit_count)
        weights = np.where(treatment, treated_share, 1 - treated_share)
        noise_samples = np.tile(_sample_stratified_noise(unit_count, rng), 2)
    else:
        noise_samples = _sample_stratified_noise(len(units), rng)

    treated_counts = np.zeros(len(units))
    scores = np.array(
        [
            model.compute_local_scores(features, units, treatment, treated_counts, noise)
            for noise in noise_samples
        ]
    )
    synthetic = WeightedSample(scores, treatment, features.propensity[units], weights)
    context = features.build_context(units, features.build_terms(units, treatment, treated_counts))
    return ArmCalibration.fit(
        model.conditional_model.marginal, synthetic, model.predict_mean_scores(context), real
    )


def _sample_stratified_noise(unit_count: int, rng: np.random.Generator) -> Floats:
    """Return normal noise of shape (K, unit_count), with a value from each of K equally probable strata."""
    stratum_count = np.clip(CALIBRATION_SCORE_COUNT // unit_count, MIN_SCORES_PER_UNIT, MAX_SCORES_PER_UNIT)
    return special.ndtri((np.arange(stratum_count)[:, None] + rng.random(unit_count)) / stratum_count)
