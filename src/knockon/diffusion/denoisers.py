"""Neural networks, as functions of their weights.

Every output layer is initialized to zero. An untrained model therefore equals the baseline to which the
network's output is added, and training only has to learn the difference.

Twin files store the layer names.
"""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import silu

from knockon.diffusion.device import to_tensor
from knockon.numerics.arrays import Floats

TIME_FREQUENCIES = np.array([0.5, 1, 2, 4, 8])
TIME_FEATURE_COUNT = 2 * len(TIME_FREQUENCIES)
# A node adds one logit each as a sender, as a receiver and as an end of a mutual edge.
ROLE_COUNT = 3

type Weights = dict[str, Floats]
type Parameters = Mapping[str, Tensor]
type LayerShapes = Mapping[str, tuple[int, int]]


def embed_time(t: Tensor) -> Tensor:
    """Return Fourier features, shape (B, TIME_FEATURE_COUNT), of times from 0 to 1, shape (B, 1)."""
    phases = t * to_tensor(np.pi * TIME_FREQUENCIES)
    return torch.cat([phases.sin(), phases.cos()], dim=1)


def to_parameters(weights: Weights) -> dict[str, Tensor]:
    """Convert stored weights to tensors on the current device."""
    return {name: to_tensor(values) for name, values in weights.items()}


def initialize_mlp(
    input_count: int, output_count: int, width: int, depth: int, rng: np.random.Generator
) -> Weights:
    """Initialize a residual multilayer perceptron with `depth` hidden layers of `width` units."""
    hidden_shapes = {f"hidden{index}": (width, width) for index in range(depth)}
    inner_shapes = {"input": (input_count, width), **hidden_shapes}
    return _initialize_layers(inner_shapes, {"output": (width, output_count)}, rng)


def apply_mlp(parameters: Parameters, inputs: Tensor) -> Tensor:
    """Apply a residual multilayer perceptron to `inputs`, shape (B, input_count)."""
    layer_count = len(parameters) // 2  # each layer has a weight and a bias
    hidden = _apply_linear(parameters, "input", inputs)
    for index in range(layer_count - 2):
        hidden = hidden + _apply_linear(parameters, f"hidden{index}", silu(hidden))
    return _apply_linear(parameters, "output", silu(hidden))


def initialize_pair_network(
    node_feature_count: int, pair_feature_count: int, width: int, rng: np.random.Generator
) -> Weights:
    """Initialize the network of `embed_nodes` and `score_pairs`."""
    inner_shapes = {
        "node": (node_feature_count, width),
        "embed": (width, 2 * width),
        "pair": (pair_feature_count, width),
        "mix": (width, width),
    }
    return _initialize_layers(inner_shapes, {"roles": (width, ROLE_COUNT), "output": (width, 2)}, rng)


def embed_nodes(parameters: Parameters, node_features: Tensor) -> Tensor:
    """Return the embeddings, shape (N, 2 * width + ROLE_COUNT), that `score_pairs` takes.

    A sampler computes a node's embedding once, for all of its pairs.
    """
    hidden = silu(_apply_linear(parameters, "node", node_features))
    return torch.cat(
        [_apply_linear(parameters, "embed", hidden), _apply_linear(parameters, "roles", hidden)], dim=1
    )


def score_pairs(
    parameters: Parameters, first_embeddings: Tensor, second_embeddings: Tensor, pair_features: Tensor
) -> Tensor:
    """Return the logits of the edges i -> j, j -> i and both, shape (B, 3), for B pairs of nodes (i, j).

    Swapping i and j swaps the first two logits.
    """
    width = (first_embeddings.shape[1] - ROLE_COUNT) // 2
    part_sizes = [width, width, 1, 1, 1]
    addend_i, factor_i, sender_i, receiver_i, mutual_i = first_embeddings.split(part_sizes, dim=1)
    addend_j, factor_j, sender_j, receiver_j, mutual_j = second_embeddings.split(part_sizes, dim=1)
    hidden = silu(
        addend_i + addend_j + factor_i * factor_j + _apply_linear(parameters, "pair", pair_features)
    )
    hidden = silu(_apply_linear(parameters, "mix", hidden))
    one_way, mutual = _apply_linear(parameters, "output", hidden).split(1, dim=1)
    logits = [one_way + sender_i + receiver_j, one_way + sender_j + receiver_i, mutual + mutual_i + mutual_j]
    return torch.cat(logits, dim=1)


def _apply_linear(parameters: Parameters, layer_name: str, inputs: Tensor) -> Tensor:
    return torch.addmm(parameters[f"{layer_name}.bias"], inputs, parameters[f"{layer_name}.weight"])


def _initialize_layers(
    inner_shapes: LayerShapes, output_shapes: LayerShapes, rng: np.random.Generator
) -> Weights:
    """Return uniform weights for the inner layers, and zeros for the output layers and all biases."""
    weights: Weights = {}
    for name, shape in {**inner_shapes, **output_shapes}.items():
        input_count, output_count = shape
        bound = 1 / np.sqrt(max(input_count, 1)) if name in inner_shapes else 0.0
        weights[f"{name}.weight"] = (bound * rng.uniform(-1, 1, shape)).astype(np.float32)
        weights[f"{name}.bias"] = np.zeros(output_count, dtype=np.float32)
    return weights
