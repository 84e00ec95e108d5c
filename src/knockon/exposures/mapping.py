"""Exposure mappings: functions from an assignment of N units to the exposure of every unit."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from knockon.data import Network
from knockon.data.values import format_label
from knockon.designs import Lottery
from knockon.designs.reference_draws import WORD_BATCH_COST
from knockon.errors import InputError
from knockon.exposures.terms import (
    Term,
    TermKind,
    make_group_term,
    make_neighbourhood_term,
    make_own_treatment_term,
    normalize_keyword,
    parse_term,
)
from knockon.numerics.arrays import Bools, Ints, get_sparse_rows, iter_batches
from knockon.numerics.grouping import merge_partitions
from knockon.numerics.packed_draws import WORD_BITS, pack_draws, reduce_rows_by_or, unpack_draws
from knockon.runtime.parallel import raise_if_cancelled

MAX_EXPOSURE_COUNT = 40

type Exposure = str | Sequence[str] | Callable[[Network, Bools], Any]


class DecodedExposures(NamedTuple):
    """What exposure indices imply about the assignment. Both arrays have the shape of the indices.

    Attributes:
        is_treated: Whether the unit is treated.
        allows_treated_neighbours: False where the exposure requires all neighbours to be untreated.
    """

    is_treated: Bools
    allows_treated_neighbours: Bools


class ExposureMapping(ABC):
    """A mapping to K exposures, which are represented by their zero-based indices in `labels`.

    Attributes:
        terms: The built-in terms of the mapping. A user's function has none.
        hops: The maximum network distance at which a treatment affects an exposure, as far as is known.
        is_own_treatment: Whether the exposure is the unit's own treatment alone.
        is_default: Whether the exposure is own treatment crossed with having any treated neighbour.
        is_all_or_none: Whether the exposure is none, some or all of a neighbourhood or group being treated.
            This is the default mapping of the global effect.
        depends_on_groups: Whether the units of a group share a term.
    """

    terms: Sequence[Term] = ()
    hops = 1
    is_own_treatment = False
    is_default = False
    is_all_or_none = False
    depends_on_groups = False

    @property
    @abstractmethod
    def labels(self) -> Sequence[str]:
        """The names of the exposures."""

    @abstractmethod
    def compute_column_exposures(self, assignments: Bools) -> Ints:
        """Return the exposures, shape (N, R), under `assignments` in columns, shape (N, R)."""

    @abstractmethod
    def describe(self) -> str:
        """Describe the mapping in a phrase, for summaries."""

    @property
    def spillover_terms(self) -> list[Term]:
        """The terms other than own treatment."""
        return [term for term in self.terms if term.kind is not TermKind.OWN_TREATMENT]

    @property
    def is_decodable(self) -> bool:
        """Whether `decode_exposures` and `force_exposures` are defined."""
        return self.is_default or self.is_own_treatment

    def compute_exposures(self, treatment: Bools) -> Ints:
        """Return the exposures, shape (..., N), under `treatment`, shape (N,) or (R, N)."""
        assignments = np.ascontiguousarray(np.atleast_2d(treatment).T)
        return np.ascontiguousarray(self.compute_column_exposures(assignments).T).reshape(treatment.shape)

    def compute_exposure_bits(self, treatment_bits: Ints, draw_count: int) -> list[Ints]:
        """Compute the exposures under `draw_count` packed assignments, shape (N, W).

        Returns:
            For each exposure, its packed indicators, shape (N, W).
        """
        unit_count, word_count = treatment_bits.shape
        exposure_bits = list[Ints]()
        for batch in iter_batches(word_count, WORD_BATCH_COST * unit_count):
            raise_if_cancelled()
            batch_draw_count = min(WORD_BITS * batch.stop, draw_count) - WORD_BITS * batch.start
            exposures = self.compute_column_exposures(
                unpack_draws(treatment_bits[:, batch], batch_draw_count)
            )
            # A user's function can return new labels in any batch.
            while len(exposure_bits) < len(self.labels):
                exposure_bits.append(np.zeros_like(treatment_bits))
            for exposure, bits in enumerate(exposure_bits):
                packed_bytes = np.packbits(exposures == exposure, axis=1, bitorder="little")
                bits[:, batch].view(np.uint8)[:, : packed_bytes.shape[1]] = packed_bytes
        return exposure_bits

    def decode_exposures(self, exposures: Ints) -> DecodedExposures:
        """Split exposure indices, of any shape, into their components. Requires `is_decodable`."""
        if not self.is_decodable:
            raise NotImplementedError(f"Exposures of this mapping cannot be decoded: {self.describe()}.")
        if self.is_own_treatment:
            return DecodedExposures(exposures == 1, np.ones(exposures.shape, dtype=bool))
        own_levels, neighbour_levels = np.divmod(exposures, 2)
        return DecodedExposures(own_levels == 1, neighbour_levels == 1)

    def force_exposures(
        self, treatment: Bools, units: Ints, exposures: Ints, eligible: Bools, rng: np.random.Generator
    ) -> Bools:
        """Edit `treatment` in place so that `units` have `exposures`. Requires `is_decodable`.

        Args:
            treatment: An assignment, shape (N,).
            units: The indices of distinct units, shape (n,).
            exposures: The target exposure of each of those units, shape (n,). It must be attainable.
            eligible: The units that may be treated, shape (N,).
            rng: Chooses the neighbour to treat for a unit that needs one.

        Returns:
            Whether each unit has its target exposure, shape (n,). The edits for different units can
            conflict, but a single unit always succeeds.
        """
        is_treated, needs_treated_neighbour = self.decode_exposures(exposures)
        if self.is_own_treatment:
            treatment[units] = is_treated
            return np.ones(len(units), dtype=bool)
        [neighbour_term] = self.spillover_terms
        neighbours = neighbour_term.matrix[units]
        neighbours.data *= eligible[neighbours.indices]
        neighbours.eliminate_zeros()
        neighbours.sort_indices()
        treatment[neighbours[~needs_treated_neighbour].indices] = False
        unexposed_rows = np.flatnonzero(needs_treated_neighbour & (neighbours @ treatment == 0))
        entries = rng.integers(neighbours.indptr[unexposed_rows], neighbours.indptr[unexposed_rows + 1])
        treatment[neighbours.indices[entries]] = True
        treatment[units] = is_treated
        return (neighbours @ treatment > 0) == needs_treated_neighbour


class TermMapping(ExposureMapping):
    """A mapping whose labels are "d" followed by the level of each term, such as "d01"."""

    def __init__(self, terms: Sequence[Term]) -> None:
        kinds = [term.kind for term in terms]
        self.terms = terms
        self.hops = max((term.hops for term in terms), default=0)
        self.is_own_treatment = kinds == [TermKind.OWN_TREATMENT]
        self.is_default = kinds == [TermKind.OWN_TREATMENT, TermKind.ANY_NEIGHBOUR]
        self.is_all_or_none = kinds in ([TermKind.WHOLE_NEIGHBOURHOOD], [TermKind.WHOLE_GROUP])
        self.depends_on_groups = any(term.count_indices is not None for term in terms)

    @cached_property
    def labels(self) -> Sequence[str]:
        level_combinations = product(*(range(term.level_count) for term in self.terms))
        return ["d" + "".join(map(str, levels)) for levels in level_combinations]

    @property
    def strides(self) -> list[int]:
        """For each term, the increase in the exposure index per level."""
        level_counts = [term.level_count for term in self.terms]
        return [prod(level_counts[index + 1 :]) for index in range(len(level_counts))]

    def compute_column_exposures(self, assignments: Bools) -> Ints:
        first_offset, *other_offsets = (
            stride * term.compute_levels(assignments)
            for term, stride in zip(self.terms, self.strides, strict=True)
        )
        return sum(other_offsets, first_offset)

    def compute_exposure_bits(self, treatment_bits: Ints, draw_count: int) -> list[Ints]:
        if not all(term.is_binary for term in self.terms):
            return super().compute_exposure_bits(treatment_bits, draw_count)
        # Binary terms need only bitwise operations. The initial mask clears the unused bits.
        exposure_bits = [pack_draws(np.ones((draw_count, 1), dtype=bool))]
        for term in self.terms:
            any_treated = term.expand_to_units(
                reduce_rows_by_or(get_sparse_rows(term.matrix), treatment_bits)
            )
            exposure_bits = [
                bits & level_bits for bits in exposure_bits for level_bits in (~any_treated, any_treated)
            ]
        return exposure_bits

    def describe(self) -> str:
        if self.is_all_or_none:
            return f"For global, {self.terms[0].description}"
        return "d, then a digit for " + "; for ".join(term.description for term in self.terms)


@dataclass(frozen=True, eq=False)
class CallableMapping(ExposureMapping):
    """A user's function `f(network, treatment)` that returns a label for every unit.

    Labels are indexed in order of first appearance, so `labels` can grow with every call.
    """

    function: Callable[[Network, Bools], Any]
    network: Network
    _index_by_label: dict[str, int] = field(default_factory=dict)

    @property
    def labels(self) -> Sequence[str]:
        return list(self._index_by_label)

    def compute_column_exposures(self, assignments: Bools) -> Ints:
        return np.array([self._call_function(treatment.copy()) for treatment in assignments.T]).T

    def describe(self) -> str:
        return f"the labels given by {getattr(self.function, '__name__', 'a function')}"

    def _call_function(self, treatment: Bools) -> Ints:
        """Return the exposure indices under one assignment, shape (N,), and register any new labels."""
        unit_labels = np.asarray(self.function(self.network, treatment))
        if unit_labels.shape != treatment.shape:
            raise InputError(
                f"The exposure function must give one label for each of {len(treatment):,} units, but its "
                f"result has shape {unit_labels.shape}."
            )
        codes, unique_labels = pd.factorize(unit_labels, sort=True)
        if (codes < 0).any():
            raise InputError("The exposure function left a unit without a label.")
        indices = [
            self._index_by_label.setdefault(format_label(label), len(self._index_by_label))
            for label in unique_labels
        ]
        _check_exposure_count(len(self._index_by_label))
        return np.array(indices, dtype=np.int8)[codes]


def make_own_treatment_mapping(network: Network) -> TermMapping:
    """Return the mapping to the exposures d0 (untreated) and d1 (treated)."""
    return TermMapping([make_own_treatment_term(len(network))])


def make_global_mapping(network: Network, lottery: Lottery) -> TermMapping:
    """Return the default mapping of the global effect.

    It assumes only that spillovers stay within one tie or, without ties, within a group. The design's
    clusters count as groups. With neither ties nor groups, the mapping is own treatment.
    """
    if network.adjacency.nnz:
        return TermMapping([make_neighbourhood_term(network, lottery.eligible)])
    groups = merge_partitions(network.groups if network.group_count > 1 else None, lottery.clusters)
    if groups is None:
        return make_own_treatment_mapping(network)
    return TermMapping([make_group_term(groups, lottery.eligible)])


def make_mapping(
    exposure: Exposure, network: Network, eligible: Bools, ignore_own: bool = False
) -> ExposureMapping:
    """Build the mapping that the user specified.

    Args:
        exposure: A function `f(network, treatment)`, or terms as a list or a string such as "any,two-hop".
        network: The network of the units.
        eligible: The units that can be treated, shape (N,).
        ignore_own: Omit the term for own treatment, which otherwise comes first.
    """
    if callable(exposure):
        return CallableMapping(exposure, network)
    term_texts = exposure.split(",") if isinstance(exposure, str) else exposure
    if [normalize_keyword(text) for text in term_texts] == ["own"]:
        if ignore_own:
            raise InputError("`exposure='own'` with `ignore_own` leaves no exposure.")
        return make_own_treatment_mapping(network)
    terms = [parse_term(text, network, eligible) for text in term_texts]
    if not ignore_own:
        terms.insert(0, make_own_treatment_term(len(network)))
    _check_exposure_count(prod(term.level_count for term in terms))
    return TermMapping(terms)


def _check_exposure_count(exposure_count: int) -> None:
    if exposure_count > MAX_EXPOSURE_COUNT:
        raise InputError(
            f"The mapping has more than {MAX_EXPOSURE_COUNT} exposures, which is the limit; "
            f"`exposure` gives {exposure_count:,}."
        )
