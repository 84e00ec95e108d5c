"""The options that state a design."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from itertools import product
from typing import Annotated, Any, Literal, Self

from cyclopts import Parameter

import knockon as ko
from knockon.cli.flags import format_flag
from knockon.cli.parsing import parse_floats, parse_names
from knockon.cli.user_functions import resolve_function
from knockon.errors import InputError

UNIT_LEVEL_OPTIONS = {"p", "block", "eligible"}
TWO_STAGE_OPTIONS = {
    "cluster",
    "coins",
    "arm",
    "saturations",
    "shares",
    "inner",
    "cluster_block",
    "inner_cluster",
}
OPTIONS_BY_DESIGN = {
    "bernoulli": UNIT_LEVEL_OPTIONS,
    "complete": UNIT_LEVEL_OPTIONS,
    "blocked": UNIT_LEVEL_OPTIONS,
    "cluster": UNIT_LEVEL_OPTIONS | {"cluster", "coins"},
    "graph-cluster": UNIT_LEVEL_OPTIONS | {"cluster_size", "coins"},
    "two-stage": TWO_STAGE_OPTIONS | {"block", "eligible"},
    "draws": {"draws"},
    "observational": {"eligible"},
}


@Parameter(name="*", group="Design")
@dataclass(frozen=True, kw_only=True)
class BlockOptions:
    block: str | None = None
    "The column whose values were randomized separately."
    eligible: str | None = None
    "The yes/no column of units that could be treated."


@Parameter(name="*", group="Design")
@dataclass(frozen=True, kw_only=True)
class DesignOptions(BlockOptions):
    design: str | None = None
    (
        "How treatment is assigned, which is never guessed: bernoulli, complete, blocked, cluster, "
        "graph-cluster, two-stage, draws or observational. For roll-outs, staggered, bernoulli or switchback."
    )
    p: str | None = None
    "The treated share or, for bernoulli, a column of probabilities. Without it, counts are as in the data."
    cluster: Annotated[tuple[str, ...], Parameter(show_default=False)] = ()
    (
        "The column of clusters; by default the groups. For study, compare and plan it may instead, or "
        "again, be the address of a Dask scheduler to run on, as tcp://host:8786."
    )
    cluster_size: int | None = None
    "For graph-cluster, the most units in a cluster; by default 20."
    coins: bool = False
    "Assign each cluster independently, rather than a fixed number of them."
    arm: str | None = None
    "For two-stage, the column that gives each cluster's arm."
    saturations: str | None = None
    "For two-stage, each arm's treated share, as 0,0.5. By default as in the data."
    shares: str | None = None
    (
        "For two-stage, each arm's share of the clusters. For a roll-out, each stage's treated share, with "
        "a slash between schedules."
    )
    cluster_block: str | None = None
    "For two-stage, the column within which clusters were assigned. Then --block is for units in a cluster."
    inner: Literal["complete", "bernoulli"] | None = None
    "For two-stage, how units are assigned within a cluster; by default complete."
    inner_cluster: str | None = None
    "For two-stage, the column of smaller clusters, such as classes, that are assigned within a cluster."
    draws: str | None = None
    "A file of equally likely assignments, or a function that draws one, as FILE.py:NAME."

    @property
    def is_given(self) -> bool:
        return self != DesignOptions()

    @property
    def given_options(self) -> set[str]:
        """The names of the options that were given, other than --design."""
        return {field.name for field in fields(self) if getattr(self, field.name) != field.default} - {
            "design"
        }

    def split_scheduler_address(self) -> tuple[Self, str | None]:
        """Return these options without the Dask address that --cluster may give, and that address."""
        addresses = [value for value in self.cluster if "://" in value]
        if len(addresses) > 1:
            raise InputError(f"--cluster takes one address, not {len(addresses)}.")
        columns = tuple(value for value in self.cluster if value not in addresses)
        return replace(self, cluster=columns), next(iter(addresses), None)

    def build_designs(
        self, layout: str | None = None, columns: Collection[str] = ()
    ) -> list[ko.designs.Design]:
        """Return a design for each kind in --design and each share in --p, with the options that apply."""
        kinds = parse_names(self.design) or [""]
        options_by_kind = {kind: self._list_effective_options(kind) for kind in kinds}
        if {"blocked", "complete"} <= set(kinds):
            options_by_kind["complete"] -= {"block"}
        all_options = set[str]().union(*options_by_kind.values())
        shares: Sequence[str | None] = parse_names(self.p) or (None,)
        variants = []
        for kind, share in product(kinds, shares):
            defaults = {name: getattr(DesignOptions, name) for name in all_options - options_by_kind[kind]}
            variant = replace(self, design=kind or None, p=share)
            variants.append(replace(variant, **defaults))
        return [variant.build_design(layout, columns) for variant in dict.fromkeys(variants)]

    def build_design(
        self, layout: str | None = None, columns: Collection[str] = (), *, models_blocks: bool = False
    ) -> ko.designs.Design:
        """Return the one design that the options state.

        Args:
            layout: The value of --layout, which has a default design.
            columns: The names of the data's columns.
            models_blocks: Whether the command uses --block even where it cannot change the assignment.
        """
        if layout and not self.is_given:
            return ko.designs.paluck()
        self._check_options(models_blocks)
        return self._resolve_group_column(columns)._construct_design()

    def _check_options(self, models_blocks: bool) -> None:
        """Raise unless the kind of design is known and every given option has an effect on it."""
        if self.design is None or self.design not in OPTIONS_BY_DESIGN:
            advice = (
                f"Say how treatment is assigned, with --design and one of {', '.join(OPTIONS_BY_DESIGN)}."
            )
            raise InputError(f"There is no design {self.design!r} here. {advice}" if self.design else advice)
        _, address = self.split_scheduler_address()
        if address:
            raise InputError(
                f"Only study, compare and plan can run on a scheduler; got --cluster {address!r}."
            )
        if foreign_options := self.given_options - OPTIONS_BY_DESIGN[self.design]:
            raise InputError(
                f"{format_flag(min(foreign_options))} does not belong to --design {self.design}."
            )
        unused_options = self.given_options - self._list_effective_options(self.design)
        if models_blocks and self.design != "two-stage":
            unused_options.discard("block")
        if unused_options:
            raise InputError(
                f"{format_flag(min(unused_options))} has no effect on independent assignment, whose "
                "probability is the same in every block. Leave it out, or state a design that fixes each "
                "block's count."
            )
        if len(self.cluster) > 1:
            raise InputError(f"--cluster takes one column, not {len(self.cluster)}.")

    def _list_effective_options(self, kind: str) -> set[str]:
        """Return the options that change the assignment under this `kind` of design."""
        options = set(OPTIONS_BY_DESIGN.get(kind, ()))
        is_independent = (
            kind == "bernoulli"
            or (kind == "cluster" and self.coins)
            or (kind == "two-stage" and self.inner == "bernoulli")
        )
        if is_independent:
            options.discard("block")
        if self.coins:
            options.discard("cluster_block")
        return options

    def _resolve_group_column(self, columns: Collection[str]) -> Self:
        """In options that cannot mean the groups, map "group" to the column that the reader renamed."""
        from knockon.data.columns import RENAMED_COLUMN_PREFIX, find_column

        renamed_column = find_column(f"{RENAMED_COLUMN_PREFIX}group", columns)
        if not renamed_column or find_column("group", columns):
            return self
        changes: dict[str, Any] = {
            name: renamed_column
            for name in ("eligible", "arm", "p", "inner_cluster")
            if find_column("group", [getattr(self, name) or ""])
        }
        return replace(self, **changes)

    def _construct_design(self) -> ko.designs.Design:
        designs = ko.designs
        shared: dict[str, Any] = {"block": self.block, "eligible": self.eligible}
        match self.design:
            case "bernoulli":
                return designs.Bernoulli(self._parse_probability(), **shared)
            case "complete":
                return designs.Complete(self._parse_share(), **shared)
            case "blocked":
                return designs.Complete(
                    self._parse_share(), block=self.block or "group", eligible=self.eligible
                )
            case "cluster":
                return designs.Cluster(
                    self._parse_share(), cluster=self._cluster_column, coins=self.coins, **shared
                )
            case "graph-cluster":
                size = designs.GraphCluster.size if self.cluster_size is None else self.cluster_size
                return designs.GraphCluster(self._parse_share(), size=size, coins=self.coins, **shared)
            case "two-stage":
                return self._construct_two_stage_design()
            case "observational":
                return designs.Observational(eligible=self.eligible)
        if self.draws is None:
            raise InputError("Name the file of draws with --draws.")
        return designs.Draws(resolve_function(self.draws))

    def _construct_two_stage_design(self) -> ko.designs.Design:
        designs = ko.designs
        is_independent = self.inner == "bernoulli"
        inner: Any
        if self.inner_cluster:
            inner = designs.Cluster(cluster=self.inner_cluster, block=self.block, coins=is_independent)
        elif is_independent:
            inner = designs.Bernoulli(0.5)  # each arm's saturation replaces this probability
        else:
            inner = designs.Complete(block=self.block)
        return designs.TwoStage(
            parse_floats(self.saturations, "--saturations"),
            inner=inner,
            cluster=self._cluster_column,
            arm=self.arm,
            shares=parse_floats(self.shares, "--shares"),
            coins=self.coins,
            block=self.cluster_block,
            eligible=self.eligible,
        )

    @property
    def _cluster_column(self) -> str:
        return self.cluster[0] if self.cluster else "group"

    def _parse_share(self) -> float | None:
        shares = parse_floats(self.p, "--p")
        if shares is None:
            return None
        if len(shares) > 1:
            raise InputError(f"--p takes one number, such as 0.5, not {self.p!r}.")
        return shares[0]

    def _parse_probability(self) -> float | str:
        """Return a Bernoulli design's probability, or the name of its column."""
        if self.p is None:
            raise InputError("A Bernoulli design needs the probability of treatment, --p.")
        is_column = self.p.lstrip()[:1].isalpha() or self.p.startswith("_")
        if is_column:
            return self.p
        return self._parse_share() or 0
