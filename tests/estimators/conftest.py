import pytest

from tests.support.estimator_data import get_grouped_experiment, get_network_experiment


@pytest.fixture
def network_experiment():
    return get_network_experiment()


@pytest.fixture
def grouped_experiment():
    return get_grouped_experiment()
