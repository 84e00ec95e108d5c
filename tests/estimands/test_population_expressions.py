import numpy as np
import pytest

import knockon as ko
from knockon.designs import Complete
from knockon.estimands.population import select_population
from tests.support.estimator_data import get_network_experiment
from tests.support.oracles import build_experiment


@pytest.mark.parametrize(
    ("expression", "expected_count"),
    [
        ("age != 10", 1),
        ("not (age >= 10)", 1),
        ("age < 10 or Degree == 0", 2),
        ("group == 3", 2),
        ("group != '3'", 2),
        ("age.isna()", 2),
    ],
)
def test_select_population_includes_only_units_known_to_match(expression, expected_count):
    network = build_experiment(np.eye(4, k=1), age=[9, 10, None, None], group=[3, 3, 4, 4]).network
    assert select_population(expression, network).sum() == expected_count


@pytest.mark.parametrize("expression", ["treatment == 1", "age +", "age", "age > 1000", "@np.pi > 0"])
def test_estimate_invalid_population_raises(expression):
    with pytest.raises(ko.InputError, match="population"):
        ko.estimate(get_network_experiment(), Complete(), population=expression)
