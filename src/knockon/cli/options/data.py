"""The options that say how to read the data."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import knockon as ko
from knockon.cli.flags import format_flag
from knockon.cli.parsing import parse_names
from knockon.errors import InputError

PALUCK_OPTIONS = {"layout", "outcome", "covariates", "ties", "drop_unassigned"}


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class SharedDataOptions:
    """What an experiment and a roll-out share."""

    edges: Path | None = None
    "The ties: a list with columns source and target, columns of nominations, an adjacency matrix or GraphML."
    nominations: str | None = None
    "The columns of whom each unit names, in --edges or else among the units: A,B or friend1-friend4."
    source: str | None = None
    "The source column of --edges; by default source, or the name of the id column."
    weight: str | None = None
    "The column of --edges that holds the ties' strengths; by default weight, if there is one."
    ties: Literal["undirected", "out", "in"] = "undirected"
    "Who is exposed to whom. With out, the source is exposed to the targets that it names."
    unit: str | None = None
    "The column of ids; by default unit."
    missing: Annotated[str | None, Parameter(allow_leading_hyphen=True)] = None
    "Codes for a missing value, as -99,-98 for all columns or age=99 for one."

    def _get_shared_keywords(self) -> dict[str, Any]:
        return {
            "nominations": parse_names(self.nominations),
            "missing": parse_names(self.missing),
            "source": self.source,
            "weight": self.weight,
            "unit": self.unit,
        }


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class DataOptions(SharedDataOptions):
    group: str | None = None
    "The column of groups, such as classes. This and the next two default to a column of the option's name."
    treatment: str | None = None
    "The column of treatments: 0/1, yes/no or true/false. For two other values, as arm=laptop."
    outcome: str | None = None
    "The column of outcomes. Blank cells are missing, not zero."
    covariates: str | None = None
    "Baseline columns, as A,B. Regressions adjust for them and a twin learns them."
    categories: str | None = None
    "Columns whose numbers are only labels, as A,B."
    join: Annotated[tuple[Path, ...], Parameter(show_default=False)] = ()
    "A file with more columns of the units, joined by id. Repeat it for several."
    join_on: str | None = None
    "The id column of the --join files, if it has another name."
    layout: Literal["paluck"] | None = None
    "Read the file of the 56-school study, ICPSR 37070. Its design and exposures become the defaults."
    drop_unassigned: bool = False
    "With that layout, leave out the pupils whose TREAT is -98."

    def read_experiment(self, units: Path | None) -> ko.Experiment:
        if self.layout:
            return self._read_paluck(units)
        if self.drop_unassigned:
            raise InputError("--drop-unassigned belongs to --layout paluck.")
        return ko.read_experiment(
            units,
            self.edges,
            ties=self.ties,
            join=self.join,
            join_on=self.join_on,
            group=self.group,
            treatment=self.treatment,
            outcome=self.outcome,
            covariates=parse_names(self.covariates),
            categories=parse_names(self.categories),
            **self._get_shared_keywords(),
        )

    def _read_paluck(self, path: Path | None) -> ko.Experiment:
        unused_options = [
            field.name
            for field in fields(self)
            if field.name not in PALUCK_OPTIONS and getattr(self, field.name) != field.default
        ]
        if path is None or unused_options:
            advice = f" Leave out {format_flag(unused_options[0])}." if unused_options else ""
            raise InputError(
                f"--layout takes one file, and knows its ties, ids, groups and treatment.{advice}"
            )
        outcome = {"outcome": self.outcome} if self.outcome else {}
        covariates = parse_names(self.covariates)
        return ko.read_paluck(
            path, covariates=covariates, ties=self.ties, drop_unassigned=self.drop_unassigned, **outcome
        )


@Parameter(name="*", group="Data")
@dataclass(frozen=True, kw_only=True)
class PanelOptions(SharedDataOptions):
    period: str | None = None
    "The column of periods: numbers or dates. This and the next two default to a column of the option's name."
    treatment: str | None = None
    "The column of treatments: 0/1, yes/no or true/false."
    outcome: str | None = None
    "The columns of outcomes, as A,B."

    def read_ties(self, panel: Path) -> ko.Experiment | None:
        """Return the directed ties in --edges or in the panel's own columns, if an option names any."""
        if not (self.edges or self.nominations or self.source or self.weight):
            return None
        # A code for one column, as age=99, is the panel's.
        missing_codes = [code for code in parse_names(self.missing) or () if "=" not in code]
        keywords: dict[str, Any] = self._get_shared_keywords() | {"missing": missing_codes}
        experiment = ko.read_experiment(None, self.edges or panel, ties="out", **keywords)
        if self.weight and (experiment.network.nominations.data != 1).any():
            raise InputError("A roll-out counts every tie once, so --weight can only name a 0/1 column.")
        return experiment

    def read_panel(self, panel: Path) -> ko.Panel:
        return ko.read_panel(
            panel,
            unit=self.unit,
            period=self.period,
            treatment=self.treatment,
            outcome=parse_names(self.outcome),
            missing=parse_names(self.missing),
        )


def list_columns(source: object) -> list[str]:
    """Return the units' columns in an experiment, a twin, or a formula world built on either."""
    if isinstance(source, ko.Experiment):
        return list(source.network.units)
    if schema := getattr(source, "schema", None):
        return [schema.group_column, *schema.all_columns]
    network_source = getattr(source, "network", None)
    return list_columns(network_source) if network_source else []
