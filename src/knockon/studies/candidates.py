"""The candidate designs, schedules and sizes that a plan evaluates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from knockon.data import Network
from knockon.designs import (
    Bernoulli,
    Cluster,
    Complete,
    Design,
    GraphCluster,
    Rerandomized,
    Schedule,
    Staggered,
    TwoStage,
)
from knockon.designs.base import check_share
from knockon.errors import InputError
from knockon.estimands.contrasts import GLOBAL
from knockon.estimators import Options
from knockon.estimators.registry import select_functions
from knockon.exposures import Exposure
from knockon.simulation.scenarios import OneOrMany, ensure_list
from knockon.studies.power import EFFECT_SCALES
from knockon.worlds import Assumed, Population, PopulationSpec, World

DEFAULT_EXPERIMENT_REPLICATION_COUNT = 500
DEFAULT_ROLLOUT_REPLICATION_COUNT = 100
DEFAULT_TREATED_SHARES = (0.1, 0.3, 0.5)

# The default number of populations gives this many clusters in total, within the two bounds.
TARGET_TOTAL_CLUSTER_COUNT = 600
MIN_POPULATION_COUNT = 5
MAX_POPULATION_COUNT = 100

# The default sizes are multiples of the world's own size. A large world is not enlarged further.
SMALL_WORLD_SIZE_FACTORS = (0.5, 1, 2, 4)
LARGE_WORLD_SIZE_FACTORS = (0.25, 0.5, 1)
MAX_SMALL_WORLD_UNIT_COUNT = 3000
# The size of the population that is drawn to test whether a world can be resized.
MAX_PROBE_SIZES = {"groups": 2, "size": 100}

DEFAULT_CAP = 0.5
# Each stage's treated share in the default schedules, as a fraction of `cap`.
STAGE_FRACTIONS = {
    "immediate": (1,),
    "two-step": (1 / 2, 1),
    "linear": (1 / 4, 2 / 4, 3 / 4, 1),
    "doubling": (1 / 8, 1 / 4, 1 / 2, 1),
    "late": (1 / 4, 1 / 4, 1 / 4, 1),
    "early": (1 / 2, 1, 1, 1),
}


@dataclass(frozen=True)
class Candidates:
    """The alternatives that a plan crosses, and the defaults for its kind of world.

    Attributes:
        designs: The designs or schedules.
        sizes: The alternatives for `groups` and `size`, as keyword arguments of `build_scenarios`.
        effect_scales: The multiples of the world's effect to simulate.
        replication_count: The default of `reps`.
        choose_population_count: Gives the default of `populations` for a population size.
        estimators: The default of `estimators`.
        options: The analysis options that the plan fixes.
    """

    designs: Sequence[Design | Schedule]
    sizes: dict[str, Any]
    effect_scales: Sequence[float]
    replication_count: int
    choose_population_count: Callable[[PopulationSpec], int]
    estimators: list[str] | None = None
    options: Options = field(default_factory=Options)


def build_experiment_candidates(
    world: World,
    designs: Sequence[str | Design] | None,
    *,
    p: OneOrMany[float] | None,
    block: str | None,
    eligible: str | None,
    groups: OneOrMany[int | None],
    size: OneOrMany[int | None],
    exposure: Exposure | None,
) -> Candidates:
    """Return the candidates for a one-period experiment. The parameters are those of `plan`."""
    largest_spec = PopulationSpec(groups=_find_largest_count(groups), size=_find_largest_count(size))
    reference = world.draw(largest_spec, np.random.default_rng(0))
    # This raises if the world has no outcomes.
    reference.compute_outcome_mask()
    shares = None if p is None else ensure_list(p)
    candidate_designs = _build_designs(designs, shares, block, eligible, reference)
    sizes: dict[str, Any] = {"groups": groups, "size": size}
    if largest_spec.is_default:
        sizes = _choose_default_sizes(world, reference.network)
    options = Options(contrasts=[GLOBAL])
    if exposure is None and isinstance(world, Assumed) and not reference.network.undirected_adjacency.nnz:
        # Without ties, an assumed world has no spillover.
        options["exposure"] = "own"
    return Candidates(
        candidate_designs,
        sizes,
        EFFECT_SCALES,
        DEFAULT_EXPERIMENT_REPLICATION_COUNT,
        partial(_choose_population_count, reference.network),
        options=options,
    )


def build_rollout_candidates(
    schedules: Sequence[Schedule] | None,
    *,
    cap: float | None,
    durations: Mapping[str, int],
    groups: OneOrMany[int | None],
    size: OneOrMany[int | None],
) -> Candidates:
    """Return the candidates for a roll-out.

    The intervals of the method `auto` widen with the effect, so no minimum detectable effect is computed,
    and only the effect scales 0 and 1 are needed.

    Args:
        durations: The values of `periods` and `baseline` that were given. The rest are as in `plan`.
    """
    return Candidates(
        _build_schedules(schedules, cap, durations),
        sizes={"groups": groups, "size": size},
        effect_scales=(0, 1),
        replication_count=DEFAULT_ROLLOUT_REPLICATION_COUNT,
        choose_population_count=lambda _: MIN_POPULATION_COUNT,
        estimators=["auto"],
    )


def _find_largest_count(counts: OneOrMany[int | None]) -> int | None:
    return max(int(count or 0) for count in ensure_list(counts)) or None


def _build_two_stage_design(p: float, eligible: str | None) -> Design:
    """Return a design with two saturations, symmetric around `p`."""
    half_range = min(p, 1 - p) / 2
    return TwoStage([round(p - half_range, 9), round(p + half_range, 9)], eligible=eligible)


DESIGN_FACTORIES: dict[str, Callable[..., Design]] = {
    "bernoulli": Bernoulli,
    "complete": Complete,
    "blocked": Complete,
    "cluster": Cluster,
    "graph-cluster": GraphCluster,
    "two-stage": _build_two_stage_design,
}


def _build_designs(
    requested: Sequence[str | Design] | None,
    shares: Sequence[float] | None,
    block: str | None,
    eligible: str | None,
    reference: Population,
) -> list[Design]:
    """Return each named design at each of `shares`, followed by the `requested` design objects.

    `block` and `eligible` default to those of the `reference` population's own design.
    """
    reference_design = reference.usual_design or Complete()
    eligible = eligible or reference_design.eligible
    block_column = block or _choose_default_block(reference.network, reference_design)
    if requested is None:
        requested = _list_default_design_names(reference.network, has_blocks=bool(block_column))
    names = _normalize_design_names([item for item in requested if isinstance(item, str)])
    if shares is not None and not names:
        raise InputError("`p` applies only to designs given by name. A design object has its own share.")
    if "blocked" in names and not block_column:
        raise InputError("A blocked design needs groups, or a column of blocks. See `group` and `block`.")
    if block and "blocked" not in names:
        raise InputError(f"`block` applies only to the design named blocked; got {block!r}.")
    for share in shares or ():
        check_share(share)

    designs = []
    for name, share in product(names, shares or DEFAULT_TREATED_SHARES):
        blocking = {"block": block_column} if name == "blocked" else {}
        designs.append(DESIGN_FACTORIES[name](share, eligible=eligible, **blocking))
    for item in requested:
        if not isinstance(item, str):
            designs.append(replace(item, eligible=item.eligible or eligible))
    return designs


def _normalize_design_names(names: Sequence[str]) -> list[str]:
    """Return the distinct keys of `DESIGN_FACTORIES` for `names`, in the given order."""
    return list(
        dict.fromkeys(key for name in names for key in select_functions([name], DESIGN_FACTORIES, "design"))
    )


def _choose_default_block(network: Network, reference_design: Design) -> str | None:
    if reference_design.block and reference_design.block != network.group:
        return reference_design.block
    return "group" if network.group_count > 1 else None


def _list_default_design_names(network: Network, has_blocks: bool) -> list[str]:
    names = ["bernoulli", "blocked" if has_blocks else "complete"]
    if network.undirected_adjacency.nnz:
        names.append("graph-cluster")
    if network.group_count > 1:
        names.extend(["cluster", "two-stage"])
    return names


def _build_schedules(
    requested: Sequence[Schedule] | None, cap: float | None, durations: Mapping[str, Any]
) -> list[Schedule]:
    """Return the `requested` schedules or, by default, several that end at the treated share `cap`."""
    if cap is not None and not 0 < cap <= 1:
        raise InputError(f"`cap` must be above 0 and at most 1, not {cap}.")
    if requested is not None:
        for schedule in requested:
            if cap is not None and schedule.treated_share > cap:
                raise InputError(f"`cap` is {cap:g}, but {schedule} treats a larger share.")
        return [replace(schedule, **durations) for schedule in requested]
    stage_shares = {
        name: tuple(round((cap or DEFAULT_CAP) * fraction, 4) for fraction in fractions)
        for name, fractions in STAGE_FRACTIONS.items()
    }
    staggered = [Staggered(shares, **durations) for shares in stage_shares.values()]
    return [*staggered, Rerandomized(stage_shares["linear"], **durations)]


def _choose_population_count(reference_network: Network, spec: PopulationSpec) -> int:
    """Return more populations for fewer clusters, where a design's precision varies most between them."""
    cluster_count: float = spec.groups or reference_network.group_count
    if cluster_count <= 1:
        cluster_count = (spec.size or len(reference_network)) / GraphCluster.size
    return int(
        np.clip(TARGET_TOTAL_CLUSTER_COUNT / cluster_count, MIN_POPULATION_COUNT, MAX_POPULATION_COUNT)
    )


def _choose_default_sizes(world: World, reference_network: Network) -> dict[str, list[int]]:
    """Return alternatives for `groups` or, without groups, for `size`. A world of fixed size has none."""
    if reference_network.group_count > 1:
        axis = "groups"
        reference_size = reference_network.group_count
    else:
        axis = "size"
        reference_size = len(reference_network)
    is_small = len(reference_network) <= MAX_SMALL_WORLD_UNIT_COUNT
    factors = SMALL_WORLD_SIZE_FACTORS if is_small else LARGE_WORLD_SIZE_FACTORS
    sizes = sorted({max(round(reference_size * factor), 2) for factor in factors})
    probe_size: dict[str, Any] = {axis: min(sizes[0], MAX_PROBE_SIZES[axis])}
    try:
        world.draw(PopulationSpec(**probe_size), np.random.default_rng(0))
    except InputError:
        return {}
    return {axis: sizes}
