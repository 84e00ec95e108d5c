import pytest


@pytest.fixture(autouse=True)
def approximate_truth(monkeypatch):
    """Simulate the true effect with few runs. That is faster, and its noise only counts against a method."""
    monkeypatch.setattr("knockon.simulation.rollout_trials.TRUTH_SIMULATION_COUNT", 2)
