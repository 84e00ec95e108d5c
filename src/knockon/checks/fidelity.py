"""The fidelity of a twin: how closely its samples match real data, relative to sampling error."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from knockon.checks.bootstrap import score_measures
from knockon.checks.notes import format_fidelity_heading
from knockon.checks.rows import build_score_rows, format_score_rows
from knockon.checks.scores import Score, drop_undefined_scores
from knockon.checks.unit_statistics import UnitStatistics
from knockon.data import Experiment
from knockon.data.options import check_options_unset
from knockon.reporting.result import StoredResult
from knockon.runtime.parallel import parallel_map
from knockon.twins import Twin

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MIN_SAMPLE_COUNT = 2
MAX_SAMPLE_COUNT = 20
TARGET_UNIT_COUNT = 30_000  # over all samples, so larger data get fewer samples


@dataclass(frozen=True, eq=False, repr=False)
class Fidelity(StoredResult):
    """One row per measure, comparing real data with generated groups of the same sizes.

    Attributes:
        scores: The records from which the rows were built.
        real: The real data.
        sample: One of the twin's samples.
        unit_statistics: The unit statistics of the real data under "real", and of all the samples under
            "twin".
        held_out: Whether `real` was excluded from the twin's training data.
        show_real_networks: Whether `plot_networks` also draws real groups.
    """

    scores: tuple[Score, ...]
    real: Experiment
    sample: Experiment
    unit_statistics: dict[str, UnitStatistics]
    held_out: bool
    show_real_networks: bool = False

    def format_cells(self) -> pd.DataFrame:
        return format_score_rows(self._rows)

    def format_heading(self) -> Sequence[str]:
        return [format_fidelity_heading(self.scores, self.held_out)]

    def plot(self) -> "Figure":
        """Plot the real and generated distributions of the network statistics and the outcome."""
        from knockon.checks.plots import plot_distributions

        return plot_distributions(self.unit_statistics)

    def plot_networks(self) -> "Figure":
        """Draw generated groups and, only if `show_real_networks`, real groups of the same sizes."""
        from knockon.checks.network_plots import plot_networks

        return plot_networks(self.sample, self.real if self.show_real_networks else None)


def evaluate_fidelity(
    twin: Twin,
    real: Experiment,
    held_out: bool,
    rng: np.random.Generator,
    jobs: int | None,
    show_real_networks: bool = False,
) -> Fidelity:
    """Draw samples with the group sizes of `real`, and score them against it.

    Args:
        real: Real data with the twin's columns.
        held_out: Whether `real` was excluded from the twin's training data, which widens the limits.
        jobs: The number of parallel workers.
        show_real_networks: Whether the result's `plot_networks` also draws real groups.
    """
    if twin.is_table:
        check_options_unset("data without ties", show_real_networks=show_real_networks)
    if twin.subgraph_model:
        real = twin.subgraph_model.subsample_experiment(real, rng)
    real_statistics = UnitStatistics.from_experiment(real, twin.schema.columns)
    unit_count = len(real_statistics)

    def draw_sample(sample_rng: np.random.Generator) -> tuple[Experiment, UnitStatistics]:
        population = twin.draw_groups(real.network.group_sizes, sample_rng)
        sample = population.observe_experiment(population.data.treatment)
        return sample, UnitStatistics.from_experiment(sample, twin.schema.columns, reference=real_statistics)

    sample_count = int(np.clip(TARGET_UNIT_COUNT // unit_count, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT))
    tasks = [(sample_rng,) for sample_rng in rng.spawn(sample_count)]
    samples, sample_statistics = zip(*parallel_map(draw_sample, tasks, jobs), strict=True)
    generated_statistics = UnitStatistics.from_samples(sample_statistics)

    limit_factor = _compute_limit_factor(unit_count, twin.unit_count, sample_count, held_out)
    scores = drop_undefined_scores(score_measures(real_statistics, generated_statistics, limit_factor, rng))
    statistics = {"real": real_statistics, "twin": generated_statistics}
    return Fidelity(
        build_score_rows(scores), scores, real, samples[0], statistics, held_out, show_real_networks
    )


def _compute_limit_factor(
    unit_count: int, training_unit_count: int, sample_count: int, held_out: bool
) -> float:
    """Return the standard error of a twin's discrepancy, relative to that between two real samples.

    In units of one real sample's variance, the real data contribute 1, independent training data contribute
    the ratio of sizes, and the twin's samples contribute `1 / sample_count`. The factor is at least 1.
    """
    training_variance = unit_count / training_unit_count if held_out else 0
    return float(np.sqrt(max(1, (1 + training_variance + 1 / sample_count) / 2)))
