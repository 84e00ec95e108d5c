"""Which regressions `regress` runs: the terms of each, and the dependent variables of the balance tests."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pandas.api.types import is_numeric_dtype

from knockon.data import Network
from knockon.designs import Lottery
from knockon.designs.complete import CompleteLottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.estimands.contrasts import CLUSTER_TOTAL
from knockon.exposures import build_exposure_distribution, make_mapping
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.numerics.grouping import sum_by_code


class RegressionTerm(NamedTuple):
    """A regressor whose coefficient is reported.

    Attributes:
        values: Its value under the observed assignment, shape (N,).
        expected_values: Its expectation under the design, shape (N,).
    """

    name: str
    values: Floats
    expected_values: Floats


class RegressionModel(NamedTuple):
    """One regression.

    Attributes:
        strata: Codes that are crossed with the block fixed effects, shape (N,).
    """

    name: str
    terms: Sequence[RegressionTerm]
    covariates: Sequence[str]
    strata: Ints | None = None


def build_outcome_models(
    network: Network, lottery: Lottery, treatment: Bools, covariates: Sequence[str]
) -> list[RegressionModel]:
    """Return the regression on own treatment, then one that adds each measure of others' treatment."""
    own_term = RegressionTerm("treatment", treatment.astype(float), lottery.probabilities)
    own_name = CLUSTER_TOTAL if lottery.assigns_whole_clusters else "own"
    models = [RegressionModel(own_name, [own_term], covariates, _get_comparison_strata(lottery))]
    for name, term in _build_exposure_terms(network, lottery, treatment).items():
        models.append(RegressionModel(name, [own_term, term], covariates))
    return models


def build_balance_model(outcome_models: Sequence[RegressionModel]) -> RegressionModel:
    """Return the regression of a covariate on the terms of the last outcome model."""
    return RegressionModel("balance", outcome_models[-1].terms, covariates=())


def iter_numeric_covariates(network: Network, covariates: Sequence[str]) -> Iterator[tuple[str, Floats]]:
    """Yield the name and values of each numeric covariate, and of an indicator for each level of the rest."""
    for name in covariates:
        values = network.get_column(name)
        if is_numeric_dtype(values):
            yield name, values.astype(float).to_numpy()
            continue
        for level in sorted(values.dropna().unique()):
            indicator = (values == level).astype(float).where(values.notna())
            yield f"{name}={level}", indicator.to_numpy()


def _get_comparison_strata(lottery: Lottery) -> Ints | None:
    """Return the codes within which own treatment is compared: the arms if known, or else the clusters."""
    if not isinstance(lottery, TwoStageLottery) or not len(lottery.randomizing_arms):
        return lottery.clusters if lottery.has_latent_arms else None
    # Where the treated counts are random, a comparison within clusters would be biased by any spillover.
    has_fixed_counts = all(
        isinstance(lottery.arm_lotteries[arm], CompleteLottery) for arm in lottery.randomizing_arms
    )
    if lottery.observed_arms is None and has_fixed_counts:
        return lottery.clusters
    return lottery.get_observed_arms()[lottery.clusters]


def _build_exposure_terms(network: Network, lottery: Lottery, treatment: Bools) -> dict[str, RegressionTerm]:
    """Return the measures of others' treatment, by model name."""
    observed_and_expected = np.stack([treatment, lottery.probabilities])
    if network.adjacency.nnz:
        mapping = make_mapping("any", network, lottery.eligible, ignore_own=True)
        distribution = build_exposure_distribution(mapping, lottery)
        is_exposed = distribution.compute_exposures(treatment).astype(float)
        return {
            "any": RegressionTerm("any treated neighbour", is_exposed, distribution.probabilities[:, 1]),
            "share": RegressionTerm("treated share", *network.average_neighbours(observed_and_expected)),
            "count": RegressionTerm(
                "per treated neighbour", *network.count_neighbours(observed_and_expected)
            ),
        }
    if isinstance(lottery, TwoStageLottery):
        counts = sum_by_code(lottery.clusters, observed_and_expected, len(lottery.cluster_blocks))
        shares = counts / np.bincount(lottery.clusters)
        return {"saturation": RegressionTerm("treated share of cluster", *shares[:, lottery.clusters])}
    return {}
