import shutil

import numpy as np
import pandas as pd
import pytest

from knockon.cli import main
from tests.support.command_line import make_panel_table
from tests.support.paths import TWIN_DIRECTORY


@pytest.fixture(scope="session")
def input_directory(example_experiment, tmp_path_factory):
    directory = tmp_path_factory.mktemp("inputs")
    example_experiment.units().to_csv(directory / "units.csv", index=False)
    example_experiment.edges().to_csv(directory / "edges.csv", index=False)
    make_panel_table().to_csv(directory / "panel.csv", index=False)
    ties = pd.DataFrame({"source": [1, 1, 2, 3, 4], "target": [2, 1, 3, 4, 4321], "w": 2})
    ties.to_csv(directory / "ties.csv", index=False)
    np.savez(directory / "panel.npz", outcome=np.ones((3, 4)), treatment=np.zeros((3, 4)))
    shutil.copy(TWIN_DIRECTORY / "v3-network.safetensors", directory / "twin")
    return directory


@pytest.fixture
def run_command(input_directory, tmp_path, monkeypatch, capsys):
    """A function that runs a command line in a copy of the inputs, and returns what it printed."""
    shutil.copytree(input_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)

    def run(command_line, status=0):
        actual_status = main(command_line.split())
        output = capsys.readouterr()
        assert actual_status == status, output.err
        return output

    return run
