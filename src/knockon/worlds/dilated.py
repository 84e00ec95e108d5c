"""The dilated-effects model of Aronow and Samii (2017)."""

from dataclasses import dataclass, field

import numpy as np

from knockon.data import Experiment
from knockon.numerics.arrays import Bools, Floats, safe_divide
from knockon.worlds.base import Population, PopulationSpec, World
from knockon.worlds.graphs import RandomNetwork, ensure_world


@dataclass(frozen=True)
class Dilated(World):
    """Each exposure multiplies a baseline outcome that increases with degree.

    The baseline is (1 + degree / mean degree) times lognormal noise. Units of high degree are exposed more
    often and have higher baselines, so unweighted comparisons are confounded although treatment is random.

    Attributes:
        network: The user's data, or any world (including a twin) that supplies the networks.
        factors: The multipliers for the exposures d00, d01, d10 and d11.
        noise: The standard deviation of the logarithm of the noise.
    """

    network: Experiment | World = field(default_factory=RandomNetwork)
    factors: tuple[float, float, float, float] = (1.0, 1.25, 1.5, 2.0)
    noise: float = 0.3

    def describe(self) -> str:
        return f"dilated effects on {ensure_world(self.network).describe()}"

    def draw(self, scale: PopulationSpec, rng: np.random.Generator) -> Population:
        population = ensure_world(self.network).draw(scale, rng)
        network = population.network
        baseline = 1 + safe_divide(network.degree, network.degree.mean())
        baseline *= rng.lognormal(sigma=self.noise, size=len(network))

        def compute_outcomes(treatment: Bools) -> Floats:
            has_treated_neighbour = network.count_neighbours(treatment) > 0
            factor_indices = 2 * treatment + has_treated_neighbour
            return baseline * np.take(self.factors, factor_indices)

        return population.replace_response(compute_outcomes)
