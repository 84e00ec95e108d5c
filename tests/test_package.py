import inspect
import runpy

import pytest

import knockon
from tests.support.paths import REPOSITORY_ROOT


@pytest.mark.slow
def test_public_names_are_importable():
    assert all(getattr(knockon, name) for name in knockon.__all__)


@pytest.mark.slow
def test_speed_benchmark_covers_every_public_function():
    script = runpy.run_path(str(REPOSITORY_ROOT / "benchmarks/speed.py"))
    timed = {name.partition(",")[0].replace("-", "_") for name in script["COMMANDS"] | script["CALLS"]}
    assert timed >= {name for name in knockon.__all__ if inspect.isfunction(getattr(knockon, name))}
