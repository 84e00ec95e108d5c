"""Aligning real data with a twin's schema, and verifying whether the twin was fitted to them."""

from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from knockon.data import Experiment
from knockon.data.columns import find_column
from knockon.errors import InputError
from knockon.twins import Twin
from knockon.twins.fingerprint import compute_fingerprint, compute_row_digests

# Held-out data overlap the training data if more than this share of their rows recur under the same id,
MAX_SAME_ID_SHARE = 0.9
# or if the share that recurs under any id exceeds the training data's share of duplicates by more than this.
MAX_EXCESS_MATCH_SHARE = 0.25


class Provenance(Enum):
    """How the arguments `data` and `train` of `check` relate to the twin's training data."""

    TRAINING = auto()  # no `train`, and `data` are the training data
    ASSUMED_HELD_OUT = auto()  # no `train`, and `data` are not the training data
    HELD_OUT = auto()  # `train` are the training data
    TRAINING_MISMATCH = auto()  # `train` differ from the training data


class UnmodelledParts(NamedTuple):
    """The parts of real data that a twin lacks, and that are therefore not compared."""

    ties: bool
    treatment: bool
    outcome: bool
    covariates: list[str]


def find_unmodelled_parts(data: Experiment, twin: Twin) -> UnmodelledParts:
    """Return the parts of `data` that `twin` does not generate."""
    twin_columns = [*twin.schema.all_columns, twin.schema.group_column]
    return UnmodelledParts(
        ties=twin.is_table and data.network.nominations.nnz > 0,
        treatment=data.treatment is not None and not twin.assignment_model,
        outcome=data.outcome is not None and not twin.outcome_model,
        covariates=[name for name in data.covariates or () if not find_column(name, twin_columns)],
    )


def align_with_twin(data: Experiment, twin: Twin) -> Experiment:
    """Return the parts of `data` that `twin` generates, under the twin's column names.

    Raises:
        InputError: If `data` lack a part that the twin generates, or their ties have another direction.
    """
    _check_compatible(data, twin)
    schema = twin.schema
    twin_names = {data.network.resolve_input_column(name): name for name in schema.all_columns}
    nominations = data.network.nominations.copy()
    if twin.is_table:
        nominations.data[:] = 0
    nominations.eliminate_zeros()
    network = replace(
        data.network,
        units=data.network.units.rename(columns=twin_names),
        ties=schema.edge_direction,
        nominations=nominations,
    )
    treatment = data.treatment if twin.assignment_model else None
    outcome = data.outcome if twin.outcome_model else None
    return Experiment(network, treatment, outcome, data.covariates, schema.treatment, schema.outcome)


def _check_compatible(data: Experiment, twin: Twin) -> None:
    if not twin.is_table and not data.network.nominations.nnz:
        raise InputError("The twin has ties, and the real data have none. Give `edges`.")
    if twin.assignment_model and data.treatment is None:
        raise InputError("The twin has a treatment, and the real data have none. Give `treatment`.")
    if twin.outcome_model and data.outcome is None:
        raise InputError("The twin has an outcome, and the real data have none. Give `outcome`.")
    direction = twin.schema.edge_direction
    if not twin.is_table and data.network.ties not in ("undirected", direction):
        raise InputError(f"The twin was fitted with `ties={direction!r}`, not `ties={data.network.ties!r}`.")


def determine_provenance(twin: Twin, data: Experiment, train: Experiment | None) -> Provenance:
    """Return how `data` and `train`, both from `align_with_twin`, relate to the twin's training data.

    Raises:
        InputError: If `train` is given and `data` are not in fact held out.
    """
    is_training_data = _is_training_data(data, twin)
    if train is None:
        return Provenance.TRAINING if is_training_data else Provenance.ASSUMED_HELD_OUT
    if is_training_data and twin.data_fingerprint is not None:
        raise InputError(
            "The twin was fitted to the data given as held out. Give those with `train` instead."
        )
    if _has_overlapping_rows(data, train, twin):
        raise InputError(
            "Most of the data given as held out are also in `train`, so they would test nothing."
        )
    return Provenance.HELD_OUT if _is_training_data(train, twin) else Provenance.TRAINING_MISMATCH


def _is_training_data(data: Experiment, twin: Twin) -> bool:
    """Compare the sizes and, if the twin stores one, the fingerprint."""
    if twin.unit_count != len(data.network) or twin.group_count != data.network.group_count:
        return False
    return twin.data_fingerprint is None or twin.data_fingerprint == compute_fingerprint(data, twin.schema)


def _has_overlapping_rows(data: Experiment, train: Experiment, twin: Twin) -> bool:
    """Return whether most rows of `data` are in `train`. If rows often repeat, only ids can show that."""
    digests = compute_row_digests(data, twin.schema)
    training_digests = compute_row_digests(train, twin.schema)
    if data.network.units.index.name is not None:
        same_id_share = (training_digests.reindex(digests.index, fill_value=0) == digests).mean()
        if same_id_share > MAX_SAME_ID_SHARE:
            return True
    match_share = digests.isin(training_digests).mean()
    duplicate_share = training_digests.duplicated(keep=False).mean()
    return bool(match_share > duplicate_share + MAX_EXCESS_MATCH_SHARE)
