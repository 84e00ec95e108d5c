"""The options that state the schedule of a simulated roll-out."""

from dataclasses import dataclass
from itertools import product
from typing import Any

from cyclopts import Parameter

import knockon as ko
from knockon.cli.flags import format_flag
from knockon.cli.options.design import DesignOptions
from knockon.cli.parsing import parse_floats, parse_names
from knockon.errors import InputError


@Parameter(name="*", group="Roll-out")
@dataclass(frozen=True, kw_only=True)
class ScheduleOptions:
    periods: int | None = None
    "How many periods follow the baseline; by default 40."
    baseline: int | None = None
    "The number of untreated baseline periods; by default 1."
    season: int | None = None
    "The seasonal period that is passed to the method auto."

    def build_schedules(self, design: DesignOptions) -> list[ko.designs.Schedule]:
        """Return a schedule for each kind in --design and each slash-separated list in --shares."""
        schedule_types: dict[str, Any] = {
            "staggered": ko.designs.Staggered,
            "bernoulli": ko.designs.Rerandomized,
            "switchback": ko.designs.Switchback,
        }
        kinds = parse_names(design.design) or ["staggered"]
        if unused_options := design.given_options - {"shares", "p"}:
            raise InputError(
                f"A roll-out takes --shares, and has no use for {format_flag(min(unused_options))}."
            )
        if set(kinds) - schedule_types.keys():
            raise InputError(f"A roll-out takes --shares, and a --design among {', '.join(schedule_types)}.")
        if design.shares and design.p:
            raise InputError("Give a roll-out's treated shares with either --shares or --p.")
        lengths = {"periods": self.periods, "baseline": self.baseline}
        keywords = {name: value for name, value in lengths.items() if value is not None}
        shares_text = design.shares or design.p
        if not shares_text:
            return [schedule_types[kind](**keywords) for kind in kinds]
        flag = "--shares" if design.shares else "--p"
        share_lists = [parse_floats(text, flag) for text in shares_text.split("/")]
        return [schedule_types[kind](shares, **keywords) for kind, shares in product(kinds, share_lists)]
