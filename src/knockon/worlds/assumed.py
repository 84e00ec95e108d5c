"""Assumed linear effects on any network, for planning an experiment before there are outcomes."""

from dataclasses import KW_ONLY, dataclass, field

import numpy as np

from knockon.data import Experiment
from knockon.errors import InputError
from knockon.numerics.arrays import Bools, Floats
from knockon.worlds.base import Population, PopulationSpec, World
from knockon.worlds.graphs import RandomNetwork, ensure_world


@dataclass(frozen=True)
class Assumed(World):
    """Outcome = baseline + `direct` x own treatment + `spillover` x the treated share of neighbours.

    If `network` is a world with outcomes, and neither `sd` nor `icc` is given, the baseline is that world's
    outcome with no unit treated. Otherwise it is normal noise.

    Attributes:
        network: The user's data, or any world (including a twin) that supplies the networks.
        direct: The effect of a unit's own treatment.
        spillover: The effect of treating all of a unit's neighbours.
        sd: The standard deviation of the noise. The default is 1, so effects are in standard deviations.
        icc: The intraclass correlation: the share of the noise variance between groups. The default is 0.
    """

    network: Experiment | World = field(default_factory=RandomNetwork)
    _: KW_ONLY
    direct: float = 0.0
    spillover: float = 0.0
    sd: float | None = None
    icc: float | None = None

    def __post_init__(self) -> None:
        if not np.isfinite([self.direct, self.spillover]).all():
            raise InputError(
                "`direct` and `spillover` must be finite numbers; "
                f"got direct={self.direct} and spillover={self.spillover}."
            )
        if self.sd is not None and not 0 < self.sd < np.inf:
            raise InputError(f"`sd` must be positive and finite; got sd={self.sd}.")
        if self.icc is not None and not 0 <= self.icc < 1:
            raise InputError(f"`icc` must be at least 0 and below 1; got icc={self.icc}.")

    @property
    def is_table(self) -> bool:
        return ensure_world(self.network).is_table

    def describe(self) -> str:
        parts = [f"a direct effect of {self.direct:g} and a spillover of {self.spillover:g}"]
        if self.sd:
            parts.append(f"sd {self.sd:g}")
        if self.icc:
            parts.append(f"icc {self.icc:g}")
        parts.append(f"assumed on {ensure_world(self.network).describe()}")
        return ", ".join(parts)

    def draw(self, scale: PopulationSpec, rng: np.random.Generator) -> Population:
        population = ensure_world(self.network).draw(scale, rng)
        network = population.network
        if self.spillover and not network.adjacency.nnz:
            raise InputError(f"`spillover={self.spillover:g}` requires a network with ties. Give `edges`.")
        if self.icc and network.group_count == 1:
            raise InputError(f"`icc={self.icc:g}` requires several groups. Name their column with `group`.")
        baseline = self._draw_baseline(population, rng)

        def compute_outcomes(treatment: Bools) -> Floats:
            return baseline + self.direct * treatment + self.spillover * network.average_neighbours(treatment)

        return population.replace_response(compute_outcomes)

    def _draw_baseline(self, population: Population, rng: np.random.Generator) -> Floats:
        """Return the outcomes with no unit treated, shape (N,)."""
        network = population.network
        if population.response and self.sd is None and self.icc is None:
            return population.compute_outcomes(np.zeros(len(network), dtype=bool))
        group_noise = rng.normal(size=network.group_count)[network.groups]
        unit_noise = rng.normal(size=len(network))
        icc = self.icc or 0
        noise_scales = (self.sd or 1) * np.sqrt([icc, 1 - icc])
        return noise_scales @ np.array([group_noise, unit_noise])
