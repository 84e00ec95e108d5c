"""`pytest --quick`: the tests that are not marked `slow`, in a process that cannot import torch."""

import sys

from tests.support.paths import REPOSITORY_ROOT

SLOW_DIRECTORIES = [
    REPOSITORY_ROOT / "tests" / name for name in ("checks", "diffusion", "integration", "twins")
]
TORCH_PACKAGES = [
    REPOSITORY_ROOT / "src/knockon" / name for name in ("checks", "diffusion", "studies", "twins")
]
SLOW_FIXTURES = {"data_directory", "minimal_training", "twin"}


class TorchImportBlocker:
    def find_spec(self, name, path=None, target=None):
        if name == "torch":
            raise ModuleNotFoundError("The quick tier has no torch. Mark this test `slow`.", name=name)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="skip slow tests and those that need torch")


def pytest_configure(config):
    if config.getoption("quick"):
        sys.meta_path.insert(0, TorchImportBlocker())


def pytest_ignore_collect(collection_path, config):
    if config.getoption("quick") and collection_path in SLOW_DIRECTORIES + TORCH_PACKAGES:
        return True
    return None


def pytest_collection_modifyitems(config, items):
    if config.getoption("quick"):
        items[:] = [item for item in items if not is_slow(item)]


def is_slow(item):
    return item.get_closest_marker("slow") or SLOW_FIXTURES.intersection(item.fixturenames)
