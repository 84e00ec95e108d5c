"""Running the privacy attacks that need both training units and other real units."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from knockon.checks.privacy import score_membership, score_tie_overlap
from knockon.checks.scores import Score
from knockon.checks.unit_statistics import MIN_RESAMPLED_GROUP_COUNT, UnitStatistics
from knockon.data import Experiment, Network
from knockon.data.partitioning import detect_communities
from knockon.numerics.arrays import Bools
from knockon.twins import Twin
from knockon.twins.fitting import fit_twin
from knockon.worlds import PopulationSpec

logger = logging.getLogger(__name__)

MAX_GENERATED_ROW_COUNT = 20_000
GENERATED_ROWS_PER_MEMBER = 20


@dataclass(frozen=True, eq=False)
class AttackTarget:
    """A twin, its training data, and the generated units that an attacker searches.

    Attributes:
        members: The training data.
        member_statistics: Their unit statistics.
        generated_statistics: Those of the generated units, without network statistics.
    """

    twin: Twin
    members: Experiment
    member_statistics: UnitStatistics
    generated_statistics: UnitStatistics

    @classmethod
    def from_twin(cls, twin: Twin, members: Experiment, rng: np.random.Generator) -> Self:
        """Draw the units that the attacks on `twin` search."""
        member_statistics = UnitStatistics.from_experiment(members, twin.schema.columns)
        row_count = min(MAX_GENERATED_ROW_COUNT, GENERATED_ROWS_PER_MEMBER * len(member_statistics))
        population = twin.draw(PopulationSpec(rows=row_count), rng)
        sample = population.observe_experiment(population.data.treatment)
        # The attacks on rows ignore ties, and network statistics are expensive to compute.
        reference = replace(member_statistics, network_statistics=member_statistics.network_statistics[[]])
        return cls(
            twin,
            members,
            member_statistics,
            UnitStatistics.from_experiment(sample, twin.schema.columns, reference),
        )

    def run_attacks(self, non_members: Experiment, rng: np.random.Generator) -> Iterator[Score]:
        """Yield the scores of membership inference and, if the twin generates ties, of tie overlap."""
        non_member_statistics = UnitStatistics.from_experiment(
            non_members, self.twin.schema.columns, reference=self.member_statistics
        )
        yield from score_membership(
            self.member_statistics, non_member_statistics, self.generated_statistics, rng
        )
        if self.twin.edge_model:
            yield score_tie_overlap(self.twin, self.members, non_members, rng)


def attack_shadow_twin(twin: Twin, data: Experiment, rng: np.random.Generator) -> Iterator[Score]:
    """Fit a second twin with the settings of `twin` to half of `data`, and attack it with the other half.

    Raises:
        InputError: If no twin can be fitted to that half.
    """
    logger.info("Fitting a second twin to half of the data, to attack it.")
    is_member = _draw_half_mask(data.network, rng)
    members = data.subset(is_member)
    subgraph_size = twin.subgraph_model.node_count if twin.subgraph_model else None
    shadow_twin = fit_twin(members, twin.schema, rng, twin.generator_name, subgraph_size)
    return AttackTarget.from_twin(shadow_twin, members, rng).run_attacks(data.subset(~is_member), rng)


def _draw_half_mask(network: Network, rng: np.random.Generator) -> Bools:
    """Select half of the groups or, if there are few, half of the communities, so that most ties are kept."""
    if network.group_count >= MIN_RESAMPLED_GROUP_COUNT:
        clusters = network.groups
    else:
        clusters = detect_communities(network.undirected_adjacency, network.groups)
    return rng.permutation(clusters.max() + 1)[clusters] % 2 == 0
