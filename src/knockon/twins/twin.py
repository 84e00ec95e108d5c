"""The twin: a world that combines the fitted models of network, treatment and outcomes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from knockon.data import Experiment, Network
from knockon.designs import Complete
from knockon.designs.eligibility import get_eligibility_mask
from knockon.diffusion.device import use_device
from knockon.numerics.arrays import Bools, Floats, Ints, Seed
from knockon.reporting.result import Result
from knockon.twins.edges.model import EdgeModel
from knockon.twins.encoding.schema import MEASURED_COLUMN, Schema
from knockon.twins.generators.subgraph_ddpm import SubgraphModel
from knockon.twins.network_generators import (
    NetworkGenerator,
    SampledNetwork,
    SequentialGenerator,
    SubgraphGenerator,
)
from knockon.twins.outcomes.features import OutcomeFeatures
from knockon.twins.outcomes.model import OutcomeModel
from knockon.twins.serialization.reader import read_twin
from knockon.twins.serialization.writer import check_output_path, serialize_twin, write_twin
from knockon.twins.treatment import AssignmentModel, sample_cluster_treatment, sample_treatment
from knockon.twins.units.model import UnitFeatures, UnitModel
from knockon.worlds.base import Population, PopulationSpec, Response, World

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEFAULT_GENERATOR_NAME = "diffusion"


@dataclass(frozen=True, eq=False, repr=False)
class Twin(World, Result):
    """A world fitted to real data, of which it stores no row and no id. Create one with `fit` or `load`.

    `tidy` gives the number of steps for which each model trained before its held-out loss stopped falling.

    Attributes:
        schema: The names, labels and roles of the columns.
        unit_count, group_count: The size of the training data, which is the default size of a population.
        unit_model: The model of the units' covariates.
        edge_model: The model of the edges given the units; None for a table or with `subgraph_model`.
        assignment_model: The model of treatment; None if the data had no treatment.
        is_pooled: Whether effects are also estimated from differences between groups, because differences
            within groups do not identify them.
        outcome_model: The model of the outcomes; None if the data had no outcome.
        caveats: Notes on omitted columns and ties, assumptions and non-convergence.
        generator_name: The argument `generator` of `fit`.
        subgraph_model: For the generator "ddpm" on a network, the joint model of units and edges.
        data_fingerprint: A short hash of the training data, by which `check` recognizes them.
    """

    schema: Schema
    unit_count: int
    group_count: int
    unit_model: UnitModel
    edge_model: EdgeModel | None
    assignment_model: AssignmentModel | None
    is_pooled: bool = False
    outcome_model: OutcomeModel | None = None
    caveats: tuple[str, ...] = ()
    generator_name: str = DEFAULT_GENERATOR_NAME
    subgraph_model: SubgraphModel | None = None
    data_fingerprint: int | None = None

    @property
    def network_generator(self) -> NetworkGenerator:
        """The generator of units and edges that the stored models form."""
        if self.subgraph_model:
            return SubgraphGenerator(self.schema, self.unit_count, self.unit_model, self.subgraph_model)
        return SequentialGenerator(
            self.schema, self.unit_count, self.group_count, self.unit_model, self.edge_model
        )

    @property
    def is_table(self) -> bool:
        return not self.network_generator.has_edges

    @property
    def refits(self) -> int:
        return len(self.outcome_model.refit_coefficients) if self.outcome_model else 0

    def describe(self) -> str:
        description = f"a twin of {self.unit_count:,} units"
        if self.group_count > 1:
            description += f" in {self.group_count:,} groups"
        if self.generator_name != DEFAULT_GENERATOR_NAME:
            description += f", by {self.generator_name}"
        return description

    def heading(self) -> Sequence[str]:
        column_names = ", ".join(self.schema.all_columns) or "none"
        return [f"{self.describe().capitalize()}.", f"Columns: {column_names}."]

    def footnotes(self) -> Sequence[str]:
        return self.caveats

    def tidy(self) -> pd.DataFrame:
        """Return one row per trained model, with the columns `part` and `steps`."""
        step_counts = dict(self.network_generator.step_counts)
        if self.assignment_model:
            step_counts["assignment"] = self.assignment_model.propensity_network.step_count
        if self.outcome_model:
            step_counts["outcomes"] = self.outcome_model.conditional_model.row_model.step_count
        return pd.DataFrame([{"part": part, "steps": count} for part, count in step_counts.items()])

    def plot(self, rng: Seed = 0) -> "Figure":
        """Plot the response to treatment and the distributions of one sampled population, not real data."""
        from knockon.twins.plots import plot_twin

        return plot_twin(self, np.random.default_rng(rng))

    def to_bytes(self) -> bytes:
        """Return the content of the file that `save` writes."""
        return serialize_twin(self)

    @staticmethod
    def check_output_path(path: Path) -> None:
        """Raise `InputError` if `save` would reject `path`. Call it before a long fit."""
        check_output_path(path)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file atomically."""
        write_twin(self, Path(path))

    @use_device()
    def draw(self, scale: PopulationSpec, rng: np.random.Generator) -> Population:
        """Sample a population: its network, its default assignment and all its potential outcomes."""
        return self._sample_population(self.network_generator.sample(scale, rng), rng)

    @use_device()
    def draw_groups(
        self, sizes: Ints, rng: np.random.Generator, mix: Mapping[str, float] | None = None
    ) -> Population:
        """Sample a population whose groups have exactly the given `sizes`, shape (G,)."""
        return self._sample_population(self.network_generator.sample_groups(sizes, mix, rng), rng)

    def build_outcome_features(
        self, network: Network, units: UnitFeatures, treatment: Bools | None, propensity: Floats
    ) -> OutcomeFeatures:
        """Return the input of the outcome model.

        It conditions on the modelled `propensity`, unless the twin has blocks or is pooled. It then uses
        the probabilities of complete randomization with the treated counts of `treatment`.
        """
        block_column = self.schema.block_column
        if treatment is not None and (block_column or self.is_pooled):
            design = Complete(block=block_column, eligible=self.schema.eligibility_column)
            propensity = design.lottery(network, treatment).probabilities
        return OutcomeFeatures(network, units.nodes.features, propensity, is_from_design=bool(block_column))

    def _sample_population(self, sample: SampledNetwork, rng: np.random.Generator) -> Population:
        """Add the default assignment and the potential outcomes to a sampled network."""
        schema = self.schema
        network = sample.network
        treatment = None
        design = None
        propensity: Floats = np.zeros(len(network))
        if self.assignment_model:
            design = Complete(
                block=schema.block_column or schema.group_column, eligible=schema.eligibility_column
            )
            eligible = get_eligibility_mask(network, schema.eligibility_column)
            shares = self.assignment_model.sample_shares(sample.unit_features, eligible, rng)
            propensity = self.assignment_model.compute_propensity(sample.unit_features, eligible, shares)
            treatment = self._sample_treatment(network, design, propensity, rng)

        response = None
        build_response = None
        if outcome_model := self.outcome_model:
            features = self.build_outcome_features(network, sample.unit_features, treatment, propensity)
            is_measured = sample.table[MEASURED_COLUMN].to_numpy(bool)
            # All refits share the units' noise, so that they differ only in their coefficients.
            noise_seed = rng.integers(2**63)

            @use_device()
            def build_response(refit_index: int | None) -> Response:
                model = outcome_model if refit_index is None else outcome_model.select_refit(refit_index)
                return model.sample_response(features, is_measured, np.random.default_rng(noise_seed))

            response = build_response(None)

        data = Experiment(
            network, treatment, None, tuple(schema.adjustment_covariates), schema.treatment, schema.outcome
        )
        has_unit_propensity = (
            self.is_table and self.assignment_model and not (self.is_pooled or schema.cluster)
        )
        return Population(data, response, design, propensity if has_unit_propensity else None, build_response)

    def _sample_treatment(
        self, network: Network, design: Complete, propensity: Floats, rng: np.random.Generator
    ) -> Bools:
        """Assign units, or whole clusters, within each combination of group and block."""
        strata = network.units.groupby([network.groups, design.block], dropna=False).ngroup().to_numpy()
        if not self.schema.cluster:
            return sample_treatment(propensity, strata, rng)
        clusters, _ = pd.factorize(network.units[self.schema.cluster], use_na_sentinel=False)
        return sample_cluster_treatment(propensity, clusters, strata, rng)


def load(path: str | os.PathLike[str]) -> Twin:
    """Open a saved twin. The file holds only arrays and JSON, so opening it runs no code.

    Raises:
        InputError: If the file is absent, damaged or of a newer format version.
    """
    return read_twin(Path(path), Twin)
