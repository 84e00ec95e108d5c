"""The interface that twins and parametric worlds share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np

from knockon.data import Experiment, Network
from knockon.data.experiment import ColumnMetadata
from knockon.designs import Design, Lottery
from knockon.designs.observational import Observational, ObservationalLottery
from knockon.errors import InputError, check_minimum
from knockon.io.tables.reader import Source
from knockon.numerics.arrays import Bools, Floats

MAX_POPULATION_SIZE = 2_000_000
MIN_PROPENSITY = 1e-12  # keeps inverse-probability weights finite

# Maps assignments of shape (..., N) to outcomes of the same shape.
type ResponseFunction = Callable[[Bools], Floats]


@dataclass(frozen=True)
class PopulationSpec:
    """The size and composition of a population to draw. The world chooses each attribute that is None.

    Attributes:
        groups: The number of groups.
        size: The number of units in each group.
        rows: The total number of units.
        roster: A table of units to use unchanged, instead of generated units.
        columns: Column names that the analysis may use. They are kept from `roster` if it has them.
        mix: For each condition, the share of every group's units that satisfy it; see `sample`.
    """

    groups: int | None = None
    size: int | None = None
    rows: int | None = None
    roster: Source | None = None
    columns: tuple[str, ...] = ()
    mix: Mapping[str, float] | None = None

    def __post_init__(self) -> None:
        check_minimum(1, groups=self.groups, size=self.size, rows=self.rows)
        if self.roster is not None and self._has_size_or_mix:
            raise InputError(
                "`roster` fixes the units, so it cannot be combined with `groups`, `size`, `rows` or `mix`."
            )
        if self.mix:
            _check_mix(self.mix)
        if self.rows and self.groups:
            raise InputError(
                f"Give either `rows` or `groups`, not both; got rows={self.rows} and groups={self.groups}."
            )
        check_population_size(self.rows or (self.groups or 1) * (self.size or 1))

    @property
    def is_default(self) -> bool:
        """Whether the world chooses both the size and the composition."""
        return self.roster is None and not self._has_size_or_mix

    @property
    def _has_size_or_mix(self) -> bool:
        return bool(self.groups or self.size or self.rows or self.mix)


def _check_mix(mix: object) -> None:
    if not isinstance(mix, Mapping) or not all(isinstance(condition, str) for condition in mix):
        raise InputError(f"`mix` maps conditions to shares, as in {{'female': 0.7}}; got {mix!r}.")
    if not all(isinstance(share, Real) and 0 <= float(share) <= 1 for share in mix.values()):
        raise InputError(f"The shares in `mix` must be numbers from 0 to 1; got {dict(mix)}.")


def check_population_size(unit_count: int) -> None:
    """Raise InputError if `unit_count` exceeds `MAX_POPULATION_SIZE`."""
    if unit_count > MAX_POPULATION_SIZE:
        raise InputError(
            f"The requested population has about {unit_count:,} units, "
            f"and the limit is {MAX_POPULATION_SIZE:,}."
        )


@dataclass(frozen=True, eq=False)
class Population:
    """Units and ties, with their potential outcomes under every assignment.

    Attributes:
        data: The network and, if the world has an assignment mechanism, a default assignment drawn from it.
        response: A deterministic map from assignments (..., N) to outcomes (..., N). A unit without an
            outcome is NaN under every assignment. None in a world without outcomes.
        usual_design: The design that represents the default assignment.
        propensity: The units' treatment probabilities, shape (N,), in a table whose units were treated
            independently.
        refit: Maps the index of one of the world's refitted outcome models to its response function.
    """

    data: Experiment
    response: ResponseFunction | None = None
    usual_design: Design | None = None
    propensity: Floats | None = None
    refit: Callable[[int], ResponseFunction] | None = None

    @property
    def network(self) -> Network:
        return self.data.network

    def compute_outcomes(self, treatment: Bools) -> Floats:
        """Return the outcomes under `treatment`. Both have shape (..., N).

        Raises:
            InputError: If the world has no outcomes.
        """
        if self.response is None:
            raise InputError(
                "This world has no outcomes. Fit the twin with `outcome`, or use `world=Dilated(...)`. "
                "To plan without outcomes, assume an effect with `direct` and `spillover`."
            )
        return self.response(treatment)

    def compute_outcome_mask(self) -> Bools:
        """Return a mask of the units that have an outcome, shape (N,)."""
        return np.isfinite(self.compute_outcomes(self._build_control_assignment()))

    def build_lottery(self, design: Design) -> Lottery:
        """Apply `design` to these units. Its unset parameters are read from the default assignment."""
        if isinstance(design, Observational):
            return self._build_observational_lottery(design)
        return design.lottery(self.network, self.data.treatment if design.assigns_individually else None)

    def observe_experiment(self, treatment: Bools | None) -> Experiment:
        """Return the data observed under `treatment`, shape (N,), or with no unit treated if it is None."""
        if self.response is None:
            return replace(self.data, treatment=treatment, outcome=None)
        assignment = self._build_control_assignment() if treatment is None else treatment
        return replace(self.data, treatment=treatment, outcome=self.response(assignment))

    def replace_response(self, response: ResponseFunction) -> Self:
        """Return the same units and ties with another response function, whose outcome is named "outcome"."""
        data = replace(self.data, outcome_metadata=ColumnMetadata("outcome"))
        return replace(self, data=data, response=response)

    def _build_control_assignment(self) -> Bools:
        return np.zeros(len(self.network), dtype=bool)

    def _build_observational_lottery(self, design: Observational) -> Lottery:
        if self.propensity is None:
            raise InputError(
                "This world needs a randomized `design`, such as complete or cluster. Assignment can be "
                "observational only in the twin of a table whose units were treated independently."
            )
        eligible = design.lottery(self.network, self.data.treatment).eligible & (self.propensity > 0)
        return ObservationalLottery.from_probabilities(
            self.propensity.clip(MIN_PROPENSITY, 1 - MIN_PROPENSITY), eligible
        )


class World(ABC):
    """A data-generating process for populations. To add one, implement `draw` and `describe`.

    Attributes:
        caveats: Sentences to print with every result that is simulated on this world.
    """

    caveats: tuple[str, ...] = ()

    @property
    def is_table(self) -> bool:
        """Whether its populations are guaranteed to have no ties."""
        return False

    @property
    def refit_count(self) -> int:
        """The number of refitted outcome models, which represent the sampling error of the main fit."""
        return 0

    @abstractmethod
    def draw(self, scale: PopulationSpec, rng: np.random.Generator) -> Population:
        """Draw a new population with the size and composition that `scale` specifies."""

    @abstractmethod
    def describe(self) -> str:
        """Return a phrase that completes "simulated on ..."."""
