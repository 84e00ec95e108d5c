"""Hashes of real rows, by which `check` recognizes a twin's training data."""

import pandas as pd

from knockon.data import Experiment
from knockon.twins.encoding.schema import Schema

FINGERPRINT_BIT_COUNT = 16  # enough to distinguish two halves of a data set


def row_digests(experiment: Experiment, schema: Schema) -> pd.Series:
    """Return a 64-bit hash of each unit's modelled columns, treatment and outcome."""
    observations = {" treatment": experiment.treatment, " outcome": experiment.outcome}
    table = experiment.network.units[schema.columns].copy().assign(**observations)
    return pd.util.hash_pandas_object(table, index=False)


def fingerprint(experiment: Experiment, schema: Schema) -> int:
    """Return a short hash of all the rows, which does not depend on their order."""
    return int(row_digests(experiment, schema).to_numpy().sum() % 2**FINGERPRINT_BIT_COUNT)
