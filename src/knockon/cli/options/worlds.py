"""The options that say which worlds and scenarios to simulate."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any

from cyclopts import Parameter

import knockon as ko
from knockon.cli.options.data import DataOptions
from knockon.cli.parsing import parse_floats, parse_integers, parse_mix, parse_names
from knockon.cli.user_functions import resolve_function
from knockon.errors import InputError


@Parameter(name="*", group="World")
@dataclass(frozen=True, kw_only=True)
class WorldOptions:
    world: str | None = None
    """A formula for the outcomes: dilated or, for roll-outs, linear, sin, saturating, threshold,
    measurement-noise, season, no-interference, contagion, market or drift. Its networks are random, the
    twin's, or given by --edges. compare takes several, as A,B, among which twin is a twin's own outcomes."""
    units: Path | None = None
    "The units that go with --edges; by default those that the ties name."
    direct: float | None = None
    "In place of a formula, assume this effect of a unit's own treatment."
    spillover: float | None = None
    "The assumed effect of treating all neighbours, which is linear in their treated share."
    sd: float | None = None
    "The standard deviation of the normal baseline outcomes. By default 1, or the twin's own outcomes."
    icc: float | None = None
    "The share of those outcomes' variance that lies between groups."

    def build_worlds(self, twin_paths: Sequence[Path], data: DataOptions) -> list[Any]:
        """Return each formula on each twin's or file's network, or on a random network without either."""
        has_data = self.units is not None or replace(data, covariates=None) != DataOptions()
        if twin_paths and has_data:
            raise InputError(
                "A twin brings its own units and ties. Of the data options it takes only --covariates."
            )
        formulas = self._build_formulas()
        if None in formulas and not twin_paths:
            raise InputError(
                "Give a twin's file, --world dilated, or an assumed effect: --direct and --spillover."
            )
        if data.outcome:
            raise InputError("A formula replaces the data's outcomes. To use --outcome, fit a twin first.")
        if data.treatment and isinstance(formulas[0], ko.worlds.Dynamics):
            raise InputError("A roll-out is assigned by its schedule, so it has no use for --treatment.")
        sources = [data.read_experiment(self.units)] if has_data else [ko.load(path) for path in twin_paths]
        if not sources:
            return formulas
        return [
            replace(formula, network=source) if formula else source
            for source, formula in product(sources, formulas)
        ]

    def _build_formulas(self) -> list[Any]:
        """Return the formula worlds, with None for a twin's own outcomes."""
        parameters = {"direct": self.direct, "spillover": self.spillover, "sd": self.sd, "icc": self.icc}
        assumed: dict[str, Any] = {name: value for name, value in parameters.items() if value is not None}
        if assumed:
            if self.world:
                raise InputError(
                    f"--{next(iter(assumed))} describes an assumed effect, which replaces --world."
                )
            if self.direct is None and self.spillover is None:
                raise InputError("Say what effect to assume, with --direct and --spillover.")
            return [ko.worlds.Assumed(**assumed)]
        worlds: dict[str, Any] = {name: factory() for name, factory in ko.worlds.FORMULA_WORLDS.items()}
        worlds |= ko.worlds.DYNAMIC_WORLDS | {"twin": None}
        names = parse_names(self.world) or ["twin"]
        if unknown_names := [name for name in names if name not in worlds]:
            raise InputError(f"Unknown world {unknown_names[0]!r}. Choose from {', '.join(worlds)}.")
        return [worlds[name] for name in dict.fromkeys(names)]


@Parameter(name="*", group="Scenarios")
@dataclass(frozen=True, kw_only=True)
class SizeOptions:
    groups: str | None = None
    "The numbers of groups, as A,B."
    size: str | None = None
    "The numbers of units in each group, as A,B."

    def to_keywords(self) -> dict[str, Any]:
        return {
            "groups": parse_integers(self.groups, "--groups"),
            "size": parse_integers(self.size, "--size"),
        }


@Parameter(name="*", group="Scenarios")
@dataclass(frozen=True, kw_only=True)
class ScenarioOptions(SizeOptions):
    mix: tuple[str, ...] = ()
    "The groups' demographic mix, as in sample. Repeat it for several."
    effect_scale: str = "1"
    "What to multiply every effect by, as A,B. At 0, power is the size of the test."
    missing_ties: str = "0"
    "The shares of ties that the analyst does not know of, as A,B."
    exposures: str | None = None
    "Exposure mappings for the analyst to try, as A,B. A plus sign joins the terms of one."

    def to_keywords(self) -> dict[str, Any]:
        exposures = map(resolve_function, parse_names(self.exposures) or ())
        mappings = [
            exposure.replace("+", ",") if isinstance(exposure, str) else exposure for exposure in exposures
        ]
        return super().to_keywords() | {
            "mix": list(map(parse_mix, self.mix)) or None,
            "effect_scale": parse_floats(self.effect_scale, "--effect-scale"),
            "missing_ties": parse_floats(self.missing_ties, "--missing-ties"),
            "exposures": mappings or None,
        }
