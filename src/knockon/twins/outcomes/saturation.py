"""The response to a group's treated share, where a two-stage design randomized that share."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.numerics.residuals import residualize
from knockon.twins.outcomes.noise import SharedNoise

REJECTION_P_VALUE = 0.01  # of a simpler response
SHARE_DECIMAL_COUNT = 2  # arms whose mean shares agree to this precision are merged


@dataclass(frozen=True)
class ShareResponse:
    """Two piecewise linear functions of the group's treated share, which add to the outcome's normal score.

    Attributes:
        knots: Increasing shares from 0 to 1, shape (k,).
        values: The values at the knots for an untreated unit and for a treated one, shape (2, k).
    """

    knots: Floats
    values: Floats

    def __call__(self, own_treatment: Bools, shares: Floats) -> Floats:
        untreated_values, treated_values = self.values
        return np.where(
            own_treatment,
            np.interp(shares, self.knots, treated_values),
            np.interp(shares, self.knots, untreated_values),
        )


@dataclass(frozen=True)
class ShareBasis:
    """A basis of responses, with one coefficient for each *cell*: the treated or untreated units of one arm.

    A response passes through every cell's coefficient at its arm's mean share. Beyond the arms it follows the
    least-squares line through the cells, with separate slopes if treated and untreated units each span arms.

    Attributes:
        knots: As in `ShareResponse`, shape (k,).
        values: For each cell, the response with a coefficient of one in only that cell, shape (c, 2, k).
        trend: The cells' regressors for the line: a constant, own treatment, the share and the product of
            those two, shape (c, 4).
        regressors: The values of the basis responses for the n units, shape (n, c).
        cell_indicators: The units' cells, shape (n, c). They, unlike shares within an arm, were randomized.
        arm_indicators: The units' arms, shape (n, k).
    """

    knots: Floats
    values: Floats
    trend: Floats
    regressors: Floats
    cell_indicators: Floats
    arm_indicators: Floats

    @classmethod
    def from_units(cls, arms: Ints, own_treatment: Bools, shares: Floats) -> Self | None:
        """Build the basis from each unit's arm, treatment and group's treated share, each of shape (n,).

        Returns:
            None if own treatment determines the share, as when whole groups are treated.
        """
        _, arms = np.unique(arms, return_inverse=True)
        arm_shares = np.round(np.bincount(arms, shares) / np.bincount(arms), SHARE_DECIMAL_COUNT)[arms]
        cells, unit_cells = np.unique(
            np.column_stack([own_treatment, arm_shares]), axis=0, return_inverse=True
        )
        cell_treatment, cell_shares = cells.T
        arm_counts = np.bincount(cell_treatment.astype(int), minlength=2)
        if arm_counts.max() < 2 or not arm_counts.all():
            return None

        def build_trend(treatment: Floats, shares: Floats) -> Floats:
            interaction = treatment * shares if arm_counts.min() > 1 else np.zeros(len(shares))
            return np.column_stack([np.ones(len(shares)), treatment, shares, interaction])

        knots = np.unique([0, *cell_shares, 1])
        identity = np.eye(len(cells))
        trend = build_trend(cell_treatment, cell_shares)
        weights = np.sqrt(np.bincount(unit_cells))
        trend_coefficients = np.linalg.pinv(trend * weights[:, None]) * weights
        trend_residuals = identity - trend @ trend_coefficients

        values = np.empty((len(cells), 2, len(knots)))
        for treatment_level in (0, 1):
            rows = cell_treatment == treatment_level
            line = build_trend(np.full(len(knots), treatment_level), knots) @ trend_coefficients
            deviations = [np.interp(knots, cell_shares[rows], column) for column in trend_residuals[rows].T]
            values[:, treatment_level] = line.T + deviations
        regressors = np.column_stack(
            [ShareResponse(knots, cell_values)(own_treatment, shares) for cell_values in values]
        )
        arm_indicators = (arm_shares[:, None] == knots).astype(float)
        return cls(knots, values, trend, regressors, identity[unit_cells], arm_indicators)

    def select_model(self, scores: Floats, controls: Floats, shared_noise: SharedNoise) -> Floats:
        """Select the simplest response that generalized least squares does not reject.

        The candidates are parallel lines for treated and untreated units, separate lines, and a free
        coefficient for each cell. Curvature that is only sampling error would appear as estimator bias.

        Args:
            scores: The outcomes' normal scores, shape (n,).
            controls: Shape (n, q).
            shared_noise: The covariance structure of the n units.

        Returns:
            A basis of the cells' coefficients under the selected model, shape (c, m).
        """
        # The last column is the response, and the others are the regressors.
        data = residualize(np.column_stack([self.cell_indicators, scores]), controls)
        residuals = residualize(data[:, -1], data[:, :-1])
        noise = shared_noise.fit(residuals, float(residuals.var()))
        gram = data.T @ shared_noise.solve(noise, data)

        def compute_explained_squares(model: Floats) -> float:
            products = model.T @ gram[:-1, -1]
            coefficients, *_ = np.linalg.lstsq(model.T @ gram[:-1, :-1] @ model, products, rcond=1e-8)
            return float(products @ coefficients)

        unrestricted = np.eye(len(self.trend))
        explained_squares = compute_explained_squares(unrestricted)
        residual_df = max(len(scores) - controls.shape[1], 1)
        variance = max(gram[-1, -1] - explained_squares, 1e-12) / residual_df
        parallel_lines = self.trend[:, :3]
        for model in (parallel_lines, self.trend):
            restriction_count = len(model) - np.linalg.matrix_rank(model)
            if not restriction_count:
                continue
            chi_square = max(explained_squares - compute_explained_squares(model), 0) / variance
            if special.chdtrc(restriction_count, chi_square) > REJECTION_P_VALUE:
                return model
        return unrestricted

    def build_response(self, coefficients: Floats) -> ShareResponse:
        """Return the response that has these cell `coefficients`, shape (c,)."""
        return ShareResponse(self.knots, np.tensordot(coefficients, self.values, axes=1))
