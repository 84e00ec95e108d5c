"""Restricting the population with a condition such as `age >= 10 and male == 1`."""

import numpy as np

from knockon.data import Experiment, Network
from knockon.errors import InputError
from knockon.estimands.conditions import evaluate_condition, list_identifiers
from knockon.numerics.arrays import Bools


def find_expression_columns(expression: str | None, network: Network) -> dict[str, str]:
    """Map each identifier in `expression` that names a baseline column to that column's name."""
    columns = {
        identifier: network.find_input_column(identifier) for identifier in list_identifiers(expression)
    }
    return {identifier: column for identifier, column in columns.items() if column}


def list_baseline_columns(experiment: Experiment, population: str | None, by: str | None = None) -> list[str]:
    """List the columns assumed to precede treatment: the covariates, and those in `population` and `by`.

    A column is listed once for each of these uses.
    """
    network = experiment.network
    columns = list(experiment.covariates or ())
    if isinstance(population, str):
        columns += find_expression_columns(population, network).values()
    if by:
        columns.append(network.resolve_input_column(by))
    return columns


def select_population(expression: str | None, network: Network) -> Bools:
    """Return the mask of the units for which `expression` is known to be true, shape (N,).

    Args:
        expression: A condition on baseline columns and `degree`. None selects every unit.
        network: The units and their ties.
    """
    if expression is None:
        return np.ones(len(network), dtype=bool)
    if not isinstance(expression, str):
        raise InputError(
            "`population` must be an expression in the columns, such as 'age >= 10'; got a value of type "
            f"{type(expression).__name__}."
        )
    selected = evaluate_condition(expression, network, "population") == 1
    if not selected.any():
        raise InputError(f"The population {expression!r} selects no unit.")
    return selected
