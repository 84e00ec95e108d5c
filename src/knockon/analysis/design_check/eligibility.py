"""Detecting binary columns that restrict eligibility."""

import numpy as np

from knockon.analysis.design_check.column_names import is_eligibility_name, is_take_up_name
from knockon.data import Network
from knockon.data.values import is_binary, parse_binary
from knockon.numerics.arrays import Bools, Floats

MIN_EXPECTED_TREATED = 12  # at this expected count, P(no treated unit) < 1e-5
MAX_ELIGIBLE_TREATED_SHARE = 0.9


def find_eligibility_masks(network: Network, treatment: Bools, probabilities: Floats) -> dict[str, Bools]:
    """Return the yes/no columns outside which no unit was treated although many should have been.

    A column that almost equals the treatment among the eligible units, such as a household's arm, records
    the assignment instead of restricting it.

    Args:
        treatment: The observed assignment, shape (N,).
        probabilities: Treatment probabilities under the stated design, shape (N,).

    Returns:
        Each such column's mask, shape (N,), by name, with the most restrictive first.
    """
    eligibility_masks = {}
    for name, values in network.units.items():
        if name == network.group or (is_take_up_name(name) and not is_eligibility_name(name)):
            continue
        if not treatment.any() or values.hasnans:
            continue
        mask = np.asarray(values.array == values.iloc[treatment.argmax()], dtype=bool)
        if (
            mask[treatment].all()
            and probabilities[~mask].sum() >= MIN_EXPECTED_TREATED
            and treatment[mask & (probabilities > 0)].mean() < MAX_ELIGIBLE_TREATED_SHARE
            and is_binary(values)
            and np.array_equal(parse_binary(values), mask)
        ):
            eligibility_masks[name] = mask
    return dict(sorted(eligibility_masks.items(), key=lambda item: item[1].sum()))
