"""The sentences above and below the rows of a check."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from knockon.checks.inputs import Provenance, UnmodelledParts
from knockon.checks.keys import Section
from knockon.checks.scores import Score
from knockon.data.columns import format_values
from knockon.reporting.disclosure import MIN_UNIT_COUNT

MAX_LISTED_COLUMN_COUNT = 12
SCORE_EXPLANATION = (
    "Lower scores are better. The floor is what real data score against real data. A faithful twin "
    "passes about nineteen measures in twenty. This is not differential privacy."
)


class AttackedModel(Enum):
    """The model whose membership and tie overlap were tested."""

    TWIN = auto()
    SHADOW_TWIN = auto()
    NONE = auto()


@dataclass(frozen=True)
class CheckDiagnostics:
    """What a check compared, and what it could not.

    Attributes:
        provenance: How the real data relate to the twin's training data.
        attacked_model: The model that the membership attacks were run on.
        sparse_columns: The columns that have too few values to report.
        untested_arms: The arms that have no membership score.
        data_notes: The reader's notes on the real data.
        unmodelled_parts: The parts of the real data that the twin lacks.
        training_notes: The reader's notes on the training data.
    """

    provenance: Provenance
    attacked_model: AttackedModel
    sparse_columns: Sequence[str]
    untested_arms: Sequence[str]
    data_notes: Sequence[str]
    unmodelled_parts: UnmodelledParts
    training_notes: Sequence[str]


PROVENANCE_NOTES = {
    Provenance.TRAINING: (
        "These are the twin's training data, so its scores are optimistic. Held-out data are a harder test."
    ),
    Provenance.ASSUMED_HELD_OUT: (
        "These data are assumed to be held out, so the shares of copies say little. "
        "Add the training data with `train`."
    ),
    Provenance.TRAINING_MISMATCH: "The data given with `train` differ from the twin's training data.",
}
ATTACK_NOTES = {
    AttackedModel.SHADOW_TWIN: (
        "Membership and tie overlap are those of a second twin, fitted to half of these data."
    ),
    AttackedModel.NONE: "Membership was not tested, as no twin could be fitted to half of these data.",
}


def format_notes(diagnostics: CheckDiagnostics) -> Iterator[str]:
    """Yield the notes on what was compared, followed by the notes on the data."""
    if diagnostics.provenance in PROVENANCE_NOTES:
        yield PROVENANCE_NOTES[diagnostics.provenance]
    if diagnostics.attacked_model in ATTACK_NOTES:
        yield ATTACK_NOTES[diagnostics.attacked_model]
    if diagnostics.sparse_columns:
        columns = format_values(diagnostics.sparse_columns, MAX_LISTED_COLUMN_COUNT)
        yield f"Not compared, as fewer than {MIN_UNIT_COUNT} units have a value: {columns}."
    for arm in diagnostics.untested_arms:
        yield f"There are too few {arm} units to test the privacy of that arm in full."
    yield from diagnostics.data_notes
    if part_names := _list_part_names(diagnostics.unmodelled_parts):
        yield f"Not compared, as the twin does not have them: {', '.join(part_names)}."
    for note in diagnostics.training_notes:
        yield f"Training data: {note}"


def _list_part_names(parts: UnmodelledParts) -> list[str]:
    names = []
    if parts.ties:
        names.append("the ties")
    if parts.treatment:
        names.append("the treatment")
    if parts.outcome:
        names.append("the outcome")
    return [*names, *map(repr, parts.covariates)]


def format_check_heading(twin_description: str, scores: Sequence[Score]) -> str:
    """Return how many measures of fidelity pass, and which tests of privacy fail."""
    privacy_scores = [score for score in scores if score.key.section is Section.PRIVACY]
    fidelity_scores = [score for score in scores if score.key.section is not Section.PRIVACY]
    if failed_labels := [score.key.label for score in privacy_scores if not score.passed]:
        privacy_sentence = f"Take care before sharing it, as it fails {'; '.join(failed_labels)}."
    else:
        privacy_sentence = f"It passes the {len(privacy_scores)} tests of privacy that could be run."
    return (
        f"{twin_description.capitalize()} passes {_count_passed(fidelity_scores)} of {len(fidelity_scores)} "
        f"measures of fidelity. {privacy_sentence}"
    )


def format_fidelity_heading(scores: Sequence[Score], held_out: bool) -> str:
    """Return how many measures of fidelity pass, and against which data."""
    real_data = "held-out data" if held_out else "its training data"
    return (
        f"On {_count_passed(scores)} of {len(scores)} measures, "
        f"the twin is as near {real_data} as real data are."
    )


def _count_passed(scores: Sequence[Score]) -> int:
    return sum(score.passed for score in scores)
