"""The invariants between a twin's components: each must accept as many inputs as sampling gives it."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from knockon.diffusion.denoisers import TIME_FEATURE_COUNT
from knockon.diffusion.graph.features import count_node_features, count_pair_features
from knockon.diffusion.graph.guidance import count_statistics
from knockon.diffusion.graph.model import GraphDiffusion
from knockon.diffusion.tabular.model import TableDiffusion
from knockon.diffusion.training import Checkpoint
from knockon.twins.edges.model import STRUCTURAL_FEATURE_COUNT, EdgeModel
from knockon.twins.encoding.codec import TableCodec
from knockon.twins.generators.conditional import ConditionalModel, GroupRate
from knockon.twins.generators.ddpm import DdpmRows
from knockon.twins.generators.registry import StoredRowModel
from knockon.twins.generators.trees import LEAF_BIN_COUNT, Trees
from knockon.twins.outcomes.features import POSITION_FEATURE_COUNT, TERM_COUNT

if TYPE_CHECKING:
    from knockon.twins.twin import Twin

type Invariants = Iterator[tuple[str, Any]]  # a path of stored keys, and whether the value there is valid


def iter_dimension_invariants(twin: "Twin") -> Invariants:
    """Yield the invariants on input and output widths, for a twin whose components are each valid."""
    unit_model = twin.unit_model
    unit_codec = unit_model.unit_codec
    group_codec = unit_model.group_codec
    factor_count = unit_model.factor_loadings.shape[1]
    feature_count = _count_features(unit_codec) + _count_features(group_codec) + 1
    group_feature_count = 1 + factor_count + _count_features(group_codec)
    group_numeric_count = count_numeric_columns(group_codec) + factor_count
    unit_numeric_count = count_numeric_columns(unit_codec)

    yield "unit_model.factor_loadings", len(unit_model.factor_loadings) == _count_features(unit_codec)
    yield (
        "unit_model.group_row_model",
        _has_widths(unit_model.group_row_model, 1, group_numeric_count, group_codec.level_counts),
    )
    yield (
        "unit_model.unit_row_model",
        _has_widths(
            unit_model.unit_row_model, group_feature_count, unit_numeric_count, unit_codec.level_counts
        ),
    )
    if subgraph_model := twin.subgraph_model:
        width = subgraph_model.dimension_count
        yield (
            "subgraph_model.ddpm",
            _is_mlp(subgraph_model.ddpm.noise_predictor, width + TIME_FEATURE_COUNT, width),
        )
    if twin.edge_model:
        for key, is_valid in _iter_edge_invariants(
            twin.edge_model, unit_codec, feature_count, group_feature_count
        ):
            yield f"edge_model.{key}", is_valid
    if assignment_model := twin.assignment_model:
        yield (
            "assignment_model.treated_share",
            _accepts_context(assignment_model.treated_share, group_feature_count + 1),
        )
        yield (
            "assignment_model.propensity_network",
            _is_mlp(assignment_model.propensity_network, feature_count, 1),
        )
        if assignment_model.calibration_slopes is not None:
            yield (
                "assignment_model.calibration_slopes",
                len(assignment_model.calibration_slopes) == feature_count,
            )
    if outcome_model := twin.outcome_model:
        context_width = 2 * TERM_COUNT + feature_count + POSITION_FEATURE_COUNT
        yield (
            "outcome_model.conditional_model",
            _accepts_context(outcome_model.conditional_model, context_width),
        )
        if outcome_model.arm_calibration:
            yield (
                "outcome_model.arm_calibration",
                isinstance(outcome_model.conditional_model.row_model, TableDiffusion),
            )


def count_numeric_columns(codec: TableCodec) -> int:
    return sum(column.marginal is not None for column in codec.columns)


def _count_features(codec: TableCodec) -> int:
    """Return the width of the codec's feature matrix: numeric columns, then dummy variables."""
    return count_numeric_columns(codec) + sum(max(len(column.levels) - 1, 0) for column in codec.columns)


def _iter_edge_invariants(
    edge_model: EdgeModel, unit_codec: TableCodec, feature_count: int, group_feature_count: int
) -> Invariants:
    """Yield the invariants of the edge model, given the numbers of features of a unit and of a group."""
    structure = edge_model.latent_structure
    numeric_count = count_numeric_columns(unit_codec)
    categorical_count = sum(bool(column.levels) for column in unit_codec.columns)
    edge_feature_count = STRUCTURAL_FEATURE_COUNT + numeric_count + categorical_count
    yield "latent_structure.mean_degree", _accepts_context(structure.mean_degree, group_feature_count)
    yield "latent_structure.transitivity", _accepts_context(structure.transitivity, 2)
    yield (
        "latent_structure.log_relative_degree",
        _accepts_context(structure.log_relative_degree, feature_count + 2),
    )
    yield "weight_model", _accepts_context(edge_model.weight_model, edge_feature_count)
    if community_model := structure.community_model:
        yield "latent_structure.community_model", len(community_model.homophily_axes) == feature_count + 1
        yield "latent_structure.community_model", _accepts_context(community_model.communities_per_unit, 3)

    graph_model = edge_model.graph_model
    if not isinstance(graph_model, GraphDiffusion):
        return
    shapes = _get_layer_shapes(graph_model.denoiser)
    pair_feature_count = count_pair_features(numeric_count, categorical_count)
    width = shapes["mix"][0] if "mix" in shapes else 0
    expected_shapes = {
        "node": (count_node_features(feature_count), width),
        "embed": (width, 2 * width),
        "pair": (pair_feature_count, width),
        "mix": (width, width),
        "roles": (width, 3),
        "output": (width, 2),
    }
    yield "graph_model.denoiser", shapes == expected_shapes
    if len(graph_model.guidance_coefficients):
        statistic_count = count_statistics(pair_feature_count)
        yield (
            "graph_model.guidance_coefficients",
            graph_model.guidance_coefficients.shape[1] == statistic_count,
        )


def _accepts_context(model: ConditionalModel | GroupRate | None, context_width: int) -> bool:
    """Return whether a model of one numeric column is absent or takes `context_width` inputs."""
    if isinstance(model, GroupRate):
        return all(_accepts_context(bin_model, context_width) for bin_model in model.models)
    return model is None or _has_widths(model.row_model, context_width, 1, [])


def _has_widths(
    model: StoredRowModel, context_width: int, numeric_count: int, level_counts: list[int]
) -> bool:
    """Return whether a row model has the given input and output widths.

    Args:
        model: Any generator of rows.
        context_width: The number of inputs on which it conditions.
        numeric_count: The number of numeric columns that it draws.
        level_counts: The number of levels of each categorical column that it draws.
    """
    if isinstance(model, Trees):
        return _trees_have_widths(model, context_width, numeric_count, level_counts)
    width = numeric_count + sum(level_counts)
    if isinstance(model, TableDiffusion):
        if model.baseline.slopes.shape != (context_width, numeric_count) or model.dimensions != width:
            return False
        input_count = (
            width + TIME_FEATURE_COUNT + context_width + 2 * numeric_count * len(model.fourier_frequencies)
        )
        return not model.denoiser.weights or _is_mlp(model.denoiser, input_count, width)
    layout = model.layout
    if len(layout.context_scaler.mean) != context_width:
        return False
    if len(layout.mean) != numeric_count or layout.level_counts != level_counts:
        return False
    if isinstance(model, DdpmRows):
        return _is_mlp(model.ddpm.noise_predictor, width + TIME_FEATURE_COUNT + context_width, width)
    return _is_mlp(model.generator, width + context_width, width)


def _trees_have_widths(model: Trees, context_width: int, numeric_count: int, level_counts: list[int]) -> bool:
    """Check sequential trees, each of which takes the context and the earlier trees' outputs."""
    trees = [*model.numeric_trees, *model.categorical_trees]
    if len(model.numeric_trees) != numeric_count:
        return False
    if [tree.leaf_values.shape[1] for tree in trees] != [LEAF_BIN_COUNT] * numeric_count + level_counts:
        return False
    input_count = context_width
    for tree, output_count in zip(trees, [1] * numeric_count + level_counts, strict=True):
        if not 0 <= tree.split_features.min() <= tree.split_features.max() < input_count:
            return False
        input_count += output_count
    return True


def _is_mlp(checkpoint: Checkpoint, input_count: int, output_count: int) -> bool:
    """Return whether `checkpoint` holds a multilayer perceptron with these numbers of inputs and outputs."""
    shapes = _get_layer_shapes(checkpoint)
    if "output" not in shapes:
        return False
    width = shapes["output"][0]
    hidden_shapes = {f"hidden{index}": (width, width) for index in range(len(shapes) - 2)}
    return shapes == {"input": (input_count, width), **hidden_shapes, "output": (width, output_count)}


def _get_layer_shapes(checkpoint: Checkpoint) -> dict[str, tuple[int, ...]]:
    """Return the shape of each layer's weight matrix, by layer name."""
    return {
        name.removesuffix(".weight"): array.shape
        for name, array in checkpoint.weights.items()
        if name.endswith(".weight")
    }
