"""The regression that is added to the conditional model's scores, to give a twin its experiment's effects."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.twins.outcomes.features import TERM_COUNT, OutcomeFeatures
from knockon.twins.outcomes.noise import NoiseModel
from knockon.twins.outcomes.saturation import ShareResponse

DOSE_COUNT = 6
FULL_SHARE_RANGE = (0.0, 1.0)


def build_doses(own_treatment: Bools | Floats, treated_counts: Floats, degrees: Ints) -> Floats:
    """Return the candidate measures of neighbours' treatment, and then their products with own treatment.

    These *doses* are: any treated neighbour, their share, their number, at least two, at least three, and
    more than half.

    Returns:
        Shape (2 * DOSE_COUNT, *treated_counts.shape).
    """
    doses = np.array(
        [
            treated_counts > 0,
            safe_divide(treated_counts, degrees),
            treated_counts,
            treated_counts > 1,
            treated_counts > 2,
            2 * treated_counts > degrees,
        ]
    )
    return np.concatenate([doses, own_treatment * doses])


@dataclass(frozen=True)
class OutcomeCoefficients:
    """The slopes of the outcome's normal score, and the correlation of its noise.

    Attributes:
        linear_coefficients: An intercept, and the slopes in the standardized exposure terms and their
            expectations, shape (1 + 2 * TERM_COUNT,).
        exposure_slopes: The slopes in `build_doses`, shape (2 * DOSE_COUNT,). Unlike the rest of the model,
            they extrapolate beyond the range of the data.
        two_hop_slope: The slope in `OutcomeFeatures.compute_two_hop_deviation`.
        group_share_slope: The slope in `OutcomeFeatures.compute_group_share_deviation`.
        noise_model: The distribution of the noise that drives the conditional model.
        group_share_range: The range of treated shares within which `group_share_slope` applies.
        degree_interaction_slope: The slope in own treatment times log(1 + degree).
        group_share_response: The response to the group's treated share, if a design randomized that share.
            It replaces `group_share_slope`.
    """

    linear_coefficients: Floats
    exposure_slopes: Floats
    two_hop_slope: float
    group_share_slope: float
    noise_model: NoiseModel
    group_share_range: tuple[float, float] = (0, 1)
    degree_interaction_slope: float = 0
    group_share_response: ShareResponse | None = None

    @classmethod
    def build_zero(cls) -> Self:
        """Return zero slopes and independent noise, which leave the conditional model unchanged."""
        return cls(
            linear_coefficients=np.zeros(1 + 2 * TERM_COUNT),
            exposure_slopes=np.zeros(2 * DOSE_COUNT),
            two_hop_slope=0,
            group_share_slope=0,
            noise_model=NoiseModel(0, 0),
        )

    @property
    def has_distant_effect(self) -> bool:
        """Whether an outcome depends on the treatment of units other than the neighbours."""
        return bool(self.two_hop_slope or self.group_share_slope or self.group_share_response)

    def compute_local_effect(
        self, scaled_terms: Floats, own_treatment: Bools, treated_counts: Floats, degrees: Ints
    ) -> Floats:
        """Return the part of the score that depends on own and neighbours' treatment, shape (n,)."""
        linear_effect = self.linear_coefficients[0] + scaled_terms @ self.linear_coefficients[1:]
        dose_effect = self.exposure_slopes @ build_doses(own_treatment, treated_counts, degrees)
        degree_effect = self.degree_interaction_slope * own_treatment * np.log1p(degrees)
        return linear_effect + (dose_effect + degree_effect)

    def compute_distant_effect(self, features: OutcomeFeatures, treatment: Bools) -> Floats | float:
        """Return the part of the score that depends on units two hops away and on the group's treated share.

        It has the shape of `treatment`, or is the scalar zero if the model has neither effect.
        """
        effect: Floats | float = 0.0
        if self.two_hop_slope:
            effect = self.two_hop_slope * features.compute_two_hop_deviation(treatment)
        if self.group_share_response:
            return effect + self.group_share_response(treatment, features.network.average_groups(treatment))
        if self.group_share_slope:
            deviation = features.compute_group_share_deviation(treatment, self.group_share_range)
            return effect + self.group_share_slope * deviation
        return effect
