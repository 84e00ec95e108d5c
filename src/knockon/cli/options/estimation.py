"""The options that say which effects to estimate, and how."""

from dataclasses import asdict, dataclass
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from knockon.cli.options.data import DataOptions
from knockon.cli.parsing import parse_names
from knockon.cli.user_functions import resolve_function

PALUCK_EXPOSURE = "any,group"
PALUCK_POPULATION = "eligible == 1"


@Parameter(name="*", group="Analysis")
@dataclass(frozen=True, kw_only=True)
class PopulationOptions:
    population: str | None = None
    "An expression that says whom the effects are about, such as 'age >= 10 and male == 1'."

    def to_keywords(self, data: DataOptions) -> dict[str, Any]:
        return {"population": self.population or (PALUCK_POPULATION if data.layout else None)}


@Parameter(name="*", group="Analysis")
@dataclass(frozen=True, kw_only=True)
class ContrastOptions(PopulationOptions):
    exposure: str | None = None
    (
        "Some of any (the default), at-least:K, share:CUT:CUT, weight:W, weighted-share:CUT, all, two-hop "
        "and group, as A,B. Or a function of your own, as FILE.py:NAME."
    )
    ignore_own: bool = False
    "Leave a unit's own treatment out of its exposure."
    contrasts: str | None = None
    "Names, or sums of exposures such as d11-d10 or (d01-d00+d11-d10)/2, as A,B."
    control: str | None = None
    "The exposure that all others are compared with, if no contrasts are given."
    by: str | None = None
    "A column. Repeat each contrast for each of its values."
    min_probability: float = 0.01
    "Leave out of a contrast the units less likely than this to reach one of its exposures."
    overlap: bool = False
    "Instead of leaving units out, weigh them by how well the design can compare them."

    def to_keywords(self, data: DataOptions) -> dict[str, Any]:
        exposure = self.exposure or (PALUCK_EXPOSURE if data.layout else None)
        parsed_values = {
            "exposure": resolve_function(exposure) if exposure else None,
            "contrasts": parse_names(self.contrasts),
        }
        return asdict(self) | super().to_keywords(data) | parsed_values


@Parameter(name="*", group="Analysis")
@dataclass(frozen=True, kw_only=True)
class EstimationOptions(ContrastOptions):
    estimators: str | None = None
    (
        "Some of horvitz-thompson, hajek, wls, ols, difference-in-means, exposure-regression, for tables "
        "ipw and aipw, and for two stages hudgens-halloran, as A,B. A function of your own is FILE.py:NAME. "
        "For a roll-out, its methods."
    )
    variance: Literal["guarded", "aronow-samii", "hac", "hac-psd"] = "guarded"
    "The textbook Aronow-Samii variance or network HAC, with normal intervals, in place of the default."
    bandwidth: int | None = None
    "For HAC, how many ties apart units may be correlated. By default it follows Leung's rule."
    interact: bool = False
    "Give each exposure its own slopes in wls and ols."
    degree: Annotated[bool, Parameter(negative="--no-degree")] = True
    "Whether regressions adjust for degree."

    def to_keywords(self, data: DataOptions) -> dict[str, Any]:
        names = parse_names(self.estimators)
        estimators = None if names is None else list(map(resolve_function, names))
        return super().to_keywords(data) | {"estimators": estimators}
