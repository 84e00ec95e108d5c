"""Searching for a design that the data do not contradict. Advice is only given once it passes the check."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from knockon.analysis.design_check.column_names import is_arm_name
from knockon.analysis.design_check.evidence import Evidence
from knockon.analysis.design_check.groupings import cross_levels
from knockon.designs.base import Design
from knockon.designs.bernoulli import Bernoulli
from knockon.designs.cluster import Cluster, GraphCluster
from knockon.designs.complete import Complete
from knockon.designs.two_stage import MAX_ARM_COUNT, TwoStage
from knockon.errors import InputError
from knockon.numerics.arrays import Ints

MAX_CANDIDATES = 12
ARM_LEVEL = 0.001  # an arm column must be this strongly associated with treatment

type Arguments = dict[str, str | None]  # a design's parameters to give or, with None, to omit
type Revision = tuple[Design, Arguments]


def find_remedy(evidence: Evidence) -> Arguments | None:
    """Return the arguments of the nearest design that passes, by breadth-first search over revisions."""
    experiment = evidence.experiment
    treatment = evidence.treatment
    queue = deque[tuple[Evidence, Arguments]]([(evidence, {})])
    candidate_count = 0
    while queue:
        rejected, earlier_arguments = queue.popleft()
        for design, arguments in _generate_revisions(rejected):
            if earlier_arguments.keys() & arguments.keys() - {"design"}:
                continue
            try:
                candidate = Evidence(experiment, design, design.lottery(experiment.network, treatment))
            except InputError:
                continue
            if not candidate.is_contradiction:
                return earlier_arguments | arguments
            candidate_count += 1
            if candidate_count == MAX_CANDIDATES:
                return None
            queue.append((candidate, earlier_arguments | arguments))
    return None


def _generate_revisions(evidence: Evidence) -> Iterator[Revision]:
    """Designs that state one more column, the likeliest first."""
    design = evidence.design
    if not isinstance(design, Bernoulli | Complete | Cluster | GraphCluster | TwoStage):
        return
    failed_columns = [columns[0] for columns in evidence.failed_groupings if len(columns) == 1]
    for column in failed_columns:
        yield from _generate_cluster_revisions(evidence, column)
    for column, mask in evidence.eligibility_masks.items():
        if not design.eligible or evidence.lottery.eligible[mask].all():
            yield replace(design, eligible=column), {"eligible": column}
    if isinstance(design, Bernoulli):  # the counts in the data suit any blocks and eligibility
        yield Complete(block=design.block, eligible=design.eligible), {"design": "Complete", "p": None}
        return
    if not isinstance(design, TwoStage) and design.p is not None:
        fixed = design if isinstance(design, Complete) else replace(design, coins=False)
        yield replace(fixed, p=None), _drop_shares(design)
        return
    for column in failed_columns if evidence.failed_groupings else evidence.groupings:
        yield from _generate_block_revisions(evidence, column)


def _generate_cluster_revisions(evidence: Evidence, column: str) -> Iterator[Revision]:
    design = evidence.design
    if isinstance(design, TwoStage):
        inner = Cluster(cluster=column, block=design.inner.block)
        yield replace(design, inner=inner), {"inner_cluster": column}
        return
    dropped = _drop_shares(design)
    by_cluster = Cluster(cluster=column, block=design.block, eligible=design.eligible)
    yield by_cluster, {"design": "Cluster", "cluster": column, **dropped}
    if design.assigns_individually:
        for arm in _find_arm_columns(evidence, evidence.groupings[column]):
            arguments = {"design": "TwoStage", "cluster": column, "arm": arm, **dropped}
            two_stage = TwoStage(cluster=column, arm=arm, eligible=design.eligible)
            yield replace(two_stage, inner=Complete(block=design.block)), arguments


def _generate_block_revisions(evidence: Evidence, column: str) -> Iterator[Revision]:
    """Stated blocks are only ever replaced by finer ones."""
    design = evidence.design
    network = evidence.experiment.network

    def is_finer_than(block: str | None) -> bool:
        blocks = pd.factorize(network.get_column(block))[0] + 1 if block else None
        return blocks is None or _is_nested(evidence.groupings[column], blocks)

    clusters = evidence.lottery.clusters
    if is_finer_than(design.block) and (
        clusters is None or evidence.groupings[column].max() < clusters.max()
    ):
        parameter = "cluster_block" if isinstance(design, TwoStage) else "block"
        yield replace(design, block=column), {parameter: column}
    if isinstance(design, TwoStage) and is_finer_than(design.inner.block):
        yield replace(design, inner=replace(design.inner, block=column)), {"inner_block": column}


def _find_arm_columns(evidence: Evidence, clusters: Ints) -> Iterator[str]:
    """The columns that are named like arms, constant within `clusters` and associated with treatment."""
    for name, values in evidence.experiment.network.units.items():
        if is_arm_name(name) and values.nunique() <= min(MAX_ARM_COUNT, clusters.max()):
            p_values = evidence.tests.test_column(values).values()
            if _is_nested(clusters, pd.factorize(values)[0] + 1) and min(p_values, default=1) < ARM_LEVEL:
                yield name


def _drop_shares(design: Design) -> Arguments:
    return {name: None for name in ("p", "coins") if getattr(design, name, None)}


def _is_nested(inner: Ints, outer: Ints) -> bool:
    return bool(cross_levels(inner, outer).max() == inner.max())
