"""An adapter for user-defined estimators that handle one replication at a time."""

import inspect
from annotationlib import Format
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from knockon.errors import FunctionError
from knockon.estimators.base import Batch, Estimator, Row


def as_estimator(function: Callable[..., Any]) -> Estimator:
    """Wrap `function` if it has the parameters `treatment` and `outcome`. Any other takes a `Batch`."""
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters
    if {"treatment", "outcome"} <= parameters.keys():
        return FunctionEstimator(function, takes_network="network" in parameters)
    return function


@dataclass(frozen=True)
class FunctionEstimator:
    """An estimator that calls a function once per replication.

    Attributes:
        function: Takes `treatment` and `outcome`, each of shape (N,). Returns a mapping from contrast name to
            (estimate, standard error), or one such pair for the first contrast.
        takes_network: Whether the function also has the parameter `network`.
    """

    function: Callable[..., Any]
    takes_network: bool

    def __call__(self, batch: Batch) -> Iterator[Row]:
        contrasts = [estimand.name for estimand in batch.analysis.estimands]
        network_argument = {"network": batch.analysis.network} if self.takes_network else {}
        results = np.full((len(contrasts), 2, len(batch)), np.nan)
        for index, (treatment, outcome) in enumerate(zip(batch.treatment, batch.outcome, strict=True)):
            # The copies protect the batch from a function that modifies its arguments.
            result = self.function(treatment=treatment.copy(), outcome=outcome.copy(), **network_argument)
            results[..., index] = _parse_result(result, contrasts)
        for contrast, (estimate, std_error) in zip(contrasts, results, strict=True):
            # The signed square makes a negative standard error give no interval.
            yield Row.of(contrast, estimate, std_error * abs(std_error))


def _parse_result(result: Any, contrasts: Sequence[str]) -> list[Any]:
    """Return an (estimate, standard error) pair for each of the `contrasts`, with NaN where there is none."""
    pairs = result if isinstance(result, Mapping) else {contrasts[0]: result}
    if pairs.keys().isdisjoint(contrasts) or any(np.shape(pair) != (2,) for pair in pairs.values()):
        raise FunctionError(
            "An estimator must return (estimate, standard error), or a dict of such pairs under "
            f"some of the contrasts {', '.join(contrasts)}."
        )
    return [pairs.get(contrast, (np.nan, np.nan)) for contrast in contrasts]
