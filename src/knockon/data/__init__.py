"""Networks, experiments and panels."""

from knockon.data.experiment import Experiment
from knockon.data.network import Network, Ties

__all__ = ["Experiment", "Network", "Ties"]
