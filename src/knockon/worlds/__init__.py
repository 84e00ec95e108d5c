"""Data-generating processes ("worlds") whose potential outcomes are known under every assignment."""

from knockon.worlds.assumed import Assumed
from knockon.worlds.base import Population, PopulationSpec, World
from knockon.worlds.dilated import Dilated
from knockon.worlds.dynamics import DYNAMIC_WORLDS, Contagion, Dynamics, Independent, LinearInMeans, Market
from knockon.worlds.graphs import FixedNetwork, GeometricNetwork, RandomNetwork
from knockon.worlds.sampling import Sample, sample

FORMULA_WORLDS = {"dilated": Dilated}

__all__ = [
    "DYNAMIC_WORLDS",
    "FORMULA_WORLDS",
    "Assumed",
    "Contagion",
    "Dilated",
    "Dynamics",
    "FixedNetwork",
    "GeometricNetwork",
    "Independent",
    "LinearInMeans",
    "Market",
    "Population",
    "PopulationSpec",
    "RandomNetwork",
    "Sample",
    "World",
    "sample",
]
