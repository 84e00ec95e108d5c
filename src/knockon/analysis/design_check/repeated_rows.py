"""Finding rows that describe the same unit, which would otherwise count as independent observations."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from knockon.analysis.design_check import column_names as names
from knockon.analysis.design_check.groupings import cross_levels, list_stated_columns
from knockon.data import Experiment
from knockon.data.values import format_label
from knockon.designs.base import Design, Lottery
from knockon.numerics.arrays import Floats, Ints

SIGNIFICANCE_LEVEL = 1e-5  # for each id column and kind of agreement
MIN_UNLABELLED_IDS = 20  # with fewer values, a column such as `student` or `subject` is a category


class Repeats(NamedTuple):
    column: str
    row_count: int  # beyond the first of each id
    example_id: str


def find_repeats(experiment: Experiment, design: Design, lottery: Lottery) -> Repeats | None:
    """The first id column under which rows repeat.

    Equal ids alone prove nothing, since ids may name households or restart in each class. Rows that share a
    person's id must also resemble each other beyond chance. Rows that share any other id must be copies.
    """
    network = experiment.network
    stated = list_stated_columns(design, network)
    for column, values in network.units.items():
        is_person = names.is_person_name(column)
        if column in stated or not (is_person or names.is_label_name(column) or names.is_group_name(column)):
            continue
        ids = pd.factorize(values)[0]
        if ids.max() + 1 == np.sum(ids >= 0):
            continue
        is_person &= names.is_label_name(column) or ids.max() + 1 >= MIN_UNLABELLED_IDS
        scopes = _find_scopes(experiment, column, ids, stated) if is_person else np.zeros_like(ids)
        first, second = _pair_rows(np.where(ids < 0, -1, cross_levels(scopes, ids)))
        if not len(first):
            continue
        if is_person:
            p_values = _test_resemblance(experiment, scopes, first, second)
        elif lottery.clusters is None or (lottery.clusters[first] != lottery.clusters[second]).any():
            p_values = _test_copies(experiment, scopes, first, second)
        else:  # a household's outcome on each member's row, which the errors already cluster
            continue
        if min(p_values, default=1) < SIGNIFICANCE_LEVEL:
            return Repeats(column, len(second), format_label(values.iloc[first[0]]))
    return None


def _find_scopes(experiment: Experiment, column: str, ids: Ints, stated: list[str]) -> Ints:
    """(N,) the sets of rows within which the ids of `column` should be distinct."""
    network = experiment.network
    scopes = np.zeros_like(ids)
    for name, values in network.units.items():
        if name == column or names.is_occasion_name(name):
            continue
        levels = pd.factorize(values)[0] + 1
        # Whatever its name, a column with more values than there are ids, such as households, may hold them.
        is_scope = (
            name == network.group
            or name in stated
            or names.is_group_name(name)
            or levels.max() > ids.max() + 1
        )
        if is_scope and ids.max() < 2 * np.bincount(levels).max():  # restarting ids are few beside a set
            scopes = cross_levels(scopes, levels)
    return scopes


def _pair_rows(keys: Ints) -> tuple[Ints, Ints]:
    """Each row with the next that has its key. Negative keys are missing."""
    order = np.argsort(keys, kind="stable")
    shared = (keys[order[:-1]] == keys[order[1:]]) & (keys[order[1:]] >= 0)
    return order[:-1][shared], order[1:][shared]


def _test_copies(experiment: Experiment, scopes: Ints, first: Ints, second: Ints) -> Iterator[float]:
    """Whether all paired rows have one treatment and one outcome, and whether chance explains the latter."""
    treatment, outcome = experiment.get_observations()
    if (treatment[first] == treatment[second]).all() and not (
        abs(outcome[first] - outcome[second]) > 0
    ).any():
        yield _test_agreement(pd.factorize(outcome)[0], cross_levels(scopes, treatment * 1), first, second)


def _test_resemblance(experiment: Experiment, scopes: Ints, first: Ints, second: Ints) -> Iterator[float]:
    """Whether paired rows agree in treatment, outcome or a covariate, or have correlated outcomes."""
    treatment, outcome = experiment.get_observations()
    covariates = (experiment.network.units[name] for name in experiment.covariates or ())
    for values in (treatment, outcome, *covariates):
        yield _test_agreement(pd.factorize(values)[0], scopes, first, second)
    ranks = pd.Series(outcome).rank()
    residuals: Floats = (ranks - ranks.groupby(scopes).transform("mean")).fillna(0).to_numpy()
    if (products := residuals[first] * residuals[second]).any():
        yield float(special.ndtr(-products.sum() / np.linalg.norm(products)))


def _test_agreement(levels: Ints, scopes: Ints, first: Ints, second: Ints) -> float:
    """The binomial p-value of the pairs with equal `levels`, against any two rows of one scope."""
    present = levels >= 0
    compared = present[first] & present[second]
    first = first[compared]
    second = second[compared]
    if not (agreement_count := np.sum(levels[first] == levels[second])):
        return 1.0
    cells = cross_levels(scopes, levels + 1)
    cell_sizes = np.bincount(cells, present)
    scope_sizes = np.bincount(scopes, present)
    agreement_probabilities = (cell_sizes[cells[first]] - 1) / (scope_sizes[scopes[first]] - 1)
    return float(special.bdtrc(agreement_count - 1, len(first), agreement_probabilities.mean()))
