"""The results of testing an observed assignment against one design."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from knockon.analysis.design_check.balance import BalanceTests
from knockon.analysis.design_check.column_names import is_eligibility_name
from knockon.analysis.design_check.counts import compare_counts
from knockon.analysis.design_check.eligibility import find_eligibility_masks
from knockon.analysis.design_check.groupings import compute_grouping_p_values, find_groupings
from knockon.data import Experiment
from knockon.designs.base import Design, Lottery
from knockon.errors import DesignError
from knockon.numerics.arrays import Bools, Ints

GROUPING_LEVEL = 5e-4  # for all groupings together


@dataclass(frozen=True, eq=False)
class Evidence:
    """Each kind of evidence is computed when it is first needed.

    Raises:
        DesignError: If the lottery could not produce the assignment, or randomizes nothing.
    """

    experiment: Experiment
    design: Design
    lottery: Lottery

    def __post_init__(self) -> None:
        self.lottery.check_assignment(self.treatment, self.experiment.network.units.index)
        if not ((self.lottery.probabilities > 0) & (self.lottery.probabilities < 1)).any():
            raise DesignError(
                "No block has both treated and untreated eligible units, so under this design nothing was "
                "randomized. Check `block` and `eligible`. If whole groups were assigned, give "
                "`design=Cluster(...)`."
            )

    @property
    def treatment(self) -> Bools:
        return self.experiment.get_observations()[0]

    @cached_property
    def tests(self) -> BalanceTests:
        return BalanceTests(self.experiment.network, self.lottery, self.treatment)

    @cached_property
    def eligibility_masks(self) -> dict[str, Bools]:
        """The columns that look like an unstated eligibility.

        One that excludes only units without an outcome may as well record attrition, so its name decides.
        """
        measured = np.isfinite(self.experiment.get_observations()[1])
        eligibility_masks = find_eligibility_masks(
            self.experiment.network, self.treatment, self.lottery.randomization_unit_probabilities
        )
        return {
            name: mask
            for name, mask in eligibility_masks.items()
            if measured[~mask].any() or is_eligibility_name(name)
        }

    @cached_property
    def groupings(self) -> dict[str, Ints]:
        return find_groupings(self.experiment.network, self.lottery.eligible, self.treatment)

    @cached_property
    def grouping_p_values(self) -> dict[tuple[str, ...], float]:
        return compute_grouping_p_values(self.tests, self.groupings)

    @property
    def grouping_threshold(self) -> float:
        return GROUPING_LEVEL / max(len(self.grouping_p_values), 1)

    @property
    def failed_groupings(self) -> list[tuple[str, ...]]:
        return [columns for columns, p in self.grouping_p_values.items() if p < self.grouping_threshold]

    @cached_property
    def counts(self) -> pd.DataFrame:
        return compare_counts(self.experiment.network, self.lottery, self.treatment)

    @property
    def failed_counts(self) -> pd.DataFrame:
        return self.counts[self.counts.p_value < self.counts.threshold]

    @cached_property
    def is_contradiction(self) -> bool:
        return bool(self.eligibility_masks or self.failed_groupings or len(self.failed_counts))
