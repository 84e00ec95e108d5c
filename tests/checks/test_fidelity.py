import numpy as np
import pytest

from knockon.checks import fidelity


@pytest.fixture(scope="module")
def generated_tables(example_experiment, twin):
    """Two concatenated samples of the twin, by the number of workers that drew them."""
    real = example_experiment.subset(example_experiment.network.groups < 3)
    tables = {}
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(fidelity, "MAX_SAMPLE_COUNT", 2)
        for jobs in (1, 2):
            result = fidelity.evaluate_fidelity(twin, real, True, np.random.default_rng(0), jobs)
            tables[jobs] = result.unit_statistics["twin"].table
    return tables


def test_evaluate_fidelity_parallel_workers_draw_distinct_samples(generated_tables):
    first_sample, second_sample = np.split(generated_tables[2].past_minutes.to_numpy(), 2)
    assert np.mean(first_sample == second_sample) < 0.5


def test_evaluate_fidelity_samples_do_not_depend_on_jobs(generated_tables):
    assert generated_tables[1].equals(generated_tables[2])
