import numpy as np

from knockon.diffusion.denoisers import embed_nodes, initialize_pair_network, score_pairs, to_parameters
from knockon.diffusion.device import to_tensor


def test_score_pairs_swapped_nodes_swaps_one_way_logits():
    rng = np.random.default_rng(0)
    initial_weights = initialize_pair_network(node_feature_count=4, pair_feature_count=3, width=8, rng=rng)
    parameters = to_parameters(
        {name: rng.normal(0, 0.3, values.shape) for name, values in initial_weights.items()}
    )
    first_embeddings = embed_nodes(parameters, to_tensor(rng.normal(size=(5, 4))))
    second_embeddings = embed_nodes(parameters, to_tensor(rng.normal(size=(5, 4))))
    pair_features = to_tensor(rng.normal(size=(5, 3)))
    logits = score_pairs(parameters, first_embeddings, second_embeddings, pair_features)
    swapped_logits = score_pairs(parameters, second_embeddings, first_embeddings, pair_features)
    np.testing.assert_allclose(logits, swapped_logits[:, [1, 0, 2]], atol=1e-5)
