"""The built-in terms of an exposure mapping. A term compares a count of treated units with thresholds."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from knockon.data import Network
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.numerics.grouping import build_indicator_matrix, build_sparsity_pattern

# A level must fit in one decimal digit of the exposure's label.
MAX_CUT_COUNT = 9
MAX_TWO_HOP_WALK_COUNT = 300_000_000
RELATIVE_TOLERANCE = 1e-9


class TermKind(Enum):
    """Identifies the terms that have special handling in mappings and estimators."""

    OWN_TREATMENT = auto()
    ANY_NEIGHBOUR = auto()
    WHOLE_NEIGHBOURHOOD = auto()
    WHOLE_GROUP = auto()
    OTHER = auto()


@dataclass(frozen=True, eq=False)
class Term:
    """One digit of an exposure's label. Its *level* is the number of thresholds that a count has reached.

    Attributes:
        matrix: The contribution of each unit's treatment to each of M counts, shape (M, N).
        thresholds: The L increasing thresholds of each count, shape (M, L). They are integers if the
            counts are.
        description: A description of the term, for display only.
        count_indices: The index of each unit's count, shape (N,), if units share counts. With None, M = N.
        hops: The maximum network distance at which a treatment enters a count.
        kind: Which special term this is, if any.
    """

    matrix: sparse.csr_array
    thresholds: Floats
    description: str
    count_indices: Ints | None = None
    hops: int = 1
    kind: TermKind = TermKind.OTHER

    @property
    def level_count(self) -> int:
        return self.thresholds.shape[1] + 1

    @property
    def has_integer_counts(self) -> bool:
        return _has_integer_entries(self.matrix)

    @cached_property
    def is_binary(self) -> bool:
        """Whether the level is 1 if any counted unit is treated, and 0 otherwise."""
        return self.level_count == 2 and bool(self.thresholds.max() <= self.matrix.data.min(initial=np.inf))

    def expand_to_units(self, values: Any) -> Any:
        """Expand a dense or sparse array with a row for each count, (M, ...), to the units, (N, ...)."""
        return values if self.count_indices is None else values[self.count_indices]

    def apply_thresholds(self, counts: Floats) -> Ints:
        """Return the levels, shape (N, R), of `counts`, shape (M, R)."""
        first_indicator, *other_indicators = (
            (counts >= threshold[:, None]).view(np.int8)
            for threshold in self.thresholds.T.astype(counts.dtype)
        )
        return self.expand_to_units(sum(other_indicators, first_indicator))

    def compute_levels(self, assignments: Bools) -> Ints:
        """Return the levels, shape (N, R), under `assignments`, shape (N, R)."""
        if self.kind is TermKind.OWN_TREATMENT:
            return assignments.view(np.int8)
        return self.apply_thresholds(self.matrix @ assignments)


class TermSpec(NamedTuple):
    """How to build a term that the user can name.

    Attributes:
        build: Takes the network, the eligibility mask and the cuts.
        takes_cuts: Whether cuts may follow the name.
        default_cuts: The cuts to use if the user gives none. Empty if there is no default.
        needs_ties: Whether the term is undefined on a network without ties.
    """

    build: Callable[[Network, Bools, Floats], Term]
    takes_cuts: bool = False
    default_cuts: tuple[float, ...] = ()
    needs_ties: bool = True


def make_own_treatment_term(unit_count: int) -> Term:
    """Return the term whose level is the unit's own treatment."""
    identity = sparse.eye_array(unit_count, dtype=np.float32, format="csr")
    return Term(identity, np.ones((unit_count, 1)), "own treatment", hops=0, kind=TermKind.OWN_TREATMENT)


def make_neighbourhood_term(network: Network, eligible: Bools) -> Term:
    """Return levels 0, 1 and 2 for none, some and all of the eligible among a unit and its neighbours."""
    closed_adjacency = network.adjacency + sparse.eye_array(len(network), dtype=np.float32, format="csr")
    thresholds = _make_some_and_all_thresholds(closed_adjacency @ eligible)
    description = "none, some or all of a unit and its neighbours treated"
    return Term(closed_adjacency, thresholds, description, kind=TermKind.WHOLE_NEIGHBOURHOOD)


def make_group_term(groups: Ints, eligible: Bools) -> Term:
    """Return levels 0, 1 and 2 for none, some and all of the eligible units in a unit's group."""
    members = build_indicator_matrix(np.where(eligible, groups, -1), groups.max() + 1).T.tocsr()
    thresholds = _make_some_and_all_thresholds(members @ eligible)
    description = "none, some or all of a unit's group treated"
    return Term(members, thresholds, description, groups, hops=0, kind=TermKind.WHOLE_GROUP)


def normalize_keyword(text: str) -> str:
    """Normalize the case, surrounding spaces and underscores in the name of a built-in option."""
    return text.strip().lower().replace("_", "-")


def parse_term(text: str, network: Network, eligible: Bools) -> Term:
    """Build a term from its name and cuts, such as "at-least:2" or "share:0:0.5"."""
    name, *cut_texts = normalize_keyword(text).split(":")
    if name not in TERM_SPECS:
        raise InputError(
            f"Unknown exposure {name!r}. Choose own alone, some of {', '.join(TERM_SPECS)}, or a function."
        )
    spec = TERM_SPECS[name]
    try:
        cuts = np.array(cut_texts or spec.default_cuts, dtype=float)
    except ValueError:
        raise InputError(f"The cuts of exposure {text!r} must be numbers, as in share:0:0.5.") from None
    if cut_texts and not spec.takes_cuts:
        raise InputError(f"Exposure {name!r} takes no cuts; got {text!r}.")
    if spec.takes_cuts and not (0 < len(cuts) <= MAX_CUT_COUNT and (np.diff(cuts) > 0).all()):
        example = "0:0.5" if spec.default_cuts else "1:2"
        raise InputError(
            f"Exposure {name!r} needs 1 to {MAX_CUT_COUNT} increasing cuts, as in {name}:{example}; "
            f"got {text!r}."
        )
    if spec.needs_ties and not network.adjacency.nnz:
        raise InputError(f"Exposure {name!r} needs ties. Give `edges`.")
    return spec.build(network, eligible, cuts)


def _build_any_neighbour(network: Network, eligible: Bools, cuts: Floats) -> Term:
    thresholds = np.ones((len(network), 1))
    return Term(network.adjacency, thresholds, "any treated neighbour", kind=TermKind.ANY_NEIGHBOUR)


def _build_neighbour_count(network: Network, eligible: Bools, cuts: Floats) -> Term:
    return _make_count_term(network.adjacency, cuts, "a count of treated neighbours")


def _build_neighbour_share(network: Network, eligible: Bools, cuts: Floats) -> Term:
    return _make_share_term(network.adjacency, cuts, "treated share of neighbours")


def _build_weight_sum(network: Network, eligible: Bools, cuts: Floats) -> Term:
    return _make_count_term(_get_edge_weights(network), cuts, "a weight of ties to the treated")


def _build_weighted_share(network: Network, eligible: Bools, cuts: Floats) -> Term:
    return _make_share_term(_get_edge_weights(network), cuts, "treated share of ties' weight")


def _build_all_neighbours(network: Network, eligible: Bools, cuts: Floats) -> Term:
    thresholds = _make_some_and_all_thresholds(network.count_neighbours(eligible))
    return Term(network.adjacency, thresholds, "none, some or all eligible neighbours treated")


def _build_two_hop(network: Network, eligible: Bools, cuts: Floats) -> Term:
    walk_count = network.count_neighbours(network.degree.astype(float)).sum()
    if walk_count > MAX_TWO_HOP_WALK_COUNT:
        raise InputError(
            f"The network has {walk_count:.1e} walks of two ties, and the limit for exposure 'two-hop' is "
            f"{MAX_TWO_HOP_WALK_COUNT:.0e}."
        )
    walks = network.adjacency @ network.adjacency
    reachable = build_sparsity_pattern(walks - sparse.diags_array(walks.diagonal()))
    return Term(reachable, np.ones((len(network), 1)), "any other treated unit two steps away", hops=2)


def _build_group_share(network: Network, eligible: Bools, cuts: Floats) -> Term:
    if network.group_count < 2:
        raise InputError("Exposure 'group' needs several groups. Name their column with `group`.")
    members = sparse.csr_array(network.members.multiply(eligible), dtype=np.float32)
    return _make_share_term(members, cuts, "treated share of the group's eligible units", network.groups)


def _make_count_term(matrix: sparse.csr_array, cuts: Floats, quantity: str) -> Term:
    """Return the term whose level is the number of `cuts` that the count equals or exceeds."""
    if not (cuts > 0).all() or not np.isfinite(cuts).all():
        raise InputError(f"The cuts of {quantity} must be positive and finite; got {_format_cuts(cuts)}.")
    thresholds = np.ceil(cuts) if _has_integer_entries(matrix) else cuts * (1 - RELATIVE_TOLERANCE)
    description = f"{quantity} of at least {_format_cuts(cuts, ' or ')}"
    return Term(matrix, np.tile(thresholds, (matrix.shape[0], 1)), description)


def _make_share_term(
    matrix: sparse.csr_array, cuts: Floats, quantity: str, groups: Ints | None = None
) -> Term:
    """Return the term whose level is the number of `cuts` that the treated share exceeds.

    `matrix` has a row for each unit or, if `groups` is given, for each group. An empty row has share zero.
    """
    if not ((cuts >= 0) & (cuts < 1)).all():
        raise InputError(
            f"The cuts of a {quantity} must be at least 0 and below 1; got {_format_cuts(cuts)}."
        )
    counts_at_cuts = matrix.sum(axis=1, dtype=float)[:, None] * cuts * (1 + RELATIVE_TOLERANCE)
    if _has_integer_entries(matrix):
        thresholds = np.floor(counts_at_cuts) + 1
    else:
        thresholds = counts_at_cuts + np.finfo(float).tiny
    description = f"a {quantity} above {_format_cuts(cuts, ' or ')}"
    return Term(matrix, thresholds, description, groups, hops=1 if groups is None else 0)


def _make_some_and_all_thresholds(eligible_counts: Floats) -> Floats:
    return np.column_stack([np.ones(len(eligible_counts)), np.maximum(eligible_counts, 1)])


def _get_edge_weights(network: Network) -> sparse.csr_array:
    if not network.weighted:
        raise InputError("A weighted exposure needs a column 'weight' in the table of ties.")
    return network.weights


def _has_integer_entries(matrix: sparse.csr_array) -> bool:
    # Indicator matrices are float32 and edge weights are float64, so only the latter need a scan.
    return bool(matrix.dtype == np.float32 or (matrix.data % 1 == 0).all())


def _format_cuts(cuts: Floats, separator: str = ", ") -> str:
    return separator.join(f"{cut:g}" for cut in cuts)


TERM_SPECS = {
    "any": TermSpec(_build_any_neighbour),
    "at-least": TermSpec(_build_neighbour_count, takes_cuts=True),
    "share": TermSpec(_build_neighbour_share, takes_cuts=True, default_cuts=(0, 0.5)),
    "weight": TermSpec(_build_weight_sum, takes_cuts=True),
    "weighted-share": TermSpec(_build_weighted_share, takes_cuts=True, default_cuts=(0, 0.5)),
    "all": TermSpec(_build_all_neighbours),
    "two-hop": TermSpec(_build_two_hop),
    "group": TermSpec(_build_group_share, takes_cuts=True, default_cuts=(0,), needs_ties=False),
}
