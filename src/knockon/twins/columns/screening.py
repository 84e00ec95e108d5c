"""Distinguishing baseline columns from post-treatment ones.

A twin holds its covariates fixed under every assignment, so it loses any effect that one of them mediates.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.analysis.design_check.balance import compute_balance
from knockon.data import Experiment, Network
from knockon.designs import Cluster, Complete, Lottery
from knockon.designs.eligibility import get_eligibility_mask
from knockon.numerics.arrays import Bools, Floats, Ints, safe_divide
from knockon.numerics.residuals import residualize

# Family-wise significance levels of the balance tests, over all columns.
REJECTION_LEVEL = 0.001
EXCLUSION_LEVEL = 0.01
CAVEAT_LEVEL = 0.05

# A table is observational if more than this share of its columns predict treatment, each at this level.
MAX_RANDOMIZED_PREDICTOR_SHARE = 2 / 3
PREDICTOR_LEVEL = 0.01

# Thresholds of `_compute_slope_shift`, in standard errors.
REJECTION_SHIFT = 1  # for the imbalanced columns together
INFLUENCE_SHIFT = 3  # for any one column

# Thresholds of `_separates_arms`.
MIN_ARM_SIZE = 10
MIN_CONSTANT_SHARE = 0.98  # of the untreated units, in their modal value
MIN_CHANGED_SHARE = 0.25  # of the treated units, outside that value
MIN_CHANGED_COUNT = 10
MIN_ELIGIBLE_SHARE = 0.1  # of the untreated units, with the value that all treated units have
MAX_MEAN_RANK_GAP = 0.45  # 0.5 is complete separation
MAX_COMPARED_LEVEL_COUNT = 10
MAX_TOTAL_VARIATION_DISTANCE = 0.8

STRATUM_COLUMN = " stratum"  # cannot collide with a user's column, because the reader strips names


class Randomization(NamedTuple):
    """A lottery and its realized assignment, shape (N,). Every baseline column is independent of it."""

    lottery: Lottery
    treatment: Bools


def compute_p_values(
    network: Network, randomizations: Iterable[Randomization], columns: Sequence[str]
) -> pd.Series:
    """Test each column for independence of treatment and exposure.

    Returns:
        P-values indexed by `columns`, each with a Bonferroni correction over that column's tests.
    """
    tests = [compute_balance(network, lottery, treatment, columns) for lottery, treatment in randomizations]
    if not tests:
        return pd.Series(1.0, columns)
    p_values = pd.concat(tests).groupby("column").p_value
    return (p_values.min() * p_values.size()).reindex(columns, fill_value=1.0).clip(upper=1)


def select_significant(p_values: pd.Series, level: float) -> list[str]:
    """Return the columns that are significant at the family-wise `level`, in their given order."""
    return list(p_values.index[p_values * len(p_values) < level])


def infer_randomizations(
    network: Network, treatment: Bools, block: str | None, eligible: str | None, cluster: str | None
) -> Iterator[Randomization]:
    """Yield the randomizations that a twin assumes if no design is given.

    With a `cluster` column, that is the randomization of its clusters. Otherwise it is complete
    randomization within groups and blocks, and the randomization of groups to high or low treated shares.
    """
    lottery: Lottery
    if cluster:
        lottery = Cluster(cluster=cluster, eligible=eligible).lottery(network, treatment)
        yield Randomization(lottery, treatment)
        return

    stratum_keys = [network.groups, network.units[block]] if block else [network.groups]
    strata = network.units.groupby(stratum_keys, dropna=False).ngroup()
    stratified = Network.without_ties(network.units.assign(**{STRATUM_COLUMN: strata}), network.group)
    lottery = Complete(block=STRATUM_COLUMN, eligible=eligible).lottery(stratified, treatment)
    yield Randomization(lottery, treatment)

    if network.group_count <= 1:
        return
    if block is None or is_constant_within(network.units[block], network.groups):
        is_eligible = get_eligibility_mask(network, eligible)
        shares = safe_divide(network.average_groups(treatment), network.average_groups(is_eligible))
        has_high_share = is_eligible & (shares > shares[is_eligible].mean())
        lottery = Cluster(block=block, eligible=eligible).lottery(network, has_high_share)
        yield Randomization(lottery, has_high_share)


def is_constant_within(values: pd.Series | Bools, labels: pd.Series | Ints) -> bool:
    """Return whether units with equal `labels` have equal `values`. Missing counts as one value."""
    distinct_counts = pd.Series(np.asarray(values)).groupby(np.asarray(labels)).nunique(dropna=False)
    return bool((distinct_counts <= 1).all())


def find_suspected_mediators(experiment: Experiment, treatment: Bools, p_values: pd.Series) -> list[str]:
    """Return the columns that a twin must not learn unless the user names them as covariates.

    Without a design, the data cannot distinguish a mediator from a confounder. Selection into treatment
    affects most columns, so in a table where most predict treatment, only a column that almost determines
    treatment is suspected. Otherwise the imbalanced columns are too, if adjusting for them moves the effects.

    Args:
        p_values: From `compute_p_values`, for the columns that the user did not name.
    """
    network = experiment.network
    suspects = [name for name in p_values.index if _separates_arms(network.units[name], treatment)]
    predictor_count = np.sum(p_values < PREDICTOR_LEVEL)
    max_predictor_count = max(MAX_RANDOMIZED_PREDICTOR_SHARE * len(p_values), 1)
    is_observational = not network.nominations.nnz and predictor_count > max_predictor_count
    imbalanced = select_significant(p_values, REJECTION_LEVEL)
    if is_observational or not imbalanced:
        return suspects
    if _compute_slope_shift(experiment, treatment, imbalanced) > REJECTION_SHIFT:
        suspects += [name for name in imbalanced if name not in suspects]
    return suspects


def find_associated_columns(experiment: Experiment, treatment: Bools, p_values: pd.Series) -> list[str]:
    """Return the imbalanced columns and, if the user named no covariates, the influential ones."""
    associated = select_significant(p_values, CAVEAT_LEVEL)
    if experiment.covariates is None:
        associated += find_influential_columns(experiment, treatment, p_values.index)
    return [name for name in p_values.index if name in associated]


def find_influential_columns(experiment: Experiment, treatment: Bools, columns: Iterable[str]) -> list[str]:
    """Return the columns whose adjustment moves an effect. With few clusters, balance tests miss them."""
    return [name for name in columns if _compute_slope_shift(experiment, treatment, [name]) > INFLUENCE_SHIFT]


def _compute_slope_shift(experiment: Experiment, treatment: Bools, columns: Sequence[str]) -> float:
    """Return the largest change in an exposure's slope from adjusting for `columns`, in standard errors."""
    if experiment.outcome is None:
        return 0.0
    network = experiment.network
    has_outcome = np.isfinite(experiment.outcome)
    exposures = [treatment, network.average_neighbours(treatment), network.average_groups(treatment)]
    controls = np.hstack([_encode_column(network.units[name]) for name in columns])[has_outcome]
    variables = np.column_stack([experiment.outcome, *exposures])[has_outcome]

    outcome, centred_exposures = _split_outcome(variables - variables.mean(axis=0))
    adjusted_outcome, adjusted_exposures = _split_outcome(residualize(variables, controls))
    unadjusted_slopes = _compute_simple_slopes(outcome, centred_exposures)
    adjusted_slopes = _compute_simple_slopes(adjusted_outcome, adjusted_exposures)
    shifts = abs(unadjusted_slopes - adjusted_slopes) * np.linalg.norm(centred_exposures, axis=0)
    return float(safe_divide(shifts.max(), outcome.std()))


def _split_outcome(variables: Floats) -> tuple[Floats, Floats]:
    """Return the first column, which is the outcome, and the remaining columns."""
    return variables[:, 0], variables[:, 1:]


def _compute_simple_slopes(outcome: Floats, exposures: Floats) -> Floats:
    """Regress a centred outcome on each centred exposure. One without variation has a slope of zero."""
    sums_of_squares = np.sum(exposures**2, axis=0).round(9)
    return safe_divide(outcome @ exposures, sums_of_squares)


def _encode_column(values: pd.Series) -> Floats:
    """Return regressors, shape (N, k): ranks and missingness for a number, or indicators for a category."""
    if is_float_dtype(values):
        return np.column_stack([values.rank(pct=True).fillna(0.5), values.isna()])
    return pd.get_dummies(values, dummy_na=True).to_numpy(float)


def _separates_arms(values: pd.Series, treatment: Bools) -> bool:
    """Return whether a column, or its missingness, separates the arms or varies only among the treated."""
    treated = values[treatment]
    untreated = values[~treatment]
    if min(len(treated), len(untreated)) < MIN_ARM_SIZE:
        return False
    untreated_shares = untreated.value_counts(dropna=False, normalize=True)
    treated_shares = treated.value_counts(dropna=False, normalize=True)
    treated_shares = treated_shares.reindex(untreated_shares.index, fill_value=0)

    # Both series start with the modal value of the untreated units.
    modal_share = untreated_shares.iloc[0]
    changed_share = 1 - treated_shares.iloc[0]
    has_changed = changed_share >= MIN_CHANGED_SHARE and changed_share * len(treated) >= MIN_CHANGED_COUNT
    if modal_share >= MIN_CONSTANT_SHARE and has_changed:
        return True

    # A column that is constant among the treated only, such as eligibility, precedes treatment.
    is_constant_among_treated_only = modal_share < 1 and treated_shares.max() == 1
    if is_constant_among_treated_only and untreated_shares[treated_shares.idxmax()] > MIN_ELIGIBLE_SHARE:
        return False

    if is_float_dtype(values) and values.nunique() > 2:
        ranks = values.rank(pct=True)
        return bool(abs(ranks[treatment].mean() - ranks[~treatment].mean()) > MAX_MEAN_RANK_GAP)
    distance = (untreated_shares - treated_shares).clip(lower=0).sum()
    return bool(values.nunique() <= MAX_COMPARED_LEVEL_COUNT and distance > MAX_TOTAL_VARIATION_DISTANCE)
