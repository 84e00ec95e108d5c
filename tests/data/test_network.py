import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import knockon as ko
from tests.support.unit_tables import read_small_experiment


@pytest.mark.parametrize("ties", ["undirected", "out", "in"])
def test_weights_have_the_sparsity_pattern_of_adjacency(ties):
    rng = np.random.default_rng(0)
    # The matrix has 64-bit indices and some stored zeros.
    sources, targets = np.nonzero(rng.random((30, 30)) < 0.3)
    nominations = sparse.csr_array((rng.integers(4, size=len(sources)), (sources, targets)), shape=(30, 30))
    network = ko.Network(pd.DataFrame(index=range(30)), nominations, ties=ties)
    dense = nominations.toarray()
    expected = {"undirected": np.maximum(dense, dense.T), "out": dense, "in": dense.T}[ties]

    np.testing.assert_array_equal(network.weights.toarray(), expected.astype(float), strict=True)
    np.testing.assert_array_equal(network.adjacency.toarray(), expected > 0)
    np.testing.assert_array_equal(network.weights.indices, network.adjacency.indices, strict=True)
    np.testing.assert_array_equal(network.weights.indptr, network.adjacency.indptr, strict=True)
    assert network.adjacency.indices.dtype == network.adjacency.indptr.dtype == np.int32
    assert nominations.nnz == len(sources)


def test_subset_renumbers_input_rows(tmp_path):
    network = read_small_experiment(tmp_path).network
    assert list(network.subset(np.array([False, True, True, True])).rows) == [2, 0, 1]


def test_subset_without_ids_has_no_input_rows():
    network = ko.read_experiment(pd.DataFrame({"x": [2, 1]})).network
    assert network.rows is None
    assert network.subset(np.array([True, False])).rows is None
