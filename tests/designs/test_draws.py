"""Designs that are given as draws."""

import numpy as np
import pandas as pd
import pytest

import knockon as ko
from knockon.designs import Draws
from tests.support.oracles import estimate_rows


@pytest.fixture(scope="module")
def experiment_and_draws():
    """Return a path network of 40 units in shuffled order, the ids in that order, and 200 draws."""
    rng = np.random.default_rng(0)
    ids = rng.permutation(40)
    draws = rng.random((200, 40)) < 0.4
    units = pd.DataFrame({"unit": ids, "treatment": draws[0], "outcome": rng.normal(size=40)})
    edges = pd.DataFrame({"source": range(39), "target": range(1, 40)})
    return ko.read_experiment(units, edges), ids, draws


@pytest.mark.slow
def test_draws_from_any_file_layout_give_same_estimates(experiment_and_draws, tmp_path):
    data, ids, draws = experiment_and_draws
    wide_table = pd.DataFrame(draws.astype(int), columns=ids).sort_index(axis=1)
    wide_table.to_csv(tmp_path / "wide.csv", index=False, sep=";")
    wide_table.T.rename_axis("Unit").add_prefix("draw").to_csv(tmp_path / "tall.csv")
    np.savetxt(tmp_path / "headerless.csv", draws, fmt="%d", delimiter=",")
    np.savetxt(tmp_path / "digits.txt", draws, fmt="%d", delimiter="")
    np.savetxt(tmp_path / "floats.txt", draws)
    np.save(tmp_path / "array.npy", draws)
    expected = estimate_rows(data, Draws(draws))
    for path in tmp_path.iterdir():
        pd.testing.assert_frame_equal(estimate_rows(data, Draws(path)), expected)


def test_draws_with_unknown_unit_columns_raise(experiment_and_draws):
    data, _, draws = experiment_and_draws
    with pytest.raises(ko.InputError, match="that the table of units lacks"):
        estimate_rows(data, Draws(pd.DataFrame(draws.T)))
