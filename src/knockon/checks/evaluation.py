"""`check`: running all the tests of fidelity and privacy on a twin."""

import logging
from collections.abc import Sequence

import numpy as np

from knockon.checks.attacks import AttackTarget, attack_shadow_twin
from knockon.checks.classifier import score_classifiers
from knockon.checks.fidelity import evaluate_fidelity
from knockon.checks.inputs import Provenance, align_with_twin, determine_provenance, find_unmodelled_parts
from knockon.checks.keys import MeasureKind
from knockon.checks.notes import AttackedModel, CheckDiagnostics, format_notes
from knockon.checks.privacy import compute_nearest_distances, score_copies
from knockon.checks.result import Check
from knockon.checks.rows import build_score_rows
from knockon.checks.scores import Score, drop_undefined_scores
from knockon.checks.unit_statistics import UnitStatistics
from knockon.data import Experiment
from knockon.diffusion.device import DeviceError
from knockon.errors import InputError
from knockon.numerics.arrays import Seed
from knockon.twins import Twin

logger = logging.getLogger(__name__)


def check(
    twin: Twin,
    data: Experiment,
    *,
    train: Experiment | None = None,
    show_real_networks: bool = False,
    rng: Seed = None,
    jobs: int | None = None,
) -> Check:
    """Measure a twin's fidelity and privacy, each relative to what real data score against real data.

    Args:
        twin: A twin from `fit` or `load`.
        data: Real data, preferably held out from the twin's training data.
        train: The data that the twin was fitted to. Without them, the attacks that need both members and
            non-members of the training data are run on a second twin, fitted to half of `data`.
        show_real_networks: Draw a few real groups in the report, which discloses their units' ties,
            treatments and outcomes. By default it draws only generated groups.
        rng: A seed or a random generator.
        jobs: The number of parallel workers.

    Returns:
        One row per measure, with its score, its floor, its limit and whether it passed.

    Raises:
        InputError: If `data` lack a part that the twin generates, or overlap `train`.
    """
    if not isinstance(twin, Twin):
        raise InputError(f"`twin` must be a Twin from `fit` or `load`; got {type(twin).__name__}.")
    if not isinstance(data, Experiment):
        raise InputError(f"`data` must be an Experiment from `read_experiment`; got {type(data).__name__}.")
    fidelity_rng, classifier_rng, privacy_rng = np.random.default_rng(rng).spawn(3)
    real = align_with_twin(data, twin)
    training = align_with_twin(train, twin) if train else None
    provenance = determine_provenance(twin, real, training)

    is_held_out = provenance is not Provenance.TRAINING
    fidelity = evaluate_fidelity(twin, real, is_held_out, fidelity_rng, jobs, show_real_networks)
    target = AttackTarget.from_twin(twin, training or real, privacy_rng)
    distances = compute_nearest_distances(target.member_statistics, target.generated_statistics, privacy_rng)
    classifier_scores = list(score_classifiers(fidelity, classifier_rng))
    if training:
        attack_scores = list(target.run_attacks(real, privacy_rng))
        attacked_model = AttackedModel.TWIN
    else:
        attack_scores, attacked_model = _try_shadow_attacks(twin, real, privacy_rng)
    scores = drop_undefined_scores(
        [*fidelity.scores, *classifier_scores, *score_copies(distances), *attack_scores]
    )

    diagnostics = CheckDiagnostics(
        provenance=provenance,
        attacked_model=attacked_model,
        sparse_columns=_list_sparse_columns(fidelity.unit_statistics["real"]),
        untested_arms=_list_untested_arms(target.member_statistics, scores),
        data_notes=data.notes,
        unmodelled_parts=find_unmodelled_parts(data, twin),
        training_notes=train.notes if train else (),
    )
    notes = tuple(format_notes(diagnostics))
    return Check(build_score_rows(scores), twin, fidelity, distances, notes, scores)


def _try_shadow_attacks(
    twin: Twin, real: Experiment, rng: np.random.Generator
) -> tuple[list[Score], AttackedModel]:
    """Attack a second twin. If `real` does not allow that, return the scores up to the failure."""
    scores: list[Score] = []
    try:
        scores.extend(attack_shadow_twin(twin, real, rng))
    except DeviceError:
        raise
    except InputError as error:
        logger.info("%s", error)  # not a note: it may quote ids or cells, which a report must not contain
    return scores, AttackedModel.SHADOW_TWIN if scores else AttackedModel.NONE


def _list_sparse_columns(real: UnitStatistics) -> list[str]:
    return list(real.table.columns.drop(real.list_reportable_columns()))


def _list_untested_arms(members: UnitStatistics, scores: Sequence[Score]) -> list[str]:
    if not members.treatment_column:
        return []
    tested_arms = {score.key.arm for score in scores if score.key.kind is MeasureKind.MEMBERSHIP_AUC}
    return [arm for arm in members.split_arms(members) if arm not in tested_arms]
