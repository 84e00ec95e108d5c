"""Migrations from each released format version to the next.

A migration edits the parsed JSON and the tensors in place. It imports nothing from knockon, and its strings
are the keys of released files: renaming a class or an attribute never changes this module.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

type Record = dict[str, Any]
type Tensors = dict[str, NDArray[Any]]


def migrate_v1_to_v2(model: Record, tensors: Tensors) -> None:
    """Add the latent structure of edges, with zero denoiser weights for its features and no guidance."""
    edge_model = model["ties"]
    if not edge_model:
        return
    columns = model["units"]["unit_codec"]["columns"]
    numeric_count = sum(column["marginal"] is not None for column in columns)
    weights = edge_model["graph"]["denoiser"]["weights"]
    # The layer already has a row for each numeric column, which bounds the padding by the size of the file.
    if numeric_count > len(tensors[weights["pair.weight"]]):
        raise ValueError(f"`pair.weight` has fewer rows than the {numeric_count} numeric columns")
    for layer, added_row_count in (("node.weight", 6), ("pair.weight", numeric_count + 3)):
        tensors[weights[layer]] = np.pad(tensors[weights[layer]], [(0, added_row_count), (0, 0)])
    tensors["tilts"] = np.empty((0, 0))
    edge_model["graph"] |= {"inside": 1, "most_named": None, "tilts": "tilts"}
    edge_model["structure"] = {"degree": edge_model.pop("degree")}


def migrate_v2_to_v3(model: Record, tensors: Tensors) -> None:
    """Move the outcome coefficients into a record, with zero exposure and two-hop slopes and no refits."""
    outcome_model = model["outcomes"]
    if not outcome_model:
        return
    tensors["dose"] = np.zeros(12)
    coefficients = {key: outcome_model.pop(key) for key in ("shift", "saturation", "shares", "noise")}
    outcome_model["effects"] = coefficients | {"dose": "dose", "beyond": 0}
    outcome_model["refits"] = []


def migrate_v3_to_v4(model: Record, tensors: Tensors) -> None:
    """Rename the keys, add `type` tags, write out omitted defaults and add `group_share_response`."""
    _migrate_v3_value(model, "twin")


MIGRATIONS: dict[int, Callable[[Record, Tensors], None]] = {
    1: migrate_v1_to_v2,
    2: migrate_v2_to_v3,
    3: migrate_v3_to_v4,
}


def _migrate_v3_value(value: Any, tag: str) -> None:
    """Migrate a record, or a list of records, in place. The reader checks any other value.

    Args:
        value: Parsed JSON of version 3.
        tag: The version 4 tag of the records, or a key of `_V3_UNIONS`.
    """
    if isinstance(value, list):
        for item in value:
            _migrate_v3_value(item, tag)
    elif isinstance(value, dict):
        _migrate_v3_record(value, _infer_v3_tag(value, tag) if tag in _V3_UNIONS else tag)


def _migrate_v3_record(record: Record, tag: str) -> None:
    migrated: Record = {"type": tag}
    for old_key, field in _V3_FIELDS[tag].items():
        value = record.pop(old_key, field.default)
        if value is _REQUIRED:
            raise ValueError(f"`{tag}` lacks the key `{old_key}`")
        if field.tag:
            _migrate_v3_value(value, field.tag)
        migrated[field.key] = value.copy() if isinstance(value, list) else value
    if record:
        raise ValueError(f"`{tag}` has {len(record)} unknown keys")
    if tag == "outcome_coefficients":
        migrated["group_share_response"] = None
    record.update(migrated)


def _infer_v3_tag(record: Record, union: str) -> str:
    for distinguishing_key, tag in _V3_UNIONS[union].items():
        if distinguishing_key in record:
            return tag
    raise ValueError(f"a record matches no member of `{union}`")


_REQUIRED = object()


class _Field(NamedTuple):
    """What becomes of a key of version 3.

    Attributes:
        key: The version 4 key.
        tag: The tag or union of the records that the key holds, if it holds any.
        default: The value that readers of version 3 assumed if the key was absent.
    """

    key: str
    tag: str | None = None
    default: Any = _REQUIRED


# Version 3 had no tags, so each member of a union is recognized by a key that the others lack.
_V3_UNIONS = {
    "row_model_union": {
        "baseline": "tabular_diffusion",
        "ddpm": "tabular_ddpm",
        "generator": "wgan",
        "numbers": "sequential_trees",
    },
    "graph_model_union": {"denoiser": "graph_diffusion", "reach": "block_model"},
}

# By version 4 tag, then by version 3 key.
_V3_FIELDS = {
    "twin": {
        "schema": _Field("schema", "data_schema"),
        "unit_count": _Field("unit_count"),
        "group_count": _Field("group_count"),
        "units": _Field("unit_model", "unit_model"),
        "ties": _Field("edge_model", "edge_model"),
        "assignment": _Field("assignment_model", "assignment_model"),
        "pooled": _Field("is_pooled", default=False),
        "outcomes": _Field("outcome_model", "outcome_model", default=None),
        "caveats": _Field("caveats", default=[]),
        "generator": _Field("generator_name", default="diffusion"),
        "subsamples": _Field("subgraph_model", "subgraph_ddpm", default=None),
        "fingerprint": _Field("data_fingerprint", default=None),
    },
    "data_schema": {
        "covariates": _Field("covariates"),
        "adjusted": _Field("adjustment_covariates"),
        "unit": _Field("unit_column"),
        "group": _Field("group_column"),
        "eligible": _Field("eligibility_column"),
        "block": _Field("block_column"),
        "blocking": _Field("blocking", "blocking"),
        "ties": _Field("edge_direction"),
        "treatment": _Field("treatment", "column_metadata"),
        "outcome": _Field("outcome", "column_metadata"),
    },
    "column_metadata": {"name": _Field("name"), "labels": _Field("labels", default=[])},
    "blocking": {
        "name": _Field("column_name"),
        "kind": _Field("kind"),
        "numeric": _Field("has_numeric_labels"),
        "size": _Field("block_size", default=0),
    },
    "table_codec": {"columns": _Field("columns", "column_codec")},
    "column_codec": {
        "name": _Field("name"),
        "dtype": _Field("dtype"),
        "levels": _Field("levels"),
        "marginal": _Field("marginal", "marginal", default=None),
        "rule": _Field("derivation_rule", "derivation_rule", default=None),
    },
    "derivation_rule": {
        "source": _Field("source_column"),
        "cuts": _Field("thresholds"),
        "codes": _Field("level_codes"),
    },
    "marginal": {
        "scores": _Field("normal_scores"),
        "values": _Field("values"),
        "decimals": _Field("decimals"),
    },
    "unit_model": {
        "size": _Field("group_size_marginal", "marginal"),
        "log_sizes": _Field("log_size_range"),
        "group_codec": _Field("group_codec", "table_codec"),
        "unit_codec": _Field("unit_codec", "table_codec"),
        "axes": _Field("factor_loadings"),
        "groups": _Field("group_row_model", "tabular_diffusion"),
        "units": _Field("unit_row_model", "row_model_union"),
        "anchors": _Field("observed_group_factors", default=None),
    },
    "edge_model": {
        "structure": _Field("latent_structure", "latent_structure_model"),
        "graph": _Field("graph_model", "graph_model_union"),
        "weight": _Field("weight_model", "conditional_model"),
    },
    "latent_structure_model": {
        "degree": _Field("mean_degree", "group_rate_model"),
        "closure": _Field("transitivity", "group_rate_model", default=None),
        "sociability": _Field("log_relative_degree", "conditional_model", default=None),
        "communities": _Field("community_model", "community_model", default=None),
    },
    "community_model": {
        "per_unit": _Field("communities_per_unit", "group_rate_model"),
        "evenness": _Field("size_shape"),
        "axes": _Field("homophily_axes"),
        "pull": _Field("homophily_weights"),
    },
    "graph_diffusion": {
        "log_prior": _Field("dyad_log_prior"),
        "crossing_degree": _Field("between_group_degree"),
        "inside": _Field("within_community_share"),
        "most_named": _Field("max_out_degree"),
        "denoiser": _Field("denoiser", "checkpoint"),
        "tilts": _Field("guidance_coefficients"),
        "reciprocation": _Field("reciprocity_offset", default=0),
    },
    "block_model": {"reach": _Field("edge_scope_shares"), "states": _Field("dyad_state_shares")},
    "assignment_model": {
        "share": _Field("treated_share", "group_rate_model"),
        "tilt": _Field("propensity_network", "checkpoint"),
        "slopes": _Field("calibration_slopes", default=None),
    },
    "outcome_model": {
        "conditional": _Field("conditional_model", "conditional_model"),
        "scaler": _Field("exposure_scaler", "scaler"),
        "effects": _Field("coefficients", "outcome_coefficients"),
        "refits": _Field("refit_coefficients", "outcome_coefficients"),
        "arms": _Field("arm_calibration", "arm_calibration", default=None),
    },
    "outcome_coefficients": {
        "shift": _Field("linear_coefficients"),
        "dose": _Field("exposure_slopes"),
        "beyond": _Field("two_hop_slope"),
        "saturation": _Field("group_share_slope"),
        "noise": _Field("noise_model", "noise_model"),
        "shares": _Field("group_share_range", default=[0, 1]),
        "own_by_degree": _Field("degree_interaction_slope", default=0),
    },
    "noise_model": {
        "group": _Field("group_variance_share"),
        "neighbourhood": _Field("neighbourhood_variance_share"),
    },
    "arm_calibration": {
        "scaler": _Field("scaler", "scaler"),
        "shift": _Field("linear_coefficients"),
        "spread": _Field("noise_scales"),
    },
    "conditional_model": {
        "marginal": _Field("marginal", "marginal"),
        "model": _Field("row_model", "row_model_union"),
    },
    "group_rate_model": {"bands": _Field("size_bins"), "models": _Field("models", "conditional_model")},
    "tabular_diffusion": {
        "scaler": _Field("context_scaler", "scaler"),
        "baseline": _Field("baseline", "linear_gaussian"),
        "column_of_level": _Field("level_column_indices"),
        "log_prior": _Field("level_log_prior"),
        "exclusive": _Field("exclusive_level_pairs"),
        "denoiser": _Field("denoiser", "checkpoint"),
        "sampling_steps": _Field("sampling_step_count"),
        "margins": _Field("marginal_quantiles", default=None),
        "waves": _Field("fourier_frequencies", default=[]),
    },
    "linear_gaussian": {
        "intercept": _Field("intercept"),
        "slopes": _Field("slopes"),
        "root": _Field("cholesky_factor"),
    },
    "scaler": {
        "mean": _Field("mean"),
        "sd": _Field("standard_deviation"),
        "low": _Field("minimum"),
        "high": _Field("maximum"),
    },
    "checkpoint": {"weights": _Field("weights"), "steps": _Field("step_count")},
    "ddpm": {"epsilon": _Field("noise_predictor", "checkpoint")},
    "row_layout": {
        "mean": _Field("mean"),
        "sd": _Field("standard_deviation"),
        "levels": _Field("level_counts"),
        "context": _Field("context_scaler", "scaler"),
    },
    "tabular_ddpm": {"layout": _Field("layout", "row_layout"), "ddpm": _Field("ddpm", "ddpm")},
    "wgan": {"layout": _Field("layout", "row_layout"), "generator": _Field("generator", "checkpoint")},
    "sequential_trees": {
        "numbers": _Field("numeric_trees", "decision_tree"),
        "categories": _Field("categorical_trees", "decision_tree"),
    },
    "decision_tree": {
        "feature": _Field("split_features"),
        "threshold": _Field("split_thresholds"),
        "children": _Field("child_indices"),
        "summary": _Field("leaf_values"),
    },
    "subgraph_ddpm": {
        "size": _Field("node_count"),
        "codec": _Field("codec", "table_codec"),
        "mean": _Field("mean"),
        "sd": _Field("standard_deviation"),
        "ddpm": _Field("ddpm", "ddpm"),
        "cut": _Field("edge_threshold"),
        "weight": _Field("weight_marginal", "marginal"),
    },
}
