"""The choice between closed-form and Monte Carlo exposure probabilities."""

from knockon.designs import Lottery
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.exposures.mapping import ExposureMapping, TermMapping
from knockon.exposures.probabilities.base import ExposureDistribution
from knockon.exposures.probabilities.blockwise import BlockwiseDistribution
from knockon.exposures.probabilities.monte_carlo import MonteCarloDistribution
from knockon.exposures.probabilities.two_stage import TwoStageDistribution


def build_exposure_distribution(mapping: ExposureMapping, lottery: Lottery) -> ExposureDistribution:
    """Return the exact distribution if it is tractable, and otherwise the Monte Carlo distribution."""
    return _build_exact_distribution(mapping, lottery) or MonteCarloDistribution(mapping, lottery)


def _build_exact_distribution(mapping: ExposureMapping, lottery: Lottery) -> ExposureDistribution | None:
    if not isinstance(mapping, TermMapping):
        return None
    if isinstance(lottery, TwoStageLottery):
        return TwoStageDistribution.from_lottery(mapping, lottery)
    return BlockwiseDistribution.from_lottery(mapping, lottery)
