"""Detecting the arms of a two-stage design, which assign each group a treated share (a saturation)."""

import re

import numpy as np
import pandas as pd
from pandas.api.types import is_float_dtype

from knockon.data import Network
from knockon.designs.two_stage import MAX_ARM_COUNT
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.twins.columns.screening import is_constant_within

ARM_NAME_PATTERN = re.compile(r"(?i)(^|[\W_])(arm|saturation)s?($|[\W_])")
# Of the variance of the groups' treated shares, the part that a column named as an arm must explain.
MIN_EXPLAINED_VARIANCE_SHARE = 0.5
# The mean squared error of a saturation column, relative to its variance.
MAX_RELATIVE_SQUARED_ERROR = 0.25


def is_arm_column(network: Network, treatment: Bools, name: str) -> bool:
    """Return whether column `name` holds the groups' saturations, or is named as an arm and predicts them."""
    if not ARM_NAME_PATTERN.search(name) or not _is_group_level(network, name):
        return is_saturation_column(network, treatment, name)
    explained_variance = _compute_level_shares(network, treatment, name).var()
    total_variance = network.average_groups(treatment).var()
    return bool(explained_variance > MIN_EXPLAINED_VARIANCE_SHARE * total_variance)


def is_saturation_column(network: Network, treatment: Bools, name: str) -> bool:
    """Return whether column `name` approximates the groups' treated shares, as fractions or percentages."""
    values = network.units[name]
    if not is_float_dtype(values) or not _is_group_level(network, name):
        return False
    stated_shares = values / 100 if values.max() > 1 else values
    errors = stated_shares - _compute_level_shares(network, treatment, name)
    return bool((errors**2).mean() < MAX_RELATIVE_SQUARED_ERROR * stated_shares.var())


def encode_arms(network: Network, treatment: Bools, name: str) -> Ints:
    """Return each unit's arm index, shape (N,).

    Each level of column `name` is an arm. If there are too many, the terciles of their treated shares are.
    """
    levels = _factorize_column(network, name)
    if levels.max() < MAX_ARM_COUNT:
        return levels
    shares = _compute_level_shares(network, treatment, name)
    return np.searchsorted(np.quantile(shares, [1 / 3, 2 / 3]), shares)


def find_lottery_arms(lottery: TwoStageLottery, treatment: Bools) -> Ints:
    """Return each unit's arm index, shape (N,).

    If the arms were not recorded, each cluster gets the arm whose expected treated count is nearest its own.
    """
    if lottery.observed_arms is not None:
        return lottery.observed_arms[lottery.clusters]
    count_errors = [
        abs(np.bincount(lottery.clusters, arm_lottery.probabilities - treatment))
        for arm_lottery in lottery.arm_lotteries
    ]
    return np.argmin(count_errors, axis=0)[lottery.clusters]


def _is_group_level(network: Network, name: str) -> bool:
    """Return whether column `name` varies between groups but not within them."""
    values = network.units[name]
    return values.nunique() > 1 and is_constant_within(values, network.groups)


def _compute_level_shares(network: Network, treatment: Bools, name: str) -> Floats:
    """Return the treated share among the units with the same value in column `name`, shape (N,)."""
    levels = _factorize_column(network, name)
    return (np.bincount(levels, treatment) / np.bincount(levels))[levels]


def _factorize_column(network: Network, name: str) -> Ints:
    levels, _ = pd.factorize(network.units[name], use_na_sentinel=False)
    return levels
