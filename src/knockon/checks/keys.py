"""The keys that identify measures. Code compares keys; labels are only for display."""

from enum import Enum, StrEnum
from typing import NamedTuple


class Section(StrEnum):
    """A family of measures. The value is the `section` of their rows."""

    MARGINALS = "marginals"
    CONDITIONAL_MARGINALS = "conditional marginals"
    CORRELATIONS = "correlations"
    NETWORK = "network"
    EFFECTS = "effects"
    CLASSIFIER = "classifier"
    PRIVACY = "privacy"


class MeasureKind(Enum):
    """What a measure computes. Each member has a section, and a template for the `measure` of its rows."""

    MARGINAL = Section.MARGINALS, "{column}"
    CONDITIONAL_MARGINAL = Section.CONDITIONAL_MARGINALS, "{column} | {arm}"
    CORRELATION_ERROR = Section.CORRELATIONS, "mean error of the matrix"

    DEGREE_MEAN = Section.NETWORK, "mean degree"
    DEGREE_SD = Section.NETWORK, "SD of degree"
    ISOLATED_SHARE = Section.NETWORK, "share with no neighbour"
    TRANSITIVITY = Section.NETWORK, "transitivity"
    TWO_HOP_REACH_MEAN = Section.NETWORK, "units within two ties"
    MODULARITY = Section.NETWORK, "modularity"
    RECIPROCITY = Section.NETWORK, "reciprocity"
    HOMOPHILY = Section.NETWORK, "homophily in {column}"
    OUTCOME_ASSORTATIVITY = Section.NETWORK, "neighbours' outcome correlation"
    DEGREE_DISTRIBUTION = Section.NETWORK, "distribution of degree"
    CLUSTERING_DISTRIBUTION = Section.NETWORK, "distribution of clustering"
    TWO_HOP_REACH_DISTRIBUTION = Section.NETWORK, "distribution of two-hop reach"

    TREATED_SHARE = Section.EFFECTS, "share treated"
    OBSERVED_OUTCOME_SHARE = Section.EFFECTS, "share with an outcome"
    OUTCOME_MEAN = Section.EFFECTS, "mean outcome"
    OUTCOME_SD = Section.EFFECTS, "SD of outcome"
    ZERO_OUTCOME_SHARE = Section.EFFECTS, "share of outcomes that are zero"
    DIFFERENCE_IN_MEANS = Section.EFFECTS, "difference in means"
    ADJUSTED_DIRECT_EFFECT = Section.EFFECTS, "adjusted effect of own treatment"
    ADJUSTED_SPILLOVER_EFFECT = Section.EFFECTS, "adjusted effect of the share of neighbours treated"

    COLUMN_AUC = Section.CLASSIFIER, "AUC on the columns"
    NETWORK_AUC = Section.CLASSIFIER, "AUC on network position"

    COPIES = Section.PRIVACY, "copies, {arm}"
    NEAR_COPIES = Section.PRIVACY, "near copies, {arm}"
    CLOSER_TO_TRAINING = Section.PRIVACY, "closer to training rows, {arm}"
    MEMBERSHIP_AUC = Section.PRIVACY, "membership AUC, {arm}"
    TIE_OVERLAP = Section.PRIVACY, "tie overlap"

    def __init__(self, section: Section, label_template: str) -> None:
        self.section = section
        self.label_template = label_template


CHANCE_LEVEL = 0.5
# The ideal score is `CHANCE_LEVEL` for these kinds, and zero for all others.
CHANCE_LEVEL_KINDS = frozenset(
    {
        MeasureKind.COLUMN_AUC,
        MeasureKind.NETWORK_AUC,
        MeasureKind.CLOSER_TO_TRAINING,
        MeasureKind.MEMBERSHIP_AUC,
    }
)


class MeasureKey(NamedTuple):
    """One measure: its kind and, if the kind needs them, the column and the arm that it is computed on."""

    kind: MeasureKind
    column: str | None = None
    arm: str | None = None

    @property
    def section(self) -> Section:
        return self.kind.section

    @property
    def label(self) -> str:
        """The measure's name in rows and plots."""
        return self.kind.label_template.format(column=self.column, arm=self.arm)

    @property
    def ideal_score(self) -> float:
        """The score of a perfect twin, without sampling error."""
        return CHANCE_LEVEL if self.kind in CHANCE_LEVEL_KINDS else 0.0
