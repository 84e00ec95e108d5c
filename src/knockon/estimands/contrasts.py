"""The named contrasts, and the factory that builds an estimand from a name or an expression."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from knockon.data import Network
from knockon.designs import Lottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import InputError
from knockon.estimands.contrast_expressions import parse_contrast_coefficients
from knockon.estimands.estimand import Estimand, ExposureContrast, PolicyContrast
from knockon.exposures import (
    Exposure,
    ExposureDistribution,
    ExposureMapping,
    build_exposure_distribution,
    make_global_mapping,
    make_mapping,
    make_own_treatment_mapping,
)
from knockon.exposures.probabilities.within_arm import WithinArmDistribution
from knockon.exposures.terms import normalize_keyword
from knockon.numerics.arrays import Bools, Floats, Ints

MIN_PROBABILITY = 0.01  # the default of `min_probability`

AVERAGE_DIRECT = "average-direct"
ON_TREATED = "on-treated"
CLUSTER_TOTAL = "cluster-total"
GLOBAL = "global"
# In the default mapping, exposure dZE has own treatment Z, and E = 1 if a neighbour is treated.
DEFAULT_MAPPING_CONTRASTS = {"spillover": "d01-d00", "direct": "d10-d00", "both": "d11-d00"}
BETWEEN_ARM_CONTRASTS = ("indirect", "total", "overall")

MEANINGS = {
    AVERAGE_DIRECT: "being treated, with everyone else treated as the design has them",
    ON_TREATED: "being treated, for the kind of units that are",
    CLUSTER_TOTAL: "being treated together with the rest of one's cluster",
    "spillover": "having a treated neighbour, when untreated",
    "direct": "being treated, with no treated neighbour",
    "both": "being treated and having a treated neighbour, rather than neither",
    GLOBAL: "treating every eligible unit rather than none",
}

# The values of `Estimand.null_reason`.
ASSIGNED_JOINTLY = (
    "The design treats a unit together with its cluster, so the effect of its own treatment cannot be "
    f"separated from that of the other units' treatment. {CLUSTER_TOTAL} is their sum."
)
ASSIGNED_SEPARATELY = (
    f"The design assigns units separately, so the comparison by own treatment is {AVERAGE_DIRECT}."
)
HIDDEN_ARMS = (
    "The draws treat some clusters at higher rates than others, so own treatment is confounded with the "
    "cluster's rate. State the design with `design=TwoStage(...)`, which compares within an arm."
)
NO_CLOSED_FORM = "An arm's design has no closed-form probabilities, which the comparison within an arm needs."


class ContrastFactory:
    """Builds the contrasts of own treatment, and those of the stated or default exposure mapping.

    The arguments are as in `EstimandOptions` and `Estimand`.
    """

    def __init__(
        self,
        network: Network,
        lottery: Lottery,
        *,
        exposure: Exposure | None,
        ignore_own: bool,
        selected: Bools,
        measured: Bools,
        min_probability: float,
        overlap: bool,
    ) -> None:
        self._network = network
        self._lottery = lottery
        self._is_mapping_stated = exposure is not None
        self._ignore_own = ignore_own
        self._selected = selected
        self._measured = measured
        self._min_probability = min_probability
        self._overlap = overlap

        self._own_treatment = build_exposure_distribution(make_own_treatment_mapping(network), lottery)
        self._exposures = self._own_treatment
        if self._is_mapping_stated or ignore_own or network.adjacency.nnz:
            mapping = make_mapping(exposure or "any", network, lottery.eligible, ignore_own)
            self._exposures = self._build_distribution(mapping)
        self._all_and_none_treated = np.stack([lottery.eligible, np.zeros_like(lottery.eligible)])
        self._all_and_none_exposures = self._exposures.compute_exposures(self._all_and_none_treated)
        self._labels = self._exposures.labels
        self._named_contrasts = DEFAULT_MAPPING_CONTRASTS if self._exposures.mapping.is_default else {}

    def list_default_contrasts(self, control: str | None) -> list[str]:
        """List the contrasts of own treatment, each possible exposure against `control`, and `global`."""
        contrasts = [AVERAGE_DIRECT]
        if self._lottery.assigns_whole_clusters:
            contrasts.append(CLUSTER_TOTAL)
        if self._exposures is self._own_treatment and control is None:
            has_global = self._lottery.clusters is not None
        else:
            contrasts += self._list_contrasts_with_control(control)
            has_global = not self._ignore_own
        if has_global:
            contrasts.append(GLOBAL)
        return contrasts

    def build_estimand(self, contrast: str) -> Estimand:
        """Build the estimand for a contrast's name, or for a linear combination of exposure labels."""
        name = normalize_keyword(contrast)
        if name == GLOBAL:
            return self._build_global_contrast()
        if name in (AVERAGE_DIRECT, ON_TREATED, CLUSTER_TOTAL):
            return self._build_own_treatment_contrast(name)
        if name in self._named_contrasts:
            return self._build_named_contrast(name)
        if name not in self._labels:
            _check_not_reserved(name)
        expression = contrast.strip()
        coefficients = parse_contrast_coefficients(expression, self._labels)
        return self._build_contrast(expression, f"exposures {expression}", self._exposures, coefficients)

    def _build_distribution(self, mapping: ExposureMapping) -> ExposureDistribution:
        if mapping.is_own_treatment:
            return self._own_treatment
        return build_exposure_distribution(mapping, self._lottery)

    def _list_contrasts_with_control(self, control: str | None) -> list[str]:
        _, none_treated_exposures = self._all_and_none_exposures
        default_control = self._labels[int(np.bincount(none_treated_exposures).argmax())]
        control = default_control if control is None else str(control).strip()
        if self._named_contrasts and control == default_control:
            return list(self._named_contrasts)
        if control not in self._labels:
            raise InputError(
                f"`control` is {control!r}, which is not one of the exposures "
                f"{', '.join(sorted(self._labels))}."
            )
        is_possible = self._exposures.probabilities[self._selected & self._measured].any(axis=0)
        possible_labels = sorted(np.compress(is_possible, self._labels))
        # Spaces distinguish the operator from punctuation inside the labels.
        minus = "-" if "".join(self._labels).isalnum() else " - "
        return [label + minus + control for label in possible_labels if label != control]

    def _build_global_contrast(self) -> PolicyContrast:
        if self._is_mapping_stated:
            exposures = self._exposures
            arm_exposures = self._all_and_none_exposures
        else:
            exposures = self._build_distribution(make_global_mapping(self._network, self._lottery))
            arm_exposures = exposures.compute_exposures(self._all_and_none_treated)
        return PolicyContrast(
            name=GLOBAL,
            meaning=MEANINGS[GLOBAL],
            exposures=exposures,
            unit_exposures=arm_exposures,
            signs=np.array([1.0, -1.0]),
            selected=self._selected,
            measured=self._measured,
            min_probability=self._min_probability,
            assignments=self._all_and_none_treated,
            assignment_labels=("all treated", "none treated"),
        )

    def _build_named_contrast(self, name: str) -> ExposureContrast:
        coefficients = parse_contrast_coefficients(self._named_contrasts[name], self._labels)
        estimand = self._build_contrast(name, MEANINGS[name], self._exposures, coefficients)
        if name == "direct" and self._lottery.assigns_whole_clusters and not self._is_mapping_stated:
            return replace(estimand, null_reason=ASSIGNED_JOINTLY)
        return estimand

    def _build_own_treatment_contrast(self, name: str) -> ExposureContrast:
        """Compare treated with untreated units. If whole clusters are assigned, that is `cluster-total`."""
        lottery = self._lottery
        on_treated = name == ON_TREATED
        estimand = self._build_contrast(name, MEANINGS[name], self._own_treatment, np.array([-1.0, 1.0]))
        estimand = replace(estimand, overlap=self._overlap and not on_treated, on_treated=on_treated)
        if lottery.has_latent_arms:
            return replace(estimand, null_reason=HIDDEN_ARMS)
        if lottery.assigns_whole_clusters != (name == CLUSTER_TOTAL):
            reason = ASSIGNED_JOINTLY if lottery.assigns_whole_clusters else ASSIGNED_SEPARATELY
            return replace(estimand, null_reason=reason)
        if isinstance(lottery, TwoStageLottery) and len(lottery.randomizing_arms):
            return self._stratify_by_arm(estimand, lottery)
        return estimand

    @cached_property
    def _within_arm_exposures(self) -> WithinArmDistribution | None:
        assert isinstance(self._lottery, TwoStageLottery)
        return WithinArmDistribution.from_lottery(make_own_treatment_mapping(self._network), self._lottery)

    def _stratify_by_arm(self, pooled: ExposureContrast, lottery: TwoStageLottery) -> ExposureContrast:
        """Average `pooled` over the arms that have treated and untreated units, weighted by their sizes."""
        exposures = self._within_arm_exposures
        if exposures is None:
            return replace(pooled, null_reason=NO_CLOSED_FORM)
        # One row per mixed arm: the exposure indices of its treated and of its untreated units.
        exposure_indices = exposures.encode_exposures(
            lottery.randomizing_arms[:, None], np.array([True, False])
        )
        expected_counts = exposures.probabilities[lottery.eligible].sum(axis=0)[exposure_indices]
        arm_weights = expected_counts[:, 0] if pooled.on_treated else expected_counts.sum(axis=1)
        arm_shares = lottery.arm_counts.sum(axis=0) / lottery.arm_counts.sum()
        return replace(
            pooled,
            meaning=f"{pooled.meaning}, within an arm",
            exposures=exposures,
            unit_exposures=self._broadcast_to_units(exposure_indices.ravel()),
            signs=np.outer(arm_weights / arm_weights.sum(), [1, -1]).ravel(),
            min_probability=pooled.min_probability * arm_shares[lottery.randomizing_arms].min(),
        )

    def _build_contrast(
        self, name: str, meaning: str, exposures: ExposureDistribution, coefficients: Floats
    ) -> ExposureContrast:
        """Build a contrast from one coefficient per exposure. Arms with a positive coefficient come first."""
        exposure_indices = np.concatenate(
            [np.flatnonzero(coefficients > 0), np.flatnonzero(coefficients < 0)]
        )
        return ExposureContrast(
            name=name,
            meaning=meaning,
            exposures=exposures,
            unit_exposures=self._broadcast_to_units(exposure_indices),
            signs=coefficients[exposure_indices],
            selected=self._selected,
            measured=self._measured,
            min_probability=self._min_probability,
            overlap=self._overlap,
        )

    def _broadcast_to_units(self, exposure_indices: Ints) -> Ints:
        """Give every unit the same m exposure indices, as a view of shape (m, N)."""
        shape = (len(exposure_indices), len(self._network))
        return np.broadcast_to(exposure_indices[:, None].astype(np.int8), shape)


def _check_not_reserved(name: str) -> None:
    """Raise if `name` is a contrast of another exposure mapping, or of the two-stage estimator."""
    if name in DEFAULT_MAPPING_CONTRASTS:
        raise InputError(
            f"The contrast {name!r} belongs to the default exposure mapping, which needs `edges`. "
            "With another mapping, write linear combinations of its exposures."
        )
    if name in BETWEEN_ARM_CONTRASTS:
        raise InputError(
            f"The contrast {name!r} belongs to hudgens-halloran, which always reports all of its contrasts. "
            "Omit it from `contrasts`."
        )
