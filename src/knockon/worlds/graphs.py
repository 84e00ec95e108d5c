"""Worlds that supply only a network. Parametric worlds add outcomes to them."""

from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import pandas as pd

from knockon.data import Experiment, Network
from knockon.data.network import build_sequential_ids, build_tie_matrix
from knockon.errors import InputError
from knockon.numerics.arrays import Ints
from knockon.worlds.base import Population, PopulationSpec, World, check_population_size

DEFAULT_GROUP_SIZE = 25
DEGREE_GAMMA_SHAPE = 6


@dataclass(frozen=True)
class RandomNetwork(World):
    """One Chung-Lu graph in each group, with gamma-distributed expected degrees.

    The default population is one group of 1,000 units. If only `groups` is given, each has 25 units.
    """

    mean_degree: float = 4.0
    default_unit_count: ClassVar[int] = 1000

    def describe(self) -> str:
        return f"random networks of mean degree about {self.mean_degree:g}"

    def draw(self, scale: PopulationSpec, rng: np.random.Generator) -> Population:
        if scale.roster is not None or scale.mix:
            raise InputError("`roster` and `mix` apply only to a twin, not to a random network.")
        default_group_size = DEFAULT_GROUP_SIZE if scale.groups else self.default_unit_count
        group_size = scale.size or scale.rows or default_group_size
        unit_count = scale.rows or (scale.groups or 1) * group_size
        check_population_size(unit_count)
        groups = np.arange(unit_count) // group_size
        group_ids = build_sequential_ids(groups[-1] + 1)
        units = pd.DataFrame({"group": group_ids[groups]}, index=build_sequential_ids(unit_count))
        sources, targets = self._draw_edges(groups, rng)
        network = Network(units, build_tie_matrix(sources, targets, unit_count), "group")
        return Population(Experiment(network))

    def _draw_edges(self, groups: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Give each unit a Poisson number of half-edges, and pair them at random within groups.

        Args:
            groups: Each unit's group index, shape (N,).

        Returns:
            The source and target indices of the edges.
        """
        expected_degrees = rng.gamma(DEGREE_GAMMA_SHAPE, self.mean_degree / DEGREE_GAMMA_SHAPE, len(groups))
        half_edges = np.repeat(np.arange(len(groups)), rng.poisson(expected_degrees))
        half_edges = half_edges[np.lexsort((rng.random(len(half_edges)), groups[half_edges]))]
        pair_count = len(half_edges) // 2
        pairs = half_edges[: 2 * pair_count].reshape(-1, 2)
        sources, targets = np.unique(np.sort(pairs, axis=1), axis=0).T
        is_valid = (sources != targets) & (groups[sources] == groups[targets])
        return sources[is_valid], targets[is_valid]


@dataclass(frozen=True)
class GeometricNetwork(RandomNetwork):
    """Random geometric graphs: uniform points in a square, with an edge between all within a fixed radius.

    The default population is one group of 2,000 units.
    """

    mean_degree: float = 8.0
    default_unit_count: ClassVar[int] = 2000

    def describe(self) -> str:
        return f"random geometric graphs of mean degree about {self.mean_degree:g}"

    def _draw_edges(self, groups: Ints, rng: np.random.Generator) -> tuple[Ints, Ints]:
        from scipy.spatial import KDTree

        group_size = np.sum(groups == 0)
        radius = np.sqrt(self.mean_degree / np.pi / group_size)
        # A third coordinate separates the groups by more than the radius.
        points = np.column_stack([rng.random((len(groups), 2)), 2 * radius * groups])
        sources, targets = KDTree(points).query_pairs(radius, output_type="ndarray").T
        return sources, targets


@dataclass(frozen=True)
class FixedNetwork(World):
    """The given units and ties in every population. Their treatment, if any, is the default assignment.

    For another number of groups, it samples the given groups without replacement, and repeats them only
    after all are used.
    """

    data: Experiment

    def describe(self) -> str:
        return "the given network"

    def draw(self, scale: PopulationSpec, rng: np.random.Generator) -> Population:
        data = replace(self.data, outcome=None)
        network = data.network
        if not replace(scale, groups=None).is_default or (scale.groups and network.group_count == 1):
            raise InputError(
                "A given network has a fixed size: only `groups` can change, and only if it has several. "
                "For another `size`, `rows`, `roster` or `mix`, fit a twin to it."
            )
        if scale.groups is None or scale.groups == network.group_count:
            return Population(data)
        edges = network.nominations.tocoo()
        if (network.groups[edges.row] != network.groups[edges.col]).any():
            raise InputError(
                f"Ties cross the {network.group_count} given groups, so the groups cannot be resampled. "
                f"For `groups={scale.groups}`, fit a twin."
            )
        check_population_size(scale.groups * len(network) // network.group_count)
        group_indices = np.resize(rng.permutation(network.group_count), scale.groups)
        return Population(data.resample_groups(group_indices))


def ensure_world(network: Experiment | World) -> World:
    """Return `network` if it is a world, and otherwise the world that always draws it."""
    return network if isinstance(network, World) else FixedNetwork(network)
