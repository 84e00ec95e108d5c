"""The model of treatment assignment: each group's treated share, and each unit's propensity given that."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import special

from knockon.diffusion.convergence import report_nonconvergence
from knockon.diffusion.denoisers import Parameters, mlp, mlp_weights, on_device
from knockon.diffusion.device import array, tensor
from knockon.diffusion.training import Checkpoint, train
from knockon.numerics.arrays import Bools, Floats, Ints, rank_within_code, safe_divide
from knockon.numerics.logistic import fit_logistic_to_totals
from knockon.twins.generators.conditional import GroupRate
from knockon.twins.units.model import UnitFeatures

TRAINING_STEPS = 600
BATCH_SIZE = 512
LAYER_WIDTH = 32
MIN_LOG_LIKELIHOOD_GAIN = 4  # on the held-out units, for the propensity network to be kept
BALANCING_RIDGE_PENALTY = 1
MIN_PROBABILITY = 1e-6  # keeps logits finite
INTERCEPT_SEARCH_RADIUS = 20  # in logits, beyond the largest linear predictor
INTERCEPT_TOLERANCE = 1e-9


class _PropensityBatch(NamedTuple):
    features: torch.Tensor
    offsets: torch.Tensor
    treatment: torch.Tensor


@dataclass(frozen=True)
class AssignmentModel:
    """The logit of a unit's propensity is a group intercept plus a function of its features.

    The intercept gives the group its treated share. Under randomization the function is near zero.

    Attributes:
        treated_share: The distribution of the treated share of a group's eligible units.
        propensity_network: The function of the features.
        calibration_slopes: A linear term, shape (f,), that gives the treated units their real feature means.
            Early stopping shrinks the network too much to do so.
    """

    treated_share: GroupRate
    propensity_network: Checkpoint
    calibration_slopes: Floats | None = None

    @classmethod
    def fit(
        cls,
        units: UnitFeatures,
        eligible: Bools,
        treatment: Bools,
        held_out: Bools,
        is_confounded: bool,
        rng: np.random.Generator,
    ) -> Self:
        """Fit the model.

        Args:
            units: The features of the real units.
            eligible: The units that can be treated, shape (N,).
            treatment: The observed assignment, shape (N,).
            held_out: The validation units, shape (N,).
            is_confounded: Whether treatment is known to depend on the features. If not, the propensity
                network is kept only if it improves the held-out likelihood.
            rng: The source of all randomness.
        """
        shares = compute_treated_shares(units, eligible, treatment)
        share_context = _build_share_context(units, eligible)
        share_model = GroupRate.fit(shares, _count_eligible(units, eligible), share_context, rng)
        features = units.nodes.features
        offsets = _compute_logit(shares)[units.nodes.groups]

        def build_batch(rows: Ints) -> _PropensityBatch:
            return _PropensityBatch(tensor(features[rows]), tensor(offsets[rows]), tensor(treatment[rows]))

        def iter_batches() -> Iterator[_PropensityBatch]:
            rows = np.flatnonzero(eligible & ~held_out)
            while len(rows):
                yield build_batch(rng.choice(rows, BATCH_SIZE))

        initial_weights = mlp_weights(features.shape[1], 1, width=LAYER_WIDTH, depth=1, rng=rng)
        validation = build_batch(np.flatnonzero(eligible & held_out))
        trained = train(
            initial_weights, _compute_loss, iter_batches(), validation, TRAINING_STEPS, "assignment"
        )
        initial_loss = _compute_loss(on_device(initial_weights), validation)
        trained_loss = _compute_loss(on_device(trained.weights), validation)
        if is_confounded or initial_loss - trained_loss > MIN_LOG_LIKELIHOOD_GAIN:
            return cls(share_model, trained)
        return cls(share_model, Checkpoint(initial_weights, 0))

    def balance_features(
        self, units: UnitFeatures, eligible: Bools, shares: Floats, target_means: Floats
    ) -> Self:
        """Return the model with the slopes at which the treated `units` have `target_means`, shape (f,)."""
        propensity = self.compute_propensity(units, eligible, shares)[eligible]
        regressors = np.column_stack([np.ones(len(propensity)), units.nodes.features[eligible]]).T
        target_totals = propensity.sum() * np.r_[1, target_means]
        solution = fit_logistic_to_totals(
            regressors, target_totals[None], _compute_logit(propensity), BALANCING_RIDGE_PENALTY
        )
        if not solution.converged.all():
            report_nonconvergence(
                "Balancing the propensities", "the treated units may differ from the data's"
            )
        return replace(self, calibration_slopes=solution.coefficients[0, 1:])  # without the intercept

    @property
    def is_random(self) -> bool:
        """Whether the propensity is independent of the features, within each group."""
        return self.calibration_slopes is None and not self.propensity_network.step_count

    def sample_shares(self, units: UnitFeatures, eligible: Bools, rng: np.random.Generator) -> Floats:
        """Return the treated share of each group's eligible units, shape (G,)."""
        context = _build_share_context(units, eligible)
        return self.treated_share.sample(_count_eligible(units, eligible), context, rng)

    def compute_propensity(self, units: UnitFeatures, eligible: Bools, shares: Floats) -> Floats:
        """Return the probabilities of treatment, shape (N,), whose means among the eligible are `shares`."""
        features = units.nodes.features
        groups = units.nodes.groups
        predictor = array(mlp(on_device(self.propensity_network.weights), tensor(features)))[:, 0]
        if self.calibration_slopes is not None:
            predictor = predictor + features @ self.calibration_slopes

        # Bisection for all the group intercepts at once. A bracketing solver would fail for a share of 0 or
        # 1, whose root is infinite, and would change the seeded draws of saved twins.
        target_counts = shares * _count_eligible(units, eligible)
        intercepts = _compute_logit(shares)
        step = INTERCEPT_SEARCH_RADIUS + float(abs(predictor).max())
        while step > INTERCEPT_TOLERANCE:
            propensity = special.expit(intercepts[groups] + predictor) * eligible
            step /= 2
            intercepts += step * np.sign(target_counts - np.bincount(groups, propensity))
        return propensity


def sample_treatment(propensity: Floats, strata: Ints, rng: np.random.Generator) -> Bools:
    """Treat the expected number of units in each stratum, selecting them by Pareto sampling.

    Args:
        propensity: Each unit's probability of treatment, shape (N,).
        strata: Each unit's stratum, numbered from zero, shape (N,).
        rng: The source of all randomness.
    """
    with np.errstate(divide="ignore"):
        sort_keys = special.logit(rng.random(len(strata))) - special.logit(propensity)
    # Systematic rounding keeps each count unbiased, and within one unit of its expectation.
    cumulative_counts = np.floor(np.cumsum(np.bincount(strata, propensity)) + rng.random())
    treated_counts = np.diff(cumulative_counts, prepend=0)
    return (rank_within_code(strata, sort_keys) < treated_counts[strata]) & (propensity > 0)


def sample_cluster_treatment(
    propensity: Floats, clusters: Ints, strata: Ints, rng: np.random.Generator
) -> Bools:
    """Apply `sample_treatment` to whole clusters, each with the mean propensity of its eligible units."""
    eligible = propensity > 0
    cluster_propensity = safe_divide(np.bincount(clusters, propensity), np.bincount(clusters, eligible))
    _, first_units = np.unique(clusters, return_index=True)
    return sample_treatment(cluster_propensity, strata[first_units], rng)[clusters] & eligible


def compute_treated_shares(units: UnitFeatures, eligible: Bools, treatment: Bools) -> Floats:
    """Return the treated share of each group's eligible units, shape (G,)."""
    return safe_divide(np.bincount(units.nodes.groups, treatment), _count_eligible(units, eligible))


def _compute_loss(parameters: Parameters, batch: _PropensityBatch) -> torch.Tensor:
    logits = batch.offsets + mlp(parameters, batch.features)[:, 0]
    return torch.nn.functional.binary_cross_entropy_with_logits(logits, batch.treatment, reduction="sum")


def _count_eligible(units: UnitFeatures, eligible: Bools) -> Ints:
    return np.bincount(units.nodes.groups, eligible).astype(int)


def _build_share_context(units: UnitFeatures, eligible: Bools) -> Floats:
    return np.column_stack([units.group_context, np.log1p(_count_eligible(units, eligible))])


def _compute_logit(probabilities: Floats) -> Floats:
    return special.logit(np.clip(probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY))
