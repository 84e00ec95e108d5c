"""Outcome noise that is correlated within groups and between neighbours.

With independent noise, estimators would appear more precise on a twin than they are on its data.
"""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import linalg

from knockon.data import Network
from knockon.diffusion.convergence import report_nonconvergence
from knockon.numerics.arrays import Floats, Ints

MAX_SHARED_VARIANCE = 0.95
MIN_GROUP_COUNT = 5  # with fewer groups, the variance of the group component is set to zero
MAX_ITERATIONS = 200  # of conjugate gradients
RELATIVE_TOLERANCE = 1e-7


@dataclass(frozen=True)
class NoiseModel:
    """Standard normal noise: the sum of a group component, a neighbourhood average and an independent one."""

    group_variance_share: float
    neighbourhood_variance_share: float

    @property
    def independent_variance_share(self) -> float:
        return 1 - self.group_variance_share - self.neighbourhood_variance_share

    def sample(self, network: Network, rng: np.random.Generator) -> Floats:
        """Return the noise of every unit, shape (N,)."""
        components = [
            rng.standard_normal(network.group_count)[network.groups],
            _build_smoother(network) @ rng.standard_normal(len(network)),
            rng.standard_normal(len(network)),
        ]
        variance_shares = [
            self.group_variance_share,
            self.neighbourhood_variance_share,
            self.independent_variance_share,
        ]
        return np.sqrt(variance_shares) @ components


class SharedNoise:
    """The covariance structure of `NoiseModel` on n units: estimates its parameters, and inverts it.

    Args:
        network: The whole network.
        units: The indices of the n units.
    """

    def __init__(self, network: Network, units: Ints) -> None:
        self._unit_count = len(units)
        self._smoother = _build_smoother(network)[units]
        self._membership = network.members[:, units]
        self._adjacency = network.undirected_adjacency[units][:, units]

        # The expected sums of products over pairs in a group and over edges (rows), per unit of variance of
        # the group component and of the neighbourhood component (columns).
        groups = network.groups[units]
        edges = self._adjacency.tocoo()
        group_pair_moments = [
            self._sum_group_products(np.ones(len(units))),
            (self._membership @ self._smoother).power(2).sum() - len(units),
        ]
        edge_moments = [
            np.sum(groups[edges.row] == groups[edges.col]),
            (self._smoother @ self._smoother.T).multiply(self._adjacency).sum(),
        ]
        self._moment_matrix = np.array([group_pair_moments, edge_moments])
        if network.group_count < MIN_GROUP_COUNT:
            self._moment_matrix[0] = 0
            self._moment_matrix[:, 0] = 0

    def fit(self, residuals: Floats, variance: float) -> NoiseModel:
        """Estimate the variance shares by the method of moments.

        Args:
            residuals: Shape (n,).
            variance: The variance of the residuals that corresponds to standard normal noise.
        """
        standardized = (residuals - residuals.mean()) / np.sqrt(max(variance, 1e-12))
        observed_moments = np.array(
            [self._sum_group_products(standardized), standardized @ self._adjacency @ standardized]
        )
        group_pair_moments, edge_moments = self._moment_matrix
        pair_counts = np.maximum([group_pair_moments[0], edge_moments.max()], 1)
        shares, _ = optimize.nnls(self._moment_matrix / pair_counts[:, None], observed_moments / pair_counts)
        group_share, neighbourhood_share = (shares / max(1, shares.sum() / MAX_SHARED_VARIANCE)).tolist()
        return NoiseModel(group_share, neighbourhood_share)

    def solve(self, noise: NoiseModel, values: Floats) -> Floats:
        """Return the inverse of the correlation matrix of `noise` times `values`, shape (n,) or (n, k)."""
        membership = self._membership
        smoother = self._smoother
        group_share = noise.group_variance_share
        shrinkage = group_share / (1 - group_share + group_share * membership.sum(axis=1))

        def apply_correlation(flattened: Floats) -> Floats:
            columns = flattened.reshape(self._unit_count, -1)
            product = noise.independent_variance_share * columns
            product += group_share * (membership.T @ (membership @ columns))
            product += noise.neighbourhood_variance_share * (smoother @ (smoother.T @ columns))
            return product.ravel()

        def apply_preconditioner(flattened: Floats) -> Floats:
            """Apply the exact inverse, up to scale, of a correlation matrix with only the group component."""
            columns = flattened.reshape(self._unit_count, -1)
            return (columns - membership.T @ (shrinkage[:, None] * (membership @ columns))).ravel()

        shape = (values.size, values.size)
        solution, status = linalg.cg(
            linalg.LinearOperator(shape, apply_correlation, dtype=float),
            values.ravel(),
            rtol=RELATIVE_TOLERANCE,
            maxiter=MAX_ITERATIONS,
            M=linalg.LinearOperator(shape, apply_preconditioner, dtype=float),
        )
        if status:
            report_nonconvergence("Weighting by the shared noise", "the shape of the spillover may be wrong")
        return np.reshape(solution, values.shape)

    def _sum_group_products(self, values: Floats) -> float:
        """Return the sum of the products of `values` over ordered pairs of distinct units in one group."""
        return float(np.sum((self._membership @ values) ** 2) - values @ values)


def _build_smoother(network: Network) -> sparse.csr_array:
    """Return the matrix that sums over each unit and its neighbours, scaled to preserve unit variance."""
    closed_adjacency = network.undirected_adjacency + sparse.eye_array(len(network))
    return sparse.csr_array(sparse.diags_array(1 / np.sqrt(closed_adjacency.sum(axis=1))) @ closed_adjacency)
