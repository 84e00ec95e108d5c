"""The dependence structure of a contrast's variance: its clusters and its strata."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from knockon.estimands import Estimand
from knockon.estimators.base import Analysis
from knockon.estimators.strata import Strata
from knockon.exposures import ExposureDistribution
from knockon.exposures.mapping import TermMapping
from knockon.numerics.arrays import Ints
from knockon.numerics.grouping import merge_partitions


@dataclass(frozen=True, eq=False)
class Clustering:
    """Clusters and strata. Contrasts that have the same instance share one network HAC kernel.

    Attributes:
        clusters: Codes of the sets of dependent units, shape (N,), or None if there are no such sets.
        strata: The design's blocks, if each unit's exposure depends on one of their sampling units.
    """

    clusters: Ints | None
    strata: Strata | None = None


def get_clustering(
    analysis: Analysis, estimand: Estimand | None = None, units: Ints | None = None
) -> Clustering:
    """Return the clustering of `estimand` or, if that is None, the analysis's default clustering.

    Args:
        units: The indices of the units in the fit. The default is `estimand.units`. Strata apply only if each
            of these units has a sampling unit.
    """
    if estimand is None:
        return analysis.once(_make_default_clustering)
    if units is None:
        units = estimand.units
    candidates = analysis.once(_make_candidates, estimand.exposures)
    strata = candidates.stratified.strata
    if strata and (strata.sampling_units[units] >= 0).all():
        return candidates.stratified
    return candidates.unstratified


class _Candidates(NamedTuple):
    """The clusterings of an exposure mapping. They are the same instance if it has no strata."""

    stratified: Clustering
    unstratified: Clustering


def _make_default_clustering(analysis: Analysis) -> Clustering:
    return Clustering(analysis.clusters)


def _make_candidates(analysis: Analysis, exposures: ExposureDistribution) -> _Candidates:
    mapping = exposures.mapping
    unstratified = get_clustering(analysis)
    if not isinstance(mapping, TermMapping):
        return _Candidates(unstratified, unstratified)
    if mapping.is_all_or_none and mapping.depends_on_groups:
        unstratified = Clustering(mapping.terms[0].count_indices)
    strata = _find_strata(analysis, mapping, unstratified.clusters)
    if strata is None:
        return _Candidates(unstratified, unstratified)
    clusters = merge_partitions(unstratified.clusters, strata.find_collapsed_blocks())
    return _Candidates(Clustering(clusters, strata), unstratified)


def _find_strata(analysis: Analysis, mapping: TermMapping, clusters: Ints | None) -> Strata | None:
    """Return the strata of the mapping's exposures, or None if a stratified variance does not apply."""
    design_strata = analysis.once(_make_design_strata)
    if design_strata is None:
        return None
    # With one block the unstratified variances apply, unless clusters are compared by their own assignment.
    compares_clusters = analysis.lottery.clusters is not None and (
        mapping.is_own_treatment or mapping.is_all_or_none
    )
    if design_strata.block_count <= 1 and not compares_clusters:
        return None
    strata = design_strata.restrict_to(mapping)
    if strata is None or clusters is None:
        return strata
    return strata if _are_clusters_nested(clusters, strata.sampling_units) else None


def _are_clusters_nested(clusters: Ints, sampling_units: Ints) -> bool:
    """Return whether no cluster has units in two sampling units. Both arrays have shape (N,)."""
    is_sampled = sampling_units >= 0
    sampled_clusters = clusters[is_sampled]
    sampled_codes = sampling_units[is_sampled]
    code_by_cluster = np.zeros(clusters.max() + 1, dtype=sampling_units.dtype)
    code_by_cluster[sampled_clusters] = sampled_codes
    return bool((code_by_cluster[sampled_clusters] == sampled_codes).all())


def _make_design_strata(analysis: Analysis) -> Strata | None:
    strata = Strata.from_lottery(analysis.lottery)
    adjacency = analysis.network.undirected_adjacency
    return strata.add_ties(adjacency) if strata and adjacency.nnz else strata
