"""A design that is given as a sample of assignments, or as a function that draws one."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd

from knockon.data import Network
from knockon.data.columns import format_values
from knockon.designs.base import INELIGIBLE, Design, Lottery
from knockon.designs.cluster_detection import find_correlated_clusters, has_correlated_groups
from knockon.designs.errors import ImpossibleAssignmentError
from knockon.designs.reference_draws import (
    AssignmentSampler,
    choose_reference_draw_count,
    sample_reference_bits,
)
from knockon.errors import InputError
from knockon.io.assignment_reader import read_assignments, validate_assignments
from knockon.numerics.arrays import Bools, Floats, Ints
from knockon.numerics.packed_draws import count_words, pack_draws, unpack_draws

type AssignmentFunction = Callable[[Network, np.random.Generator], Any]

# The number of treated units counts as fixed if it is constant over the first draws.
MIN_FIXED_TOTAL_DRAW_COUNT = 100
MAX_FIXED_TOTAL_DRAW_COUNT = 256


@dataclass(frozen=True, eq=False)
class Draws(Design):
    """Equally likely assignments. Probabilities are estimated by their frequencies.

    Attributes:
        source: An array (draws, units) in the order of the rows of the table of units, a file or frame of
            draws, or a function `f(network, rng)` that returns one 0/1 assignment of `network.units`.

    Example:
        >>> design = Draws(lambda network, rng: rng.random(len(network)) < 1 / (2 + network.degree))
    """

    source: AssignmentFunction | str | os.PathLike[str] | Any
    assigns_individually = False

    def __post_init__(self) -> None:
        if self.block or self.eligible:
            raise InputError("Draws already determine blocks and eligibility. Omit `block` and `eligible`.")

    def __str__(self) -> str:
        return "the user's own randomization"

    def resolve_parameters(self, network: Network, treatment: Bools) -> Self:
        if not callable(self.source):
            raise InputError("Given draws fit only the real units. For a twin, give a function that draws.")
        return self

    def lottery(self, network: Network, treatment: Bools | None = None) -> Lottery:
        sampler = None
        if callable(self.source):
            sampler = partial(_call_assignment_function, self.source, network)
            bits = sample_reference_bits(sampler, len(network))
            draw_count = choose_reference_draw_count(len(network))
        else:
            assignments = read_assignments(self.source, network)
            bits = pack_draws(assignments)
            draw_count = len(assignments)
        blocks = np.where(bits.any(axis=1), 0, INELIGIBLE)
        return EmpiricalLottery(blocks, bits, draw_count, network.groups, sampler)


@dataclass(frozen=True, eq=False)
class EmpiricalLottery(Lottery):
    """The empirical distribution of stored assignments.

    Attributes:
        bits: The packed assignments, shape (N, W).
        draw_count: The number of stored assignments.
        groups: The group of each unit, shape (N,).
        sampler: Draws new assignments. With None, `draw` resamples the stored ones.
    """

    bits: Ints
    draw_count: int
    groups: Ints
    sampler: AssignmentSampler | None

    @property
    def reference_draw_count(self) -> int:
        return self.draw_count

    @property
    def reference_bits(self) -> Ints:
        return self.bits

    @property
    def randomization_unit_probabilities(self) -> Floats:
        # The draws may have undetected clusters, so zero is the only safe lower bound.
        return np.zeros(len(self.blocks))

    @cached_property
    def clusters(self) -> Ints | None:
        clusters = find_correlated_clusters([self.bits], self.draw_count, self.groups)
        if clusters is None and has_correlated_groups(self.bits, self.draw_count, self.groups):
            return self.groups
        return clusters

    @cached_property
    def assigns_whole_clusters(self) -> bool:
        """Whether the units of each cluster have the same treatment in every draw."""
        if self.clusters is None or not super().assigns_whole_clusters:
            return False
        bits = self.bits[self.eligible]
        _, first_units, codes = np.unique(
            self.clusters[self.eligible], return_index=True, return_inverse=True
        )
        return bool((bits == bits[first_units[codes]]).all())

    @property
    def has_latent_arms(self) -> bool:
        has_nontrivial_clusters = super().assigns_whole_clusters
        return has_nontrivial_clusters and not self.assigns_whole_clusters

    def draw(self, reps: int, rng: np.random.Generator) -> Bools:
        if self.sampler is not None:
            return self.sampler(reps, rng)
        byte_indices, bit_indices = np.divmod(rng.integers(self.draw_count, size=reps), 8)
        shifts = bit_indices[:, None].astype(np.uint8)
        return ((self.bits.view(np.uint8).T[byte_indices] >> shifts) & 1).astype(bool, order="C")

    def describe(self) -> str:
        source = "as given" if self.sampler is None else "from the given function"
        eligible_count = self.block_sizes.sum()
        return f"{self.draw_count:,} draws {source}, over {eligible_count:,} units that any of them treats"

    def check_assignment(self, treatment: Bools, ids: pd.Index) -> None:
        fixed_total = self._find_fixed_total()
        if fixed_total is not None and treatment.sum() != fixed_total:
            raise ImpossibleAssignmentError(
                f"the draws treat {fixed_total:,} units, the data {treatment.sum():,}."
            )
        if (is_invalid := treatment & ~self.eligible).any():
            raise ImpossibleAssignmentError(
                f"units {format_values(ids[is_invalid])} are treated, but in none of the draws.",
                "Check the order of the units in the draws, or give more draws.",
            )
        super().check_assignment(treatment, ids)

    def _find_fixed_total(self) -> int | None:
        """Return the number of treated units, or None if it varies or there are too few draws to tell."""
        draw_count = min(self.draw_count, MAX_FIXED_TOTAL_DRAW_COUNT)
        if draw_count < MIN_FIXED_TOTAL_DRAW_COUNT:
            return None
        totals = unpack_draws(self.bits[:, : count_words(draw_count)], draw_count).sum(axis=0)
        return int(totals[0]) if np.ptp(totals) == 0 else None


def _call_assignment_function(
    function: AssignmentFunction, network: Network, reps: int, rng: np.random.Generator
) -> Bools:
    """Call the user's function `reps` times, and return its validated assignments, shape (reps, N)."""
    return np.concatenate([validate_assignments([function(network, rng)], network) for _ in range(reps)])
