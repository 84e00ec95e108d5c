"""The contract of `NetworkGenerator`, on a saved twin of each kind."""

import numpy as np
import pytest

import knockon as ko
from knockon.twins.network_generators import SequentialGenerator, SubgraphGenerator
from knockon.worlds import PopulationSpec
from tests.support.twin_files import load_twin


@pytest.mark.parametrize(
    ("name", "generator_class", "has_edges", "parts"),
    [
        ("v3-table", SequentialGenerator, False, ["units"]),
        ("v3-network", SequentialGenerator, True, ["units", "ties"]),
        ("v3-blocks", SequentialGenerator, True, ["units"]),
        ("v3-subsamples", SubgraphGenerator, True, ["subsamples"]),
    ],
)
def test_network_generator_of_saved_twin_samples_consistent_network(name, generator_class, has_edges, parts):
    generator = load_twin(name).network_generator
    sample = generator.sample(PopulationSpec(groups=3), np.random.default_rng(0))
    assert isinstance(generator, generator_class)
    assert list(generator.step_counts) == parts
    assert generator.has_edges == bool(sample.network.nominations.nnz) == has_edges
    assert sample.network.group_count == 3
    assert len(sample.table) == len(sample.network)
    np.testing.assert_array_equal(sample.unit_features.nodes.groups, sample.network.groups)


def test_subgraph_generator_rounds_rows_up_to_whole_groups():
    generator = load_twin("v3-subsamples").network_generator
    node_count = generator.subgraph_model.node_count
    sample = generator.sample(PopulationSpec(rows=node_count + 1), np.random.default_rng(0))
    assert list(sample.network.group_sizes) == [node_count, node_count]


@pytest.mark.parametrize("options", [{"size": 101}, {"mix": {"dropout": 0.5}}, {"roster": "roster.csv"}])
def test_subgraph_generator_rejects_other_size_mix_and_roster(options):
    generator = load_twin("v3-subsamples").network_generator
    with pytest.raises(ko.InputError, match="draws units and ties together"):
        generator.sample(PopulationSpec(**options), np.random.default_rng(0))
