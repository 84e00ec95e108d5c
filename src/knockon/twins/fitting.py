"""Fitting a twin. It has no tuning parameters, so that the researcher has little discretion."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from knockon.data import Experiment, Network
from knockon.designs.eligibility import get_eligibility_mask
from knockon.diffusion import training
from knockon.diffusion.convergence import collect_nonconvergence
from knockon.diffusion.device import use_device
from knockon.numerics.arrays import Bools, Floats, Ints, Seed
from knockon.twins.caveats import format_caveats
from knockon.twins.columns.selection import ColumnSelection, check_training_data, select_columns
from knockon.twins.encoding.schema import Schema
from knockon.twins.fingerprint import compute_fingerprint
from knockon.twins.generators.registry import choose_generator
from knockon.twins.identification import diagnose_identification
from knockon.twins.network_generators import NETWORK_GENERATORS, NetworkTrainingData
from knockon.twins.outcomes.arm_calibration import Imbalance
from knockon.twins.outcomes.calibration_sample import CalibrationSample
from knockon.twins.outcomes.features import OutcomeFeatures
from knockon.twins.outcomes.model import OutcomeTrainingData, fit_outcome_model
from knockon.twins.outcomes.saturation import ShareBasis
from knockon.twins.serialization.reader import MAX_TEXT_BYTES
from knockon.twins.treatment import AssignmentModel, compute_treated_shares
from knockon.twins.twin import DEFAULT_GENERATOR_NAME, Twin
from knockon.twins.units.model import UnitFeatures

MIN_GROUP_COUNT_TO_HOLD_OUT = 10  # the minimum number of groups at which groups, and not units, are held out
MIN_SEPARATION_RATIO = 0.4  # of the separation within groups to the pooled one; below it, the twin is pooled


def fit(
    experiment: Experiment,
    *,
    block: str | None = None,
    eligible: str | None = None,
    keep: Sequence[str] = (),
    generator: str = DEFAULT_GENERATOR_NAME,
    size: int | None = None,
    rng: Seed = None,
) -> Twin:
    """Fit a twin to the data.

    The twin models the experiment's covariates or, if none were named, the remaining columns that do not
    resemble ids. A column of the groups' treated shares is treated as the arm of a two-stage design.

    Args:
        experiment: The data. Ties, treatment and outcome are each optional.
        block: The column of blocks that a design will use. By default, a column named "block".
        eligible: The column of eligibility that a design will use. By default, a yes/no column outside which
            no unit was treated.
        keep: Further columns to model, which the estimators do not adjust for.
        generator: "diffusion", or an alternative: "ddpm", "wgan" or "trees" for a table, and "ddpm" or
            "blocks" for a network.
        size: For "ddpm" on a network, the number of units in a subgraph; by default 20.
        rng: A seed or a NumPy generator.

    Raises:
        InputError: If a column that was not named could be either an effect or a cause of treatment.
    """
    selection = select_columns(experiment, block=block, eligible=eligible, keep=keep)
    return fit_selected_columns(experiment, selection, np.random.default_rng(rng), generator, size)


def fit_selected_columns(
    experiment: Experiment,
    selection: ColumnSelection,
    rng: np.random.Generator,
    generator_name: str = DEFAULT_GENERATOR_NAME,
    size: int | None = None,
) -> Twin:
    """Fit a twin to the selected columns. Its caveats include the reader's notes and the selection's."""
    twin = fit_twin(experiment, selection.schema, rng, generator_name, size, selection.arms)
    caveats = (*experiment.notes, *selection.caveats, *twin.caveats)
    return replace(twin, caveats=tuple(map(_truncate_text, caveats)))


def fit_twin(
    experiment: Experiment,
    schema: Schema,
    rng: np.random.Generator,
    generator_name: str = DEFAULT_GENERATOR_NAME,
    size: int | None = None,
    arms: Ints | None = None,
) -> Twin:
    """Fit every model of a twin, each from its own random stream.

    Args:
        experiment: The data.
        schema: The columns to model, and their roles.
        rng: The parent of the streams.
        generator_name: The argument `generator` of `fit`.
        size: As in `fit`.
        arms: Each unit's arm in a two-stage design, shape (N,); None for other designs.
    """
    check_training_data(experiment)
    held_out = choose_held_out_units(experiment.network, rng)
    unit_rng, edge_rng, assignment_rng, outcome_rng = rng.spawn(4)
    with collect_nonconvergence() as convergence_caveats:
        twin, units = fit_network_models(
            experiment, schema, held_out, generator_name, size, unit_rng, edge_rng
        )
        twin = fit_experiment_models(twin, units, experiment, held_out, assignment_rng, outcome_rng, arms)
    return replace(twin, caveats=(*twin.caveats, *convergence_caveats))


def choose_held_out_units(network: Network, rng: np.random.Generator) -> Bools:
    """Return a mask of the validation units: a fifth of the groups or, if groups are few, of the units."""
    clusters = (
        network.groups if network.group_count >= MIN_GROUP_COUNT_TO_HOLD_OUT else np.arange(len(network))
    )
    return training.draw_held_out_mask(int(clusters.max()) + 1, rng)[clusters]


@use_device()
def fit_network_models(
    experiment: Experiment,
    schema: Schema,
    held_out: Bools,
    generator_name: str,
    size: int | None,
    unit_rng: np.random.Generator,
    edge_rng: np.random.Generator,
) -> tuple[Twin, UnitFeatures]:
    """Return a twin of only the units and edges, and the features of the real units."""
    network = experiment.network
    data = NetworkTrainingData(network, schema.build_model_table(experiment, unit_rng), schema, held_out)
    generator = choose_generator(generator_name, bool(network.nominations.nnz))
    models = NETWORK_GENERATORS[generator.edge_model_kind].fit_models(
        data, generator, size, unit_rng, edge_rng
    )
    twin = Twin(
        schema=schema,
        unit_count=len(network),
        group_count=network.group_count,
        unit_model=models.unit_model,
        edge_model=models.edge_model,
        subgraph_model=models.subgraph_model,
        assignment_model=None,
        generator_name=generator_name,
    )
    return twin, models.unit_features


@use_device()
def fit_experiment_models(
    twin: Twin,
    units: UnitFeatures,
    experiment: Experiment,
    held_out: Bools,
    assignment_rng: np.random.Generator,
    outcome_rng: np.random.Generator,
    arms: Ints | None = None,
) -> Twin:
    """Add the models of treatment and outcomes, where the data have them, to a twin of units and edges."""
    network = experiment.network
    treatment = experiment.treatment
    outcome = experiment.outcome
    if treatment is None:
        treatment = np.zeros(len(network), dtype=bool)
        assignment = _AssignmentFit(model=None, propensity=np.zeros(len(network)))
    else:
        assignment = _fit_assignment(twin, units, experiment, treatment, held_out, assignment_rng)
    twin = replace(
        twin, assignment_model=assignment.model, data_fingerprint=compute_fingerprint(experiment, twin.schema)
    )
    if outcome is None:
        return twin

    generator = choose_generator(twin.generator_name, not twin.is_table)
    share_basis = None
    if arms is not None and generator.uses_calibration:
        is_measured = np.isfinite(outcome)
        shares = network.average_groups(treatment)
        share_basis = ShareBasis.from_units(arms[is_measured], treatment[is_measured], shares[is_measured])
    is_pooled = bool(share_basis) or _requires_pooling(twin, network, units, treatment, assignment.propensity)
    twin = replace(twin, is_pooled=is_pooled)

    features = twin.build_outcome_features(network, units, treatment, assignment.propensity)
    data = OutcomeTrainingData(
        features, treatment, outcome, held_out, share_basis, assignment.synthetic_units
    )
    outcome_model = fit_outcome_model(data, generator, outcome_rng)
    diagnostic = diagnose_identification(data, twin.schema, outcome_model.coefficients)
    caveats = format_caveats(diagnostic, assignment.is_confounded)
    return replace(twin, outcome_model=outcome_model, caveats=caveats)


class _AssignmentFit(NamedTuple):
    """The model of treatment, and what the outcome model requires from its fit.

    Attributes:
        model: None if the data have no treatment.
        propensity: The real units' fitted probabilities of treatment, shape (N,).
        is_confounded: Whether the covariates differ significantly between the arms.
        synthetic_units: As in `OutcomeTrainingData`.
    """

    model: AssignmentModel | None
    propensity: Floats
    is_confounded: bool = False
    synthetic_units: OutcomeFeatures | None = None


def _fit_assignment(
    twin: Twin,
    units: UnitFeatures,
    experiment: Experiment,
    treatment: Bools,
    held_out: Bools,
    rng: np.random.Generator,
) -> _AssignmentFit:
    schema = twin.schema
    features = units.nodes.features
    eligible = get_eligibility_mask(experiment.network, schema.eligibility_column)
    shares = compute_treated_shares(units, eligible, treatment)

    imbalance = Imbalance()
    if twin.is_table and not schema.cluster:  # the test assumes independent units
        outcome = None if experiment.outcome is None else experiment.outcome[eligible]
        imbalance = Imbalance.from_experiment(
            features[eligible], units.nodes.groups[eligible], treatment[eligible], outcome
        )
    are_arms_comparable = experiment.outcome is not None and not (
        imbalance.changes_estimate or schema.block_column or schema.eligibility_column
    )
    sample = None
    if _is_ungrouped_table(twin) and (imbalance.is_significant or are_arms_comparable):
        sample = CalibrationSample.from_unit_model(twin.unit_model, rng)

    model = AssignmentModel.fit(units, eligible, treatment, held_out, imbalance.is_significant, rng)
    if imbalance.is_significant:
        treated_means = features[treatment].mean(axis=0)
        # The means must hold in the twin's samples, so synthetic units are preferred to the real ones.
        if sample:
            sample_eligible = get_eligibility_mask(sample.network, schema.eligibility_column)
            model = model.balance_features(sample.unit_features, sample_eligible, shares, treated_means)
        else:
            model = model.balance_features(units, eligible, shares, treated_means)

    propensity = model.compute_propensity(units, eligible, shares)
    synthetic_units = None
    if sample and are_arms_comparable and model.is_random:
        synthetic_units = sample.build_outcome_features(float(propensity.mean()))
    return _AssignmentFit(model, propensity, imbalance.is_significant, synthetic_units)


def _is_ungrouped_table(twin: Twin) -> bool:
    return twin.is_table and twin.group_count == 1


def _requires_pooling(
    twin: Twin, network: Network, units: UnitFeatures, treatment: Bools, propensity: Floats
) -> bool:
    """Return whether conditioning on each group's treated share leaves too little variation in exposure.

    That is so in cliques, and where whole groups were treated.
    """
    if _is_ungrouped_table(twin):
        return False

    def compute_separation(is_pooled: bool) -> float:
        candidate = replace(twin, is_pooled=is_pooled)
        features = candidate.build_outcome_features(network, units, treatment, propensity)
        return features.compute_separation(treatment)

    within_groups = compute_separation(is_pooled=False)
    pooled = compute_separation(is_pooled=True)
    return within_groups <= MIN_SEPARATION_RATIO * pooled + 1e-9


def _truncate_text(text: str) -> str:
    """Truncate `text` to the length that `load` accepts, since a caveat may list long column names."""
    return text.encode()[:MAX_TEXT_BYTES].decode(errors="ignore")
