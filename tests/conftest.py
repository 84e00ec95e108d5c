import os

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

import knockon as ko
from tests.support.paths import REAL_DATA_DIRECTORY

settings.register_profile("quick", max_examples=40, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")

# The tests run in two processes, so each gets one thread. The variables reach libraries that load later.
os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1")
threadpool_limits(1)


@pytest.fixture(scope="session")
def data_directory():
    if not REAL_DATA_DIRECTORY.is_dir():
        pytest.skip("the real data sets are not beside the checkout")
    return REAL_DATA_DIRECTORY


@pytest.fixture(scope="session")
def example_experiment():
    return ko.read_example()


@pytest.fixture(scope="session")
def example_design():
    return ko.designs.Complete(block="class", eligible="entered")


@pytest.fixture(scope="session")
def twin(example_experiment):
    """Fitted with the defaults."""
    return ko.fit(example_experiment, rng=0)


@pytest.fixture(scope="session")
def twin_file(twin, tmp_path_factory):
    path = tmp_path_factory.mktemp("twin") / "twin.safetensors"
    twin.save(path)
    return path


@pytest.fixture
def minimal_training(monkeypatch):
    """Few training steps, for tests that do not depend on the quality of the neural networks."""
    from tests.support.training import use_minimal_training

    use_minimal_training(monkeypatch)


@pytest.fixture
def reduced_training(minimal_training, monkeypatch):
    """Enough more steps that the generated ties are approximately right."""
    monkeypatch.setattr("knockon.diffusion.graph.model.TRAINING_STEP_COUNT", 300)
    monkeypatch.setattr("knockon.diffusion.graph.model.SAMPLING_STEP_COUNT", 16)
