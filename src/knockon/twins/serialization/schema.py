"""The current format of the twin file.

A file is a safetensors file whose metadata has one entry, `HEADER_KEY`. That is a JSON object with `format`,
`version`, `model` (the twin as JSON text) and `sha256` (see `compute_checksum`). In `model`, each dataclass
instance is a *record*: an object with a `type` tag and every key of its `RecordSchema`. An array is stored as
the name of a tensor.

Tags and keys are permanent, and attribute names are not. To rename an attribute, edit the right-hand side of
its entry here. Any other change needs a new `FORMAT_VERSION` and a migration.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from hashlib import sha256
from typing import Any

from numpy.typing import NDArray

from knockon.data.experiment import ColumnMetadata
from knockon.diffusion.graph.model import GraphDiffusion
from knockon.diffusion.tabular.baseline import LinearGaussian, Scaler
from knockon.diffusion.tabular.ddpm import Ddpm
from knockon.diffusion.tabular.model import TableDiffusion
from knockon.diffusion.training import Checkpoint
from knockon.twins.edges.communities import CommunityModel
from knockon.twins.edges.latent_structure import StructureModel
from knockon.twins.edges.model import EdgeModel
from knockon.twins.encoding.blocking import Blocking
from knockon.twins.encoding.codec import ColumnCodec, TableCodec
from knockon.twins.encoding.derived_columns import DerivationRule
from knockon.twins.encoding.marginal import Marginal
from knockon.twins.encoding.schema import Schema
from knockon.twins.generators.block_model import BlockModel
from knockon.twins.generators.conditional import ConditionalModel, GroupRate
from knockon.twins.generators.ddpm import DdpmRows, Layout
from knockon.twins.generators.subgraph_ddpm import SubgraphModel
from knockon.twins.generators.trees import Tree, Trees
from knockon.twins.generators.wgan import Wgan
from knockon.twins.outcomes.arm_calibration import ArmCalibration
from knockon.twins.outcomes.coefficients import OutcomeCoefficients
from knockon.twins.outcomes.model import OutcomeModel
from knockon.twins.outcomes.noise import NoiseModel
from knockon.twins.outcomes.saturation import ShareResponse
from knockon.twins.treatment import AssignmentModel
from knockon.twins.units.model import UnitModel

FORMAT_NAME = "knockon-twin"
FORMAT_VERSION = 4
HEADER_KEY = "knockon"
TAG_KEY = "type"


@dataclass(frozen=True)
class RecordSchema:
    """How the instances of one dataclass are stored.

    Attributes:
        tag: The value of the record's `type` key, which selects the class in a union.
        attribute_by_key: For each stored key, the name of the attribute that holds its value.
    """

    tag: str
    attribute_by_key: Mapping[str, str]


# `Twin` imports this package to save itself, so the root record is not listed by its class.
TWIN_SCHEMA = RecordSchema(
    "twin",
    {
        "schema": "schema",
        "unit_count": "unit_count",
        "group_count": "group_count",
        "unit_model": "unit_model",
        "edge_model": "edge_model",
        "assignment_model": "assignment_model",
        "is_pooled": "is_pooled",
        "outcome_model": "outcome_model",
        "caveats": "caveats",
        "generator_name": "generator_name",
        "subgraph_model": "subgraph_model",
        "data_fingerprint": "data_fingerprint",
    },
)

COMPONENT_SCHEMAS: Mapping[type, RecordSchema] = {
    Schema: RecordSchema(
        "data_schema",
        {
            "covariates": "covariates",
            "adjustment_covariates": "adjustment_covariates",
            "unit_column": "unit_column",
            "group_column": "group_column",
            "eligibility_column": "eligibility_column",
            "block_column": "block_column",
            "blocking": "blocking",
            "edge_direction": "edge_direction",
            "treatment": "treatment",
            "outcome": "outcome",
        },
    ),
    ColumnMetadata: RecordSchema("column_metadata", {"name": "name", "labels": "labels"}),
    Blocking: RecordSchema(
        "blocking",
        {
            "column_name": "column_name",
            "kind": "kind",
            "has_numeric_labels": "has_numeric_labels",
            "block_size": "block_size",
        },
    ),
    TableCodec: RecordSchema("table_codec", {"columns": "columns"}),
    ColumnCodec: RecordSchema(
        "column_codec",
        {
            "name": "name",
            "dtype": "dtype",
            "levels": "levels",
            "marginal": "marginal",
            "derivation_rule": "derivation_rule",
        },
    ),
    DerivationRule: RecordSchema(
        "derivation_rule",
        {"source_column": "source_column", "thresholds": "thresholds", "level_codes": "level_codes"},
    ),
    Marginal: RecordSchema(
        "marginal", {"normal_scores": "normal_scores", "values": "values", "decimals": "decimals"}
    ),
    UnitModel: RecordSchema(
        "unit_model",
        {
            "group_size_marginal": "group_size_marginal",
            "log_size_range": "log_size_range",
            "group_codec": "group_codec",
            "unit_codec": "unit_codec",
            "factor_loadings": "factor_loadings",
            "group_row_model": "group_row_model",
            "unit_row_model": "unit_row_model",
            "observed_group_factors": "observed_group_factors",
        },
    ),
    EdgeModel: RecordSchema(
        "edge_model",
        {
            "latent_structure": "latent_structure",
            "graph_model": "graph_model",
            "weight_model": "weight_model",
        },
    ),
    StructureModel: RecordSchema(
        "latent_structure_model",
        {
            "mean_degree": "mean_degree",
            "transitivity": "transitivity",
            "log_relative_degree": "log_relative_degree",
            "community_model": "community_model",
        },
    ),
    CommunityModel: RecordSchema(
        "community_model",
        {
            "communities_per_unit": "communities_per_unit",
            "size_shape": "size_shape",
            "homophily_axes": "homophily_axes",
            "homophily_weights": "homophily_weights",
        },
    ),
    GraphDiffusion: RecordSchema(
        "graph_diffusion",
        {
            "dyad_log_prior": "dyad_log_prior",
            "between_group_degree": "between_group_degree",
            "within_community_share": "within_community_share",
            "max_out_degree": "max_out_degree",
            "denoiser": "denoiser",
            "guidance_coefficients": "guidance_coefficients",
            "reciprocity_offset": "reciprocity_offset",
        },
    ),
    BlockModel: RecordSchema(
        "block_model", {"edge_scope_shares": "edge_scope_shares", "dyad_state_shares": "dyad_state_shares"}
    ),
    AssignmentModel: RecordSchema(
        "assignment_model",
        {
            "treated_share": "treated_share",
            "propensity_network": "propensity_network",
            "calibration_slopes": "calibration_slopes",
        },
    ),
    OutcomeModel: RecordSchema(
        "outcome_model",
        {
            "conditional_model": "conditional_model",
            "exposure_scaler": "exposure_scaler",
            "coefficients": "coefficients",
            "refit_coefficients": "refit_coefficients",
            "arm_calibration": "arm_calibration",
        },
    ),
    OutcomeCoefficients: RecordSchema(
        "outcome_coefficients",
        {
            "linear_coefficients": "linear_coefficients",
            "exposure_slopes": "exposure_slopes",
            "two_hop_slope": "two_hop_slope",
            "group_share_slope": "group_share_slope",
            "noise_model": "noise_model",
            "group_share_range": "group_share_range",
            "degree_interaction_slope": "degree_interaction_slope",
            "group_share_response": "group_share_response",
        },
    ),
    ShareResponse: RecordSchema("group_share_response", {"knots": "knots", "values": "values"}),
    NoiseModel: RecordSchema(
        "noise_model",
        {
            "group_variance_share": "group_variance_share",
            "neighbourhood_variance_share": "neighbourhood_variance_share",
        },
    ),
    ArmCalibration: RecordSchema(
        "arm_calibration",
        {"scaler": "scaler", "linear_coefficients": "linear_coefficients", "noise_scales": "noise_scales"},
    ),
    ConditionalModel: RecordSchema("conditional_model", {"marginal": "marginal", "row_model": "row_model"}),
    GroupRate: RecordSchema("group_rate_model", {"size_bins": "size_bins", "models": "models"}),
    TableDiffusion: RecordSchema(
        "tabular_diffusion",
        {
            "context_scaler": "context_scaler",
            "baseline": "baseline",
            "level_column_indices": "level_column_indices",
            "level_log_prior": "level_log_prior",
            "exclusive_level_pairs": "exclusive_level_pairs",
            "denoiser": "denoiser",
            "sampling_step_count": "sampling_step_count",
            "marginal_quantiles": "marginal_quantiles",
            "fourier_frequencies": "fourier_frequencies",
        },
    ),
    LinearGaussian: RecordSchema(
        "linear_gaussian",
        {"intercept": "intercept", "slopes": "slopes", "cholesky_factor": "cholesky_factor"},
    ),
    Scaler: RecordSchema(
        "scaler",
        {
            "mean": "mean",
            "standard_deviation": "standard_deviation",
            "minimum": "minimum",
            "maximum": "maximum",
        },
    ),
    Checkpoint: RecordSchema("checkpoint", {"weights": "weights", "step_count": "step_count"}),
    Ddpm: RecordSchema("ddpm", {"noise_predictor": "noise_predictor"}),
    Layout: RecordSchema(
        "row_layout",
        {
            "mean": "mean",
            "standard_deviation": "standard_deviation",
            "level_counts": "level_counts",
            "context_scaler": "context_scaler",
        },
    ),
    DdpmRows: RecordSchema("tabular_ddpm", {"layout": "layout", "ddpm": "ddpm"}),
    Wgan: RecordSchema("wgan", {"layout": "layout", "generator": "generator"}),
    Trees: RecordSchema(
        "sequential_trees", {"numeric_trees": "numeric_trees", "categorical_trees": "categorical_trees"}
    ),
    Tree: RecordSchema(
        "decision_tree",
        {
            "split_features": "split_features",
            "split_thresholds": "split_thresholds",
            "child_indices": "child_indices",
            "leaf_values": "leaf_values",
        },
    ),
    SubgraphModel: RecordSchema(
        "subgraph_ddpm",
        {
            "node_count": "node_count",
            "codec": "codec",
            "mean": "mean",
            "standard_deviation": "standard_deviation",
            "ddpm": "ddpm",
            "edge_threshold": "edge_threshold",
            "weight_marginal": "weight_marginal",
        },
    ),
}


def compute_checksum(model_json: str, tensors: Mapping[str, NDArray[Any]]) -> str:
    """Return the SHA-256 of `model_json` and of each tensor's name, dtype, shape and data, in hexadecimal."""
    checksum = sha256(model_json.encode())
    for name, tensor in sorted(tensors.items()):
        checksum.update(f"{name} {tensor.dtype} {tensor.shape}".encode())
        checksum.update(tensor.tobytes())
    return checksum.hexdigest()
