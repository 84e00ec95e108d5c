"""The linear response model of `exposure-regression`, and each contrast as a function of its coefficients.

In array shapes, N counts all units, n those of a model or contrast, k regressors, m arms and R replications.
"""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from knockon.estimands import Estimand, PolicyContrast
from knockon.estimators.base import Analysis, Batch
from knockon.estimators.clustering import Clustering, get_clustering
from knockon.estimators.covariates import build_covariate_matrix
from knockon.exposures import (
    ExposureDistribution,
    ExposureMapping,
    build_exposure_distribution,
    make_own_treatment_mapping,
)
from knockon.exposures.probabilities.base import simulate_means_by_exposure
from knockon.exposures.terms import Term
from knockon.numerics.arrays import Bools, Floats, Ints, iter_batches, safe_divide
from knockon.numerics.least_squares import Fit, fit_least_squares, stack_regressors

PROBABILITY_TOLERANCE = 1e-9  # probabilities that differ by less are equal

# The size of the simulation of expectations that have no closed form.
TARGET_SIMULATED_ELEMENTS = 20_000_000  # draws x units
MIN_DRAW_COUNT = 200
MAX_DRAW_COUNT = 2000


class ResponseModel(NamedTuple):
    """The regression for the whole population or for one subgroup.

    Attributes:
        units: The indices of the fitted units, shape (n,).
        fixed_regressors: The regressors that do not depend on the assignment, shape (k, n).
        names: The contrasts' names.
        contrasts: A row for each name: its weights on the treatment regressors, then on the fixed ones.
        indices_by_clustering: The indices of the contrasts whose errors have each clustering.
    """

    units: Ints
    fixed_regressors: Floats
    names: list[str]
    contrasts: Floats
    indices_by_clustering: dict[Clustering, list[int]]


def has_unequal_probabilities(analysis: Analysis, estimand: Estimand) -> bool:
    """Return whether the probability of some arm is known to differ between the units of `estimand`."""
    if not analysis.lottery.has_known_probabilities:
        return False
    return bool(np.ptp(estimand.probabilities, axis=1).max() > PROBABILITY_TOLERANCE)


def needs_response_model(analysis: Analysis, estimand: Estimand) -> bool:
    """Return False only for a contrast of own treatment within blocks or arms, or at unequal rates."""
    if not (estimand.is_own_treatment and len(estimand.units)):
        return True
    is_stratified = estimand.is_within_arm or get_clustering(analysis, estimand).strata
    return not (is_stratified or has_unequal_probabilities(analysis, estimand))


class LinearResponse:
    """The response models of an analysis.

    The *treatment regressors* are own treatment, a treated share for each term of the exposure mapping, and
    the product of own treatment with each share. Each is also multiplied by the *moderators*: degree, and the
    treatment rate if it differs between eligible units. Without those products, the fit would weight each
    unit's effect by the variance of its exposure under the design.
    """

    def __init__(self, analysis: Analysis) -> None:
        mapping = analysis.mapping
        self._analysis = analysis
        # If so, the only share is that of treated neighbours, whose expectations have a closed form.
        self._uses_neighbour_share = mapping.is_decodable or (
            mapping.is_all_or_none and not mapping.depends_on_groups
        )
        self._share_terms = _list_share_terms(mapping)
        self._moderators = _build_moderators(analysis)
        self._simulated_means: dict[ExposureDistribution, Floats] = {}

    @cached_property
    def models(self) -> list[ResponseModel]:
        """A model for the population and one for each subgroup. A callable mapping has no terms, so none."""
        if not self._analysis.mapping.terms:
            return []
        estimands_by_subgroup = defaultdict[str | None, list[Estimand]](list)
        for estimand in self._analysis.estimands:
            if len(estimand.population) and needs_response_model(self._analysis, estimand):
                estimands_by_subgroup[estimand.subgroup].append(estimand)
        return [self._build_model(estimands) for estimands in estimands_by_subgroup.values()]

    def fit(self, batch: Batch) -> Iterator[tuple[ResponseModel, Fit]]:
        """Yield each model with its fit to `batch`."""
        if not self.models:
            return
        treatment_regressors = self._append_moderated(self._compute_regressors(batch.treatment)).swapaxes(
            0, 1
        )
        for model in self.models:
            outcome = batch.outcome.take(model.units, axis=1)
            regressors = stack_regressors(
                [np.take(treatment_regressors, model.units, axis=2), model.fixed_regressors], outcome.shape
            )
            yield model, fit_least_squares(regressors, outcome, model.contrasts)

    def _compute_regressors(self, treatment: Bools | Floats) -> Floats:
        """Return the treatment regressors, shape (k, R, N), of `treatment`, shape (R, N)."""
        if self._uses_neighbour_share:
            shares = [self._analysis.network.average_neighbours(treatment)]
        else:
            shares = [_compute_treated_share(term, treatment) for term in self._share_terms]
        return np.stack([treatment, *shares, *(treatment * share for share in shares)])

    def _append_moderated(self, regressors: Floats, units: Ints | slice = slice(None)) -> Floats:
        """Append to `regressors`, shape (k, ..., n), their products with each moderator of `units`."""
        return np.concatenate(
            [regressors, *(regressors * moderator[units] for moderator in self._moderators)]
        )

    def _build_model(self, estimands: list[Estimand]) -> ResponseModel:
        """Build the model of `estimands`, which belong to one subgroup."""
        analysis = self._analysis
        units = np.flatnonzero(estimands[0].scope)
        controls = build_covariate_matrix(analysis.network, analysis.covariates, analysis.degree, units)
        expectations = self._append_moderated(self._expected_regressors)[:, units]
        fixed_regressors = np.vstack([np.ones(len(units)), expectations, controls])
        names = [estimand.name for estimand in estimands]
        contrasts = np.array(
            [self._compute_contrast(estimand, units, fixed_regressors) for estimand in estimands]
        )
        indices_by_clustering = defaultdict[Clustering, list[int]](list)
        for index, estimand in enumerate(estimands):
            indices_by_clustering[self._get_clustering(estimand, units)].append(index)
        return ResponseModel(units, fixed_regressors, names, contrasts, dict(indices_by_clustering))

    def _get_clustering(self, estimand: Estimand, units: Ints) -> Clustering:
        """Return the default clustering, unless the contrast, and so its regressors, concern whole groups."""
        mapping = estimand.exposures.mapping
        if mapping.is_all_or_none and mapping.depends_on_groups:
            return get_clustering(self._analysis, estimand, units)
        return get_clustering(self._analysis)

    def _compute_contrast(self, estimand: Estimand, units: Ints, fixed_regressors: Floats) -> Floats:
        """Return the signed sum, over the arms of `estimand`, of each regressor's population mean."""
        if isinstance(estimand, PolicyContrast):
            regressors = self._append_moderated(self._compute_regressors(estimand.assignments))
            arm_means = regressors[..., estimand.population].mean(axis=2)
            fixed_weights = np.zeros(len(fixed_regressors))
        else:
            regressors = self._append_moderated(self._compute_arm_expectations(estimand), estimand.units)
            arm_means = regressors @ estimand.population_weights
            population_shares = np.bincount(
                np.searchsorted(units, estimand.units), estimand.population_weights, minlength=len(units)
            )
            # Rounding makes the fixed regressors cancel exactly in a difference.
            fixed_weights = fixed_regressors @ population_shares * round(estimand.signs.sum(), 12)
        return np.concatenate([arm_means @ estimand.signs, fixed_weights])

    @cached_property
    def _expected_regressors(self) -> Floats:
        """The treatment regressors' expectations under the design, shape (k, N)."""
        network = self._analysis.network
        lottery = self._analysis.lottery
        own_treatment = build_exposure_distribution(make_own_treatment_mapping(network), lottery)
        if not self._uses_neighbour_share:
            conditional_means = self._get_simulated_means(own_treatment)
            expectations = np.einsum("kan,na->kn", conditional_means, own_treatment.probabilities)
            # Own treatment and the shares are linear in the assignment, so their expectations are exact.
            linear_count = 1 + len(self._share_terms)
            exact_expectations = self._compute_regressors(lottery.probabilities[None])[:, 0]
            expectations[:linear_count] = exact_expectations[:linear_count]
            return expectations

        ties = network.adjacency.tocoo()
        both_treated_sums = np.zeros(len(network))
        for tie_slice in iter_batches(ties.nnz, 1):
            sources = ties.row[tie_slice]
            both_treated = own_treatment.compute_joint_probabilities(sources, ties.col[tie_slice])[:, 1, 1]
            np.add.at(both_treated_sums, sources, both_treated)
        expected_share = network.average_neighbours(lottery.probabilities)
        expected_product = safe_divide(both_treated_sums, network.degree)
        return np.stack([lottery.probabilities, expected_share, expected_product])

    def _compute_arm_expectations(self, estimand: Estimand) -> Floats:
        """Return the treatment regressors' expectations for each unit given each arm, shape (k, m, n)."""
        if not self._uses_neighbour_share:
            return self._get_simulated_means(estimand.exposures)[:, estimand.arms, estimand.units]
        is_treated, allows_treated_neighbours = estimand.exposures.mapping.decode_exposures(estimand.arms)

        # An arm that allows treated neighbours has all of the expected share for its own treatment.
        _, expected_share, expected_product = self._expected_regressors[:, estimand.units]
        joint_expectation = np.where(is_treated, expected_product, expected_share - expected_product)
        share = allows_treated_neighbours * joint_expectation / estimand.probabilities
        return np.stack([is_treated, share, is_treated * share])

    def _get_simulated_means(self, exposures: ExposureDistribution) -> Floats:
        """Return the treatment regressors' means given each exposure, shape (k, exposures, N).

        A unit that has an exposure in no draw gets the mean over the units that have it in some draw.
        """
        if exposures not in self._simulated_means:
            unit_count = len(self._analysis.network)
            draw_count = int(np.clip(TARGET_SIMULATED_ELEMENTS // unit_count, MIN_DRAW_COUNT, MAX_DRAW_COUNT))
            rng = np.random.default_rng(0)
            (means,) = simulate_means_by_exposure([exposures], self._compute_regressors, draw_count, rng)
            fill_values = safe_divide(np.nansum(means, axis=2), np.isfinite(means).sum(axis=2))
            self._simulated_means[exposures] = np.where(np.isnan(means), fill_values[..., None], means)
        return self._simulated_means[exposures]


def _list_share_terms(mapping: ExposureMapping) -> list[Term]:
    """Return a term for each distinct set of other units whose treatment the mapping counts."""
    terms_by_matrix = {id(term.matrix): term for term in mapping.spillover_terms}
    return list(terms_by_matrix.values())


def _compute_treated_share(term: Term, treatment: Bools | Floats) -> Floats:
    """Return the weighted share of the term's units that are treated, shape (R, N)."""
    reciprocal_totals = safe_divide(1, term.matrix.sum(axis=1, dtype=float))
    return term.expand_to_units((term.matrix @ treatment.T) * reciprocal_totals[:, None]).T


def _build_moderators(analysis: Analysis) -> Floats:
    """Return the standardised degree and treatment rate, those of them that vary, shape (0 to 2, N)."""
    network = analysis.network
    moderators = build_covariate_matrix(network, (), analysis.degree, np.arange(len(network)))
    rates = analysis.lottery.probabilities
    is_eligible = analysis.lottery.eligible
    if np.ptp(rates[is_eligible]) <= PROBABILITY_TOLERANCE:
        return moderators
    centred_rates = is_eligible * (rates - rates[is_eligible].mean())
    return np.vstack([moderators, centred_rates / centred_rates.std()])
