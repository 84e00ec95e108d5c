import numpy as np
import pytest

import knockon as ko
from knockon.worlds import PopulationSpec, RandomNetwork


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"roster": "units.csv", "size": 5}, "`roster` fixes the units"),
        ({"rows": 10, "groups": 2}, "got rows=10 and groups=2"),
        ({"mix": ["female"]}, r"maps conditions to shares.*got \['female'\]"),
        ({"mix": {"female": "half"}}, "from 0 to 1; got {'female': 'half'}"),
        ({"groups": 3000, "size": 1000}, "about 3,000,000 units"),
    ],
)
def test_population_spec_invalid_options_raise(options, message):
    with pytest.raises(ko.InputError, match=message):
        PopulationSpec(**options)


def test_population_without_response_has_no_outcomes():
    population = RandomNetwork().draw(PopulationSpec(size=10), np.random.default_rng(0))
    treatment = np.arange(10) < 5
    assert population.observe_experiment(treatment).outcome is None
    with pytest.raises(ko.InputError, match="has no outcomes"):
        population.compute_outcomes(treatment)
