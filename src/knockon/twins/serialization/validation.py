"""The invariants of each component of a twin that is read from a file.

Anyone can recompute a checksum, so a file must be one that `fit` could have produced. Its arrays must agree
in shape, since broadcasting would hide or amplify a mismatch, and no value may require more time or memory
than a fitted twin could.

Each function yields pairs of a stored key and whether its value is valid. The caller stops at the first
invalid one, so an invariant may assume those before it, and those of the component's own components.
"""

import re
from functools import singledispatch
from itertools import pairwise
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from knockon.data.experiment import ColumnMetadata
from knockon.diffusion.graph.model import GraphDiffusion
from knockon.diffusion.tabular.baseline import LinearGaussian, Scaler
from knockon.diffusion.tabular.model import MARGINAL_SCORE_GRID, MIN_TRAINING_ROW_COUNT, TableDiffusion
from knockon.diffusion.training import Checkpoint
from knockon.numerics.arrays import Floats
from knockon.twins.columns.selection import (
    MAX_COVARIATE_COUNT,
    MAX_TRAINING_EDGE_COUNT,
    MAX_TRAINING_UNIT_COUNT,
)
from knockon.twins.edges.communities import MAX_AXIS_COUNT, CommunityModel
from knockon.twins.edges.latent_structure import StructureModel
from knockon.twins.encoding.blocking import Blocking
from knockon.twins.encoding.codec import MAX_LEVEL_COUNT, ColumnCodec, TableCodec
from knockon.twins.encoding.latent_factors import MAX_FACTOR_COUNT
from knockon.twins.encoding.marginal import MAX_DECIMAL_COUNT, Marginal
from knockon.twins.encoding.schema import BLOCK_COLUMN, MEASURED_COLUMN
from knockon.twins.generators.block_model import BlockModel
from knockon.twins.generators.conditional import MAX_SIZE_BIN, GroupRate
from knockon.twins.generators.ddpm import VectorLayout
from knockon.twins.generators.registry import NETWORK_GENERATORS, TABLE_GENERATORS
from knockon.twins.generators.subgraph_ddpm import MAX_NODE_COUNT, SubgraphModel
from knockon.twins.generators.trees import Tree
from knockon.twins.outcomes.arm_calibration import ArmCalibration
from knockon.twins.outcomes.coefficients import DOSE_COUNT, OutcomeCoefficients
from knockon.twins.outcomes.features import TERM_COUNT
from knockon.twins.outcomes.model import OutcomeModel
from knockon.twins.outcomes.noise import NoiseModel
from knockon.twins.outcomes.saturation import ShareResponse
from knockon.twins.serialization.dimensions import (
    Invariants,
    count_numeric_columns,
    iter_dimension_invariants,
)
from knockon.twins.treatment import AssignmentModel
from knockon.twins.units.model import UnitModel

if TYPE_CHECKING:
    from knockon.twins.twin import Twin

MAX_REPEAT_COUNT = 100  # of sampling steps, Fourier frequencies, weight arrays or refits
MAX_LAYER_WIDTH = 512
MAX_WEIGHT = 1000  # in magnitude; training moves a weight by about 0.01 a step at most
MAX_EXPONENT = 50  # of any value that is exponentiated
MAX_CODEC_COLUMN_COUNT = MAX_COVARIATE_COUNT + 3  # with eligibility, blocks and the outcome's missingness
MAX_STORED_LEVEL_COUNT = MAX_LEVEL_COUNT + 1  # with the level for missing values
MIN_STANDARD_DEVIATION = 1e-20
DTYPE_PATTERN = re.compile(r"(?i:u?int|float)\d\d?|bool(ean)?|str(ing)?|object|category")


def iter_twin_invariants(twin: "Twin") -> Invariants:
    """Yield the invariants of the root record, including those between its components."""
    schema = twin.schema
    unit_model = twin.unit_model
    yield "unit_count", 1 <= twin.unit_count <= MAX_TRAINING_UNIT_COUNT
    yield "group_count", 1 <= twin.group_count <= twin.unit_count
    yield (
        "unit_model.group_size_marginal",
        _is_within(unit_model.group_size_marginal.values, 1, twin.unit_count),
    )
    yield "generator_name", twin.generator_name in (TABLE_GENERATORS if twin.is_table else NETWORK_GENERATORS)
    yield "edge_model", not (twin.edge_model and twin.subgraph_model)
    if twin.edge_model and isinstance(twin.edge_model.graph_model, GraphDiffusion):
        max_degree = min(twin.unit_count, 2 * MAX_TRAINING_EDGE_COUNT / twin.unit_count)
        yield (
            "edge_model.graph_model.between_group_degree",
            0 <= twin.edge_model.graph_model.between_group_degree <= max_degree,
        )

    expected_names = [*schema.columns, MEASURED_COLUMN]
    if schema.blocking:
        expected_names.append(BLOCK_COLUMN)
    expected_names.sort()
    yield (
        "schema.covariates",
        expected_names == sorted(unit_model.group_codec.column_names + unit_model.unit_codec.column_names),
    )
    if twin.subgraph_model:
        yield "subgraph_model.codec", expected_names == sorted(twin.subgraph_model.codec.column_names)
    yield "schema.group_column", schema.group_column not in schema.all_columns
    yield (
        "schema.block_column",
        schema.block_column in (None, schema.group_column, schema.blocking and schema.blocking.column_name),
    )
    yield from iter_dimension_invariants(twin)


@singledispatch
def iter_component_invariants(component: object) -> Invariants:
    """Yield the invariants of one component. A class that is not registered has none."""
    yield from ()


@iter_component_invariants.register
def _(metadata: ColumnMetadata) -> Invariants:
    yield "labels", len(metadata.labels) <= 2


@iter_component_invariants.register
def _(blocking: Blocking) -> Invariants:
    min_size = 1 if blocking.is_latent else 0
    yield "block_size", min_size <= blocking.block_size <= MAX_TRAINING_UNIT_COUNT


@iter_component_invariants.register
def _(marginal: Marginal) -> Invariants:
    yield "normal_scores", marginal.normal_scores.ndim == 1 and marginal.normal_scores.size > 0
    yield "normal_scores", _is_nondecreasing(marginal.normal_scores)
    yield (
        "values",
        marginal.values.shape == marginal.normal_scores.shape and _is_nondecreasing(marginal.values),
    )
    yield "decimals", marginal.decimals is None or 0 <= marginal.decimals <= MAX_DECIMAL_COUNT


@iter_component_invariants.register
def _(column: ColumnCodec) -> Invariants:
    level_count = len(column.levels)
    yield "dtype", DTYPE_PATTERN.fullmatch(column.dtype)
    if column.marginal:
        yield "levels", column.levels in ([], [True, None])
    else:
        yield "levels", level_count > 0
    yield "levels", len(set(column.levels)) == level_count <= MAX_STORED_LEVEL_COUNT
    yield "levels", all(isinstance(level, _get_level_type(column) | None) for level in column.levels)
    if column.name == MEASURED_COLUMN:
        yield "levels", column.dtype == "boolean" and None not in column.levels
    if rule := column.derivation_rule:
        yield "derivation_rule.level_codes", rule.level_codes.shape == (level_count,)
        yield "derivation_rule.level_codes", _is_within(rule.level_codes, 0, level_count - 1)
        yield "derivation_rule.thresholds", rule.thresholds.shape == (level_count - 1,)


@iter_component_invariants.register
def _(codec: TableCodec) -> Invariants:
    numeric_names = {
        column.name for column in codec.columns if column.marginal and not column.derivation_rule
    }
    source_names = {
        column.derivation_rule.source_column for column in codec.columns if column.derivation_rule
    }
    yield "columns", len(codec.columns) <= MAX_CODEC_COLUMN_COUNT
    yield "columns", source_names <= numeric_names


@iter_component_invariants.register
def _(model: UnitModel) -> Invariants:
    yield (
        "factor_loadings",
        model.factor_loadings.ndim == 2 and model.factor_loadings.shape[1] <= MAX_FACTOR_COUNT,
    )
    if model.observed_group_factors is not None:
        yield (
            "observed_group_factors",
            _has_shape(model.observed_group_factors, None, 1 + model.factor_loadings.shape[1]),
        )
        yield "observed_group_factors", 0 < len(model.observed_group_factors) < MIN_TRAINING_ROW_COUNT
    min_log_size, max_log_size = model.log_size_range
    yield "log_size_range", 0 <= min_log_size <= max_log_size <= MAX_EXPONENT
    yield (
        "group_row_model",
        np.bincount(model.group_row_model.level_column_indices).tolist() == model.group_codec.level_counts,
    )
    if isinstance(model.unit_row_model, TableDiffusion):
        yield (
            "unit_row_model",
            np.bincount(model.unit_row_model.level_column_indices).tolist() == model.unit_codec.level_counts,
        )


@iter_component_invariants.register
def _(scaler: Scaler) -> Invariants:
    shape = scaler.mean.shape
    yield "mean", len(shape) == 1
    yield "standard_deviation", scaler.standard_deviation.shape == shape
    yield (
        "standard_deviation",
        np.all((scaler.standard_deviation == 0) | (scaler.standard_deviation > MIN_STANDARD_DEVIATION)),
    )
    yield "minimum", scaler.minimum.shape == shape
    yield "maximum", scaler.maximum.shape == shape and np.all(scaler.minimum <= scaler.maximum)


@iter_component_invariants.register
def _(checkpoint: Checkpoint) -> Invariants:
    layers = {name.partition(".")[0] for name in checkpoint.weights}
    yield "weights", len(layers) * 2 <= MAX_REPEAT_COUNT
    yield (
        "weights",
        checkpoint.weights.keys() == {f"{layer}.{kind}" for layer in layers for kind in ("weight", "bias")},
    )
    for layer in sorted(layers):
        weight = checkpoint.weights[f"{layer}.weight"]
        bias = checkpoint.weights[f"{layer}.bias"]
        yield "weights", weight.ndim == 2 and bias.shape == weight.shape[1:]
        yield "weights", layer == "output" or len(bias) <= MAX_LAYER_WIDTH
        yield "weights", _is_within(weight, -MAX_WEIGHT, MAX_WEIGHT)
        yield "weights", _is_within(bias, -MAX_WEIGHT, MAX_WEIGHT)


@iter_component_invariants.register
def _(model: LinearGaussian) -> Invariants:
    yield "intercept", model.intercept.ndim == 1
    output_count = len(model.intercept)
    yield "slopes", _has_shape(model.slopes, None, output_count)
    yield "cholesky_factor", model.cholesky_factor.shape == (output_count, output_count)


@iter_component_invariants.register
def _(model: TableDiffusion) -> Invariants:
    yield "baseline.slopes", len(model.baseline.slopes) == len(model.context_scaler.mean)
    if model.marginal_quantiles is not None:
        yield (
            "marginal_quantiles",
            model.marginal_quantiles.shape == (len(model.baseline.intercept), len(MARGINAL_SCORE_GRID)),
        )
        yield "marginal_quantiles", _is_nondecreasing(model.marginal_quantiles)
    column_indices = model.level_column_indices
    yield "level_column_indices", column_indices.ndim == 1
    yield "level_column_indices", not column_indices[:1].any() and _is_within(np.diff(column_indices), 0, 1)
    yield "level_log_prior", model.level_log_prior.shape == column_indices.shape
    yield "exclusive_level_pairs", _has_shape(model.exclusive_level_pairs, None, 2)
    yield "exclusive_level_pairs", _is_within(model.exclusive_level_pairs, 0, len(column_indices) - 1)
    yield (
        "exclusive_level_pairs",
        len(np.unique(model.exclusive_level_pairs, axis=0)) == len(model.exclusive_level_pairs),
    )
    yield "sampling_step_count", 1 <= model.sampling_step_count <= MAX_REPEAT_COUNT
    yield "fourier_frequencies", len(model.fourier_frequencies) <= MAX_REPEAT_COUNT


@iter_component_invariants.register
def _(rate: GroupRate) -> Invariants:
    yield "models", len(rate.models) > 0
    yield (
        "size_bins",
        rate.size_bins.shape == (len(rate.models),) and _is_within(rate.size_bins, 0, MAX_SIZE_BIN),
    )
    yield "size_bins", all(lower < upper for lower, upper in pairwise(rate.size_bins))


@iter_component_invariants.register
def _(model: StructureModel) -> Invariants:
    yield "mean_degree", _is_rate_bounded(model.mean_degree, MAX_TRAINING_UNIT_COUNT)
    if model.transitivity:
        yield "transitivity", _is_rate_bounded(model.transitivity, 1)
    if model.log_relative_degree:
        yield (
            "log_relative_degree",
            _is_within(model.log_relative_degree.marginal.values, -MAX_EXPONENT, MAX_EXPONENT),
        )


@iter_component_invariants.register
def _(model: CommunityModel) -> Invariants:
    yield "homophily_axes", model.homophily_axes.ndim == 2 and model.homophily_axes.shape[1] <= MAX_AXIS_COUNT
    yield (
        "homophily_weights",
        model.homophily_weights.shape == model.homophily_axes.shape[1:]
        and np.all(model.homophily_weights >= 0),
    )
    yield "size_shape", model.size_shape > 0


@iter_component_invariants.register
def _(model: GraphDiffusion) -> Invariants:
    yield "dyad_log_prior", model.dyad_log_prior.shape == (3,)
    yield (
        "guidance_coefficients",
        model.guidance_coefficients.ndim == 2 and len(model.guidance_coefficients) <= MAX_REPEAT_COUNT,
    )
    yield "within_community_share", 0 <= model.within_community_share <= 1
    yield (
        "max_out_degree",
        model.max_out_degree is None or 1 <= model.max_out_degree <= MAX_TRAINING_UNIT_COUNT,
    )
    yield "reciprocity_offset", abs(model.reciprocity_offset) <= MAX_EXPONENT


@iter_component_invariants.register
def _(model: BlockModel) -> Invariants:
    yield (
        "edge_scope_shares",
        model.edge_scope_shares.shape == (3,) and _is_distribution(model.edge_scope_shares),
    )
    yield (
        "dyad_state_shares",
        model.dyad_state_shares.shape == (3,) and _is_distribution(model.dyad_state_shares),
    )


@iter_component_invariants.register
def _(model: AssignmentModel) -> Invariants:
    yield "calibration_slopes", model.calibration_slopes is None or model.calibration_slopes.ndim == 1
    yield "treated_share", _is_rate_bounded(model.treated_share, 1)


@iter_component_invariants.register
def _(model: OutcomeModel) -> Invariants:
    yield "exposure_scaler", len(model.exposure_scaler.mean) == 2 * TERM_COUNT
    yield "refit_coefficients", len(model.refit_coefficients) <= MAX_REPEAT_COUNT


@iter_component_invariants.register
def _(coefficients: OutcomeCoefficients) -> Invariants:
    yield "linear_coefficients", coefficients.linear_coefficients.shape == (1 + 2 * TERM_COUNT,)
    yield "exposure_slopes", coefficients.exposure_slopes.shape == (2 * DOSE_COUNT,)
    min_share, max_share = coefficients.group_share_range
    yield "group_share_range", 0 <= min_share <= max_share <= 1


@iter_component_invariants.register
def _(response: ShareResponse) -> Invariants:
    yield "knots", response.knots.ndim == 1 and response.knots.size > 0
    yield "knots", _is_within(response.knots, 0, 1) and _is_nondecreasing(response.knots)
    yield "values", response.values.shape == (2, len(response.knots))


@iter_component_invariants.register
def _(noise: NoiseModel) -> Invariants:
    yield "group_variance_share", 0 <= noise.group_variance_share <= 1
    yield (
        "neighbourhood_variance_share",
        0 <= noise.neighbourhood_variance_share <= 1 - noise.group_variance_share,
    )


@iter_component_invariants.register
def _(calibration: ArmCalibration) -> Invariants:
    yield "linear_coefficients", calibration.linear_coefficients.shape == (1 + len(calibration.scaler.mean),)
    yield "noise_scales", calibration.noise_scales.shape == (2,)


@iter_component_invariants.register
def _(layout: VectorLayout) -> Invariants:
    yield "mean", layout.mean.ndim == 1
    yield "standard_deviation", layout.standard_deviation.shape == layout.mean.shape
    yield "standard_deviation", np.all(layout.standard_deviation > MIN_STANDARD_DEVIATION)
    yield "level_counts", len(layout.level_counts) <= MAX_CODEC_COLUMN_COUNT
    yield "level_counts", _is_within(layout.level_counts, 1, MAX_STORED_LEVEL_COUNT)


@iter_component_invariants.register
def _(model: SubgraphModel) -> Invariants:
    width = 1 + len(model.codec.level_counts) + count_numeric_columns(model.codec)
    yield "mean", model.mean.shape == (width,)
    yield "standard_deviation", model.standard_deviation.shape == (width,)
    yield "node_count", 2 <= model.node_count <= MAX_NODE_COUNT


@iter_component_invariants.register
def _(tree: Tree) -> Invariants:
    yield "split_features", tree.split_features.ndim == 1 and tree.split_features.size > 0
    node_count = len(tree.split_features)
    yield "split_thresholds", tree.split_thresholds.shape == (node_count,)
    yield "child_indices", tree.child_indices.shape == (node_count, 2)
    # No child precedes its parent, so every traversal terminates.
    yield "child_indices", _is_within(tree.child_indices, np.arange(node_count)[:, None], node_count - 1)
    yield (
        "leaf_values",
        _has_shape(tree.leaf_values, node_count, None)
        and tree.leaf_values.shape[1] <= MAX_STORED_LEVEL_COUNT,
    )


def _has_shape(array: NDArray[Any], *shape: int | None) -> bool:
    """Return whether `array` has `shape`, in which None matches any length."""
    if array.ndim != len(shape):
        return False
    return all(expected in (None, actual) for expected, actual in zip(shape, array.shape, strict=True))


def _is_within(values: Any, minimum: Any, maximum: Any) -> bool:
    array = np.asarray(values)
    return bool(np.all((minimum <= array) & (array <= maximum)))


def _is_nondecreasing(values: Floats) -> bool:
    """Return whether `values` never decrease along the last axis, up to rounding error."""
    return np.allclose(values, np.maximum.accumulate(values, axis=-1), atol=0)


def _is_distribution(probabilities: Floats) -> bool:
    return bool(np.all(probabilities >= 0) and np.isclose(probabilities.sum(), 1))


def _is_rate_bounded(rate: GroupRate, maximum: float) -> bool:
    """Return whether every value that `rate` can draw is between 0 and `maximum`."""
    return all(_is_within(model.marginal.values, 0, maximum) for model in rate.models)


def _get_level_type(column: ColumnCodec) -> type:
    dtype = column.dtype.lower()
    if column.marginal or dtype.startswith("bool"):
        return bool
    return Real if dtype.startswith(("int", "uint", "float")) else object
