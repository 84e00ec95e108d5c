"""The base classes of designs and lotteries.

A `Design` states an assignment rule in terms of column names. Applying it to a network gives a `Lottery`: the
probability distribution of the assignments of that network's N units, in B blocks.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from knockon.data import Network
from knockon.data.columns import format_values
from knockon.data.values import format_label
from knockon.designs.eligibility import get_eligibility_mask
from knockon.designs.errors import ImpossibleAssignmentError
from knockon.designs.reference_draws import choose_reference_draw_count, sample_reference_bits
from knockon.errors import DesignError, InputError
from knockon.numerics.arrays import Bools, Floats, Ints

# The block or cluster code of a unit that cannot be treated.
INELIGIBLE = -1


@dataclass(frozen=True, eq=False)
class Lottery(ABC):
    """A distribution of assignments. A subclass must implement `draw` and `describe`.

    Attributes:
        blocks: The zero-based block of each unit, or `INELIGIBLE`, shape (N,).
        is_dependent_within_blocks: Whether the treatments within a block depend on one another.
        has_known_probabilities: Whether estimators may use the treatment probabilities.
    """

    blocks: Ints
    is_dependent_within_blocks: ClassVar[bool] = True
    has_known_probabilities: ClassVar[bool] = True

    @abstractmethod
    def draw(self, reps: int, rng: np.random.Generator) -> Bools:
        """Draw `reps` independent assignments, shape (reps, N)."""

    @abstractmethod
    def describe(self) -> str:
        """Describe the lottery in a phrase, for summaries."""

    @property
    def method_name(self) -> str:
        """The adjective for this kind of randomization, such as "complete"."""
        return "custom"

    def draw_with_arms(self, reps: int, rng: np.random.Generator) -> tuple[Bools, Ints | None]:
        """Draw the same assignments as `draw`, with the arms of the C clusters.

        Returns:
            The assignments, shape (reps, N), and the arms, shape (reps, C), or None for a single stage.
        """
        return self.draw(reps, rng), None

    def chances(self, most: int) -> Floats | None:
        """Tabulate the joint probabilities of the treatments within each block.

        Args:
            most: The maximum number of untreated units to tabulate.

        Returns:
            An array of shape (B, 3, most + 1), whose entry [b, t, u] is the probability that t given units
            of block b are treated and u others are not. None unless the blocks are independent and the
            units within a block are exchangeable.
        """
        return None

    @cached_property
    def eligible(self) -> Bools:
        """Whether each unit can be treated, shape (N,)."""
        return self.blocks != INELIGIBLE

    @cached_property
    def units_by_block(self) -> Ints:
        """The indices of the eligible units, sorted by block."""
        ineligible_count = np.sum(~self.eligible)
        return np.argsort(self.blocks, kind="stable")[ineligible_count:]

    @cached_property
    def block_sizes(self) -> Ints:
        """The number of eligible units in each block, shape (B,)."""
        return np.bincount(self.blocks[self.eligible])

    @cached_property
    def probabilities(self) -> Floats:
        """The treatment probability of each unit, shape (N,)."""
        if (joint_probabilities := self.chances(0)) is not None:
            return np.where(self.eligible, joint_probabilities[self.blocks, 1, 0], 0.0)
        return np.bitwise_count(self.reference_bits).sum(axis=1) / self.reference_draw_count

    @property
    def randomization_unit_probabilities(self) -> Floats:
        """The treatment probabilities, each divided by the size of its randomization unit, shape (N,).

        Their sum over a set of units is the expected number of treated randomization units in that set.
        """
        return self.probabilities

    @property
    def clusters(self) -> Ints | None:
        """The cluster of each unit, shape (N,), or None if units are assigned individually."""
        return None

    @property
    def assigns_whole_clusters(self) -> bool:
        """Whether the design assigns one treatment to all eligible units of a cluster."""
        clusters = self.clusters
        return clusters is not None and bool(np.bincount(clusters[self.eligible]).max() > 1)

    @property
    def has_latent_arms(self) -> bool:
        """Whether treatments are correlated within clusters through arms that the design does not state."""
        return False

    @property
    def randomization_units(self) -> tuple[Ints, Lottery]:
        """The entities that are randomized: units or clusters.

        A pair: the randomization unit of each unit, or `INELIGIBLE`, shape (N,); and their lottery.
        """
        return np.where(self.eligible, np.arange(len(self.blocks)), INELIGIBLE), self

    @property
    def reference_draw_count(self) -> int:
        """The number of draws in `reference_bits`."""
        return choose_reference_draw_count(len(self.blocks))

    @cached_property
    def reference_bits(self) -> Ints:
        """Packed draws for Monte Carlo probabilities, shape (N, W). They are the same on every run."""
        return sample_reference_bits(self.draw, len(self.blocks))

    def draw_conditional(self, treatment: Bools, fixed: Bools, reps: int, rng: np.random.Generator) -> Bools:
        """Draw assignments, shape (reps, N), conditional on `treatment` at the units that `fixed` marks."""
        raise InputError(
            "A conditional test needs a design that can be sampled conditionally, not given draws."
        )

    def check_known_probabilities(self, purpose: str) -> Self:
        """Return the lottery, or raise InputError if it is observational. `purpose` opens the message."""
        if not self.has_known_probabilities:
            raise InputError(f"{purpose} rests on randomization, so `design` must not be observational.")
        return self

    def check_assignment(self, treatment: Bools, ids: pd.Index) -> None:
        """Raise DesignError if `treatment` has probability zero. The message names units by their `ids`."""
        if (is_invalid := treatment & (self.probabilities == 0)).any():
            raise ImpossibleAssignmentError(
                f"units {format_values(ids[is_invalid])} are treated but not eligible."
            )
        if (is_invalid := ~treatment & (self.probabilities == 1)).any():
            raise ImpossibleAssignmentError(
                f"units {format_values(ids[is_invalid])} are untreated but have treatment probability 1."
            )


class DesignColumns(NamedTuple):
    """The columns that a simulated population must have for a design to apply to it.

    Attributes:
        block: The column of blocks, which the simulation generates anew.
        eligible: The eligibility column.
        other_columns: Any further columns that the design reads.
    """

    block: str | None
    eligible: str | None
    other_columns: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Design(ABC):
    """An assignment rule. It refers to columns by name, so it applies to real and simulated units alike.

    Attributes:
        block: The column whose values are randomized separately.
        eligible: A binary column. Units where it is false are never treated, but stay in the network.
        assigns_individually: Whether units are assigned individually, so that unspecified parameters can be
            inferred from any assignment.
    """

    block: str | None = None
    eligible: str | None = None
    assigns_individually: ClassVar[bool] = True

    @abstractmethod
    def lottery(self, network: Network, treatment: Bools | None = None) -> Lottery:
        """Apply the rule to `network`. Unspecified parameters are inferred from `treatment`, shape (N,)."""

    @property
    def kind(self) -> str:
        """A short name for tables, such as "graph-cluster"."""
        return re.sub(r"\B([A-Z])", r"-\1", type(self).__name__).lower()

    @property
    def treated_share(self) -> float | None:
        """The treated share of the eligible units, or None if the rule does not state one."""
        p = getattr(self, "p", None)
        return float(p) if isinstance(p, Real) else None

    def resolve_parameters(self, network: Network, treatment: Bools) -> Self:
        """Return the design with the parameters inferred from `treatment`, for use on other units."""
        return self

    def get_required_columns(self, network: Network) -> DesignColumns:
        """Return the columns that a simulated population needs for this design."""
        return DesignColumns(self.block, self.eligible)

    @property
    def column_names(self) -> list[str]:
        """The string parameters of this design and of its nested designs, which may be column names."""
        values = list[object]()
        for value in vars(self).values():
            values.extend(value if isinstance(value, list | tuple) else [value])
        direct_names = [value for value in values if isinstance(value, str)]
        nested_names = [name for value in values if isinstance(value, Design) for name in value.column_names]
        return direct_names + nested_names

    def factorize_blocks(self, network: Network) -> tuple[Ints, list[str]]:
        """Return the block of each unit, or `INELIGIBLE`, shape (N,), and the labels of the blocks."""
        return factorize_column(network, self.block, get_eligibility_mask(network, self.eligible))

    def _format_description(self, method_name: str, p: object) -> str:
        details = []
        if p:
            details.append(f"p = {p}")
        if self.block:
            details.append(f"within {self.block}")
        if self.eligible:
            details.append(f"among units marked {self.eligible}")
        description = f"{method_name} randomization"
        return f"{description} ({', '.join(details)})" if details else description


def factorize_column(network: Network, column: str | None, mask: Bools) -> tuple[Ints, list[str]]:
    """Number the values of a column in order of first appearance.

    Args:
        network: The network whose table of units has the column.
        column: The column's name. With None, all units have one value.
        mask: The units to number, shape (N,). The others get `INELIGIBLE`.

    Returns:
        The code of each unit, shape (N,), and the label of each code.
    """
    if column is None:
        return np.where(mask, 0, INELIGIBLE), ["all"]
    values = network.get_column(column)
    codes, levels = pd.factorize(values if mask.all() else values.where(mask))
    if (is_missing := mask & (codes < 0)).any():
        raise InputError(f"Column {column!r} is missing for units {format_values(values.index[is_missing])}.")
    return codes, [format_label(level) for level in levels.tolist()]


def collapse_to_clusters(values: Ints, clusters: Ints, quantity: str, ids: pd.Index) -> Ints:
    """Return the value of each cluster, or raise DesignError if `values` vary within a cluster.

    Args:
        values: The value of each unit, shape (N,).
        clusters: The cluster of each unit, shape (N,). Units with a negative code are ignored.
        quantity: What the values are, such as "block", for the error message.
        ids: The unit ids, for the error message.
    """
    has_cluster = clusters >= 0
    cluster_values = np.zeros(clusters.max() + 1, dtype=values.dtype)
    cluster_values[clusters[has_cluster]] = values[has_cluster]
    if (differs := has_cluster & (cluster_values[clusters] != values)).any():
        raise DesignError(
            f"The units of a cluster must have one {quantity}, but units {format_values(ids[differs])} "
            "differ from others in their cluster. Check `cluster` and `eligible`."
        )
    return cluster_values


def check_share(p: float) -> None:
    """Raise InputError unless `p` is a number strictly between 0 and 1."""
    if not isinstance(p, Real):
        raise InputError(
            f"`p` must be a number, not {type(p).__name__}. Put unit-level probabilities in a column."
        )
    if not 0 < p < 1:
        raise InputError(f"`p` must lie strictly between 0 and 1, not {p}.")
