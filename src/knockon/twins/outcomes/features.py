"""The inputs of the outcome model, from a network and an assignment."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from knockon.data import Network
from knockon.data.graph_statistics import clustering
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.residuals import residualize


class ExposureTerm(IntEnum):
    """The first columns of `OutcomeFeatures.build_terms`. Their expectations follow, in the same order."""

    OWN = 0  # own treatment
    OWN_AND_ANY = 1
    ANY = 2  # whether any neighbour is treated
    SHARE = 3  # the treated share of the neighbours
    COUNT = 4  # the number of treated neighbours


TERM_COUNT = len(ExposureTerm)
POSITION_FEATURE_COUNT = 4  # the measures of network position in `OutcomeFeatures.baseline_features`


@dataclass(frozen=True, eq=False)
class OutcomeFeatures:
    """The properties of N units that do not depend on the assignment, and builders of those that do.

    Attributes:
        network: The units and their edges.
        covariates: The encoded covariates, shape (N, f).
        propensity: Each unit's probability of treatment under the default assignment, shape (N,).
        is_from_design: Whether a blocked design fixed `propensity`, so that its variation is not random.
    """

    network: Network
    covariates: Floats
    propensity: Floats
    is_from_design: bool

    @cached_property
    def baseline_features(self) -> Floats:
        """The covariates and the measures of network position, shape (N, f + POSITION_FEATURE_COUNT)."""
        network = self.network
        undirected_degrees = np.diff(network.undirected_adjacency.indptr)
        mean_neighbour_degrees = network.average_neighbours(undirected_degrees.astype(float))
        return np.column_stack(
            [
                self.covariates,
                np.log1p(network.degree),
                np.log1p(undirected_degrees),
                np.log1p(mean_neighbour_degrees),
                clustering(network.undirected_adjacency),
            ]
        )

    @cached_property
    def expected_terms(self) -> Floats:
        """The expected exposure terms, shape (N, TERM_COUNT). Given these, exposure varies at random."""
        network = self.network
        propensity = self.propensity
        log_untreated_probability = np.log1p(-np.minimum(propensity, 1 - 1e-9))
        any_probability = -np.expm1(network.count_neighbours(log_untreated_probability))
        expected_counts = network.count_neighbours(propensity)
        expected_shares = safe_divide(expected_counts, network.degree)
        return np.column_stack(
            [propensity, propensity * any_probability, any_probability, expected_shares, expected_counts]
        )

    def build_terms(self, units: Ints, own_treatment: Bools, treated_counts: Floats) -> Floats:
        """Return the exposure terms and their expectations, shape (n, 2 * TERM_COUNT).

        Args:
            units: Indices of units, which may repeat, shape (n,).
            own_treatment: Their treatment, shape (n,).
            treated_counts: Their numbers of treated neighbours, shape (n,).
        """
        has_any = treated_counts > 0
        shares = safe_divide(treated_counts, self.network.degree[units])
        terms = [own_treatment, own_treatment & has_any, has_any, shares, treated_counts]
        return np.column_stack([*terms, self.expected_terms[units]])

    def build_observed_terms(self, units: Ints, treatment: Bools) -> Floats:
        """Return `build_terms` for `units` under the assignment `treatment`, shape (N,)."""
        return self.build_terms(units, treatment[units], self.network.count_neighbours(treatment)[units])

    def build_context(self, units: Ints, terms: Floats) -> Floats:
        """Return the input of the conditional model for `units`, given their `terms`."""
        return np.hstack([terms, self.baseline_features[units]])

    def build_group_controls(self) -> Floats:
        """Return the non-random predictors of a group's treated share, with one row per unit.

        For example, a fixed number of treated units per group makes the share depend on the group's size.
        """
        network = self.network
        sizes = network.group_sizes[network.groups]
        eligible_shares = network.average_groups(self.propensity > 0)
        planned_shares = network.average_groups(self.propensity)
        if not self.is_from_design:
            planned_shares = np.zeros_like(planned_shares)
        return np.column_stack(
            [
                1 / sizes,
                eligible_shares,
                eligible_shares**2,
                eligible_shares / sizes,
                planned_shares,
                self.baseline_features,
            ]
        )

    def compute_separation(self, treatment: Bools, min_degree: int = 0) -> float:
        """Return how well `treatment` separates the direct effect from the spillover, from 0 to 1.

        It is the smallest eigenvalue of the covariance of own treatment and the neighbours' treated share,
        after they are standardized and residualized on the expected terms. Units with fewer than
        `min_degree` neighbours are excluded.
        """
        units = np.flatnonzero(self.network.degree >= min_degree)
        terms, expected_terms = np.hsplit(self.build_observed_terms(units, treatment), 2)
        terms = terms[:, [ExposureTerm.OWN, ExposureTerm.SHARE]]
        terms = terms[:, np.ptp(terms, axis=0) > 0]
        residuals = residualize(terms / terms.std(axis=0), expected_terms)
        return float(np.linalg.eigvalsh(residuals.T @ residuals / len(residuals)).min(initial=1))

    def compute_two_hop_deviation(self, treatment: Bools) -> Floats:
        """Return the neighbours' mean treated share, excluding the unit itself, minus its expectation."""
        deviation = treatment - self.propensity
        two_hop_mean = self.network.average_neighbours(self.network.average_neighbours(deviation))
        return two_hop_mean - self._return_probability * deviation

    def compute_group_share_deviation(self, treatment: Bools, share_range: tuple[float, float]) -> Floats:
        """Return the group's treated share minus its expectation, after clipping both to `share_range`."""
        shares = np.clip(self.network.average_groups(treatment), *share_range)
        expected_shares = np.clip(self.network.average_groups(self.propensity), *share_range)
        return shares - expected_shares

    @cached_property
    def _return_probability(self) -> Floats:
        """The probability that a random walk of two steps returns to its start, shape (N,)."""
        adjacency = self.network.adjacency
        step_probability = safe_divide(1, self.network.degree)
        return step_probability * (adjacency.multiply(adjacency.T) @ step_probability)
