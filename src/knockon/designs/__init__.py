"""Assignment rules (designs), and the distributions of assignments that they define (lotteries)."""

from knockon.designs.base import Design, Lottery
from knockon.designs.bernoulli import Bernoulli
from knockon.designs.cluster import Cluster, GraphCluster
from knockon.designs.complete import Complete
from knockon.designs.draws import Draws
from knockon.designs.observational import Observational
from knockon.designs.schedules import Rerandomized, Schedule, Staggered, Switchback
from knockon.designs.two_stage import TwoStage, paluck

__all__ = [
    "Bernoulli",
    "Cluster",
    "Complete",
    "Design",
    "Draws",
    "GraphCluster",
    "Lottery",
    "Observational",
    "Rerandomized",
    "Schedule",
    "Staggered",
    "Switchback",
    "TwoStage",
    "paluck",
]
