"""The columns that belong to the design: as a design states them, or as inferred from the data."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from knockon.analysis.design_check.column_names import is_group_name
from knockon.analysis.design_check.eligibility import find_eligibility_masks
from knockon.data import Experiment, Network
from knockon.data.columns import find_column, format_values
from knockon.data.values import is_binary, parse_binary
from knockon.designs import Cluster, Design, TwoStage
from knockon.designs.eligibility import get_eligibility_mask
from knockon.designs.two_stage_lottery import TwoStageLottery
from knockon.errors import DesignError
from knockon.numerics.arrays import Bools, Ints
from knockon.twins.columns.arms import encode_arms, find_lottery_arms, is_arm_column, is_saturation_column
from knockon.twins.columns.diagnostics import ColumnDiagnostic, InferredArms, InferredEligibility
from knockon.twins.columns.screening import Randomization, infer_randomizations, is_constant_within

MIN_CLUSTER_COUNT = 4  # a column with fewer levels, each with one treatment, is a copy of the assignment


@dataclass(frozen=True, eq=False)
class DesignRoles:
    """The parts of the design that a twin needs.

    Attributes:
        block_column: The column of blocks within which treatment was randomized.
        eligibility_column: The binary column that limits which units can be treated.
        eligibility_mask: The units that can be treated, shape (N,).
        cluster_column: The column of randomized clusters, unless those are the groups.
        input_columns: Other baseline columns that the design reads, such as probabilities.
        assignment_columns: Columns that name what was randomized, or are functions of the assignment. They
            are never covariates.
        arms: Each unit's arm index, shape (N,), if the groups were randomized to treated shares.
        randomizations: The randomizations of which every baseline column is independent.
        diagnostics: The roles that were inferred from the data rather than stated.
    """

    block_column: str | None
    eligibility_column: str | None
    eligibility_mask: Bools
    cluster_column: str | None = None
    input_columns: Sequence[str] = ()
    assignment_columns: Sequence[str] = ()
    arms: Ints | None = None
    randomizations: Sequence[Randomization] = ()
    diagnostics: Sequence[ColumnDiagnostic] = ()


def list_assignment_columns(design: Design, network: Network) -> list[str]:
    """Return the design's cluster column and arm column, if it has them."""
    names = []
    if isinstance(design, Cluster | TwoStage):
        names.append(design.cluster)
    if isinstance(design, TwoStage) and design.arm:
        names.append(design.arm)
    return [network.resolve_column(name) for name in names]


def read_roles(experiment: Experiment, design: Design) -> DesignRoles:
    """Return the roles that `design`, which assigned the experiment's treatment, states."""
    network = experiment.network
    treatment, _ = experiment.get_observations()
    design_columns = design.get_required_columns(network)
    lottery = design.lottery(network, treatment)
    block = _resolve_optional_column(network, design.block)
    eligible = _resolve_optional_column(network, design_columns.eligible)
    input_columns = [network.resolve_column(name) for name in design_columns.other_columns]
    assignment_columns = list_assignment_columns(design, network)
    cluster = network.resolve_column(design.cluster) if isinstance(design, Cluster) else None
    arms = find_lottery_arms(lottery, treatment) if isinstance(lottery, TwoStageLottery) else None

    if lottery.clusters is not None:
        # With few clusters no balance test detects a copy of the assignment, so copies are matched exactly.
        conditions = treatment if arms is None else arms
        assignment_columns += [
            name
            for name in network.units
            if name not in (block, eligible, *input_columns)
            and (
                _is_function_of(network.units[name][lottery.eligible], conditions[lottery.eligible])
                or is_saturation_column(network, treatment, name)
            )
        ]
    return DesignRoles(
        block_column=block,
        eligibility_column=eligible,
        eligibility_mask=get_eligibility_mask(network, eligible),
        cluster_column=None if cluster == network.group else cluster,
        input_columns=input_columns,
        assignment_columns=assignment_columns,
        arms=arms,
        randomizations=[Randomization(lottery, treatment)] if lottery.has_known_probabilities else [],
    )


def infer_roles(experiment: Experiment, block: str | None, eligible: str | None) -> DesignRoles:
    """Return the roles that `block` and `eligible` state, and infer the others from the columns.

    Raises:
        DesignError: If the treatment contradicts `block` or `eligible`.
    """
    network = experiment.network
    treatment = experiment.treatment
    is_block_stated = bool(block)
    block = _resolve_optional_column(network, block) or find_column("block", network.units)
    eligible = _resolve_optional_column(network, eligible) or _find_named_eligibility_column(experiment)
    if treatment is None:
        return DesignRoles(block, eligible, get_eligibility_mask(network, eligible))

    diagnostics: list[ColumnDiagnostic] = []
    if not eligible:
        eligible = _infer_eligibility_column(network, treatment)
        if eligible:
            diagnostics.append(InferredEligibility(eligible))
    is_eligible = get_eligibility_mask(network, eligible)
    if (is_ineligible_treated := treatment & ~is_eligible).any():
        unit_ids = format_values(network.units.index[is_ineligible_treated])
        raise DesignError(f"Units {unit_ids} are treated but not {eligible!r}.")

    block, cluster = _infer_block_and_cluster(network, treatment, is_eligible, block, is_block_stated)
    candidates = [name for name in network.units if name not in (network.group, block, eligible, cluster)]
    arm_columns = [name for name in candidates if is_arm_column(network, treatment, name)]
    randomizations = list(infer_randomizations(network, treatment, block, eligible, cluster))
    arms = None
    is_blocked_by_group = block is not None and block == network.group
    if arm_columns and not is_blocked_by_group:
        arms = encode_arms(network, treatment, arm_columns[0])
        diagnostics.append(InferredArms(arm_columns[0]))
    return DesignRoles(
        block_column=block,
        eligibility_column=eligible,
        eligibility_mask=is_eligible,
        cluster_column=cluster,
        assignment_columns=[*arm_columns, cluster] if cluster else arm_columns,
        arms=arms,
        randomizations=randomizations,
        diagnostics=diagnostics,
    )


def _resolve_optional_column(network: Network, name: str | None) -> str | None:
    return network.resolve_column(name) if name else None


def _is_function_of(values: pd.Series, conditions: Bools | Ints) -> bool:
    """Return whether `values` varies, and `conditions` determines it."""
    return values.nunique() > 1 and is_constant_within(values, conditions)


def _infer_block_and_cluster(
    network: Network, treatment: Bools, is_eligible: Bools, block: str | None, is_block_stated: bool
) -> tuple[str | None, str | None]:
    """Return the block column and the cluster column.

    A column that is only named "block" becomes the cluster column if treatment is constant within it.
    """
    if block and _is_assigned_by_cluster(network, treatment, is_eligible, block):
        if is_block_stated:
            raise DesignError(
                f"No block in column {block!r} has both treated and untreated eligible units, so there is no "
                "effect to learn within blocks. If they are clusters, name the column with `group` instead."
            )
        return None, None if block == network.group else block

    # A twin generates only one partition besides its groups, and blocks take precedence over clusters.
    if block not in (None, network.group):
        return block, None
    cluster = find_column("cluster", network.units) or _find_cluster_column(network, treatment, is_eligible)
    if not cluster or cluster == network.group:
        return block, None
    return block, cluster if _is_assigned_by_cluster(network, treatment, is_eligible, cluster) else None


def _is_assigned_by_cluster(network: Network, treatment: Bools, is_eligible: Bools, name: str) -> bool:
    """Return whether all eligible units with the same value in column `name` have the same treatment."""
    return is_constant_within(treatment[is_eligible], network.units[name][is_eligible])


def _find_cluster_column(network: Network, treatment: Bools, is_eligible: Bools) -> str | None:
    """Return the coarsest column that has a grouping's name, such as "village", and determines treatment."""
    if network.group and _is_assigned_by_cluster(network, treatment, is_eligible, network.group):
        return None
    has_group_name = [is_group_name(name) for name in network.units]
    level_counts = network.units.loc[:, has_group_name].nunique().sort_values()
    for name in level_counts.index[level_counts.between(MIN_CLUSTER_COUNT, len(network) // 2)]:
        if _is_assigned_by_cluster(network, treatment, is_eligible, name):
            return name
    return None


def _find_named_eligibility_column(experiment: Experiment) -> str | None:
    """Return the complete binary column named "eligible", if no unit outside it was treated."""
    units = experiment.network.units
    name = find_column("eligible", units)
    if not name or not is_binary(units[name]):
        return None
    indicator = parse_binary(units[name])
    if not indicator.any() or np.isnan(indicator).any():
        return None
    if experiment.treatment is not None and not indicator[experiment.treatment].all():
        return None
    return name


def _infer_eligibility_column(network: Network, treatment: Bools) -> str | None:
    """Return a binary column that evidently limited which units were treated.

    A column that is constant within groups is not a candidate, because it could mark a control arm.
    """
    varies_within_groups = (network.units.groupby(network.groups).nunique() > 1).any()
    candidates = Network.without_ties(network.units.loc[:, varies_within_groups], None)
    probabilities = np.full(len(network), treatment.mean())
    return next(iter(find_eligibility_masks(candidates, treatment, probabilities)), None)
