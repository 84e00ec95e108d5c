"""Outcome rules to plant on real networks, for validation.py."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

import knockon as ko


def standardize(values):
    values = np.where(np.isnan(values), np.nanmean(values), values)
    return (values - values.mean()) / values.std()


class Units:
    """One population's traits and noise, and what its units are exposed to."""

    def __init__(self, network, covariate, rng):
        self.network = network
        unit_count = len(network)
        self.degree = standardize(np.log1p(network.degree))
        self.trait = standardize(network.units[covariate].to_numpy(float))
        self.noise = rng.normal(size=unit_count)
        self.effect_noise = rng.normal(size=unit_count)
        self.heavy_tailed_noise = rng.standard_t(4, unit_count)
        neighbourhood_noise = rng.normal(size=unit_count)
        neighbourhood_noise = (neighbourhood_noise + network.count_neighbours(neighbourhood_noise)) / np.sqrt(
            1 + network.degree
        )
        correlated_noise = (
            0.3 * rng.normal(size=network.group_count)[network.groups] + 0.4 * neighbourhood_noise
        )
        self.systematic = 2 + 0.3 * self.degree + 0.4 * self.trait + correlated_noise
        self.baseline = self.systematic + 0.8 * self.noise
        self.count = network.count_neighbours
        self.share = network.average_neighbours
        two_step_walks = network.adjacency @ network.adjacency + sparse.eye_array(unit_count)
        self.two_hop_adjacency = 1.0 * (
            (two_step_walks != 0) > (network.adjacency + sparse.eye_array(unit_count) != 0)
        )

    def average_two_hop(self, treatment):
        """The treated share of the units exactly two ties away."""
        return (self.two_hop_adjacency @ treatment.T).T / np.maximum(self.two_hop_adjacency.sum(axis=1), 1)

    def spread_contagion(self, direct_response):
        outcome = direct_response
        for _ in range(8):
            outcome = direct_response + 0.4 * self.share(outcome)
        return outcome


# Each rule maps a population and assignments z, shape (R, N), to outcomes.
RULES = {
    "none": lambda units, z: units.baseline + 0 * z,
    "additive": lambda units, z: units.baseline + 0.5 * z + 0.8 * units.share(z),
    "dilated": lambda units, z: (
        np.exp(0.3 * units.baseline) * np.take([1, 1.25, 1.5, 2], 2 * z + (units.count(z) > 0))
    ),
    "binary": lambda units, z: 1.0 * (units.baseline + 0.5 * z + 0.8 * units.share(z) > 2.8),
    "heavy-tailed": lambda units, z: (
        units.systematic + 0.8 * units.heavy_tailed_noise + 0.5 * z + 0.5 * (units.count(z) > 0)
    ),
    "threshold": lambda units, z: units.baseline + 0.5 * z + 0.7 * (units.count(z) >= 2),
    "two-hop": lambda units, z: (
        units.baseline + 0.5 * z + 0.6 * units.share(z) + 0.6 * units.average_two_hop(z)
    ),
    "saturation": lambda units, z: units.baseline + 0.5 * z + 1.5 * units.network.average_groups(z),
}
# No setting of the twins was chosen with the first three in view.
FURTHER = {
    "per-friend": lambda units, z: units.baseline + 0.4 * z + 0.15 * units.count(z),
    "contagion": lambda units, z: units.spread_contagion(units.systematic + 0.8 * units.noise + 0.7 * z),
    "counts": lambda units, z: np.floor(
        np.exp(0.5 * (units.baseline + 0.4 * z + 0.5 * np.sqrt(units.share(z))))
    ),
    "uneven": lambda units, z: (
        units.baseline + z * (0.5 + 0.4 * units.degree + 0.5 * units.effect_noise) - 0.6 * ~z * units.share(z)
    ),
}


@dataclass(frozen=True)
class Planted(ko.worlds.World):
    """A rule on fixed units and ties. Every population has noise of its own."""

    data: ko.Experiment
    rule: str

    def describe(self):
        return f"the rule {self.rule}"

    def draw(self, scale, rng):
        units = Units(self.data.network, self.data.covariates[0], rng)
        rule = (RULES | FURTHER)[self.rule]
        return ko.worlds.Population(
            replace(self.data, treatment=None), lambda treatment: rule(units, treatment)
        )
